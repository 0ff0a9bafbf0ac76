"""Schedules dense layers with integer weights and float activations."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from interp.graph import Array, DType, Tensor
from interp.graph.memory import allocate, with_slack
from interp.jit.emit import F32, I32, Code, Kernel, Pointer, Target, Type, Value
from interp.jit.emit.dot import Dot
from interp.jit.lowering import NotCompiled, lowering
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product.factors import require_ordinary
from interp.jit.ops.product.staging import RowSteps
from interp.jit.ops.product.stored_weights import PanelProduct, StreamingProduct, WeightCoding
from interp.jit.ops.product.tiles import Tile
from interp.jit.scope import Scope
from interp.kernels.fused_activation import UNBOUNDED
from interp.kernels.products.arithmetic import DynamicRangeArithmetic
from interp.kernels.products.dense import Dense
from interp.kernels.products.fully_connected import BlockwiseDense
from interp.runtime.prepared import PreparedNode

_MOST_STREAMED_ROWS = 5  # For more, laying out a panel repays itself.
_BLOCK_BYTES = 2**18  # Of input: a block of rows stays in cache while every panel passes over it.


@dataclass(frozen=True)
class QuantizeChunks(Kernel):
    """As `QuantizeRows`, but in whole chunks, each in this `order`, and with zeros at the end.

    Words hold the steps less their zero point. An item beyond the `rows` is a row of ones.
    """

    asymmetric: bool
    element: Type
    order: tuple[int, ...]

    def emit(self, code: Code) -> None:
        depth, size = code.integer("depth"), len(self.order)
        for row in code.items():
            target = code.pointer("target", self.element) + row * code.integer("chunks") * size
            with code.when(row < code.integer("rows")):
                self._row(code, row, target)
            with code.when(row >= code.integer("rows")):
                for done in code.range(0, depth, size):
                    ones = code.first_lanes(depth - done, size).to(self.element)
                    (target + done).store(ones.shuffle(self.order))

    def _row(self, code: Code, row: Value, target: Pointer) -> None:
        depth, size = code.integer("depth"), len(self.order)
        steps = RowSteps(code.pointer("source", F32) + row * depth, depth, self.asymmetric)
        zero = steps.stored_zero(self.element) if self.element.bits == 8 else code.constant(I32, 0)
        steps.store_range(code.pointer("ranges", I32) + 2 * row, zero)

        def chunk(done: Value) -> Value:
            return (steps.at(done, size) + zero).to(self.element)

        whole = depth & -size
        for done in code.range(0, whole, size):
            (target + done).store(chunk(done).shuffle(self.order))
        with code.when(whole < depth):
            rest = code.first_lanes(depth - whole, size).select(chunk(whole), 0)
            (target + whole).store(rest.shuffle(self.order))


def has_stored_rows(weights: Tensor) -> bool:
    """Whether a matrix is constant, and each row lies in whole bytes of its own."""
    is_dense = weights.is_constant and weights.sparsity is None
    return is_dense and weights.shape[1] * weights.dtype.bits % 8 == 0


@lowering(BlockwiseDense)
def blockwise_dense(scope: Scope, node: PreparedNode, step: BlockwiseDense) -> None:
    require_ordinary(scope, node)
    weights, blocks = scope.tensor(node.inputs[1]), step.weights.quantization
    if not isinstance(step.arithmetic, DynamicRangeArithmetic) or not weights.is_constant:
        raise NotCompiled("only dynamic-range layers with constant blocks of weights are compiled")
    assert blocks is not None
    if weights.dtype not in (DType.INT8, DType.INT4, DType.INT2) or blocks.zero_points.any():
        raise NotCompiled("its weights are not symmetric, or have more than 8 bits")
    size = blocks.block_size
    if size & (size - 1) or size * weights.dtype.bits < 32 or not has_stored_rows(weights):
        raise NotCompiled("its blocks are not a power of two of 32-bit words")
    dynamic_range_dense(scope, node, step, size)


def dynamic_range_dense(scope: Scope, node: PreparedNode, step: Dense, block: int = 0) -> None:
    """The weights must have stored rows. `block` is the size of their blocks, if any."""
    (input, weights, bias), arithmetic, target = node.inputs, step.arithmetic, scope.target
    assert isinstance(arithmetic, DynamicRangeArithmetic)
    channels, depth = scope.shape(weights)
    coding = WeightCoding(
        step.weights.dtype.bits, Dot.BYTES if target.byte_dot else Dot.WORDS, block
    )
    rows, chunks = scope.size(input) // depth, -(-depth // (target.lanes * coding.per_word))
    streams = rows <= _MOST_STREAMED_ROWS
    element = coding.dot.activation(target)
    order = coding.order(target.lanes, target.lanes if streams else 1)
    row_bytes, items = chunks * len(order) * element.size, rows + coding.needs_totals
    steps, ranges = Address.temporary(items * row_bytes), Address.temporary(8 * rows)
    sizes: dict[str, Argument] = {"rows": rows, "chunks": chunks, "ranges": ranges}
    scope.call(
        QuantizeChunks(arithmetic.asymmetric, element, order),
        sizes,
        items=items,
        work=8 * rows * depth,
        source=scope.read(input),
        target=steps,
        depth=depth,
    )
    tensor = scope.tensor(weights)
    scales = tensor.layout("scales", lambda: _scales(tensor, channels))
    arguments: dict[str, Argument] = {
        **sizes,
        "input": steps,
        "weights": scope.stored(tensor),
        "weights_stride": depth * coding.bits // 8,
        "scales": Address.of(scales),
        "blocks": scales.shape[1],
        "channels": channels,
        "output": scope.write(node.outputs[0]),
    }
    if bias is not None:
        arguments["bias"] = scope.read(bias)
    if arithmetic.bounds != UNBOUNDED:
        arguments["low"], arguments["high"] = map(float, arithmetic.bounds)
    work = (rows + 2) * channels * depth // 2
    if streams:
        part = -(-channels // StreamingProduct.STREAMS)
        scope.call(StreamingProduct(coding), arguments, items=part, work=work, part=part)
        return
    tile = _tile(target, coding.dot)
    blocks = -(-rows // max(_BLOCK_BYTES // row_bytes, 16 * tile.rows))
    tiles = -(-rows // (blocks * tile.rows))
    scope.call(
        PanelProduct(coding, tile),
        arguments,
        items=-(-rows // (tiles * tile.rows)) * tile.panels(channels),
        work=work,
        scratch=tile.width * (row_bytes + 4 * (scales.shape[1] + tile.lanes)),
        panels=tile.panels(channels),
        block_rows=tiles * tile.rows,
        steps=block // coding.dot.group or -(-depth // coding.per_word) * coding.fields,
        tile_share=tile.width * depth * coding.bits // 8 // tiles,
    )


def _tile(target: Target, dot: Dot) -> Tile:
    return Tile(dot, 6, 2 if target.registers == 16 else 4, target.lanes)


def _scales(weights: Tensor, channels: int) -> Array:
    """[channels, blocks]. A block that spans several channels gives each its scale."""
    quantization = weights.quantization
    assert quantization is not None
    blocks = weights.shape[1] // quantization.block_size if quantization.block_size else 1
    grid = quantization.scales.reshape(-1, 1 if quantization.per_tensor else blocks)
    if len(grid) == channels:
        return with_slack(grid)
    scales = allocate((len(grid), channels // len(grid), blocks), np.float32)
    scales[...] = grid[:, None]
    return scales.reshape(channels, blocks)
