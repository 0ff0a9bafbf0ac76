"""Dense layers whose 4-bit weights have a scale for each block. They stay two to a byte."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from interp.graph import Array, DType
from interp.jit.emit import F32, I32, Code, Pointer, Target, Value, Variable
from interp.jit.emit.dot import Dot
from interp.jit.emit.requantize import by_vector
from interp.jit.lowering import NotCompiled, lowering
from interp.jit.ops.product.calls import Factor, multiply_rows
from interp.jit.ops.product.epilogues import DynamicRangeEpilogue
from interp.jit.ops.product.factors import are_constant, constant_value, require_ordinary
from interp.jit.ops.product.matrix import MatrixProduct, Panel
from interp.jit.ops.product.tiles import Tile
from interp.jit.ops.product.weights import Packed, limits_of
from interp.jit.scope import Scope
from interp.kernels.products.arithmetic import DynamicRangeArithmetic
from interp.kernels.products.fully_connected import BlockwiseDense
from interp.runtime.memory import aligned_copy
from interp.runtime.prepared import PreparedNode

_HIGH_NIBBLES = 0xF0F0F0F0  # As a signed byte, each is 16 times its weight.


@dataclass(frozen=True)
class BlockwiseProduct(MatrixProduct):
    """A panel is `blocks` times: `block_steps` words of 8 weights a channel, then the scales."""

    def sum_rows(self, code: Code, panel: Panel, inputs: list[Pointer]) -> list[list[Value]]:
        tile, steps = self.tile, code.integer("block_steps")
        vectors = [vector * tile.lanes for vector in range(tile.vectors)]
        zero = code.constant(I32.vector(tile.lanes), 0)
        totals = [[Variable(zero.to(F32)) for _ in vectors] for _ in inputs]
        for block in code.range(code.integer("blocks")):
            weights = panel.weights.cast(I32) + block * (steps + 1) * tile.width
            sums = [[Variable(zero) for _ in vectors] for _ in inputs]
            for step in code.range(steps):
                groups = [input.cast(I32) + 2 * (block * steps + step) for input in inputs]
                for n, vector in enumerate(vectors):
                    both = (weights + step * tile.width + vector).load(tile.lanes)
                    halves = (both << 4) & _HIGH_NIBBLES, both & _HIGH_NIBBLES
                    for row, group in zip(sums, groups, strict=True):
                        for half, nibbles in enumerate(halves):
                            row[n].value = tile.dot.accumulate(row[n].value, group[half], nibbles)
            for n, vector in enumerate(vectors):
                scales = (weights + steps * tile.width + vector).cast(F32).load(tile.lanes)
                for row, total in zip(sums, totals, strict=True):
                    total[n].value = row[n].value.to(F32).multiply_add(scales, total[n].value)
        return [[total.value for total in row] for row in totals]


def _pack(target: Target, step: BlockwiseDense, bias: Array | None) -> Packed:
    assert step.weights.quantization is not None
    (units, depth), block = step.weights.shape, step.weights.quantization.block_size
    # Each sum is held twice, as an integer within a block and as a float across blocks.
    tile = Tile.best(target, Dot.BYTES, units)
    tile = replace(tile, rows=max(tile.rows // 2, 1))
    padding = ((0, -units % tile.width), (0, 0), (0, 0))
    blocks = step.weights.value.reshape(units, depth // block, block)
    scales = step.weights.quantization.scales.reshape(units, -1, 1)
    halves = blocks.view(np.uint8).reshape(units, depth // block, block // 8, 2, 4)
    words = (halves[..., 0, :] & 0xF | halves[..., 1, :] << 4).view(np.int32)[..., 0]
    stored = np.pad(np.concatenate([words, (scales / 16).view(np.int32)], axis=-1), padding)
    panels = stored.reshape(tile.panels(units), tile.width, 1, -1).transpose(0, 2, 3, 1)
    totals = (blocks.sum(axis=-1, keepdims=True) * scales).sum(axis=(1, 2))
    slots = (0, totals, 1, 0 if bias is None else bias.reshape(-1))
    columns = [by_vector(np.asarray(slot, np.float32), units, tile.lanes) for slot in slots]
    table = np.pad(np.concatenate(columns, axis=1), ((0, tile.vectors), (0, 0), (0, 0)))
    weights, limits = aligned_copy(panels[None]), limits_of(step.arithmetic)
    limits |= {"blocks": depth // block, "block_steps": block // 8}
    return Packed(tile, DynamicRangeEpilogue(), weights, aligned_copy(table[None]), units, limits)


@lowering(BlockwiseDense)
def blockwise_dense(scope: Scope, node: PreparedNode, step: BlockwiseDense) -> None:
    require_ordinary(scope, node)
    (input, weights, bias), blocks = node.inputs, step.weights.quantization
    if not isinstance(step.arithmetic, DynamicRangeArithmetic) or not are_constant(
        scope, weights, bias
    ):
        raise NotCompiled("only dynamic-range layers with constant blocks of weights are compiled")
    assert blocks is not None
    units, depth = step.weights.shape
    nibbles = step.weights.dtype in (DType.INT4, DType.INT2) and not blocks.zero_points.any()
    if (
        not nibbles
        or blocks.block_size % 8
        or blocks.scales.size * blocks.block_size != units * depth
    ):
        raise NotCompiled("its weights are not symmetric 4-bit runs of a multiple of 8")
    if not scope.target.byte_dot:
        raise NotCompiled("the processor has no dot product of bytes")
    packed = scope.packed((node, "blocks"), _pack, scope.target, step, constant_value(scope, bias))
    factor = replace(Factor.of(packed), kernel=BlockwiseProduct)
    rows, output = scope.size(input) // depth, scope.write(node.outputs[0])
    multiply_rows(scope, step.arithmetic, factor, scope.read(input), rows, depth, output)
