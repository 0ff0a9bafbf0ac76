"""Constant weights, bias and arithmetic, turned into what the kernels read."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from functools import cached_property
from typing import TypeGuard

import numpy as np

from interp.frozen import frozen_by_identity
from interp.graph import Array, DType, Tensor
from interp.graph.memory import aligned_copy
from interp.jit.emit import F32, I8, I16, Target, Type
from interp.jit.emit.dot import Dot
from interp.jit.emit.vector_requantize import Rescaler, by_vector
from interp.jit.ops.product.epilogues import (
    DynamicRangeEpilogue,
    Epilogue,
    FloatEpilogue,
    IntegerEpilogue,
    finite_bounds,
)
from interp.jit.ops.product.tiles import Tile
from interp.jit.scope import NotCompiled
from interp.kernels.products.arithmetic import (
    Arithmetic,
    DynamicRangeArithmetic,
    FloatArithmetic,
    IntegerArithmetic,
)


@frozen_by_identity
class Panels:
    """Weights in a tile's order, with nothing that belongs to one use of them."""

    tile: Tile
    weights: Array  # [groups, panels, runs, steps, held * lanes, group]
    sums: Array  # [channels, 2]: parts of each channel's sum, whose magnitudes bound its products.
    depth: int
    offset: int  # What turns one of these back into the stored number.

    @cached_property
    def is_finite(self) -> bool:
        return self.tile.dot is not Dot.FLOATS or bool(np.isfinite(self.weights).all())

    def unpacked(self) -> Array:
        """[channels, runs, depth], as they were given to `pack`."""
        groups, _, runs, *_ = self.weights.shape
        ordered = self.weights[..., : self.tile.width, :].transpose(0, 1, 4, 2, 3, 5)
        padded = ordered.reshape(groups, ordered.shape[1] * self.tile.width, runs, -1)
        values = padded[:, : len(self.sums) // groups, :, : self.depth]
        values = values.reshape(len(self.sums), runs, self.depth)
        return values.astype(np.int16) + self.offset if self.offset else values


@frozen_by_identity
class Packed:
    panels: Panels
    epilogue: Epilogue
    columns: Array  # [groups, vectors, slots, lanes]
    channels: int  # In each group.
    limits: dict[str, float]  # The epilogue's scalar arguments.


def stored_activation(arithmetic: Arithmetic) -> Type:
    if isinstance(arithmetic, IntegerArithmetic):
        return Type.of(arithmetic.input_type)
    return F32 if isinstance(arithmetic, FloatArithmetic) else I8


def border_pixel(arithmetic: Arithmetic, channels: int) -> Array:
    """A pixel of the input that stands for zero."""
    if isinstance(arithmetic, IntegerArithmetic):
        return np.full(channels, arithmetic.input_zero_point, arithmetic.input_type.numpy)
    return np.zeros(channels, np.float32)


def multiplies_bytes_as_words(
    arithmetic: Arithmetic, target: Target
) -> TypeGuard[IntegerArithmetic]:
    is_integer = isinstance(arithmetic, IntegerArithmetic)
    return is_integer and stored_activation(arithmetic).bits == 8 and not target.byte_dot


def choose_tile(target: Target, arithmetic: Arithmetic, channels: int, corrects: bool) -> Tile:
    stored = stored_activation(arithmetic)
    if stored == I16 or not (stored == F32 or target.byte_dot):
        return Tile.best(target, Dot.WORDS, channels)
    if stored == F32:
        return Tile.best(target, Dot.FLOATS, channels)
    # Dynamic-range activations are quantised straight to the signedness that the target needs.
    flips = isinstance(arithmetic, IntegerArithmetic) and stored != Dot.BYTES.activation(target)
    return Tile.best(target, Dot.BYTES, channels, flips, corrects)


def tile_for_one_row(
    target: Target, arithmetic: Arithmetic, weights: Tensor, channels: int
) -> Tile | None:
    """One that reads fewer bytes than `choose_tile`'s, if there is one."""
    tile = choose_tile(target, arithmetic, channels, False)
    is_offset = isinstance(arithmetic, IntegerArithmetic) and arithmetic.weight_zero_point
    if tile.dot is not Dot.WORDS or weights.dtype is not DType.INT8 or is_offset:
        return None
    return replace(tile, rows=2, vectors=min(4, -(-channels // tile.lanes)), widens=True)


def seen_zero_point(arithmetic: IntegerArithmetic, flips: bool) -> int:
    """The input's zero point as the dot product sees it."""
    shift = 128 if arithmetic.input_type is DType.INT8 else -128
    return arithmetic.input_zero_point + flips * shift


def centred(arithmetic: Arithmetic, weights: Array) -> Array:
    """The weights as numbers that stand for zero with 0."""
    if isinstance(arithmetic, IntegerArithmetic) and (
        arithmetic.weight_zero_point or weights.dtype == np.uint8
    ):
        return np.asarray(weights.astype(np.int16) - arithmetic.weight_zero_point)
    return weights.view(np.int8) if isinstance(arithmetic, DynamicRangeArithmetic) else weights


def fits_bytes(weights: Array) -> bool:
    return weights.dtype == np.int8 or bool(weights.min() >= -128 and weights.max() <= 127)


def packing_key(target: Target, arithmetic: Arithmetic) -> Hashable:
    """All that `pack` takes from these two."""
    if not isinstance(arithmetic, IntegerArithmetic):
        return target.name, isinstance(arithmetic, FloatArithmetic)
    return target.name, arithmetic.input_type, arithmetic.weight_zero_point, arithmetic.accumulator


def pack(
    target: Target, arithmetic: Arithmetic, weights: Array, groups: int, tile: Tile | None = None
) -> Panels:
    """`weights` are [channels, runs, depth]: each row of the input is that many runs of `depth`."""
    if weights.dtype == np.int16:
        raise NotCompiled("its weights are int16")
    values, channels = centred(arithmetic, weights), len(weights) // groups
    integers = not isinstance(arithmetic, FloatArithmetic)
    tile = tile or choose_tile(target, arithmetic, channels, integers and not fits_bytes(values))
    sums, zero, excess = np.zeros((len(weights), 2), np.int64), 0, 0
    if isinstance(arithmetic, IntegerArithmetic):
        zero = arithmetic.weight_zero_point
        excess = (zero - 128 * (weights.dtype == np.uint8)) * tile.corrects
        if arithmetic.accumulator is DType.INT64:
            sums[:, 1] = np.minimum(values, 0).sum(axis=(1, 2), dtype=np.int64)
    if integers:
        sums[:, 0] = values.sum(axis=(1, 2), dtype=np.int64) - sums[:, 1]
    grouped = (values + excess if excess else values).reshape(groups, channels, *values.shape[1:])
    parts = [tile.pack(part, excess) for part in grouped]
    packed = parts[0][None] if groups == 1 else aligned_copy(np.stack(parts))
    return Panels(tile, packed, sums, weights.shape[2], zero - excess)


def with_columns(
    target: Target,
    arithmetic: Arithmetic,
    panels: Panels,
    bias: Array | None,
    slopes: Array | None = None,
) -> Packed:
    """Add what belongs to one node: its epilogue, and the numbers for each channel."""
    tile, sums, channels = panels.tile, panels.sums, len(panels.sums) // len(panels.weights)
    epilogue = epilogue_for(arithmetic, sums, bias, slopes is not None)
    columns = [
        column_table(
            target,
            _for_channels(arithmetic, chosen),
            epilogue,
            tile.lanes,
            tile.flips,
            sums[chosen],
            None if bias is None else bias.reshape(-1)[chosen],
            None if slopes is None else slopes[chosen],
        )
        for chosen in (slice(start, start + channels) for start in range(0, len(sums), channels))
    ]
    table = aligned_copy(np.array([in_whole_panels(part, tile) for part in columns]))
    return Packed(panels, epilogue, table, channels, limits_of(arithmetic))


def in_whole_panels(columns: Array, tile: Tile) -> Array:
    """A column table, with its last vector repeated to fill the last panel."""
    return np.concatenate([columns, *[columns[-1:]] * (-len(columns) % tile.vectors)])


def _for_channels(arithmetic: Arithmetic, chosen: slice) -> Arithmetic:
    if isinstance(arithmetic, DynamicRangeArithmetic) and arithmetic.weight_scales.size > 1:
        return replace(arithmetic, weight_scales=arithmetic.weight_scales[chosen])
    if isinstance(arithmetic, IntegerArithmetic) and (requantizer := arithmetic.requantizer):
        scale = requantizer.scale
        if scale.size > chosen.stop - chosen.start:
            return replace(arithmetic, requantizer=replace(requantizer, scale=scale[chosen]))
    return arithmetic


def epilogue_for(
    arithmetic: Arithmetic, values: Array, bias: Array | None, slopes: bool = False
) -> Epilogue:
    if isinstance(arithmetic, FloatArithmetic):
        return FloatEpilogue(slopes=slopes)
    if isinstance(arithmetic, DynamicRangeArithmetic):
        return DynamicRangeEpilogue()
    wide = False
    if arithmetic.accumulator is DType.INT64:  # Most such sums still fit in 32 bits.
        heaviest = np.abs(values, dtype=np.float64).reshape(len(values), -1).sum(axis=1).max()
        offset = 0 if bias is None else np.abs(bias, dtype=np.float64).max()
        wide = bool(heaviest * (2**15 + abs(arithmetic.input_zero_point)) + offset >= 2**31)
    requantizer = arithmetic.requantizer
    if wide and requantizer is None:
        raise NotCompiled("it gives 64-bit sums")
    rescaler = Rescaler.of(requantizer) if requantizer else None
    return IntegerEpilogue(rescaler, Type.of(arithmetic.output_type), wide)


def limits_of(arithmetic: Arithmetic) -> dict[str, float]:
    if not isinstance(arithmetic, IntegerArithmetic):
        return finite_bounds(arithmetic.bounds)
    if (requantizer := arithmetic.requantizer) is None:
        return {}
    return {"zero_point": requantizer.zero_point, "low": requantizer.low, "high": requantizer.high}


def column_table(
    target: Target,
    arithmetic: Arithmetic,
    epilogue: Epilogue,
    lanes: int,
    flips: bool,
    values: Array,
    bias: Array | None,
    slopes: Array | None = None,
) -> Array:
    """The epilogue's slots. `values` are the centred weights, channels first."""
    channels = len(values)

    def slot(numbers: Array | int, dtype: type) -> Array:
        return by_vector(np.asarray(numbers).astype(dtype), channels, lanes)

    offsets = 0 if bias is None else bias.reshape(-1)
    if isinstance(arithmetic, FloatArithmetic):
        slots = [slot(offsets, np.float32), *([] if slopes is None else [slot(slopes, np.float32)])]
        return np.concatenate(slots, axis=1)
    totals = values.reshape(channels, -1).sum(axis=1, dtype=np.int64)
    if isinstance(arithmetic, DynamicRangeArithmetic):
        scales = slot(arithmetic.weight_scales, np.float32)
        slots = [slot(0, np.int32), slot(totals, np.int32), scales, slot(offsets, np.float32)]
        return np.concatenate(slots, axis=1)
    assert isinstance(epilogue, IntegerEpilogue)
    start = offsets - totals * seen_zero_point(arithmetic, flips)
    slots = [slot(0 if epilogue.wide else start, np.int32)]
    if epilogue.rescaler and arithmetic.requantizer:
        slots.append(epilogue.rescaler.table(arithmetic.requantizer, channels, lanes, target))
    return np.concatenate(slots + [slot(start, np.int64)] * epilogue.wide, axis=1)
