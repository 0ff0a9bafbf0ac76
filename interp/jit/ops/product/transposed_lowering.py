"""Transposed convolutions. The outputs at each phase of the stride are an ordinary convolution."""

from __future__ import annotations

from math import prod

import numpy as np

from interp.graph import Array, Shape
from interp.jit.ops.product.calls import Factor, multiply
from interp.jit.ops.product.factors import are_constant, constant_factor, require_ordinary
from interp.jit.ops.product.images import (
    dense_strides,
    grid_offsets,
    images_at_once,
    require_small,
    window_rows,
    with_border,
)
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.products.arithmetic import IntegerArithmetic
from interp.kernels.products.transposed import Scattering, TransposedConvolutionWithBias
from interp.kernels.windows import Window
from interp.plan.nodes import PlanNode, placeholder

_MOST_PHASES = 256


def _phase_factor(scope: Scope, node: PlanNode, step: Scattering, phase: Shape) -> Factor:
    def arrange(stored: Array) -> Array:
        """The taps that reach this phase, backwards."""
        weights, strides = step.channels_first(stored), step.window.stride
        taps = (slice(start, None, stride) for start, stride in zip(phase, strides, strict=True))
        return np.flip(weights[(slice(None), *taps)], tuple(range(1, weights.ndim - 1)))

    weights, bias, arithmetic = scope.tensor(node.inputs[1]), node.inputs[-1], step.arithmetic
    channels, *window, depth = arrange(placeholder(weights.shape, weights.dtype)).shape
    if all(window):
        return constant_factor(scope, arithmetic, weights, arrange, prod(window[:-1]), bias)
    # The stride is longer than the window, so these outputs are the bias.
    zero = arithmetic.weight_zero_point if isinstance(arithmetic, IntegerArithmetic) else 0
    zeros = weights.holding(np.full((channels, depth), zero))
    return constant_factor(scope, arithmetic, zeros, np.asarray, 1, bias)


@lowering(Scattering)
def transposed_convolution(scope: Scope, node: PlanNode, step: Scattering) -> None:
    require_ordinary(scope, node)
    source = node.inputs[0 if isinstance(step, TransposedConvolutionWithBias) else 2]
    weights, bias, window = node.inputs[1], node.inputs[-1], step.window
    if not are_constant(scope, weights, bias):
        raise NotCompiled("its weights or bias are not constant")
    if max(window.dilation) > 1 or prod(window.stride) > _MOST_PHASES:
        raise NotCompiled("it is dilated, or its strides are very long")
    whole, (batch, *_, units) = scope.shape(source), scope.shape(node.outputs[0])
    geometry = step.reverse_geometry(
        scope.shape(node.outputs[0])[1:-1], placeholder(scope.shape(weights), scope.dtype(weights))
    )
    stride, size, before, space = map(
        np.array, (window.stride, geometry.window.size, geometry.before, geometry.input)
    )
    # Output o is at step (o + before) // stride of its phase, and reads the inputs up to that.
    margin = (size - 1) // stride
    padded = tuple((margin + np.maximum((space - 1 + before) // stride + 1, whole[1:-1])).tolist())
    require_small((batch, *padded, whole[-1]), scope.shape(node.outputs[0]))
    factors = {
        phase: _phase_factor(scope, node, step, phase) for phase in np.ndindex(window.stride)
    }
    output, images = scope.write(node.outputs[0]), images_at_once(step.arithmetic, batch)
    shape, dot = (images, *whole[1:]), next(iter(factors.values())).tile.dot
    bordered, ones = (images, *padded, shape[-1]), (1,) * len(padded)
    output_strides = dense_strides((images, *geometry.input, units))[:-1]
    for image in range(0, batch, images):  # Only floats take several turns.
        start = scope.read(source) + 4 * image * prod(shape[1:])
        values = with_border(
            scope, step.arithmetic, dot, start, shape, tuple(margin.tolist()), padded
        )
        for phase, factor in factors.items():
            first = (np.array(phase) - before) % stride
            counts = tuple((-((first - space) // stride)).tolist())
            taps = -((np.array(phase) - size) // stride)
            is_gap, taps = not taps.all(), taps if taps.all() else np.array(ones)
            corner = (first + before) // stride + margin - (taps - 1)
            outputs = (
                grid_offsets((images, *counts), output_strides * (1, *stride))
                + first @ output_strides[1:]
            )
            window = Window(tuple(taps.tolist()), ones, ones, "VALID")
            rows = window_rows(scope, values, bordered, window, counts, factor.steps)
            offset = corner @ dense_strides(bordered)[1:-1] * values.element.size
            rows["input"] = values.address + offset
            if is_gap and values.element.is_float:  # Zero weights would make NaN of an infinity.
                rows = {"input": scope.table(np.zeros(shape[-1], np.float32)), "input_stride": 0}
            multiply(
                scope,
                factor.reading(values.element, scope.target),
                len(outputs),
                None,
                output=output + 4 * image * int(output_strides[0]),
                output_rows=scope.table(outputs.astype(np.int32)),
                **rows,
            )
