"""Reads and writes at indices that come from data. A bad index hands the node to NumPy."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

import numpy as np

from interp.frozen import frozen
from interp.graph import DType, Shape
from interp.graph.memory import with_slack
from interp.jit.emit import F32, I8, U8, U64, Code, Microkernel, Pointer, Type, Value
from interp.jit.emit.rows import load_narrow
from interp.jit.native.buffers import Address
from interp.jit.ops.movement.pieces import Run
from interp.jit.ops.movement.strided import Axis, copy_strided, dense_strides
from interp.jit.ops.movement.view_lowering import MOVABLE
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.movement.gathering import EmbeddingLookup, Gather, GatherNd, ReverseSequence
from interp.kernels.movement.scattering import DynamicUpdateSlice, OneHot, ScatterNd
from interp.plan.nodes import PlanNode


def checked(index: Value, limit: Value) -> Value:
    """`index` as int64, once it is known to lie in [0, limit)."""
    wide = index.code.index(index)
    index.code.signal_if(wide.to(U64) >= limit.to(U64))
    return wide


@frozen
class Sum:
    """Adds the source's `size` bytes to the target's."""

    element: Type

    def size(self, code: Code) -> Value:
        return code.integer("size")

    def emit(self, target: Pointer, source: Pointer) -> None:
        totals, terms = target.cast(self.element), source.cast(self.element)
        for n in target.code.range(self.size(target.code) // self.element.size):
            totals[n] += terms[n]


class MoveRows(Microkernel):
    """Between a table, at coordinates of `depth` indices each, and rows that lie in order.

    The items are the rows, or with `grouped` they are tables, of which each `sharing` use the
    same `count` coordinates.
    """

    piece: Run | Sum
    index_type: Type
    depth: int
    grouped: bool
    into_table: bool

    def emit(self, code: Code) -> None:
        table, rows = code.pointer("table", U8), code.pointer("rows", U8)
        indices = code.pointer("indices", self.index_type)
        for item in code.items():
            if not self.grouped:
                self._move(table, rows, indices, item)
                continue
            count = code.integer("count")
            own_table = table + item * code.integer("table_size")
            own_rows = rows + item * count * self.piece.size(code)
            own_indices = indices + item // code.integer("sharing") * count * self.depth
            for row in code.range(count):
                self._move(own_table, own_rows, own_indices, row)

    def _move(self, table: Pointer, rows: Pointer, indices: Pointer, row: Value) -> None:
        code = row.code
        position, size = code.index(0), self.piece.size(code)
        for axis in range(self.depth):
            limit = code.integer(f"limit{axis}")
            position = position * limit + checked(indices[row * self.depth + axis], limit)
        ends = rows + row * size, table + position * size
        self.piece.emit(*(ends[::-1] if self.into_table else ends))


def move_rows(
    scope: Scope,
    node: PlanNode,
    table: Address,
    rows: Address,
    indices: int | None,
    limits: Sequence[int],
    row_bytes: int,
    *,
    groups: int = 1,
    sharing: int = 1,
    into_table: bool = False,
    piece: Sum | None = None,
) -> None:
    count = scope.size(indices) // len(limits) // (groups // sharing)
    run = piece or Run.of(row_bytes, scope.target)
    scope.call(
        MoveRows(run, Type.of(scope.dtype(indices)), len(limits), groups > 1, into_table),
        items=groups if groups > 1 else count,
        work=groups * count * (row_bytes + 32),
        parallel=not into_table,
        table=table,
        rows=rows,
        indices=scope.read(indices),
        size=row_bytes,
        count=count,
        sharing=sharing,
        table_size=prod(limits) * row_bytes,
        **{f"limit{axis}": limit for axis, limit in enumerate(limits)},
        on_signal=scope.on_numpy(node),
    )


def require_elements(scope: Scope, node: PlanNode) -> None:
    if not all(map(scope.size, (*node.inputs, *node.outputs))):
        raise NotCompiled("one of its tensors is empty")


def _bytes(scope: Scope, index: int | None, shape: Shape) -> int:
    return prod(shape) * scope.dtype(index).numpy.itemsize


def _gather(scope: Scope, node: PlanNode, axis: int, batch_dims: int, *operands: int) -> None:
    require_elements(scope, node)
    params, indices = operands
    shape, known = scope.shape(params), scope.value(indices)
    groups, row_bytes = prod(shape[:axis]), _bytes(scope, params, shape[axis + 1 :])
    if known is not None and groups == 1 and 0 <= (first := int(known.flat[0])) < shape[axis]:
        adjacent = np.arange(first, min(first + known.size, shape[axis]))
        if np.array_equal(known.reshape(-1), adjacent):
            scope.alias(node.outputs[0], scope.read(params) + first * row_bytes)
            return
    table, rows = scope.read(params), scope.write(node.outputs[0])
    limits, sharing = [shape[axis]], prod(shape[batch_dims:axis])
    move_rows(scope, node, table, rows, indices, limits, row_bytes, groups=groups, sharing=sharing)


@lowering(Gather, types=MOVABLE)
def gather(scope: Scope, node: PlanNode, step: Gather) -> None:
    params, indices = node.inputs
    assert params is not None and indices is not None
    axes = step.axes(len(scope.shape(params)), len(scope.shape(indices)))
    _gather(scope, node, *axes, params, indices)


@lowering(GatherNd, types=MOVABLE)
def gather_nd(scope: Scope, node: PlanNode, step: GatherNd) -> None:
    require_elements(scope, node)
    params, indices = node.inputs
    shape, depth = scope.shape(params), scope.shape(indices)[-1]
    table, rows = scope.read(params), scope.write(node.outputs[0])
    move_rows(
        scope, node, table, rows, indices, shape[:depth], _bytes(scope, params, shape[depth:])
    )


def _fill(scope: Scope, output: int, value: Address) -> Address:
    itemsize, target = scope.dtype(output).numpy.itemsize, scope.write(output)
    copy_strided(scope, target, value, [Axis(scope.size(output), itemsize, 0)], itemsize)
    return target


@lowering(ScatterNd)
def scatter_nd(scope: Scope, node: PlanNode, step: ScatterNd) -> None:
    require_elements(scope, node)
    (indices, updates, _), (output,) = node.inputs, node.outputs
    shape, depth, dtype = scope.shape(output), scope.shape(indices)[-1], scope.dtype(output)
    if dtype.numpy.kind == "b" or dtype in (DType.FLOAT16, DType.BFLOAT16):
        raise NotCompiled(f"it adds {dtype}")
    table = _fill(scope, output, scope.table(np.zeros(1, dtype.numpy)))
    layout = shape[:depth], _bytes(scope, output, shape[depth:])
    piece = Sum(Type.of(dtype))
    move_rows(
        scope, node, table, scope.read(updates), indices, *layout, into_table=True, piece=piece
    )


@lowering(DynamicUpdateSlice, types=MOVABLE)
def dynamic_update_slice(scope: Scope, node: PlanNode, step: DynamicUpdateSlice) -> None:
    operand, update, starts = node.inputs
    shape, window = scope.shape(operand), scope.shape(update)
    itemsize = scope.dtype(operand).numpy.itemsize
    strides = dense_strides(shape, itemsize)
    copy_strided(
        scope,
        scope.overwrite(node, operand, node.outputs[0]),
        scope.read(update),
        list(map(Axis, window, strides, dense_strides(window, itemsize))),
        itemsize,
        Type.of(scope.dtype(starts)),
        len(shape),
        start_values=scope.read(starts),
        **{f"last{axis}": shape[axis] - size for axis, size in enumerate(window)},
        **{f"start_step{axis}": stride for axis, stride in enumerate(strides)},
    )


class MarkHot(Microkernel):
    """Each item is an index."""

    element: Type
    index_type: Type

    def emit(self, code: Code) -> None:
        depth, inner = code.integer("depth"), code.integer("inner")
        for item in code.items():
            index = code.index(code.pointer("indices", self.index_type)[item])
            with code.when((index >= 0) & (index < depth)):
                place = (item // inner * depth + index) * inner + item % inner
                code.pointer("output", self.element)[place] = code.pointer("on", self.element)[0]


@lowering(OneHot)
def one_hot(scope: Scope, node: PlanNode, step: OneHot) -> None:
    (indices, _, on, off), (output,) = node.inputs, node.outputs
    shape = scope.shape(output)
    axis = step.axis % len(shape)
    scope.call(
        MarkHot(Type.of(scope.dtype(output)), Type.of(scope.dtype(indices))),
        items=scope.size(indices),
        work=64 * scope.size(indices),
        output=_fill(scope, output, scope.read(off)),
        indices=scope.read(indices),
        on=scope.read(on),
        depth=shape[axis],
        inner=prod(shape[axis + 1 :]),
    )


class ReverseRows(Microkernel):
    """Each item is a row: all that lies inside both the batch axis and the sequence axis."""

    run: Run
    index_type: Type

    def emit(self, code: Code) -> None:
        times, time_step = code.integer("times"), code.integer("time_step")
        for row in code.items():
            batch = row // code.integer("batch_step") % code.integer("batches")
            length = checked(code.pointer("lengths", self.index_type)[batch], times + 1)
            time, size = row // time_step % times, self.run.size(code)
            source = (time < length).select(row + (length - 1 - 2 * time) * time_step, row)
            output, input = code.pointer("output", U8), code.pointer("input", U8)
            self.run.emit(output + row * size, input + source * size)


@lowering(ReverseSequence, types=MOVABLE)
def reverse_sequence(scope: Scope, node: PlanNode, step: ReverseSequence) -> None:
    require_elements(scope, node)
    input, lengths = node.inputs
    shape = scope.shape(input)
    batch, time = step.batch_dim % len(shape), step.seq_dim % len(shape)
    outer = shape[: max(batch, time) + 1]
    size, steps = _bytes(scope, input, shape[len(outer) :]), dense_strides(outer, 1)
    scope.call(
        ReverseRows(Run.of(size, scope.target), Type.of(scope.dtype(lengths))),
        items=prod(outer),
        work=prod(outer) * (size + 128),
        output=scope.write(node.outputs[0]),
        input=scope.read(input),
        lengths=scope.read(lengths),
        size=size,
        batches=shape[batch],
        batch_step=steps[batch],
        times=shape[time],
        time_step=steps[time],
        on_signal=scope.on_numpy(node),
    )


class DequantizeRows(Microkernel):
    """Each item is an index into rows of signed `bits`, whose `blocks` parts each have a scale."""

    index_type: Type
    bits: int

    def emit(self, code: Code) -> None:
        blocks, width, lanes = code.integer("blocks"), code.integer("width"), code.target.lanes
        for item in code.items():
            row = checked(code.pointer("indices", self.index_type)[item], code.integer("limit"))
            for block in code.range(blocks):
                scale = code.pointer("scales", F32)[row * code.integer("scales_step") + block]
                first = (row * blocks + block) * width
                target = code.pointer("output", F32) + (item * blocks + block) * width
                for at in code.range(0, width, lanes):
                    values = load_narrow(code.pointer("table", I8), first + at, self.bits, lanes)
                    (target + at).store(values.to(F32) * scale, width - at)


@lowering(EmbeddingLookup, types=MOVABLE)
def embedding_lookup(scope: Scope, node: PlanNode, step: EmbeddingLookup) -> None:
    (lookup, value), (output,) = node.inputs, node.outputs
    assert lookup is not None and value is not None
    if step.scales is None:
        _gather(scope, node, 0, 0, value, lookup)
        return
    require_elements(scope, node)
    if scope.dtype(output) is not DType.FLOAT32:
        raise NotCompiled(f"it gives {scope.dtype(output)}")
    rows, blocks = step.scales.shape
    width, tensor = prod(scope.shape(value)[1:]) // blocks, scope.tensor(value)
    is_stored = tensor.is_constant and not tensor.sparsity and width * tensor.dtype.bits % 8 == 0
    scope.call(
        DequantizeRows(Type.of(scope.dtype(lookup)), tensor.dtype.bits if is_stored else 8),
        items=scope.size(lookup),
        work=16 * scope.size(output),
        output=scope.write(output),
        table=scope.stored(tensor) if is_stored else scope.read(value),
        indices=scope.read(lookup),
        limit=scope.shape(value)[0],
        scales=Address.of(with_slack(step.scales)),
        scales_step=blocks if rows > 1 else 0,
        blocks=blocks,
        width=width,
        on_signal=scope.on_numpy(node),
    )
