"""Recognises slices whose bounds come from data, but whose shapes do not."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from interp.frozen import frozen
from interp.graph import DType
from interp.kernels.elementwise.steps import Function
from interp.kernels.fused_activation import UNBOUNDED
from interp.kernels.movement.gathering import Gather
from interp.kernels.movement.joining import Concatenation, Pack
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.movement.slicing import Slice, StridedSlice
from interp.plan.building import PlanBuilder
from interp.plan.nodes import PlanNode
from interp.plan.structures import LATE, Irregular, Pick, SetRow

_DEEPEST = 8


class IndexTerm(NamedTuple):
    """One element of an integer tensor: `offset` plus element `at` of tensor `base`, if any."""

    offset: int
    base: int | None = None
    at: int = 0

    def plus(self, amount: int) -> IndexTerm:
        return self._replace(offset=self.offset + amount)


def terms(builder: PlanBuilder, index: int | None, depth: int = 0) -> list[IndexTerm]:
    """What each element of a scalar or a short vector is known to be."""
    if (value := builder.value(index)) is not None:
        return [IndexTerm(number) for number in value.reshape(-1).tolist()]
    node = builder.producers.get(index)
    if node is not None and depth < _DEEPEST:
        step = node.step
        if isinstance(step, Reshaping):
            return terms(builder, node.inputs[0], depth + 1)
        if isinstance(step, Concatenation | Pack) and len(builder.shape(index)) == 1:
            return [term for part in node.inputs for term in terms(builder, part, depth + 1)]
        if (
            isinstance(step, Function)
            and (node.op, step.bounds) in (("ADD", UNBOUNDED), ("SUB", UNBOUNDED))
            and builder.size(index) == 1
        ):
            (left,), (right,) = (terms(builder, operand, depth + 1) for operand in node.inputs)
            if right.base is None:
                return [left.plus(right.offset if node.op == "ADD" else -right.offset)]
            if left.base is None and node.op == "ADD":
                return [right.plus(left.offset)]
    return [IndexTerm(0, index, at) for at in range(builder.size(index))]


def _bounds(builder: PlanBuilder, index: int | None, count: int) -> list[IndexTerm]:
    if builder.shape(index) != (count,) or builder.dtype(index) is DType.INT16:
        raise Irregular(LATE)
    return terms(builder, index)


def _element(builder: PlanBuilder, node: PlanNode, vector: int | None, at: int) -> int:
    """An element as a scalar tensor, from as near to its source as can be."""
    assert vector is not None
    term = terms(builder, vector)[at]
    if term.base is not None and term.offset == 0 and builder.size(term.base) == 1:
        return builder.reshape(node, term.base, ())
    return builder.gather(node, vector, builder.literal(np.array(at)))


@frozen
class OpenSlice:
    """A SLICE of unknown size. It is compiled only if it proves to be part of `replace_row`."""

    whole: int
    begin: Sequence[IndexTerm]
    size: Sequence[IndexTerm]
    size_tensor: int | None


def slice_from_data(builder: PlanBuilder, node: PlanNode) -> int | OpenSlice:
    whole, begin, size = node.inputs
    assert whole is not None
    rank = len(builder.shape(whole))
    starts, sizes = _bounds(builder, begin, rank), _bounds(builder, size, rank)
    moving = [axis for axis, start in enumerate(starts) if start.base is not None]
    is_open = any(term.base is not None for term in sizes)
    if is_open or any(sizes[axis] != IndexTerm(1) for axis in moving):
        return OpenSlice(whole, starts, sizes, size)
    for axis in moving:
        index = builder.reshape(node, _element(builder, node, begin, axis), (1,))
        whole = builder.apply(node, Gather(axis, 0), whole, index)
    fixed = [start.offset if start.base is None else 0 for start in starts]
    counts = [term.offset for term in sizes]
    if not any(fixed) and all(map(_spans, sizes, builder.shape(whole))):
        return whole
    return builder.apply(node, Slice(), whole, builder.integers(fixed), builder.integers(counts))


def _spans(size: IndexTerm, extent: int) -> bool:
    return size in (IndexTerm(-1), IndexTerm(extent))


def strided_slice_from_data(builder: PlanBuilder, node: PlanNode, step: StridedSlice) -> int:
    """Such as `x[:, i]`: only the axes that are dropped may have bounds from data."""
    whole, begin, end, strides = node.inputs
    assert whole is not None and strides is not None
    count, steps = builder.size(begin), builder.value(strides)
    moves_axes = step.ellipsis_mask or step.new_axis_mask
    if moves_axes or count > len(builder.shape(whole)) or steps is None:
        raise Irregular(LATE)
    starts, stops = _bounds(builder, begin, count), _bounds(builder, end, count)
    picked = []
    for axis in range(count):
        is_dropped = step.shrink_axis_mask >> axis & 1
        start_moves = starts[axis].base is not None and not step.begin_mask >> axis & 1
        stop_moves = stops[axis].base is not None and not step.end_mask >> axis & 1
        if not is_dropped and (start_moves or stop_moves):
            raise Irregular(LATE)
        if start_moves:
            picked.append(axis)
    if steps.shape != (count,) or (steps[picked] != 1).any():
        raise Irregular(LATE)
    for axis in picked:
        index = builder.reshape(node, _element(builder, node, begin, axis), (1,))
        whole = builder.apply(node, Pick(axis, 0), whole, index)
    fixed = (builder.integers([term.offset for term in bounds]) for bounds in (starts, stops))
    from_start = replace(step, begin_mask=step.begin_mask | sum(1 << axis for axis in picked))
    rest = builder.apply(node, from_start, whole, *fixed, strides)
    # As a reshape, it can be lifted out of a loop.
    keeps_all = builder.size(rest) == builder.size(whole) and (steps > 0).all()
    return builder.reshape(node, whole, builder.shape(rest)) if keeps_all else rest


def replace_row(builder: PlanBuilder, node: PlanNode, parts: Sequence[object]) -> int:
    """`concatenate([x[:i], row, x[i + 1:]])`, which is how the converter sets a list's item."""
    match node.step, parts:
        case Concatenation(axis=axis), [OpenSlice() as head, int(row), OpenSlice() as tail]:
            shape = builder.shape(head.whole)
            zeros = [IndexTerm(0)] * len(shape)
            if (
                axis in (0, -len(shape))
                and head.whole == tail.whole
                and builder.shape(row) == (1, *shape[1:])
                and list(head.begin) == zeros
                and list(tail.begin) == [head.size[0].plus(1), *zeros[1:]]
                and tail.size[0] == IndexTerm(-1)
                and all(map(_spans, [*head.size[1:], *tail.size[1:]], 2 * shape[1:]))
            ):
                index = _element(builder, node, head.size_tensor, 0)
                return builder.apply(node, SetRow(), head.whole, index, row)
    raise Irregular(LATE)
