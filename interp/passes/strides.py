"""Where the elements of a view lie in the tensor under it, so that a step can read them there."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from interp.frozen import frozen
from interp.graph import Array, Shape
from interp.graph.memory import address_of
from interp.kernels.movement.base import Viewing
from interp.kernels.movement.joining import Concatenation
from interp.kernels.movement.reshaping import Reshaping
from interp.plan.nodes import PlanNode
from interp.plan.plan import TensorTable


class Digit(NamedTuple):
    length: int
    step: int


Digits = tuple[Digit, ...]  # A count in mixed radix, outermost first: heads, then their repeats.


@frozen
class Strides:
    """An element is at `start` plus, for each axis, the steps of that axis's digits."""

    axes: tuple[Digits, ...]
    start: int = 0

    @classmethod
    def of(cls, shape: Iterable[int], steps: Iterable[int], start: int = 0) -> Strides:
        return cls(tuple(_merged([digit]) for digit in map(Digit, shape, steps)), start)

    @classmethod
    @lru_cache  # A model's layers have few different shapes.
    def dense(cls, shape: Shape) -> Strides:
        return cls.of(shape, _dense_steps(shape))

    @classmethod
    @lru_cache
    def broadcast(cls, shape: Shape, to: Shape) -> Strides:
        shape = (1,) * (len(to) - len(shape)) + shape
        steps = zip(shape, _dense_steps(shape), strict=True)
        return cls.of(to, (step * (size > 1) for size, step in steps))

    @property
    def shape(self) -> Shape:
        return tuple(prod(digit.length for digit in axis) for axis in self.axes)

    def step(self, axis: int) -> int | None:
        """The distance between neighbours along an axis, if that is always the same."""
        digits = self.axes[axis] or (Digit(1, 1),)
        return digits[0].step if len(digits) == 1 else None

    def offsets(self, axis: int) -> Array:
        offsets = np.zeros(1, np.int64)
        for length, step in self.axes[axis]:
            offsets = (offsets[:, None] + step * np.arange(length)).reshape(-1)
        return offsets

    @lru_cache  # noqa: B019 - instances are small values.
    def through(self, view: Strides) -> Strides | None:
        """Given that the tensor is itself this view of another, the places in that other.

        None if a step here would carry from one of the view's digits into the next.
        """
        under = _merged([digit for axis in view.axes for digit in axis])
        places = _dense_steps([digit.length for digit in under])
        reach = [
            self.start // place % digit.length for place, digit in zip(places, under, strict=True)
        ]
        start = view.start + sum(n * digit.step for n, digit in zip(reach, under, strict=True))
        axes = []
        for axis in self.axes:
            found = []
            for length, step in reversed(axis):
                while length > 1 and step:
                    level = next((n for n, place in enumerate(places) if place <= step), None)
                    if level is None or step % places[level]:
                        return None
                    pace = step // places[level]
                    taken = min(length, -(-under[level].length // pace))
                    if length % taken or taken == 1:
                        return None
                    found.append(Digit(taken, pace * under[level].step))
                    reach[level] += (taken - 1) * pace
                    length, step = length // taken, step * taken
                found.append(Digit(length, 0))
            axes.append(_merged(found[::-1]))
        fits = all(n < digit.length for n, digit in zip(reach, under, strict=True))
        return Strides(tuple(axes), start) if fits else None


def _dense_steps(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _merged(digits: Iterable[Digit]) -> Digits:
    merged: list[Digit] = []
    for length, step in digits:
        if merged and merged[-1].step == length * step:
            length *= merged.pop().length
        if length > 1:
            merged.append(Digit(length, step))
    return tuple(merged)


def view_of(table: TensorTable, node: PlanNode) -> Strides | None:
    """The node's one output within its first operand, if it only picks or repeats elements."""
    step, (source, *others), shape = node.step, node.inputs or (None,), table.shape(node.outputs[0])
    if source is None or len(node.outputs) > 1:
        return None
    if isinstance(step, Reshaping):
        return Strides.dense(shape)
    if isinstance(step, Concatenation) and set(others) <= {source} and table.shape(source):
        axis, own = step.axis % len(shape), table.shape(source)
        before, after = own[:axis], own[axis:]
        return Strides.broadcast((*before, 1, *after), (*before, len(node.inputs), *after))
    if not isinstance(step, Viewing) or node.declarations[0].decides_shape:
        return None
    if not all(declared.decides_shape for declared in node.declarations[1:]):
        return None
    stand_in = np.empty(table.shape(source), np.uint8)  # Never touched, so it takes no memory.
    (seen,) = step.views(stand_in, *map(table.value, others))
    if seen.base is not stand_in or min(seen.strides, default=0) < 0:
        return None
    return Strides.of(seen.shape, seen.strides, address_of(seen) - address_of(stand_in))
