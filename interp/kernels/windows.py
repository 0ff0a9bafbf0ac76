"""The sliding window that convolutions and pooling share. Images are [batch, *space, channels]."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from functools import cached_property, lru_cache
from math import prod
from operator import mul

import numpy as np

from interp.errors import BrokenModelError, InputError
from interp.frozen import frozen, frozen_by_identity
from interp.graph import Array, Shape
from interp.kernels.checks import require_positive
from interp.kernels.registry import Setup

PADDINGS = ("SAME", "VALID")


@frozen
class Window:
    """Each tuple has an entry for every spatial axis."""

    size: Shape
    stride: Shape
    dilation: Shape
    padding: str

    def __post_init__(self) -> None:
        require_positive(stride=min(self.stride), dilation=min(self.dilation))
        if self.padding not in PADDINGS:
            raise BrokenModelError(f"padding is {self.padding}, but must be SAME or VALID")

    @classmethod
    def from_options(cls, setup: Setup, size: Shape, axes: str = "hw") -> Window:
        strides = tuple(setup.option(f"stride_{axis}") for axis in axes)
        dilations = tuple(setup.option(f"dilation_{axis}_factor", 1) for axis in axes)
        return cls(size, strides, dilations, setup.option("padding", "SAME"))

    @classmethod
    def from_struct(cls, setup: Setup, size: Shape | None = None) -> Window:
        """MediaPipe's options are C structs: padding, strides, then any size, widths first."""
        options, count = setup.node.custom_options, 5 if size is None else 3
        if len(options) < 4 * count:
            raise BrokenModelError(f"its options have {len(options)} bytes, but need {4 * count}")
        code, stride_w, stride_h, *sizes = struct.unpack_from(f"<{count}i", options)
        padding = dict(enumerate(PADDINGS, 1)).get(code, str(code))
        return cls(size or tuple(sizes[::-1]), (stride_h, stride_w), (1, 1), padding)

    def spread(self, space: Shape, last: Shape) -> Shape:
        """An image with a stride for each position in `space` but the last, which gets `last`."""
        axes = zip(space, self.stride, last, strict=True)
        return tuple((count - 1) * stride + extent for count, stride, extent in axes)

    def over(self, space: Shape, size: Shape | None = None) -> Geometry:
        """Its placement on an image. `size` replaces its own, for weights that were resized."""
        return _place(self, space, size or self.size)


@frozen_by_identity
class Geometry:
    """Output position p reads, for each tap t, input position p*stride + t*dilation - before."""

    window: Window
    input: Shape
    output: Shape
    before: Shape
    after: Shape
    padded: Shape
    interior: tuple[slice, ...]  # Where an image lies inside its padded copy.

    @cached_property
    def taps(self) -> int:
        return prod(self.window.size)

    def pad(self, image: Array, fill: float = 0) -> Array:
        """A contiguous image with its border."""
        if self.padded == self.input:
            return np.ascontiguousarray(image)
        shape = (len(image), *self.padded, image.shape[-1])
        padded = np.full(shape, fill, image.dtype) if fill else np.zeros(shape, image.dtype)
        padded[self.interior] = image
        return padded

    def patches(self, padded: Array) -> Array:
        """A view of a contiguous padded image as [batch, *output, *window, channels]."""
        shape = (len(padded), *self.output, *self.window.size, padded.shape[-1])
        if 0 in shape:
            return np.empty(shape, padded.dtype)
        batch, *space, channel = padded.strides
        strides = batch, *map(mul, space * 2, self._steps), channel
        return np.ndarray(shape, padded.dtype, padded, 0, strides)

    @cached_property
    def _steps(self) -> Shape:
        """A step along an axis of one element is never taken, and may be too large for NumPy."""
        window = self.window
        moves = zip(window.stride + window.dilation, self.output + window.size, strict=True)
        return tuple(step if count > 1 else 0 for step, count in moves)

    def padded_bytes(self, image: Shape) -> int:
        """The size of a padded copy, in the widest type that kernels work in."""
        return 8 * max(image[0], 1) * max(prod(self.padded), self.taps) * max(image[-1], 1)


@lru_cache(maxsize=4096)
def _place(window: Window, space: Shape, size: Shape) -> Geometry:
    if min(size) < 1:
        raise InputError(f"its window is {list(size)}, but must be at least 1 in each direction")
    axes = []
    for extent, taps, stride, dilation in zip(
        space, size, window.stride, window.dilation, strict=True
    ):
        reach = (taps - 1) * dilation + 1
        starts = extent if window.padding == "SAME" else extent - reach + 1
        count = int((starts + stride - 1) / stride)  # A window that nearly fits gives no output.
        if count < 0:
            raise InputError(f"its window spans {reach} elements, but the input has only {extent}")
        border = max((count - 1) * stride + reach - extent, 0) if count else 0
        before = border // 2
        axes.append(
            (count, before, border - before, extent + border, slice(before, before + extent))
        )
    output, befores, afters, padded, interior = zip(*axes, strict=True)
    sized = Window(size, window.stride, window.dilation, window.padding)
    return Geometry(sized, space, output, befores, afters, padded, (slice(None), *interior))


def blocks(shape: Shape, limit: int) -> Iterator[tuple[slice, ...]]:
    """Cut `shape` into contiguous pieces of at most `limit` positions, and at least one."""
    inner = prod(shape[1:])
    if not shape or shape[0] * inner <= limit:
        yield ()
    elif inner <= limit:
        count = limit // inner
        yield from ((slice(start, start + count),) for start in range(0, shape[0], count))
    else:
        for start in range(shape[0]):
            yield from ((slice(start, start + 1), *rest) for rest in blocks(shape[1:], limit))
