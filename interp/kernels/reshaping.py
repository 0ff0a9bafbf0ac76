"""Operators that give the same elements, in the same order, another shape."""

from abc import abstractmethod
from dataclasses import dataclass
from math import prod
from typing import Any

from interp.errors import InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import require_same_type
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step


class Reshaping(Step):
    """The first operand's elements in the shape that `shape` gives."""

    @abstractmethod
    def shape(self, *operands: Any, **_: Any) -> Shape: ...

    def run(self, input: Array, *others: Array | None) -> Array:
        return input.reshape(self.shape(input, *others))


@dataclass(frozen=True)
class Reshape(Reshaping):
    new_shape: Shape

    def shape(self, input: Array, shape: Array | None) -> Shape:
        wanted = self.new_shape if shape is None or shape.ndim != 1 else tuple(shape.tolist())
        stated = prod(size for size in wanted if size != -1)
        inferred = input.size // stated if stated else 0
        sizes = tuple(inferred if size == -1 else size for size in wanted)
        if wanted.count(-1) > 1 or min(sizes, default=0) < 0 or prod(sizes) != input.size:
            raise InputError(f"cannot reshape {list(input.shape)} to {list(wanted)}")
        return sizes


@operator(
    "RESHAPE",
    Operand("input"),
    Operand("shape", {DType.INT32}, optional=True, decides_shape=True),
)
def reshape(setup: Setup, input: Tensor, shape: Tensor | None) -> Step:
    require_same_type(input, setup.output)
    new_shape = setup.option("new_shape", ())
    # Old converters wrote a scalar's shape as [0].
    return Reshape(() if new_shape == (0,) else new_shape)
