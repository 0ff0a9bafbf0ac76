"""Schedules a convolution and the depthwise one after it, as a `SlidingWindow`."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from math import prod

import numpy as np

from interp.frozen import frozen
from interp.graph import Array
from interp.graph.memory import aligned_copy
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product import weights as packing
from interp.jit.ops.product.calls import prefetch_step
from interp.jit.ops.product.convolution_lowering import PlacedConvolution, placed
from interp.jit.ops.product.epilogues import FloatEpilogue
from interp.jit.ops.product.factors import constant_factor, constant_value, require_ordinary
from interp.jit.ops.product.finishing import tail_limits
from interp.jit.ops.product.images import (
    Placement,
    dense_strides,
    grid_offsets,
    require_small,
    runs_of,
    window_places,
    with_border,
)
from interp.jit.ops.product.matrix import MatrixProduct
from interp.jit.ops.product.sliding import SlidingWindow
from interp.jit.ops.product.tiles import Tile
from interp.jit.scope import Scope, lowering
from interp.passes.expansions import ExpandedDepthwise
from interp.plan.nodes import PlanNode

_TURN_BYTES = 2**13  # Of the ring, written in one turn. All of it should stay in cache.
_LEAST_BAND = 6  # Rows. Those where two bands meet are expanded twice.
_ITEM_WORK = 2**27


@frozen
class _Course:
    """The order of work on one band. Offsets in the ring count its pixels."""

    pixels: Array  # Of the image between the two convolutions, in the order that they are made.
    homes: Array  # Where each goes in the ring.
    turns: Array  # [turns, 4]
    lines: Array  # The output's rows, in the order that they are made.
    windows: Array  # [lines, window rows]: where those start in the ring.
    ring_pixels: int


@lru_cache(maxsize=4)
def _course(at: Placement, start: int, stop: int, tile: Tile) -> _Course:
    """For the output's rows from `start` to `stop`. The ring's first row stays zero."""
    (_, height, width, _), window, pitch = at.shape, at.window, at.padded[1]
    stride, dilation = window.stride[0], window.dilation[0]
    # Rows that are a dilation apart share their inputs, so they follow each other.
    lines = np.array(sorted(range(start, stop), key=lambda line: line % dilation))
    needed = lines[:, None] * stride + np.arange(window.size[0]) * dilation - at.before[0]
    inside = (needed >= 0) & (needed < height)
    rows = np.array(list(dict.fromkeys(needed[inside].tolist())), np.int64)
    ranks = np.zeros(height, np.int64)
    ranks[rows] = np.arange(len(rows))
    order = ranks[needed * inside]

    together = max(_TURN_BYTES // (4 * tile.width * pitch * stride), 1)
    firsts = np.arange(0, len(lines), together)
    lasts = np.minimum(firsts + together, len(lines))
    ready = np.maximum.accumulate(((order + 1) * inside).max(axis=1))[lasts - 1] * width
    made = np.minimum(ready + -ready % tile.rows, len(rows) * width)  # Whole tiles.
    oldest = np.minimum.accumulate(np.where(inside, order, height).min(axis=1)[::-1])[::-1]
    slots = max(int((-(-made // width) - oldest[firsts]).max()), 1)

    columns = np.arange(width)
    homes = (1 + np.arange(len(rows)) % slots)[:, None] * pitch + at.before[1] + columns
    return _Course(
        (rows[:, None] * width + columns).reshape(-1),
        homes.reshape(-1),
        np.stack([np.append(0, made[:-1]), made, firsts, lasts], axis=1),
        lines,
        (1 + order % slots) * inside * pitch,
        (1 + slots) * pitch,
    )


def _bands(scope: Scope, at: Placement, panels: int, panel_work: int) -> int:
    height, items = at.output[0], at.shape[0] * panels
    is_tall = height >= _LEAST_BAND * scope.threads * at.window.dilation[0]
    shares = (
        scope.threads if is_tall or (items % scope.threads and items < 4 * scope.threads) else 1
    )
    return min(max(shares, panel_work // _ITEM_WORK), height)


def _limits(convolution: PlacedConvolution) -> dict[str, float]:
    return packing.limits_of(convolution.step.arithmetic) | tail_limits(convolution.tail)


@lowering(ExpandedDepthwise)
def expanded_depthwise(scope: Scope, node: PlanNode, step: ExpandedDepthwise) -> None:
    first, second = (placed(scope, part) for part in node.parts)
    for one in (first, second):
        require_ordinary(scope, one.node)
        require_small((one.at.shape[0], *one.at.padded, one.at.shape[-1]))
    at, (images, *_, channels) = second.at, second.at.shape
    product, arguments, starts = _product(scope, first)
    tile, (height, width) = product.tile, at.window.size
    panels, depth = tile.panels(channels), scope.size(first.node.inputs[1]) // channels
    panel_work = tile.width * (len(starts) * (depth + 4) + prod(at.output) * prod(at.window.size))
    bands = _bands(scope, at, panels, panel_work)
    edges = (at.output[0] * band // bands for band in range(bands + 1))
    plane = replace(at, source=0, shape=(1, *at.shape[1:-1], 1))  # Many layers have the same.
    courses = [_course(plane, start, stop, tile) for start, stop in pairwise(edges)]

    def joined(parts: list[Array]) -> Address:
        return scope.table(np.concatenate(parts).astype(np.int32))

    done = np.cumsum(
        [(0, 0, 0), *((len(c.pixels), len(c.lines), len(c.turns)) for c in courses)], 0
    )
    row_size, ring_size = at.output[1] * channels, max(c.ring_pixels for c in courses) * tile.width
    arguments["input_rows"] = joined([starts[course.pixels] for course in courses])
    arguments["output_rows"] = joined([course.homes * tile.width for course in courses])
    epilogue = FloatEpilogue(slopes=second.tail.slopes is not None)
    scope.call(
        SlidingWindow(
            product, epilogue, (height, width), at.window.stride[1], channels % tile.lanes > 0
        ),
        {f"product_{name}": value for name, value in arguments.items()}
        | _window_arguments(scope, second, epilogue, tile.lanes)
        | ({"dilation": at.window.dilation[1]} if at.window.dilation[1] > 1 else {}),
        items=images * bands * panels,
        work=images * panels * panel_work,
        scratch=4 * ring_size,
        ring_size=ring_size,
        panels=panels,
        band_count=bands,
        bands=joined([done[:, 2]]),
        turns=joined([c.turns + done[n, [0, 0, 1, 1]] for n, c in enumerate(courses)]),
        lines=joined([np.c_[c.lines * row_size, c.windows * tile.width] for c in courses]),
        ahead_step=prefetch_step(tile, max(len(courses[0].pixels), 1)),
        input_bytes=4 * prod(first.at.padded) * first.at.shape[-1],
        output=scope.write(node.outputs[0]),
        output_size=at.output[0] * row_size,
        width=at.output[1],
        channels=channels,
    )


def _product(
    scope: Scope, first: PlacedConvolution
) -> tuple[MatrixProduct, dict[str, Argument], Array]:
    """The kernel, its arguments, and where in an image each pixel's window starts."""
    at, step, (_, weights, bias) = first.at, first.step, first.node.inputs
    runs, padded = prod(runs_of(at.window, 1)), (1, *at.padded, at.shape[-1])
    factor = constant_factor(
        scope,
        step.arithmetic,
        scope.tensor(weights),
        step.channels_first,
        runs,
        bias,
        slopes=first.tail.slopes,
    )
    source, tile = scope.read(at.source), factor.tile
    values = with_border(scope, step.arithmetic, tile.dot, source, at.shape, at.before, at.padded)
    arguments: dict[str, Argument] = {
        **_limits(first),
        **window_places(scope, values, padded, at.window, factor.steps),
        "input": values.address,
        "weights": factor.weights,
        "columns": factor.columns,
        "panel_bytes": factor.panel_bytes,
        "steps": runs * factor.steps,
    }
    starts = grid_offsets(at.output, 4 * dense_strides(padded)[1:-1] * at.window.stride)
    return MatrixProduct(tile, factor.epilogue), arguments, starts


def _window_arguments(
    scope: Scope, second: PlacedConvolution, epilogue: FloatEpilogue, lanes: int
) -> dict[str, Argument]:
    weights, bias = scope.tensor(second.node.inputs[1]), second.node.inputs[2]

    def pack() -> Array:
        _, height, width, channels = weights.shape
        padded = np.zeros((height, width, channels + -channels % lanes), np.float32)
        padded[..., :channels] = weights.value[0]
        return aligned_copy(padded.reshape(height, width, -1, lanes).transpose(2, 1, 0, 3))

    columns = packing.column_table(
        scope.target,
        second.step.arithmetic,
        epilogue,
        lanes,
        False,
        np.empty((weights.shape[-1], 0)),
        constant_value(scope, bias),
        second.tail.slopes,
    )
    packed = weights.layout((SlidingWindow, lanes), pack)
    return {**_limits(second), "weights": Address.of(packed), "columns": scope.table(columns)}
