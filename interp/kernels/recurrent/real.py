"""A cell's arithmetic in float32, which also serves float16 and hybrid models."""

from collections.abc import Callable
from functools import partial

import numpy as np

from interp.errors import BrokenModelError, UnsupportedModelError
from interp.frozen import frozen
from interp.graph import Array
from interp.kernels.fused_activation import CLAMPS, UNBOUNDED, Bounds, clamp
from interp.kernels.recurrent import float_curves
from interp.kernels.recurrent.cell import Gate
from interp.kernels.recurrent.named_operands import BYTES, Operands
from interp.kernels.registry import Setup

NORM_EPSILON = 1e-8


def _clamped(bounds: Bounds, values: Array) -> Array:
    return clamp(values.copy(), bounds)


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    **{name: partial(_clamped, bounds) for name, bounds in CLAMPS.items()},
    "TANH": np.tanh,
    "SIGN_BIT": lambda values: np.signbit(values).astype(np.float32),
}


def activation_of(setup: Setup) -> str:
    name: str = setup.option("fused_activation_function", "NONE")
    if name not in ACTIVATIONS:
        raise UnsupportedModelError(f"activation {name} is not one of {', '.join(ACTIVATIONS)}")
    return name


def clip_of(setup: Setup, option: str) -> Bounds:
    limit = setup.option(option, 0.0)
    if not limit >= 0:
        raise BrokenModelError(f"{option} is {limit}, but must be positive, or 0 for no clipping")
    return (-limit, limit) if limit else UNBOUNDED


@frozen
class RealArithmetic:
    activation: str
    cell_bounds: Bounds = UNBOUNDED
    hybrid: bool = False  # It then uses `float_curves`, so that every backend gives the same bits.

    @classmethod
    def of(cls, setup: Setup) -> "RealArithmetic":
        hybrid = any(tensor and tensor.dtype in BYTES for tensor in setup.inputs.values())
        return cls(activation_of(setup), clip_of(setup, "cell_clip"), hybrid)

    def widen(self, state: Array) -> Array:
        return state.astype(np.float32)

    def add(self, driven: Array, fed_back: Array) -> Array:
        return np.asarray(driven + fed_back)

    def peep(self, gate: Gate, sums: Array, cell: Array, operands: Operands) -> Array:
        assert gate.peephole
        return np.asarray(sums + gate.peephole.real(operands) * cell)

    def normalize(self, gate: Gate, sums: Array, operands: Operands) -> Array:
        assert gate.norm
        weights, bias = (slot.real(operands) for slot in gate.norm)
        centred = sums - sums.mean(axis=1, keepdims=True)
        variance = np.square(centred).mean(axis=1, keepdims=True)
        return np.asarray(centred / np.sqrt(variance + NORM_EPSILON) * weights + bias)

    def logistic(self, sums: Array) -> Array:
        return float_curves.logistic(sums) if self.hybrid else np.asarray(1 / (1 + np.exp(-sums)))

    def activate(self, sums: Array) -> Array:
        if self.hybrid and self.activation == "TANH":
            return float_curves.tanh(sums)
        return ACTIVATIONS[self.activation](sums)

    def complement(self, gate: Array) -> Array:
        return 1 - gate

    def remember(self, forget: Array, cell: Array, admit: Array, candidate: Array) -> Array:
        return clamp(forget * cell + admit * candidate, self.cell_bounds)

    def expose(self, output: Array, cell: Array, admit: Array) -> Array:
        return np.asarray(output * self.activate(cell))
