"""Comparing, and choosing by a condition."""

from collections.abc import Collection
from math import prod

import numpy as np

from interp.arithmetic.affine import Affine, Rescale
from interp.arithmetic.fixed_point import quantize_multiplier
from interp.arithmetic.profiles import Runtime
from interp.errors import InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import DATA, NUMBERS, require_same_type
from interp.kernels.elementwise.functions import FUNCTIONS
from interp.kernels.elementwise.steps import Function, OnStored, Rescaled, is_quantized
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step


class MisshiftedComparison(OnStored):
    """LiteRT's result for a scale above 1. It shifts right by a negative count, which x86 wraps."""

    name: str
    sides: tuple[Affine, Affine]

    def compute(self, *operands: Array) -> Array:
        def term(side: Affine, stored: Array) -> Array:
            multiplier, shift = map(int, quantize_multiplier(side.scale))
            high = Rescale.fixed(multiplier, min(shift, 0), side.zero_point, 8)(stored)
            return (high >> 32 - shift) + (high >= 0) if shift > 0 else high

        return np.asarray(FUNCTIONS[self.name](*map(term, self.sides, operands)))


def _quantized_comparison(setup: Setup, name: str, x: Affine, y: Affine) -> Step:
    """The runtimes round real values to multiples of 1/256, but put int16 in order as stored."""
    widest = max(x.scale, y.scale)
    misshifts = widest > 1 and setup.runtime is not Runtime.MICRO  # Where the others abort.
    if x.dtype is DType.INT16 and name not in ("equal", "not_equal"):
        if x == y or setup.reproduces("compares stored values whose quantisation differs"):
            return Function(name)
    elif widest < 1:
        return Rescaled(name, tuple(Rescale.by(t.scale, t.zero_point, 8) for t in (x, y)), None)
    elif misshifts and setup.reproduces("sees only the signs of values whose scale is above 1"):
        return MisshiftedComparison(name, (x, y))
    terms = (Rescale.by(t.scale / widest / 2, t.zero_point, 15) for t in (x, y))
    return Rescaled(name, tuple(terms), None)


def _comparison(op: str, types: Collection[DType], version: int) -> None:
    @operator(op, Operand("x", types), Operand("y", types), gives={DType.BOOL}, version=version)
    def prepare(setup: Setup, x: Tensor, y: Tensor) -> Step:
        require_same_type(x, y)
        if not (is_quantized(x) and is_quantized(y)):
            return Function(op.lower())
        return _quantized_comparison(setup, op.lower(), Affine.of(x), Affine.of(y))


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
    choices = (Operand(name, DATA, like_output=True) for name in "xy")

    @operator(op, Operand("condition", {DType.BOOL}), *choices, version=version)
    def prepare(setup: Setup, condition: Tensor, x: Tensor, y: Tensor) -> Step:
        return kind("select")


_select("SELECT", SelectRows, version=4)
_select("SELECT_V2", Function, version=2)
