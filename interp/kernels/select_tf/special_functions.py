"""Special functions and complex numbers. Also the twins' operators, on types that builtins lack."""

import math
from collections.abc import Callable
from functools import cache, reduce
from typing import Annotated, Any, TypeAlias

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType
from interp.kernels.checks import DATA
from interp.kernels.elementwise.functions import check_integer_domain
from interp.kernels.elementwise.steps import widened
from interp.kernels.movement.base import integers
from interp.kernels.select_tf.declaring import (
    PYTHON_STEP,
    Data,
    Flags,
    Floats,
    Inexact,
    Integers,
    Job,
    LikeOutput,
    Numbers,
    Outcome,
    Sizes,
    number,
    select_tf,
    takes,
)
from interp.kernels.tensor_lists.lists import TensorList

Summable: TypeAlias = Annotated[Array, takes(DATA | {DType.VARIANT}, like_output=True)]

_ERF_STEPS, _ERF_REACH = 1024, 6  # From 6 on, erf is 1 in float64.


def _elementwise(function: Callable[..., Any], *operands: Array, work: int = 200) -> Outcome:
    shape = np.broadcast_shapes(*(operand.shape for operand in operands))
    size = math.prod(shape)
    return Outcome(shape, lambda: function(*map(widened, operands)), work * size, 48 * size)


def _unary(names: str, function: Callable[..., Any], kind: Any = Inexact, work: int = 200) -> None:
    @select_tf(names)
    def kernel(x: kind) -> Outcome:
        return _elementwise(function, x, work=work)


def _binary(names: str, function: Callable[..., Any], kind: Any = Numbers) -> None:
    @select_tf(names)
    def kernel(x: kind, y: kind) -> Outcome:
        return _elementwise(function, x, y)


@cache
def _erf_table() -> tuple[Array, Array]:
    points = np.arange(_ERF_STEPS * _ERF_REACH + 1) / _ERF_STEPS
    return np.vectorize(math.erf)(points), 2 / math.sqrt(math.pi) * np.exp(-points * points)


def _erf(x: Array) -> Any:
    """Four terms of the Taylor series about the nearest point of a table."""
    size = np.fmin(np.abs(x), _ERF_REACH)
    nearest = np.rint(size * _ERF_STEPS)
    a = nearest / _ERF_STEPS
    h = size - a
    value, slope = (table.astype(x.dtype)[nearest.astype(np.intp)] for table in _erf_table())
    series = h * (1 - h * (a - h * ((2 * a * a - 1) / 3 - h * a * (2 * a * a - 3) / 6)))
    return np.sign(x) * (value + slope * series)


def _log_gamma(x: float) -> float:
    return math.inf if x > 2e305 or (x <= 0 and (x % 1 == 0 or x == -math.inf)) else math.lgamma(x)


def _digamma(x: Array) -> Any:
    """Reflected to the positive side, then moved up to where the asymptotic series holds."""
    y = np.where(x > 0, x, 1 - x).astype(np.float64)
    far = y + 10
    tail = np.polyval([-1 / 132, 1 / 240, -1 / 252, 1 / 120, -1 / 12, 0], far**-2)
    value = np.log(far) - 0.5 / far + tail - sum(1 / (y + k) for k in range(10))
    reflected = np.where(x % 1 == 0, np.nan, value - np.pi / np.tan(np.pi * (1 - y)))
    return np.where(x > 0, value, reflected)


def _power(x: Array, y: Array) -> Any:
    if y.dtype.kind == "i":
        check_integer_domain("power", x, y)
    return np.power(x, y)


def _remainder(x: Array, y: Array) -> Any:
    if y.dtype.kind in "iu":
        check_integer_domain("floor_mod", x, y)
    return np.fmod(x, y)


for _name in ("Sin", "Cos", "Tan", "Sinh", "Cosh", "Tanh", "Exp", "Expm1", "Log", "Log1p", "Sqrt"):
    _unary(_name, getattr(np, _name.lower()))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _unary(f"A{_name}", getattr(np, f"arc{_name}"))
_unary("Erf", _erf, Floats)
_unary("Erfc", np.vectorize(math.erfc, "d"), Floats, PYTHON_STEP)
_unary("Lgamma", np.vectorize(_log_gamma, "d"), Floats, PYTHON_STEP)
_unary("Digamma", _digamma, Floats, 2_000)
_unary("Softplus", lambda x: np.logaddexp(x, 0), Floats)
_unary("Conj", np.conj)
_unary("Angle", np.angle)
_unary("Neg", np.negative, Numbers)
_unary("Square", np.square, Numbers)
_unary("Relu", lambda x: np.maximum(x, 0), Integers)
_unary("Invert", np.invert, Integers)
_binary(
    "Complex",
    lambda x, y: np.stack(np.broadcast_arrays(x, y), -1).view(np.result_type(x, 1j))[..., 0],
    Floats,
)
_binary("Sub", np.subtract)
_binary("Div RealDiv", np.divide, Inexact)
_binary("Pow", _power)
_binary("Mod TruncateMod", _remainder)
_binary("Xlog1py", lambda x, y: np.where(x == 0, 0, x * np.log1p(y)), Inexact)
_binary("BitwiseAnd", np.bitwise_and, Integers)
_binary("BitwiseOr", np.bitwise_or, Integers)
_binary("LeftShift", lambda x, bits: x << np.clip(bits, 0, 8 * x.itemsize - 1), Integers)


@select_tf("Add AddV2")
def add(job: Job, first: LikeOutput, *others: LikeOutput) -> Outcome:
    """Of complex numbers, or of strings, which it joins."""
    terms = first, *others

    def compute() -> Array:
        for term in np.broadcast_arrays(*terms) if first.dtype == object else ():
            job.hold(0, term.size)
            job.hold(len(terms) * sum(map(len, term.flat)))
        return np.asarray(reduce(lambda x, y: np.asarray(x + y, first.dtype), terms))

    return Outcome(np.broadcast_shapes(*(term.shape for term in terms)), compute)


@select_tf("AddN")
def add_n(job: Job, first: Summable, *others: Summable) -> Outcome:
    """Also of TensorLists, as the gradient of a loop adds them."""
    if job.operand_types[0] is not DType.VARIANT:
        return add(job, first, *others)

    def compute() -> Array:
        lists = [number("a term", term) for term in (first, *others)]
        if not all(isinstance(term, TensorList) for term in lists):
            raise InputError("its terms must all be lists that TensorList operators made")
        for term in lists:
            job.hold(term.nbytes, 10 * term.most_items)
        return np.asarray(reduce(TensorList.plus, lists))

    return Outcome((), compute)


def _reduction(name: str, function: Callable[..., Any]) -> None:
    @select_tf(name)
    def kernel(input: Inexact, axes: Sizes, *, keep_dims: bool = False) -> Outcome:
        chosen = {range(input.ndim)[axis] for axis in integers("axes", axes.reshape(-1))}
        sizes = [1 if axis in chosen else size for axis, size in enumerate(input.shape)]
        shape = tuple(size for axis, size in enumerate(sizes) if keep_dims or axis not in chosen)
        return Outcome(shape, lambda: function(input, tuple(chosen), keepdims=keep_dims))


_reduction("Sum", np.sum)
_reduction("Prod", np.prod)
_reduction(
    "Mean", lambda x, axes, **kept: np.sum(x, axes, **kept) / math.prod(x.shape[a] for a in axes)
)


@select_tf("CheckNumerics")
def check_numerics(job: Job, tensor: Floats, *, message: str = "") -> Outcome:
    def compute() -> Array:
        if not np.isfinite(tensor).all():
            raise InputError(f"the model found a NaN or an infinity: {message!r:.200}")
        return tensor

    return Outcome(tensor.shape, compute)


@select_tf("Assert")
def require(job: Job, condition: Flags, *data: Data, summarize: int = 3) -> Outcome:
    def compute() -> list[Array]:
        if not number("condition", condition):
            shown = " ".join(str(each.flat[: max(summarize, 1)].tolist()) for each in data)
            raise InputError(f"an assertion of the model failed: {shown:.500}")
        return []

    return Outcome([], compute)
