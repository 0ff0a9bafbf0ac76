"""Comparing, and choosing by a condition."""

from collections.abc import Collection
from math import prod

from interp.arithmetic.affine import Affine, Rescale
from interp.errors import InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import DATA, NUMBERS, require_same_type, require_type
from interp.kernels.elementwise.steps import Function, Rescaled, is_quantized
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step


def _comparison(op: str, types: Collection[DType], version: int) -> None:
    @operator(op, Operand("x", types), Operand("y", types), version=version)
    def prepare(setup: Setup, x: Tensor, y: Tensor) -> Step:
        require_same_type(x, y)
        require_type("the output", setup.output, {DType.BOOL})
        if not (is_quantized(x) and is_quantized(y)) or x.dtype is DType.INT16:
            return Function(op.lower())
        # Real values are compared after rounding them to multiples of 1/256.
        terms = (Rescale.by(term.scale, term.zero_point, 8) for term in map(Affine.of, (x, y)))
        return Rescaled(op.lower(), tuple(terms), None)


_comparison("EQUAL", NUMBERS | {DType.BOOL, DType.STRING}, version=5)
_comparison("NOT_EQUAL", NUMBERS | {DType.BOOL, DType.STRING}, version=4)
_comparison("LESS", NUMBERS, version=3)
_comparison("LESS_EQUAL", NUMBERS, version=2)
_comparison("GREATER", NUMBERS, version=3)
_comparison("GREATER_EQUAL", NUMBERS, version=3)


class SelectRows(Function):
    """The condition has the shape of x and y, or is a scalar, or is a vector that picks rows."""

    def aligned(self, *shapes: Shape) -> tuple[Shape, ...]:
        condition, x, y = shapes
        if all(prod(shape) == 1 for shape in shapes):
            return x, x, x
        if x != y or condition not in (x, x[:1], ()):
            raise InputError(
                f"a condition of shape {list(condition)} cannot choose between x {list(x)} "
                f"and y {list(y)}"
            )
        return condition + (1,) * (len(x) - len(condition)), x, y

    def run(self, *operands: Array) -> Array:
        shapes = self.aligned(*(operand.shape for operand in operands))
        return super().run(*(o.reshape(shape) for o, shape in zip(operands, shapes, strict=True)))


def _select(op: str, kind: type[Function], version: int) -> None:
    choices = Operand("x", DATA), Operand("y", DATA)

    @operator(op, Operand("condition", {DType.BOOL}), *choices, version=version)
    def prepare(setup: Setup, condition: Tensor, x: Tensor, y: Tensor) -> Step:
        require_same_type(x, y, setup.output)
        return kind("select")


_select("SELECT", SelectRows, version=4)
_select("SELECT_V2", Function, version=2)
