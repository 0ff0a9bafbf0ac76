"""The functions that elementwise steps name. Operands come first, then any parameters."""

from collections.abc import Callable
from functools import reduce
from math import pi, sqrt
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.graph import Array

# erfc(z) = polynomial(z) ** -16 within 3e-7, for z >= 0 (Abramowitz and Stegun, 7.1.28).
_ERFC = (1, 0.0705230784, 0.0422820123, 0.0092705272, 0.0001520143, 0.0002765672, 0.0000430638)
# The same for the normal distribution's tail, erfc(x / sqrt(2)) / 2. The highest power is first.
NORMAL_TAIL = tuple(2 ** (1 / 16 - n / 2) * term for n, term in enumerate(_ERFC))[::-1]
GELU_REACH = 20.0  # There the tail is exactly 0 in float32.
GELU_SLOPE, GELU_CUBIC = sqrt(2 / pi), 0.044715


def _divide(x: Array, y: Array) -> Any:
    if x.dtype.kind in "fc":
        return x / y
    return (x - np.fmod(x, y)) // y


def _floor_divide(x: Array, y: Array) -> Any:
    return np.floor(np.divide(x, y, dtype=np.float64)) if x.dtype.kind == "f" else x // y


def _gelu(x: Array) -> Any:
    size = np.minimum(np.abs(x), GELU_REACH)
    root = np.full_like(size, NORMAL_TAIL[0])
    for term in NORMAL_TAIL[1:]:
        root *= size
        root += term
    for _ in range(4):
        root *= root
    return np.maximum(x, 0) - size / root


def _logistic(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "add_all": lambda *terms: reduce(np.add, terms),
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
    "floor_divide": _floor_divide,
    "floor_mod": np.mod,
    "power": np.power,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "squared_difference": lambda x, y: np.square(x - y),
    "atan2": np.arctan2,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.logical_not,
    "shift_left": np.left_shift,
    "shift_right": lambda x, bits: x >> np.clip(bits, 0, 8 * x.itemsize - 1),
    "equal": np.equal,
    "not_equal": np.not_equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "greater": np.greater,
    "greater_equal": np.greater_equal,
    "select": np.where,
    "identity": np.positive,
    "abs": np.abs,
    "negate": np.negative,
    "sign": np.sign,
    "square": np.square,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "real": np.real,
    "imag": np.imag,
    "elu": lambda x: np.where(x < 0, np.expm1(x), x),
    "gelu": _gelu,
    "gelu_tanh": lambda x: x * _logistic(2 * GELU_SLOPE * (x + GELU_CUBIC * x * x * x)),
    "hard_swish": lambda x: x * (np.minimum(np.maximum(x + 3, 0), 6) / 6),
    "logistic": _logistic,
    "tanh": np.tanh,
}

DIVISIONS = frozenset({"divide", "floor_divide", "floor_mod"})


def check_integer_domain(name: str, *operands: Array) -> None:
    """Integers have no infinity or fraction to give."""
    if name in DIVISIONS and not operands[1].all():
        raise InputError("the divisor y holds a zero, and integers cannot be divided by zero")
    if name == "power" and (operands[1] < 0).any():
        raise InputError(f"the exponent y holds {operands[1].min()}, but integers need 0 or more")
