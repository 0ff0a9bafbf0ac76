"""Operators that give the same elements, in the same order, another shape."""

from abc import abstractmethod
from functools import lru_cache
from math import prod
from typing import Any

from interp.errors import InputError
from interp.graph import Array, Shape, Tensor
from interp.graph.validation import MAX_RANK
from interp.kernels.checks import INDICES, normalize_axis, one_axis
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step

_INPUT = Operand("input", like_output=True)


class Reshaping(Step):
    """The first operand's elements in the shape that `shape` gives."""

    only_moves = True

    @abstractmethod
    def shape(self, *operands: Any, **_: Any) -> Shape: ...

    def run(self, input: Array, *others: Array | None) -> Array:
        return input.reshape(self.shape(input, *others))


class Reshape(Reshaping):
    new_shape: Shape

    def shape(self, input: Array, shape: Array | None) -> Shape:
        wanted = self.new_shape if shape is None or shape.ndim != 1 else tuple(shape.tolist())
        return _reshaped(input.shape, wanted)


@lru_cache(maxsize=1024)
def _reshaped(given: Shape, wanted: Shape) -> Shape:
    if len(wanted) > MAX_RANK:
        raise InputError(f"the new shape has {len(wanted)} dimensions, over {MAX_RANK}")
    stated = [size for size in wanted if size != -1]
    # Where both shapes have a zero, the other dimensions decide.
    available = prod(filter(None, given)) if 0 in stated else prod(given)
    inferred = available // prod(filter(None, stated))
    sizes = tuple(inferred if size == -1 else size for size in wanted)
    if wanted.count(-1) > 1 or min(sizes, default=0) < 0 or prod(sizes) != prod(given):
        raise InputError(f"cannot reshape {list(given)} to {list(wanted)}")
    return sizes


@operator("RESHAPE", _INPUT, Operand("shape", INDICES, optional=True, decides_shape=True))
def reshape(setup: Setup, input: Tensor, shape: Tensor | None) -> Step:
    new_shape = setup.option("new_shape", ())
    # Old converters wrote a scalar's shape as [0].
    return Reshape(() if new_shape == (0,) else new_shape)


@operator("SQUEEZE", _INPUT, version=2)
class Squeeze(Reshaping):
    squeeze_dims: tuple[int, ...] = ()  # If empty, every axis of size 1.

    def shape(self, input: Array) -> Shape:
        axes = {normalize_axis(axis, input.ndim) for axis in self.squeeze_dims}
        if any(input.shape[axis] != 1 for axis in axes):
            raise InputError(f"axes {sorted(axes)} of {list(input.shape)} must have size 1")
        if not axes:
            return tuple(size for size in input.shape if size != 1)
        return tuple(size for axis, size in enumerate(input.shape) if axis not in axes)


@operator("EXPAND_DIMS", _INPUT, Operand("axis", INDICES, decides_shape=True))
class ExpandDims(Reshaping):
    def shape(self, input: Array, axis: Array) -> Shape:
        position = one_axis(axis, input.ndim + 1)
        return (*input.shape[:position], 1, *input.shape[position:])
