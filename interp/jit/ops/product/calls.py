"""Schedules the matrix product."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from interp.frozen import frozen
from interp.graph import Array
from interp.jit.emit import Target, Type
from interp.jit.emit.dot import Dot
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product.epilogues import Epilogue
from interp.jit.ops.product.matrix import MatrixProduct
from interp.jit.ops.product.staging import LINE_FLOATS, Extremes, QuantizeRows, Widen
from interp.jit.ops.product.tiles import UNROLLED, Tile
from interp.jit.ops.product.weights import Packed, Panels, stored_activation
from interp.jit.ops.product.zeros import AT_ONCE, SPARE_ENTRIES, bit_places
from interp.jit.scope import Scope
from interp.kernels.products.arithmetic import Arithmetic, DynamicRangeArithmetic

_BLOCK_BYTES = 2**17  # Of input: a block of rows stays in cache while every panel passes over it.
_GROUP_BYTES = 2**14  # Of weights, which stay in the nearest cache while the rows pass.
_BLOCK_WORK = 2**22
_REACH = 320  # Channels that share one widening or listing of a block of rows.
_LEAST_LISTED = 32  # Steps. In a shallower product, skipping saves too little.
# Skipping pays if less than the first share of the steps is left. Listing them costs the second.
_MOST_LISTED, _LISTING = 0.92, 0.15
_LEAST_PIECE = 3000  # Floats of one row that are worth a thread's measuring and quantising.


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
    arguments: Mapping[str, Argument]
    skips_zeros: bool = False  # They may be many.
    panels: Panels | None = None  # Constant weights, which can tell whether zero times any is zero.
    narrow: Type | None = None  # The input's type, if the product is to widen it.

    @classmethod
    def of(cls, packed: Packed) -> Factor:
        weights, columns = packed.panels.weights, packed.columns
        return cls(
            packed.panels.tile,
            packed.epilogue,
            Address.of(weights),
            Address.of(columns),
            packed.channels,
            weights.shape[3],
            weights.shape[2],
            weights[0, 0].nbytes,
            (weights[0].nbytes, columns[0].nbytes),
            packed.limits,
            skips_zeros=packed.panels.tile.dot is Dot.FLOATS,
            panels=packed.panels,
        )

    def reading(self, element: Type, target: Target) -> Factor:
        """For activations of this type: a padded copy has already flipped their signs."""
        flips = self.tile.flips and element != self.tile.dot.activation(target)
        return replace(self, tile=replace(self.tile, flips=flips))


def prefetch_step(tile: Tile, rows: int) -> int:
    """The pace that has all the next weights fetched once these have met so many rows."""
    return -(-UNROLLED * tile.step_bytes * tile.rows // rows)


def _division(
    factor: Factor, rows: int, matrices: int, threads: int, stages: bool
) -> tuple[int, int, int]:
    """The panels in a group and in an item, and the count of blocks of rows.

    An item that `stages` its rows, by widening or listing them, should use them for many panels.
    """
    tile, channels = factor.tile, factor.channels
    depth, panels = factor.runs * factor.steps, tile.panels(channels)
    groups = -(-panels // max(_GROUP_BYTES // (4 * depth * tile.width), 1))
    group = -(-panels // groups)
    group += group % 2 * (rows == 1 and tile.needs_twin(1))
    groups = -(-panels // group)
    # Threads that keep to their own rows need little from each other's caches, but all the weights.
    by_rows = depth * channels <= 4 * rows * (depth + channels)
    parts = -(-channels // _REACH) if stages else groups
    parts += 0 if by_rows else -parts % threads
    reach = group * -(-groups // parts)
    cached = _GROUP_BYTES if factor.narrow and groups == 1 else _BLOCK_BYTES
    most = min(cached // (4 * depth), _BLOCK_WORK // (depth * reach * tile.width))
    blocks = -(-rows // max(most, 8 * tile.rows))
    if blocks * matrices * (1 if by_rows else -(-panels // reach)) % threads:
        blocks += -blocks % threads
    return group, reach, blocks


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
    most_listed = 0
    if factor.skips_zeros and factor.runs == 1 and batch is None:
        is_worth = rows > 1 and depth % AT_ONCE == 0 and depth >= _LEAST_LISTED
        is_worth = is_worth and factor.panels is not None and factor.panels.is_finite
        most_listed = int(depth * (_MOST_LISTED - _LISTING / panels)) * is_worth
        places |= {"most_listed": most_listed, "bit_places": Address.of(bit_places())}
    stages = bool(factor.narrow or most_listed)
    group, reach, blocks = _division(factor, rows, matrices, scope.threads, stages)
    unit = 2 if blocks == scope.threads > 1 and rows >= 2 * blocks * tile.rows else tile.rows
    units = -(-rows // unit)
    blocks = min(blocks, units)
    block_rows = -(-units // blocks) * unit
    if batch is not None:
        offsets = batch[:, [0, 1, 1, 2]] * (1, *factor.strides, 1)
        places["batch"] = scope.table(offsets.astype(np.int64))
    widened_size = depth * block_rows if factor.narrow else 0
    lists_size = (depth + SPARE_ENTRIES) * -(-block_rows // 2) if most_listed else 0
    scope.call(
        MatrixProduct(tile, factor.epilogue, factor.narrow),
        {"output_ahead": 0, **factor.arguments, **places},
        items=matrices * blocks * -(-panels // reach),
        scratch=4 * (widened_size + lists_size),
        reach=reach,
        group=group,
        ahead_step=prefetch_step(tile, block_rows) * (group < panels),
        work=matrices * (rows + 2) * panels * tile.width * (depth + 4),
        weights=factor.weights,
        columns=factor.columns,
        channels=factor.channels,
        panels=panels,
        panel_bytes=factor.panel_bytes,
        steps=depth,
        rows=rows,
        blocks=blocks,
        units=units,
        unit=unit,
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
    return quantize(scope, arithmetic.asymmetric, dot.activation(scope.target), source, rows, depth)


def quantize(
    scope: Scope, asymmetric: bool, element: Type, source: Address, rows: int, depth: int
) -> Activations:
    total = rows * depth
    target, ranges = Address.temporary(total * element.size), Address.temporary(8 * rows)
    places: dict[str, Argument] = {"source": source, "depth": depth}
    if rows == 1 < (pieces := min(scope.threads, depth // _LEAST_PIECE)):
        rows, extremes = pieces, Address.temporary(4 * LINE_FLOATS * pieces)
        places |= {"depth": -(-depth // pieces), "total": total, "extremes": extremes}
        scope.call(Extremes(), places, items=pieces, work=4 * total)
        places["measured"] = LINE_FLOATS * pieces
    kernel = QuantizeRows(asymmetric, element)
    scope.call(kernel, places, items=rows, work=8 * total, target=target, ranges=ranges)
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
    values = quantized(scope, arithmetic, dot, input, rows, depth)
    if dot is Dot.WORDS and values.element.bits == 8:
        factor = replace(factor, narrow=values.element)
    ranges: dict[str, Argument] = (
        {"ranges": values.ranges, "range_step": 2} if values.ranges else {}
    )
    multiply(
        scope,
        factor,
        rows,
        None,
        input=values.address,
        input_stride=depth * dot.weight.size,
        output=output,
        output_stride=factor.channels,
        **ranges,
        **extra,
    )
