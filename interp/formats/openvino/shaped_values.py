"""Builds a float32 graph from values whose shapes are known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from interp.errors import BrokenModelError, UnsupportedModelError
from interp.graph import Array, Shape
from interp.graph.builder import GraphBuilder


@dataclass(eq=False)
class ShapedValue:
    shape: Shape
    index: int | None = None  # A value has no tensor until a node needs one.
    constant: Array | None = None
    reshaped_from: ShapedValue | None = None

    @property
    def origin(self) -> ShapedValue:
        """The first value that had these elements in this order."""
        return self.reshaped_from or self


def constant(array: Array) -> ShapedValue:
    return ShapedValue(array.shape, constant=array)


def integers(*values: int) -> ShapedValue:
    return constant(np.array(values, np.int32))


def reshape(value: ShapedValue, *shape: int) -> ShapedValue:
    if prod(shape) != prod(value.shape) or prod(shape) >= 2**31:
        raise BrokenModelError(f"shape {list(value.shape)} cannot become {list(shape)}")
    if shape in (value.shape, value.origin.shape):
        return value if shape == value.shape else value.origin
    array = None if value.constant is None else value.constant.reshape(shape)
    return ShapedValue(shape, constant=array, reshaped_from=value.origin)


def around(shape: Shape, axis: int) -> tuple[int, int, int]:
    """The number of elements before, along and after an axis."""
    if not -len(shape) <= axis < len(shape):
        raise BrokenModelError(f"axis {axis} is out of range for shape {list(shape)}")
    axis %= len(shape)
    return prod(shape[:axis]), shape[axis], prod(shape[axis + 1 :])


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    sizes = list(shape)
    sizes[axis] = size
    return tuple(sizes)


class Emitter:
    MAX_STEPS = 200_000

    def __init__(self) -> None:
        self.graph = GraphBuilder()
        self.steps = 0

    def spend(self, steps: int) -> None:
        """Unrolled loops multiply the work that a small file asks for."""
        self.steps += steps
        if self.steps > self.MAX_STEPS:
            raise UnsupportedModelError(
                f"the network unrolls to more than {self.MAX_STEPS:,} nodes; only an iterator "
                "around one LSTMCell with the usual activations and no clip is kept as a loop"
            )

    def tensor(self, value: ShapedValue) -> int:
        if value.index is None:
            if value.constant is not None:
                value.index = self.graph.constant(value.constant)
            else:
                value.index = self.copy(value).index
        assert value.index is not None
        return value.index

    def copy(self, value: ShapedValue, name: str | None = None) -> ShapedValue:
        """The value in a new tensor."""
        operands = [self.tensor(value.origin), self.tensor(integers(*value.shape))]
        output = self.graph.tensor(value.shape, name=name)
        self.graph.node("RESHAPE", operands, [output], new_shape=value.shape)
        return ShapedValue(value.shape, output)

    def variable(self, initial: ShapedValue) -> ShapedValue:
        """A tensor for a node to update in place, which each invoke first sets to `initial`."""
        output = self.graph.tensor(initial.shape, is_variable=True)
        # The official runtime would run a RESHAPE of a constant only once.
        self.graph.node("MAXIMUM", [self.tensor(initial)] * 2, [output])
        return ShapedValue(initial.shape, output)

    def apply(
        self, op: str, inputs: Sequence[ShapedValue | None], shape: Shape, **options: Any
    ) -> ShapedValue:
        self.spend(1 + len(inputs) // 4)
        operands = [None if value is None else self.tensor(value) for value in inputs]
        return ShapedValue(shape, self.graph.apply(op, operands, shape, **options))

    def take(
        self, value: ShapedValue, axis: int, start: int, count: int, step: int = 1
    ) -> ShapedValue:
        """`count` elements along an axis, `step` apart."""
        before, size, after = around(value.shape, axis)
        if (start, count) == (0, size) and (step == 1 or size == 1):
            return value
        stop = start + (count - 1) * step + (1 if step > 0 else -1)
        stop = stop if stop >= 0 else -size - 1
        bounds = [integers(0, start, 0), integers(before, stop, after), integers(1, step, 1)]
        whole = reshape(value, before, size, after)
        taken = self.apply("STRIDED_SLICE", [whole, *bounds], (before, count, after), end_mask=0)
        return reshape(taken, *with_size(value.shape, axis, count))

    def row(self, value: ShapedValue, position: int) -> ShapedValue:
        return reshape(self.take(value, 0, position, 1), *value.shape[1:])

    def swap_leading(self, value: ShapedValue) -> ShapedValue:
        """Exchange the first two of three axes."""
        first, second, rest = value.shape
        if 1 in (first, second):
            return reshape(value, second, first, rest)
        return self.apply("TRANSPOSE", [value, integers(1, 0, 2)], (second, first, rest))

    def concatenate(self, parts: Sequence[ShapedValue], axis: int) -> ShapedValue:
        total = sum(around(part.shape, axis)[1] for part in parts)
        shapes = {with_size(part.shape, axis, total) for part in parts}
        if len(shapes) != 1:
            raise BrokenModelError(f"cannot join {[list(p.shape) for p in parts[:8]]} along {axis}")
        return self.apply("CONCATENATION", parts, shapes.pop(), axis=axis)

    def stack(self, parts: Sequence[ShapedValue]) -> ShapedValue:
        return self.apply("PACK", parts, (len(parts), *parts[0].shape), values_count=len(parts))
