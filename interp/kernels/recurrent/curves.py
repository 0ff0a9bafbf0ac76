"""The activations of integer LSTMs, as tables over every int16."""

from enum import Enum, auto
from functools import cache

import numpy as np

from interp.arithmetic import transcendental
from interp.arithmetic.fixed_point import shift_right_rounding
from interp.arithmetic.sigmoid_table import scale_input, table_logistic, table_tanh
from interp.arithmetic.transcendental import WORD16
from interp.frozen import frozen
from interp.graph import Array
from interp.kernels.fused_activation import CLAMPS
from interp.kernels.recurrent.real import ACTIVATIONS

GATE_BITS = 12  # A gate's sum is Q3.12.


class Method(Enum):
    SERIES = auto()  # A series and Newton steps in 16-bit fixed point.
    INTERPOLATED = auto()  # Straight lines between 256 points.
    TRUNCATED = auto()  # Float32, rounded towards zero.


@frozen
class Curve:
    function: str  # "logistic", "tanh", or the name of another fused activation.
    method: Method
    fraction_bits: int = GATE_BITS
    lift: int = 0  # The argument is first shifted left by this, saturating.

    @property
    def result_bits(self) -> int:
        """The fraction bits of the results. A clamp keeps those of its argument."""
        if self.function in CLAMPS:
            return self.fraction_bits
        return GATE_BITS if self.function == "SIGN_BIT" else 15

    def __call__(self, values: Array) -> Array:
        return table_of(self)[values].astype(np.int64)


@cache
def table_of(curve: Curve) -> Array:
    """Indexed by an int16's bits, which is also how NumPy reads a negative index."""
    raw = WORD16.saturate(np.arange(2**16).astype(np.int16).astype(np.int64) << curve.lift)
    is_tanh, bits = curve.function == "tanh", curve.fraction_bits
    if curve.function in ACTIVATIONS:
        values = ACTIVATIONS[curve.function](raw / 2**bits) * 2**curve.result_bits
    elif curve.method is Method.SERIES:
        series = transcendental.tanh if is_tanh else transcendental.logistic
        values = series(shift_right_rounding(raw, max(bits - 15, 0)), max(15 - bits, 0), WORD16)
    elif curve.method is Method.INTERPOLATED:
        scaled = scale_input(raw, 3 << max(GATE_BITS - bits, 0), max(bits - GATE_BITS, 0))
        values = table_tanh(scaled) if is_tanh else table_logistic(scaled)
    else:
        real = _tanh32(raw / 2**bits) if is_tanh else 1 / (1 + np.exp(-raw / 2**bits).astype("f4"))
        values = np.minimum(np.trunc(real * 2**15), 2**15 - 1)
    return np.asarray(values).astype(np.int16)


def _tanh32(x: Array) -> Array:
    """With the intermediate roundings of the C library's `tanhf`, which truncation exposes."""
    large = np.abs(x) >= 1
    growth = np.expm1(np.where(large, 2, -2) * np.abs(x)).astype(np.float32)
    magnitude = np.where(large, 1 - 2 / (growth + 2), -growth / (growth + 2))
    return np.asarray(np.copysign(magnitude, x.astype(np.float32)))
