"""Schedules the depthwise kernel, for convolutions in which each output reads one channel."""

from __future__ import annotations

from dataclasses import replace
from math import prod

import numpy as np

from interp.frozen import frozen_by_identity
from interp.graph import Array, Tensor
from interp.graph.memory import aligned_copy
from interp.jit.emit import F32, Target
from interp.jit.emit.dot import Dot
from interp.jit.native.buffers import Address
from interp.jit.ops.product import weights as packing
from interp.jit.ops.product.calls import quantize
from interp.jit.ops.product.depthwise import Depthwise
from interp.jit.ops.product.factors import constant_value
from interp.jit.ops.product.finishing import tail_arguments, tail_epilogue
from interp.jit.ops.product.images import Placement, grid_offsets
from interp.jit.scope import Scope
from interp.kernels.products.arithmetic import (
    Arithmetic,
    DynamicRangeArithmetic,
    FloatArithmetic,
)
from interp.kernels.products.convolution import WindowedProduct
from interp.passes.tails import Tail
from interp.plan.nodes import PlanNode

_WIDEST_STRIP = 7
_LEAST_PIECE = 4  # Pixels. A row is cut only where there are fewer rows than threads.
_MOST_TAPS = 256  # So many products of 16 by 8 bits still fit a 32-bit sum.


def is_channelwise(at: Placement, units: int, depth: int) -> bool:
    window, channels = at.window, at.shape[-1]
    modest = prod(window.size) <= _MOST_TAPS and max(*window.stride, *window.dilation) < 2**10
    return (
        modest
        and len(window.size) == 2
        and depth == 1 < channels
        and units // channels in (1, 2, 4)
    )


@frozen_by_identity
class _Prepared:
    kernel: Depthwise
    weights: Array
    columns: Array
    border: Array
    limits: dict[str, float]


def _prepare(
    target: Target,
    step: WindowedProduct,
    weights: Tensor,
    at: Placement,
    turned: bool,
    bias: Array | None,
    slopes: Array | None,
) -> _Prepared:
    arithmetic: Arithmetic = step.arithmetic
    values = packing.centred(arithmetic, step.channels_first(weights.value)[..., 0])
    values = values.swapaxes(1, 2) if turned else values
    units, _, window_width = values.shape
    if isinstance(arithmetic, DynamicRangeArithmetic):
        # With so few products to a sum, floats are as quick as integers.
        values = values * arithmetic.weight_scales.reshape(-1, 1, 1)
        arithmetic = FloatArithmetic(arithmetic.bounds)
    element, dot = packing.stored_activation(arithmetic), Dot.FLOATS
    if element != F32:
        dot = (
            Dot.BYTES
            if target.byte_dot and element.bits == 8 and packing.fits_bytes(values)
            else Dot.WORDS
        )
    flips = dot is Dot.BYTES and element != dot.activation(target)
    width = window_width if window_width <= _WIDEST_STRIP else 1
    strips = values.reshape(units, -1, width)
    whole = strips[0].size <= 9  # A small window is one stack.
    stacks = 1 if whole else -(-strips.shape[1] // dot.group)
    # Such floats then round exactly as XNNPACK's do, where a last bit can flip a later argmax.
    by_columns = whole and dot is Dot.FLOATS and at.window.dilation[1] == 1
    half = max(target.lanes // 2, 4)
    lanes = half if units <= half else target.lanes
    epilogue = packing.epilogue_for(arithmetic, values, bias, slopes is not None)
    kernel = Depthwise(
        dot,
        element,
        flips,
        epilogue,
        lanes,
        1,
        width,
        -(-strips.shape[1] // stacks),
        at.window.stride[1],
        at.window.dilation[1] if width > 1 else 1,
        units // at.shape[-1],
        by_columns,
    )
    columns = packing.column_table(target, arithmetic, epilogue, lanes, flips, values, bias, slopes)
    key = kernel, type(step).__name__, turned, packing.packing_key(target, step.arithmetic)
    return _Prepared(
        kernel,
        weights.layout(key, lambda: kernel.pack(strips)),
        aligned_copy(columns),
        aligned_copy(packing.border_pixel(arithmetic, at.shape[-1])),
        packing.limits_of(arithmetic),
    )


def _pixels(target: Target, kernel: Depthwise, width: int) -> int:
    """The tile width that wastes least on a row, counting a pixel's time for setting each up."""
    weights = kernel.width * (kernel.layers if kernel.by_columns else 1)
    room = target.registers - weights - (1 if kernel.dot is Dot.FLOATS else 3)
    # The pixels of a dilated tile share few of their inputs unless it is wide.
    most = min(width, room, 12 if kernel.dilation > 1 else 8)
    return min(range(most, 0, -1), key=lambda count: -(-width // count) * (count + 1))


def convolve_channelwise(
    scope: Scope, node: PlanNode, step: WindowedProduct, at: Placement, tail: Tail
) -> None:
    # A column of pixels lies in memory like a row, and tiles run along rows.
    turned = at.shape[2] == at.output[1] == 1
    at = at.transposed() if turned else at
    (images, height, width, channels), window = at.shape, at.window
    bias = constant_value(scope, node.inputs[2])
    weights = scope.tensor(node.inputs[1])
    prepared = _prepare(scope.target, step, weights, at, turned, bias, tail.slopes)
    rows = images * at.output[0]
    pieces = max(min(scope.threads // rows, at.output[1] // _LEAST_PIECE), 1)
    pixels = _pixels(scope.target, prepared.kernel, at.output[1] // pieces)
    kernel = replace(
        prepared.kernel, pixels=pixels, epilogue=tail_epilogue(tail, prepared.kernel.epilogue)
    )
    counts, stacks = (window.size[0], window.size[1] // kernel.width), prepared.weights.shape[1]
    strips = np.zeros((stacks * kernel.stacked, 2), np.int64)
    for axis, steps in enumerate(np.diag(window.dilation)):
        strips[: prod(counts), axis] = grid_offsets(counts, steps) - at.before[axis]
    source = scope.read(at.source)
    if isinstance(step.arithmetic, DynamicRangeArithmetic):
        size = height * width * channels
        source = quantize(scope, step.arithmetic.asymmetric, F32, source, images, size).address
    output, extra = tail_arguments(scope, tail)
    units = channels * kernel.multiplier
    span = (-(-at.output[1] // pieces) - pixels) * kernel.stride + kernel.columns[-1] + 1
    scope.call(
        kernel,
        prepared.limits | extra | ({"stacks": stacks} if stacks > 1 else {}),
        items=rows * pieces,
        pieces=pieces,
        work=images * prod(at.output) * max(units, kernel.lanes) * (prod(window.size) + 8),
        scratch=8 * len(strips) * span,
        span=span,
        input=source,
        border=Address.of(prepared.border),
        weights=Address.of(prepared.weights),
        columns=Address.of(prepared.columns),
        output=output,
        strips=scope.table(strips),
        height=height,
        width=width,
        pixel_bytes=channels * kernel.element.size,
        row_stride=window.stride[0],
        output_height=at.output[0],
        output_width=at.output[1],
        channels=units,
    )
