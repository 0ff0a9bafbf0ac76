"""Plain, grouped, dilated and three-dimensional convolutions, with any padding node before them."""

from __future__ import annotations

from dataclasses import replace
from math import prod

import numpy as np

from interp.frozen import frozen
from interp.graph import DType
from interp.jit.emit import Target
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product.calls import multiply, multiply_rows
from interp.jit.ops.product.channelwise import convolve_channelwise, is_channelwise
from interp.jit.ops.product.factors import (
    are_constant,
    constant_factor,
    require_ordinary,
)
from interp.jit.ops.product.finishing import tail_arguments, tail_epilogue
from interp.jit.ops.product.images import (
    Placement,
    images_at_once,
    require_small,
    runs_of,
    window_rows,
    with_border,
)
from interp.jit.ops.product.run_time import run_time_factor
from interp.jit.ops.product.weights import multiplies_bytes_as_words
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.products.arithmetic import FloatArithmetic
from interp.kernels.products.convolution import (
    Convolution,
    WindowedProduct,
)
from interp.kernels.step import Step
from interp.passes.padded_windows import CONVOLUTIONS, PaddedConvolution
from interp.passes.tails import ProductWithTail, Tail
from interp.plan.nodes import PlanNode, placeholder

_CACHED_BYTES = 2**19
_COPIED_BYTES = 2**17
_DEEPEST_BYTES = 2**29 // (9 * 255 * 255)  # For Winograd: four times such a sum fits 32 bits.
_LEAST_BYTE_PIXELS = 64


@frozen
class PlacedConvolution:
    """One of the file's convolutions, with what the passes have joined to it."""

    node: PlanNode
    step: WindowedProduct
    at: Placement
    tail: Tail


def placed(scope: Scope, node: PlanNode) -> PlacedConvolution:
    step = node.step
    if isinstance(step, ProductWithTail):
        return replace(placed(scope, node.parts[0]), tail=step.tail)
    product = node.parts[-1] if isinstance(step, PaddedConvolution) else node
    assert isinstance(product.step, WindowedProduct) and node.inputs[0] is not None
    at, source = _placement(scope, product, product.step), node.inputs[0]
    if isinstance(step, PaddedConvolution):
        before = tuple(np.add(step.before, at.before).tolist())
        at = replace(at, source=source, shape=scope.shape(source), before=before)
    return PlacedConvolution(product, product.step, at, Tail(node.outputs[0]))


@lowering(*CONVOLUTIONS, PaddedConvolution)
def convolution(scope: Scope, node: PlanNode, step: Step) -> None:
    found = placed(scope, node)
    _convolve(scope, found.node, found.step, found.at, found.tail)


def _placement(scope: Scope, node: PlanNode, step: WindowedProduct) -> Placement:
    input, weights = (placeholder(scope.shape(i), scope.dtype(i)) for i in node.inputs[:2])
    geometry = step.geometry(input, weights)
    assert node.inputs[0] is not None
    return Placement(node.inputs[0], input.shape, geometry.window, geometry.before, geometry.output)


def _suits_winograd(
    target: Target, step: WindowedProduct, at: Placement, units: int, depth: int
) -> bool:
    window, arithmetic = at.window, step.arithmetic
    plain = (window.size, window.stride, window.dilation) == ((3, 3), (1, 1), (1, 1))
    large = depth == at.shape[-1] >= 8 and depth * units >= 128 and min(at.output) >= 4
    if multiplies_bytes_as_words(arithmetic, target):
        return plain and large and depth <= _DEEPEST_BYTES and prod(at.output) >= _LEAST_BYTE_PIXELS
    return plain and large and isinstance(arithmetic, FloatArithmetic)


def _convolve(
    scope: Scope, node: PlanNode, step: WindowedProduct, at: Placement, tail: Tail
) -> None:
    require_ordinary(scope, node)
    require_small((at.shape[0], *at.padded, at.shape[-1]), scope.shape(node.outputs[0]))
    _, weights, bias = node.inputs
    units, *_, depth = step.channels_first(
        placeholder(scope.shape(weights), scope.dtype(weights))
    ).shape
    groups = at.shape[-1] // depth
    runs = prod(runs_of(at.window, groups))
    is_dense = groups == prod(at.window.size) == 1 and at.output == at.padded == at.shape[1:-1]
    arithmetic, centring = step.arithmetic, dict[str, Argument]()
    if are_constant(scope, weights, bias):
        if is_channelwise(at, units, depth):
            convolve_channelwise(scope, node, step, at, tail)
            return
        if _suits_winograd(scope.target, step, at, units, depth):
            from interp.jit.ops.product.winograd import convolve_winograd  # It is large.

            convolve_winograd(scope, node, step, at, tail)
            return
        if is_dense and multiplies_bytes_as_words(arithmetic, scope.target):
            centring["input_zero"] = arithmetic.input_zero_point  # So that zeros can be skipped.
            arithmetic = replace(arithmetic, input_zero_point=0)
        factor = constant_factor(
            scope,
            arithmetic,
            scope.tensor(weights),
            step.channels_first,
            runs,
            bias,
            groups,
            tail.slopes,
        )
    elif isinstance(step, Convolution) and groups == 1:
        run_depth = scope.size(weights) // (units * runs)
        factor = run_time_factor(
            scope, step.arithmetic, weights, bias, units, True, run_depth, runs
        )
    else:
        raise NotCompiled("its weights or bias are not constant")
    factor = replace(factor, epilogue=tail_epilogue(tail, factor.epilogue))
    output, extra = tail_arguments(scope, tail)
    if scope.dtype(tail.output) is DType.FLOAT32 and scope.nbytes(tail.output) > _CACHED_BYTES:
        extra["output_ahead"] = 2 * factor.tile.rows * units
    if centring:
        factor, rows = replace(factor, skips_zeros=True), prod(at.shape[:-1])
        source = scope.read(at.source)
        multiply_rows(scope, arithmetic, factor, source, rows, depth, output, **centring)
        return
    padded_bytes = factor.tile.dot.weight.size * prod(at.padded) * at.shape[-1]
    together = images_at_once(step.arithmetic, at.shape[0])
    if at.padded != at.shape[1:-1]:  # A padded copy is best read while it is still in cache.
        together = min(together, max(scope.threads * _COPIED_BYTES // padded_bytes, 1))
    tables: dict[int, dict[str, Argument]] = {}  # By the count of images.
    for image in range(0, at.shape[0], together):
        images = min(together, at.shape[0] - image)
        shape, padded = (images, *at.shape[1:]), (images, *at.padded, at.shape[-1])
        source = scope.read(at.source) + scope.nbytes(at.source) // at.shape[0] * image
        values = with_border(
            scope, step.arithmetic, factor.tile.dot, source, shape, at.before, at.padded
        )
        if images not in tables or values.ranges:
            tables[images] = window_rows(
                scope, values, padded, at.window, at.output, factor.steps, groups
            )
        done = scope.nbytes(tail.output) // at.shape[0] * image
        batch = np.arange(groups)[:, None] * (depth * values.element.size, 1, factor.channels)
        multiply(
            scope,
            factor.reading(values.element, scope.target),
            images * prod(at.output),
            batch if groups > 1 else None,
            input=values.address,
            output=output + done,
            output_stride=units,
            **tables[images],
            **{
                key: value + done if isinstance(value, Address) else value
                for key, value in extra.items()
            },
        )
