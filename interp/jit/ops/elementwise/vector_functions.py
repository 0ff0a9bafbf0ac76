"""The kernels' FUNCTIONS, on vectors. A bool is a byte that holds 0 or 1."""

import operator
from collections.abc import Callable
from functools import reduce

from interp.jit.emit import F32, F64, I64, U8, U32, Type, Value, float_functions
from interp.kernels.elementwise.functions import GELU_CUBIC, GELU_REACH, GELU_SLOPE, NORMAL_TAIL

VectorFunction = Callable[..., Value]


def _test(compare: VectorFunction) -> VectorFunction:
    return lambda x, y: compare(x, y).to(U8)


def max_or_nan(x: Value, y: Value) -> Value:
    return y.differs(y).select(y, x.max(y))


def _quotient(x: Value, y: Value, rounding: str) -> Value:
    """Float64 divides 32-bit integers exactly, a vector at a time, and never traps."""
    whole = (x.to(F64) / y.to(F64)).apply(rounding)
    return (whole if x.type.is_float else whole.to(I64)).to(x.type.scalar)


def _shift_left(x: Value, bits: Value) -> Value:
    return (bits.to(Type("u", x.type.bits)) < x.type.bits).select(x << bits, 0)


def _gelu(x: Value) -> Value:
    size = abs(x).min(GELU_REACH)
    root = float_functions.polynomial(size, NORMAL_TAIL)
    for _ in range(4):
        root *= root
    return x.max(0.0) - size / root


def _gelu_tanh(x: Value) -> Value:
    slope = (x * x).multiply_add(2 * GELU_SLOPE * GELU_CUBIC, 2 * GELU_SLOPE)
    return x * float_functions.logistic(x * slope)


def _part(pair: Value, position: int) -> Value:
    return (pair >> 32 * position).to(U32).reinterpret(F32)


def _magnitude(pair: Value) -> Value:
    real, imaginary = (_part(pair, position).to(F64) for position in (0, 1))
    return (real * real + imaginary * imaginary).apply("sqrt").to(F32)


_SHARED: dict[str, VectorFunction] = {
    "add": operator.add,
    "add_all": lambda *terms: reduce(operator.add, terms),
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": lambda x, y: _quotient(x, y, "floor"),
    "maximum": max_or_nan,
    "minimum": lambda x, y: y.differs(y).select(y, x.min(y)),
    "squared_difference": lambda x, y: (x - y) * (x - y),
    "prelu": lambda x, slope: (x < 0).select(x * slope, x),
    "equal": _test(Value.equals),
    "not_equal": _test(Value.differs),
    "less": _test(operator.lt),
    "less_equal": _test(operator.le),
    "greater": _test(operator.gt),
    "greater_equal": _test(operator.ge),
    "select": lambda condition, x, y: condition.differs(0).select(x, y),
    "identity": lambda x: x,
    "abs": abs,
    "negate": operator.neg,
    "sign": lambda x: (x > 0).select(1, (x < 0).select(x.like(-1), abs(x))),
    "square": lambda x: x * x,
}
_INTEGER: dict[str, VectorFunction] = {
    **_SHARED,
    "divide": lambda x, y: _quotient(x, y, "trunc"),
    "floor_mod": lambda x, y: x - y * _quotient(x, y, "floor"),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": _shift_left,
    "shift_right": lambda x, bits: x >> bits.clamp(0, x.type.bits - 1),
}
_BOOL: dict[str, VectorFunction] = {**_INTEGER, "add": operator.or_, "not": lambda x: x ^ 1}
_FLOAT: dict[str, VectorFunction] = {
    **_SHARED,
    "divide": operator.truediv,
    "power": lambda x, y: x.apply("pow", y),
    "sqrt": lambda x: x.apply("sqrt"),
    "rsqrt": lambda x: 1.0 / x.apply("sqrt"),
    "exp": float_functions.exp,
    "log": float_functions.log,
    "sin": float_functions.sin,
    "cos": float_functions.cos,
    "floor": lambda x: x.apply("floor"),
    "ceil": lambda x: x.apply("ceil"),
    "round": lambda x: x.apply("roundeven"),
    "elu": lambda x: (x < 0).select(float_functions.exp_minus_one(x), x),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "hard_swish": lambda x: x * x.multiply_add(1 / 6, 0.5).clamp(0.0, 1.0),
    "logistic": float_functions.logistic,
    "tanh": float_functions.tanh,
}

# By NumPy's letter for the kind of the operands. A complex64 travels as a uint64.
VECTOR_FUNCTIONS: dict[str, dict[str, VectorFunction]] = {
    "f": _FLOAT,
    "i": _INTEGER,
    "u": _INTEGER,
    "b": _BOOL,
    "c": {"real": lambda z: _part(z, 0), "imag": lambda z: _part(z, 1), "abs": _magnitude},
}

# These wait on long chains of results, and gain from working on several vectors at once.
LONG_CHAINS = frozenset(
    {"exp", "log", "sin", "cos", "elu", "gelu", "gelu_tanh", "logistic", "tanh"}
)
