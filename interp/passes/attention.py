"""Attention is one step, which needs no matrix of scores and reads its operands where they lie.

queries - views - BATCH_MATMUL - scale, cap, masks - SOFTMAX - BATCH_MATMUL - views - y
   keys - views -/                                  values - views -/

      =>      queries, keys, values, masks - Attention - y

Views are transposes, reshapes, slices and the repeats of grouped heads. The operator
`odml.scaled_dot_product_attention` becomes the same step.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum
from functools import partial
from math import prod

import numpy as np

from interp.frozen import frozen
from interp.graph import Array, DType
from interp.kernels.elementwise.steps import Function
from interp.kernels.movement.reordering import Transpose
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.products.dense import BatchMatmul
from interp.kernels.reductions.softmax import Softmax
from interp.passes.formulas import function_name, scalar, scaling
from interp.passes.strides import Digits, Strides, view_of
from interp.passes.wiring import Fused, Wiring
from interp.plan.nodes import PlanNode


class Masking(Enum):
    ADD = "add"
    KEEP = "keep"  # A score stays where the mask is true, and is otherwise replaced by the fill.
    DROP = "drop"


@frozen
class Matrices:
    """A batch of matrices in a tensor. Its strides have the axes matrix, row and column."""

    tensor: int
    strides: Strides

    @property
    def starts(self) -> Array:
        return self.strides.start + self.strides.offsets(0)


@frozen
class Mask:
    kind: Masking
    entries: Matrices
    fill: float = 0.0


@frozen
class Scoring:
    """In order: the scale; with a cap, tanh times that; and the masks."""

    scale: float = 1.0
    cap: float | None = None
    masks: tuple[Mask, ...] = ()


class Attention(Fused):
    """Each query, key and value is a row. The keys' and values' may have any step along it."""

    queries: Matrices
    keys: Matrices
    values: Matrices
    output: Matrices
    scoring: Scoring


def fuse_attention(wiring: Wiring) -> None:
    for node in wiring:
        if not _is_float_product(wiring, node) or not (path := _path_of_scores(wiring, node)):
            continue
        parts = [node, *path]
        if step := _attention(wiring, parts):
            _fuse(wiring, parts, step)


def fuse_named(wiring: Wiring) -> None:
    from interp.kernels.transformer.generative import ScaledAttention  # Few models have it.

    for node, step in wiring.having(ScaledAttention):
        if not wiring.size(node.outputs[0]):
            continue
        queries, keys, values, *masks = (index for index in node.inputs if index is not None)
        (batch, rows, heads, depth), length = wiring.shape(queries), wiring.shape(keys)[1]
        scoring = Scoring(step.factor(depth) / (step.cap or 1), step.cap)
        for mask in masks:
            spread = Strides.broadcast(wiring.shape(mask), (batch, heads, rows, length))
            scoring = replace(scoring, masks=(Mask(Masking.ADD, _stacked(mask, spread.axes)),))
        by_head = partial(_by_head, wiring, heads=heads)
        operands = by_head(queries), by_head(keys), by_head(values), by_head(node.outputs[0])
        _fuse(wiring, [node], Attention(*operands, scoring))


def _stacked(tensor: int, axes: Sequence[Digits]) -> Matrices:
    *matrix, row, column = axes
    return Matrices(tensor, Strides((sum(matrix, ()), row, column)))


def _by_head(wiring: Wiring, tensor: int, heads: int) -> Matrices:
    """Of [batch, token, head, depth], with each head repeated to make so many."""
    *outer, own, depth = wiring.shape(tensor)
    repeated = Strides.broadcast((*outer, own, 1, depth), (*outer, own, heads // own, depth))
    batch, token, *head, column = repeated.axes
    return _stacked(tensor, (batch, *head, token, column))


def _fuse(wiring: Wiring, parts: list[PlanNode], step: Attention) -> None:
    """The views around the step join its parts, as far as it can see through them."""
    queries, by = _source(wiring, step.queries, _has_dense_rows, parts)
    if not _has_dense_rows(queries.strides):
        return
    keys, further = _source(wiring, step.keys, _is_even, parts)
    values, _ = _source(wiring, step.values, _is_even, parts, scales=False)
    masks = [
        replace(mask, entries=_source(wiring, mask.entries, _has_dense_rows, parts, False)[0])
        for mask in step.scoring.masks
    ]
    output = _destination(wiring, step.output, parts)
    scoring = Scoring(step.scoring.scale * by * further, step.scoring.cap, tuple(masks))
    read = [each.tensor for each in (queries, keys, values, *(mask.entries for mask in masks))]
    wiring.fuse(parts, Attention(queries, keys, values, output, scoring), read, [output.tensor])


def _is_float_product(wiring: Wiring, node: PlanNode) -> bool:
    return (
        isinstance(node.step, BatchMatmul)
        and not node.step.transpose_left
        and all(wiring.dtype(i) is DType.FLOAT32 and wiring.size(i) for i in node.inputs)
    )


def _path_of_scores(wiring: Wiring, first: PlanNode) -> list[PlanNode]:
    """The nodes that the scores pass through, if the last is a product that they weight."""
    path, index = list[PlanNode](), first.outputs[0]
    while (node := wiring.sole_consumer(index)) and node.inputs.count(index) == 1:
        path.append(node)
        if _is_float_product(wiring, node):
            return path if node.inputs[0] == index else []
        is_plain = function_name(node) or isinstance(node.step, Reshaping | Softmax | Transpose)
        if not is_plain or wiring.size(node.outputs[0]) != wiring.size(index):
            break
        index = node.outputs[0]
    return []


def _attention(wiring: Wiring, parts: list[PlanNode]) -> Attention | None:
    """`parts` run from one product to the other."""
    first, *between, last = parts
    *batch, rows, keys = wiring.shape(first.outputs[0])
    scores, keys_first = first.outputs[0], bool(between) and _turns_matrices(wiring, between[0])
    if keys_first:  # As TensorFlow writes an einsum.
        rows, keys, scores = keys, rows, between.pop(0).outputs[0]
    *later_batch, later_rows, width = wiring.shape(last.outputs[0])
    count, weights = prod(batch), wiring.shape(last.inputs[0])
    if (prod(later_batch), later_rows, weights[-1]) != (count, rows, keys):
        return None
    scoring = _scoring(wiring, scores, between, (count, rows, keys))
    if scoring is None:
        return None

    def operand(node: PlanNode, side: int, swapped: bool) -> Matrices:
        index, outer = node.inputs[side], wiring.shape(node.outputs[0])[:-2]
        assert index is not None
        own = wiring.shape(index)
        *matrix, row, column = Strides.broadcast(own, (*outer, *own[-2:])).axes
        return _stacked(index, (*matrix, column, row) if swapped else (*matrix, row, column))

    assert isinstance(first.step, BatchMatmul) and isinstance(last.step, BatchMatmul)
    sides = operand(first, 0, False), operand(first, 1, not first.step.transpose_right)
    queries, key_rows = sides[::-1] if keys_first else sides
    value_rows = operand(last, 1, last.step.transpose_right)
    output = Matrices(last.outputs[0], Strides.dense((count, rows, width)))
    return Attention(queries, key_rows, value_rows, output, scoring)


def _turns_matrices(wiring: Wiring, node: PlanNode) -> bool:
    if not isinstance(node.step, Transpose):
        return False
    *batch, rows, columns = range(len(wiring.shape(node.outputs[0])))
    return np.array_equal(np.asarray(wiring.value(node.inputs[1])), [*batch, columns, rows])


def _scoring(
    wiring: Wiring, scores: int, nodes: list[PlanNode], shape: tuple[int, int, int]
) -> Scoring | None:
    """What the nodes do to the scores, if they end with a softmax over the keys."""
    scoring, is_done = Scoring(), False
    for node in nodes:
        step, given, scores = node.step, scores, node.outputs[0]
        if isinstance(step, Reshaping):
            continue
        factor = found[1] if (found := scaling(wiring, node)) else None
        if is_done:
            return None
        if isinstance(step, Softmax):
            if step.logarithmic or wiring.shape(scores)[-1:] != shape[-1:]:
                return None
            is_done, factor = True, step.beta
            if factor == 1:
                continue
        if factor is not None and not scoring.masks:
            field = "scale" if scoring.cap is None else "cap"
            scoring = replace(scoring, **{field: getattr(scoring, field) * factor})
        elif function_name(node) == "tanh" and scoring.cap is None and not scoring.masks:
            scoring = replace(scoring, cap=1.0)
        elif mask := _mask(wiring, node, given, shape):
            known = wiring.value(mask.entries.tensor)
            if mask.kind is not Masking.ADD or known is None or known.any():
                scoring = replace(scoring, masks=(*scoring.masks, mask))
        else:
            return None
    return scoring if is_done else None


def _mask(wiring: Wiring, node: PlanNode, scores: int, shape: tuple[int, int, int]) -> Mask | None:
    name, (index, *others) = function_name(node), (*(i for i in node.inputs if i != scores), None)
    if name == "add":
        kind, fill = Masking.ADD, 0.0
    elif name == "select" and (number := scalar(wiring, others[0])) is not None:
        kind, fill = Masking.KEEP if node.inputs[1] == scores else Masking.DROP, number
    else:
        return None
    assert index is not None and isinstance(node.step, Function)
    own = node.step.aligned(*map(wiring.shape, node.inputs))[node.inputs.index(index)]
    strides = Strides.dense(shape).through(Strides.broadcast(own, wiring.shape(node.outputs[0])))
    if strides is None or not _has_dense_rows(strides):
        return None
    return Mask(kind, Matrices(index, strides), fill)


def _has_dense_rows(strides: Strides) -> bool:
    return strides.step(2) == 1


def _is_even(strides: Strides) -> bool:
    return None not in (strides.step(1), strides.step(2))


def _source(
    wiring: Wiring,
    matrices: Matrices,
    suits: Callable[[Strides], bool],
    parts: list[PlanNode],
    scales: bool = True,
) -> tuple[Matrices, float]:
    """The earliest tensor in which the step can read these matrices, and what to scale them by."""
    factor, passed = 1.0, []
    best = matrices, factor
    while (node := wiring.producer(matrices.tensor)) and wiring.sole_consumer(matrices.tensor):
        if not wiring.is_movable(node):
            break
        if scales and (found := scaling(wiring, node)):
            matrices, factor = replace(matrices, tensor=found[0]), factor * found[1]
        elif (view := view_of(wiring, node)) and (strides := matrices.strides.through(view)):
            assert node.inputs[0] is not None
            matrices = Matrices(node.inputs[0], strides)
        else:
            break
        passed.append(node)
        if suits(matrices.strides):
            parts += passed
            best, passed = (matrices, factor), []
    return best


def _destination(wiring: Wiring, matrices: Matrices, parts: list[PlanNode]) -> Matrices:
    """The last rearrangement of the result into which the step can write."""
    while (node := wiring.sole_consumer(matrices.tensor)) and wiring.is_movable(node):
        strides: Strides | None = matrices.strides
        if isinstance(node.step, Transpose):
            axes = Strides.dense(wiring.shape(node.outputs[0])).axes
            order = np.argsort(wiring.fixed_value(node.inputs[1]) % len(axes))
            strides = matrices.strides.through(Strides(tuple(axes[axis] for axis in order)))
        elif not isinstance(node.step, Reshaping):
            break
        if strides is None or not _has_dense_rows(strides):
            break
        matrices = Matrices(node.outputs[0], strides)
        parts.append(node)
    return matrices
