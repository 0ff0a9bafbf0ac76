"""Schedules dense layers with integer weights and float activations."""

from __future__ import annotations

import numpy as np

from interp.graph import Array, DType, Tensor
from interp.graph.memory import aligned_copy, allocate, with_slack
from interp.jit.emit import U8
from interp.jit.emit.dot import Dot
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument, Label
from interp.jit.ops.product.byte_pairs import (
    PAIR_ROWS,
    PairProduct,
    QuantizeForPairs,
    SignalIfOftenSplit,
    multiplies_byte_pairs,
)
from interp.jit.ops.product.factors import require_ordinary
from interp.jit.ops.product.staging import QuantizeChunks
from interp.jit.ops.product.stored_weights import PanelProduct, StreamingProduct, WeightCoding
from interp.jit.ops.product.tiles import Tile
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.fused_activation import UNBOUNDED
from interp.kernels.products.arithmetic import DynamicRangeArithmetic
from interp.kernels.products.convolution import PointwiseDense
from interp.kernels.products.dense import Dense
from interp.kernels.products.fully_connected import BlockwiseDense
from interp.kernels.windows import blocks as row_blocks
from interp.plan.nodes import PlanNode

_MOST_STREAMED_ROWS = 4  # For more, laying out a panel repays itself.
_MOST_STREAMED_BY_VNNI = 24
_WORTH_TRYING_PAIRS = 2**23  # Multiply-adds.
_BYTES_IN_CACHE = 2**16
_BLOCK_BYTES = 2**18  # Of input: a block of rows stays in cache while every panel passes over it.


@lowering(BlockwiseDense)
def blockwise_dense(scope: Scope, node: PlanNode, step: BlockwiseDense) -> None:
    require_ordinary(scope, node)
    weights, blocks = scope.tensor(node.inputs[1]), step.weights.quantization
    if not isinstance(step.arithmetic, DynamicRangeArithmetic) or not weights.is_constant:
        raise NotCompiled("only dynamic-range layers with constant blocks of weights are compiled")
    assert blocks is not None
    if weights.dtype not in (DType.INT8, DType.INT4, DType.INT2) or blocks.zero_points.any():
        raise NotCompiled("its weights are not symmetric, or have more than 8 bits")
    size = blocks.block_size
    if size & (size - 1) or size * weights.dtype.bits < 32 or not weights.has_stored_rows:
        raise NotCompiled("its blocks are not a power of two of 32-bit words")
    dynamic_range_dense(scope, node, step, size)


@lowering(PointwiseDense)
def pointwise_dense(scope: Scope, node: PlanNode, step: PointwiseDense) -> None:
    require_ordinary(scope, node)
    dynamic_range_dense(scope, node, step)


def dynamic_range_dense(scope: Scope, node: PlanNode, step: Dense, block: int = 0) -> None:
    """The weights must have stored rows. `block` is the size of their blocks, if any."""
    (input, weights, _), arithmetic, target = node.inputs, step.arithmetic, scope.target
    assert isinstance(arithmetic, DynamicRangeArithmetic)
    depth = scope.shape(weights)[-1]
    rows, output = scope.size(input) // depth, scope.write(node.outputs[0])
    is_large = rows > _MOST_STREAMED_ROWS and rows * scope.size(weights) >= _WORTH_TRYING_PAIRS
    if block or not (is_large and multiplies_byte_pairs(target)):
        _multiply(scope, node, step, output, block)
        return
    # Both ways give the same bits, and which is quicker depends on the activations.
    in_words, done = Label(), Label()
    order = WeightCoding(step.weights.dtype.bits, Dot.BYTES, 0).order(target.lanes, 1)
    probe = SignalIfOftenSplit(arithmetic.asymmetric, U8, order)
    source = scope.read(input)
    scope.call(probe, work=32 * depth, on_signal=in_words, source=source, rows=rows, depth=depth)
    _multiply(scope, node, step, output, in_pairs=True)
    scope.schedule.jump(done)
    scope.schedule.place(in_words)
    _multiply(scope, node, step, output)
    scope.schedule.place(done)


def _multiply(
    scope: Scope,
    node: PlanNode,
    step: Dense,
    output: Address,
    block: int = 0,
    in_pairs: bool = False,
) -> None:
    (input, weights, bias), arithmetic, target = node.inputs, step.arithmetic, scope.target
    assert isinstance(arithmetic, DynamicRangeArithmetic)
    channels, *_, depth = scope.shape(weights)
    rows = scope.size(input) // depth
    streams = rows <= _MOST_STREAMED_ROWS
    if target.byte_dot and target.has_masks and not block:  # Long rows then hide their summing up.
        streams |= rows <= min(depth // 32, _MOST_STREAMED_BY_VNNI)
    bits = step.weights.dtype.bits
    has_zero_point = target.byte_dot or (target.is_x86 and bits < 8 and (streams or block > 0))
    dot = Dot.BYTES if has_zero_point or in_pairs else Dot.WORDS
    coding = WeightCoding(bits, dot, block)
    chunks = -(-depth // (target.lanes * coding.per_word))
    element = coding.dot.activation(target)
    order = coding.order(target.lanes, target.lanes if streams else 1)
    row_bytes = chunks * len(order) * element.size
    steps, ranges = Address.temporary(rows * row_bytes), Address.temporary(8 * rows)
    sizes: dict[str, Argument] = {"rows": rows, "chunks": chunks, "ranges": ranges}
    if in_pairs:
        sizes["extras"] = Address.temporary(2 * rows * (row_bytes + 8))
    scope.call(
        (QuantizeForPairs if in_pairs else QuantizeChunks)(arithmetic.asymmetric, element, order),
        sizes,
        items=rows,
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
        "output": output,
    }
    if has_zero_point:
        arguments["totals"] = Address.of(tensor.layout("totals", lambda: _totals(tensor, scales)))
    if bias is not None:
        arguments["bias"] = scope.read(bias)
    if arithmetic.bounds != UNBOUNDED:
        arguments["low"], arguments["high"] = map(float, arithmetic.bounds)
    work = (rows + 2) * channels * depth // 2
    if streams:
        if block and depth % len(order):
            arguments["last_block"] = scales.shape[1] - 1
        part = -(-channels // StreamingProduct.STREAMS)
        kernel = StreamingProduct(coding, min(rows, target.registers // 8))
        scope.call(kernel, arguments, items=part, work=work, part=part)
        return
    tile = Tile(dot, PAIR_ROWS if in_pairs else 6, target.registers // 8, target.lanes)
    blocks = -(-rows // max(_BLOCK_BYTES // row_bytes, 16 * tile.rows))
    tiles = -(-rows // (blocks * tile.rows))
    scope.call(
        (PairProduct if in_pairs else PanelProduct)(coding, tile),
        arguments,
        items=-(-rows // (tiles * tile.rows)) * tile.panels(channels),
        work=work,
        scratch=tile.width * (row_bytes + 4 * (scales.shape[1] + tile.lanes)),
        panels=tile.panels(channels),
        block_rows=tiles * tile.rows,
        steps=-(-depth // coding.per_word) * coding.fields,
        tile_share=tile.width * depth * coding.bits // 8 // tiles,
    )


def _scales(weights: Tensor, channels: int) -> Array:
    """[channels, blocks]. A block that spans several channels gives each its scale."""
    quantization = weights.quantization
    assert quantization is not None
    blocks = weights.shape[1] // quantization.block_size if quantization.block_size else 1
    grid = quantization.scales.reshape(-1, 1 if quantization.per_tensor else blocks)
    if len(grid) == channels:  # A last panel reads past the channels' scales, and must find zeros.
        return with_slack(grid) if blocks > 1 else aligned_copy(grid)
    scales = allocate((len(grid), channels // len(grid), blocks), np.float32)
    scales[...] = grid[:, None]
    return scales.reshape(channels, blocks)


def _totals(weights: Tensor, scales: Array) -> Array:
    """The sum of each channel's weights: whole numbers, or real ones if blocks have scales."""
    assert weights.data is not None and weights.quantization is not None
    (channels, blocks), bits = scales.shape, weights.dtype.bits
    stored = weights.data.read()[: weights.size * bits // 8].view(np.int8).reshape(channels, -1)
    ones, sums = np.ones(stored.shape[1] // blocks), np.empty(scales.shape)
    for rows in row_blocks((channels,), max(_BYTES_IN_CACHE // stored.shape[1], 1)):
        # A right shift of bytes is slow in NumPy, so the fields are summed where they lie.
        top = np.int8(-1 << (8 - bits))
        fields = (stored[rows] * np.int8(1 << lift) & top for lift in range(0, 8, bits))
        parts = (field.reshape(-1, ones.size).astype(np.float64) @ ones for field in fields)
        sums[rows] = np.reshape(sum(parts), (-1, blocks))
    sums /= 1 << (8 - bits)
    if weights.quantization.block_size:
        return aligned_copy((sums * scales).sum(axis=1).astype(np.float32))
    return aligned_copy(sums[:, 0].astype(np.int64).astype(np.int32))
