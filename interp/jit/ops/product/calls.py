"""Schedules the matrix product."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import field, replace

import numpy as np

from interp.frozen import frozen
from interp.graph import Array
from interp.jit.emit import Target, Type
from interp.jit.emit.dot import Dot
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product.epilogues import Epilogue
from interp.jit.ops.product.matrix import MatrixProduct
from interp.jit.ops.product.staging import QuantizeRows, Widen
from interp.jit.ops.product.tiles import UNROLLED, Tile
from interp.jit.ops.product.weights import Packed, stored_activation
from interp.jit.scope import Scope
from interp.kernels.products.arithmetic import Arithmetic, DynamicRangeArithmetic

_BLOCK_BYTES = 2**17  # Of input: a block of rows stays in cache while every panel passes over it.
_GROUP_BYTES = 2**14  # Of weights, which stay in the nearest cache while the rows pass.
_BLOCK_WORK = 2**24


@frozen
class Factor:
    """The weights' side of a product, wherever it came from."""

    tile: Tile
    epilogue: Epilogue
    weights: Address
    columns: Address
    channels: int
    steps: int  # In each run.
    runs: int
    panel_bytes: int
    strides: tuple[int, int]  # Bytes from one matrix's weights, and columns, to the next's.
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    kernel: type[MatrixProduct] = MatrixProduct

    @classmethod
    def of(cls, packed: Packed) -> Factor:
        weights, columns = packed.weights, packed.columns
        return cls(
            packed.tile,
            packed.epilogue,
            Address.of(weights),
            Address.of(columns),
            packed.channels,
            weights.shape[3],
            weights.shape[2],
            weights[0, 0].nbytes,
            (weights[0].nbytes, columns[0].nbytes),
            packed.limits,
        )

    def reading(self, element: Type, target: Target) -> Factor:
        """For activations of this type: a padded copy has already flipped their signs."""
        flips = self.tile.flips and element != self.tile.dot.activation(target)
        return replace(self, tile=replace(self.tile, flips=flips))


def prefetch_step(tile: Tile, rows: int) -> int:
    """The pace that has all the next weights fetched once these have met so many rows."""
    return -(-UNROLLED * tile.step_bytes * tile.rows // rows)


def multiply(
    scope: Scope, factor: Factor, rows: int, batch: Array | None = None, **places: Argument
) -> None:
    """`places` say where the rows are, as `MatrixProduct` describes.

    Each row of `batch` is: bytes into the input, which of the factor's matrices, and elements
    into the output.
    """
    tile, matrices = factor.tile, 1 if batch is None else len(batch)
    depth, panels = factor.runs * factor.steps, tile.panels(factor.channels)
    if not rows:
        return
    groups = -(-panels // max(_GROUP_BYTES // (4 * depth * tile.width), 1))
    group = -(-panels // groups)
    group += group % 2 * (rows == 1 and tile.needs_twin(1))
    groups = -(-panels // group)
    most = min(_BLOCK_BYTES // (4 * depth), _BLOCK_WORK // (depth * group * tile.width))
    blocks = -(-rows // max(most, 8 * tile.rows))
    # Threads that keep to their own rows need little from each other's caches, but all the weights.
    by_rows = depth * factor.channels <= 4 * rows * (depth + factor.channels)
    if (blocks if by_rows else blocks * groups) * matrices % scope.threads:
        blocks += -blocks % scope.threads
    unit = 2 if blocks == scope.threads > 1 and rows >= 2 * blocks * tile.rows else tile.rows
    block_rows = -(-rows // (blocks * unit)) * unit
    blocks = -(-rows // block_rows)
    if batch is not None:
        offsets = batch[:, [0, 1, 1, 2]] * (1, *factor.strides, 1)
        places |= {
            "batch": scope.table(offsets.astype(np.int64)),
            "batch_rows": blocks * block_rows,
        }
    scope.call(
        factor.kernel(tile, factor.epilogue),
        {"output_ahead": 0, **factor.arguments, **places},
        items=matrices * blocks * groups,
        group=group,
        ahead_step=prefetch_step(tile, block_rows) * (groups > 1),
        work=matrices * (rows + 2) * panels * tile.width * (depth + 4),
        weights=factor.weights,
        columns=factor.columns,
        channels=factor.channels,
        panels=panels,
        panel_bytes=factor.panel_bytes,
        steps=depth,
        rows=rows,
        block_rows=block_rows,
    )


@frozen
class Activations:
    address: Address
    element: Type
    ranges: Address | None = None  # Where dynamic-range rows have their scales and zero points.


def quantized(
    scope: Scope, arithmetic: Arithmetic, dot: Dot, source: Address, rows: int, depth: int
) -> Activations:
    """The input as it is, or quantised row by row if the arithmetic is dynamic-range."""
    if not isinstance(arithmetic, DynamicRangeArithmetic):
        return Activations(source, stored_activation(arithmetic))
    element = dot.activation(scope.target)
    target, ranges = Address.temporary(rows * depth * element.size), Address.temporary(8 * rows)
    kernel = QuantizeRows(arithmetic.asymmetric, element)
    scope.call(
        kernel,
        items=rows,
        work=8 * rows * depth,
        source=source,
        target=target,
        ranges=ranges,
        depth=depth,
    )
    return Activations(target, element, ranges)


def widened(scope: Scope, dot: Dot, input: Activations, size: int) -> Activations:
    element = dot.activation(scope.target)
    if element.bits == input.element.bits:
        return input
    target = Address.temporary(size * element.size)
    scope.call(
        Widen(input.element, element),
        items=size,
        work=2 * size,
        source=input.address,
        target=target,
    )
    return Activations(target, element, input.ranges)


def multiply_rows(
    scope: Scope,
    arithmetic: Arithmetic,
    factor: Factor,
    input: Address,
    rows: int,
    depth: int,
    output: Address,
    **extra: Argument,
) -> None:
    """A dense layer, from [rows, depth] to [rows, channels]."""
    dot = factor.tile.dot
    values = widened(
        scope, dot, quantized(scope, arithmetic, dot, input, rows, depth), rows * depth
    )
    ranges: dict[str, Argument] = (
        {"ranges": values.ranges, "range_step": 2} if values.ranges else {}
    )
    multiply(
        scope,
        factor,
        rows,
        None,
        input=values.address,
        input_stride=depth * values.element.size,
        output=output,
        output_stride=factor.channels,
        **ranges,
        **extra,
    )
