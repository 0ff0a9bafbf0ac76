"""Transposes in a row are one copy; or none, where a change of layout is undone, as from PyTorch.

x - TRANSPOSE - RESHAPE - TRANSPOSE - y      =>      x - Rearrangement - y
x - TRANSPOSE - GELU - TRANSPOSE - y         =>      x - GELU - y
"""

from collections.abc import Iterator

import numpy as np

from interp.graph import Array
from interp.kernels.elementwise.steps import Function
from interp.kernels.movement.base import Viewing
from interp.kernels.movement.reordering import Transpose
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.step import Step
from interp.passes.strides import Digits, Strides, view_of
from interp.passes.wiring import Fused, Wiring
from interp.plan.nodes import PlanNode


class Rearrangement(Fused, Viewing):
    digits: Digits  # Of the output's elements in order, with their steps in the input.

    def views(self, input: Array) -> list[Array]:
        shape = [digit.length for digit in self.digits]
        strides = [digit.step * input.itemsize for digit in self.digits]
        return [np.ndarray(shape, input.dtype, input, strides=strides)]


def merge_transposes(wiring: Wiring) -> None:
    for first, _ in wiring.having(Transpose):
        if wiring.size(first.inputs[0]) and (merges := list(_merges(wiring, first))):
            parts, step = merges[-1]
            wiring.fuse(parts, step, first.inputs[:1], parts[-1].outputs)


def _merges(wiring: Wiring, first: PlanNode) -> Iterator[tuple[list[PlanNode], Step]]:
    """Ever longer chains that end in a transpose, each with one step that does the same."""
    source, chain, places, function = first.inputs[0], [first], view_of(wiring, first), None
    while places and (user := wiring.sole_consumer(output := chain[-1].outputs[0])):
        step, chain = user.step, [*chain, user]
        if isinstance(step, Transpose | Reshaping) and user.inputs[0] == output:
            view = view_of(wiring, user)
            places = view and view.through(places)
        elif isinstance(step, Function) and len(user.inputs) == 1 and function is None:
            function = step
        else:
            return
        if not (places and isinstance(step, Transpose)):
            continue
        if function is None:
            yield chain, Rearrangement(tuple(digit for axis in places.axes for digit in axis))
        elif places == Strides.dense(wiring.shape(source)):
            yield chain, function
