"""A window on images as rows of a product: a padded copy, and tables of offsets into it."""

from __future__ import annotations

from functools import cached_property
from math import prod

import numpy as np

from interp.frozen import frozen
from interp.graph import Array, Shape
from interp.jit.emit.dot import Dot
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product.calls import Activations, quantized, widened
from interp.jit.ops.product.staging import Border
from interp.jit.scope import NotCompiled, Scope
from interp.kernels.products.arithmetic import Arithmetic, DynamicRangeArithmetic, IntegerArithmetic
from interp.kernels.windows import Window


@frozen
class Placement:
    """A window on a batch of images. `before` includes any padding that was absorbed."""

    source: int
    shape: Shape
    window: Window
    before: Shape
    output: Shape

    def transposed(self) -> Placement:
        """With the spatial axes in the opposite order."""
        (images, *space, channels), window = self.shape, self.window
        turned = Window(
            window.size[::-1], window.stride[::-1], window.dilation[::-1], window.padding
        )
        shape = (images, *space[::-1], channels)
        return Placement(self.source, shape, turned, self.before[::-1], self.output[::-1])

    @cached_property
    def padded(self) -> Shape:
        window = self.window
        axes = zip(
            self.output,
            window.stride,
            window.size,
            window.dilation,
            self.before,
            self.shape[1:-1],
            strict=True,
        )
        return tuple(
            max((count - 1) * stride + (taps - 1) * dilation + 1, before + extent)
            for count, stride, taps, dilation, before, extent in axes
        )


def grid_offsets(counts: Shape, strides: Shape | Array) -> Array:
    """The offset of every point of a grid, in row-major order."""
    offsets = np.zeros(1, np.int64)
    for count, stride in zip(counts, strides, strict=True):
        if count != 1:
            offsets = (offsets[:, None] + np.arange(count) * (stride if count else 0)).reshape(-1)
    return offsets


def dense_strides(shape: Shape) -> Array:
    return np.array([prod(shape[axis + 1 :]) for axis in range(len(shape))], np.int64)


def require_small(*shapes: Shape) -> None:
    if max(map(prod, shapes)) >= 2**29:
        raise NotCompiled("its image is too large for 32-bit offsets")


def with_border(
    scope: Scope,
    arithmetic: Arithmetic,
    dot: Dot,
    input: Address,
    shape: Shape,
    before: Shape,
    padded: Shape,
) -> Activations:
    """Images in the type that the product reads, inside a border that stands for zero."""
    images, *space, channels = shape
    values = quantized(scope, arithmetic, dot, input, images, prod(shape[1:]))
    if padded == tuple(space):
        return widened(scope, dot, values, prod(shape))
    rows = np.full((images, *padded[:-1]), -1, np.int32)
    inside = (
        slice(start, start + size) for start, size in zip(before[:-1], space[:-1], strict=True)
    )
    rows[(slice(None), *inside)] = np.arange(prod(shape[:-2])).reshape(shape[:-2])
    element = dot.activation(scope.target)
    size = rows.size * padded[-1] * channels * element.size
    target = Address.temporary(size)
    zero_point = arithmetic.input_zero_point if isinstance(arithmetic, IntegerArithmetic) else 0
    scope.call(
        Border(values.element, element),
        items=rows.size,
        work=size,
        source=values.address,
        target=target,
        rows=scope.table(rows),
        fill=values.ranges + 4 if values.ranges else scope.table(np.array([zero_point], np.int32)),
        before=before[-1] * channels,
        length=space[-1] * channels,
        after=(padded[-1] - before[-1] - space[-1]) * channels,
    )
    return Activations(target, element, values.ranges)


def images_at_once(arithmetic: Arithmetic, images: int) -> int:
    """Dynamic-range images each have a scale and a border of their own."""
    return 1 if isinstance(arithmetic, DynamicRangeArithmetic) else images


def runs_of(window: Window, groups: int) -> Shape:
    """The window, less its last axis where the taps along that lie end to end in memory."""
    joined = groups == 1 and window.dilation[-1] == 1
    return (*window.size[:-1], 1 if joined else window.size[-1])


def window_places(
    scope: Scope, values: Activations, padded: Shape, window: Window, steps: int, groups: int = 1
) -> dict[str, Argument]:
    """Where a window's steps are, unless they lie end to end."""
    strides = dense_strides(padded)[1:-1] * values.element.size
    runs = grid_offsets(runs_of(window, groups), strides * window.dilation)
    if len(runs) == 1:
        return {}
    return {"places": scope.table((runs[:, None] + 4 * np.arange(steps)).astype(np.int32))}


def window_rows(
    scope: Scope,
    values: Activations,
    padded: Shape,
    window: Window,
    counts: Shape,
    steps: int,
    groups: int = 1,
) -> dict[str, Argument]:
    """The product's arguments for `counts` positions of a window on images of shape `padded`.

    Each run of the window takes `steps` of the product.
    """
    strides = dense_strides(padded)[:-1] * values.element.size
    places: dict[str, Argument] = {"input_stride": int(strides[-1])}
    if counts != padded[1:-1]:
        starts = grid_offsets((padded[0], *counts), strides * (1, *window.stride))
        places = {"input_rows": scope.table(starts.astype(np.int32))}
    places |= window_places(scope, values, padded, window, steps, groups)
    if values.ranges:
        places |= {"ranges": values.ranges, "range_step": 0}
    return places
