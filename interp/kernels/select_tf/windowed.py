"""Patches, 3-D pooling, and the gradients of layers. Channels are last."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod
from typing import Any, Literal, TypeAlias

import numpy as np

from interp.errors import InputError
from interp.frozen import frozen
from interp.graph import Array, Shape
from interp.kernels.checks import require_rank, require_shape
from interp.kernels.movement.base import sizes
from interp.kernels.select_tf.attributes import AnyPadding, Ints, Padding, explicit_margins, spatial
from interp.kernels.select_tf.declaring import NUMPY_CALL, Floats, Outcome, Reals, Sizes, select_tf
from interp.kernels.windows import Geometry, Window

ChannelsLast: TypeAlias = Literal["NHWC", "NDHWC"]


def _geometry(
    image: Shape, window: Ints, strides: Ints, padding: str, rates: Ints = (), margins: Ints = ()
) -> Geometry:
    """Like the strides, `window` and `rates` have an entry for every axis."""
    axes = {4: "NHWC", 5: "NDHWC"}.get(len(image))
    if axes is None:
        raise InputError(f"the image has shape {list(image)}, but needs 4 or 5 dimensions")
    named = {"ksize": window, "strides": strides, "dilations": rates or (1,) * len(axes)}
    size, stride, dilation = (spatial(name, values, axes) for name, values in named.items())
    if padding != "EXPLICIT":
        return Window(size, stride, dilation, padding).over(image[1:-1])
    before, after = zip(*explicit_margins(margins, axes), strict=True)
    space = image[1:-1]
    extents = tuple(map(sum, zip(before, space, after, strict=True)))
    padded = Window(size, stride, dilation, "VALID").over(extents)
    interior = (slice(None), *(slice(at, at + n) for at, n in zip(before, space, strict=True)))
    return replace(padded, input=space, before=before, after=after, interior=interior)


@frozen
class _Pooling:
    ksize: Ints
    strides: Ints
    padding: Padding
    data_format: ChannelsLast = "NHWC"

    def over(self, image: Shape) -> Geometry:
        return _geometry(image, self.ksize, self.strides, self.padding)


@frozen
class _Convolving:
    strides: Ints
    padding: AnyPadding
    explicit_paddings: Ints = ()
    data_format: ChannelsLast = "NHWC"
    dilations: Ints = ()


def _taps(geometry: Geometry, padded: Array) -> Iterator[Array]:
    """For each place in the window, a view of what lies there at every output position."""
    patches = geometry.patches(padded)
    return (patches[(..., *tap, slice(None))] for tap in np.ndindex(geometry.window.size))


def _outcome(
    geometry: Geometry, image: Shape, shapes: Any, compute: Callable[[], Any], depth: int = 1
) -> Outcome:
    positions = image[0] * prod(geometry.output)
    work = geometry.taps * (4 * NUMPY_CALL + positions * (image[-1] + depth) * (60 + depth))
    return Outcome(shapes, compute, work, 3 * geometry.padded_bytes(image))


def _pooled_shape(geometry: Geometry, image: Shape) -> Shape:
    return (image[0], *geometry.output, image[-1])


def _scattered(geometry: Geometry, image: Shape, shares: Iterator[Array], like: Array) -> Array:
    """Adds each tap's share to the places that the tap reads."""
    total = np.zeros((image[0], *geometry.padded, image[-1]), like.dtype)
    for view, share in zip(_taps(geometry, total), shares, strict=True):
        view += share
    return total[geometry.interior]


def _counts(geometry: Geometry) -> Any:
    """How many taps of each window fall on the image."""
    return sum(_taps(geometry, geometry.pad(np.ones((1, *geometry.input, 1), np.float32))))


def _maxima(geometry: Geometry, image: Array) -> tuple[Array, Array]:
    """Each window's greatest value, and the first tap that has it."""
    taps = _taps(geometry, geometry.pad(image, -np.inf))
    best = next(taps)
    first = np.zeros(best.shape, np.int64)
    for tap, values in enumerate(taps, 1):
        first[values > best] = tap
        best = np.maximum(best, values)
    return best, first


@select_tf("ExtractImagePatches ExtractVolumePatches")
def patches(
    images: Reals, *, ksizes: Ints, strides: Ints, padding: Padding, rates: Ints = ()
) -> Outcome:
    geometry = _geometry(images.shape, ksizes, strides, padding, rates)
    shape = (len(images), *geometry.output, geometry.taps * images.shape[-1])
    return _outcome(
        geometry, images.shape, shape, lambda: geometry.patches(geometry.pad(images)).reshape(shape)
    )


@select_tf("Dilation2D")
def dilation(
    input: Floats, filter: Floats, *, strides: Ints, rates: Ints, padding: Padding
) -> Outcome:
    require_rank("input", input, 4)
    require_shape("filter", filter, *filter.shape[:2], input.shape[3])
    geometry = _geometry(input.shape, (1, *filter.shape[:2], 1), strides, padding, rates)
    shape = _pooled_shape(geometry, input.shape)

    def compute() -> Array:
        best = np.full(shape, np.finfo(input.dtype).min)
        taps = _taps(geometry, geometry.pad(input, -np.inf))
        for values, height in zip(taps, filter.reshape(geometry.taps, shape[3]), strict=True):
            best = np.maximum(best, values + height)
        return best

    return _outcome(geometry, input.shape, shape, compute)


@select_tf("MaxPool3D")
def max_pool(input: Floats, *, window: _Pooling) -> Outcome:
    geometry = window.over(input.shape)
    shape = _pooled_shape(geometry, input.shape)
    return _outcome(geometry, input.shape, shape, lambda: _maxima(geometry, input)[0])


@select_tf("AvgPool3D")
def average_pool(input: Floats, *, window: _Pooling) -> Outcome:
    geometry = window.over(input.shape)

    def compute() -> Any:
        return sum(_taps(geometry, geometry.pad(input))) / _counts(geometry)

    return _outcome(geometry, input.shape, _pooled_shape(geometry, input.shape), compute)


@select_tf("MaxPoolWithArgmax")
def max_pool_with_places(
    input: Floats, *, window: _Pooling, include_batch_in_index: bool = False
) -> Outcome:
    geometry = window.over(input.shape)

    def compute() -> list[Array]:
        best, first = _maxima(geometry, input)
        places = np.arange(input.size).reshape(input.shape)
        places = places if include_batch_in_index else places % max(prod(input.shape[1:]), 1)
        taps = enumerate(_taps(geometry, geometry.pad(places)))
        return [best, np.asarray(sum(read * (first == tap) for tap, read in taps))]

    return _outcome(geometry, input.shape, [_pooled_shape(geometry, input.shape)] * 2, compute)


@select_tf("MaxPoolGrad MaxPool3DGrad")
def max_pool_gradient(
    orig_input: Floats,
    orig_output: Floats,
    grad: Floats,
    *,
    ksize: Ints,
    strides: Ints,
    padding: AnyPadding,
    explicit_paddings: Ints = (),
    data_format: ChannelsLast = "NHWC",
) -> Outcome:
    image = orig_input.shape
    geometry = _geometry(image, ksize, strides, padding, (), explicit_paddings)
    require_shape("grad", grad, *_pooled_shape(geometry, image))

    def compute() -> Array:
        _, first = _maxima(geometry, orig_input)
        shares = (np.where(first == tap, grad, 0) for tap in range(geometry.taps))
        return _scattered(geometry, image, shares, grad)

    return _outcome(geometry, image, image, compute)


@select_tf("AvgPoolGrad AvgPool3DGrad")
def average_pool_gradient(orig_input_shape: Sizes, grad: Floats, *, window: _Pooling) -> Outcome:
    image = sizes("orig_input_shape", orig_input_shape)
    geometry = window.over(image)
    require_shape("grad", grad, *_pooled_shape(geometry, image))

    def compute() -> Array:
        share = grad / _counts(geometry)
        return _scattered(geometry, image, (share for _ in range(geometry.taps)), grad)

    return _outcome(geometry, image, image, compute)


def _by_group(values: Array, groups: int) -> Array:
    """[groups, positions, channels of a group]"""
    *positions, channels = values.shape
    return values.reshape(prod(positions), groups, channels // groups).swapaxes(0, 1)


def _convolution_gradients(name: str, suffix: str = "", depthwise: bool = False) -> None:
    def layout(image: Shape, filter: Shape, dy: Array, window: _Convolving) -> tuple[Geometry, int]:
        """The geometry, and the number of groups. A depthwise filter has one for each channel."""
        placing = window.strides, window.padding, window.dilations, window.explicit_paddings
        geometry = _geometry(image, (1, *filter[:-2], 1), *placing)
        groups = image[-1] if depthwise else image[-1] // filter[-2]
        channels = filter[-1] * (filter[-2] if depthwise else 1)
        require_shape("out_backprop", dy, image[0], *geometry.output, channels)
        return geometry, groups

    @select_tf(f"{name}BackpropFilter{suffix}")
    def filter_gradient(
        input: Floats, filter_sizes: Sizes, out_backprop: Floats, *, window: _Convolving
    ) -> Outcome:
        shape = sizes("filter_sizes", filter_sizes)
        geometry, groups = layout(input.shape, shape, out_backprop, window)

        def compute() -> Array:
            dy, taps = _by_group(out_backprop, groups), _taps(geometry, geometry.pad(input))
            parts = [_by_group(x, groups).swapaxes(1, 2) @ dy for x in taps]
            return np.stack(parts).swapaxes(1, 2).reshape(shape)

        return _outcome(geometry, input.shape, shape, compute, shape[-1])

    @select_tf(f"{name}BackpropInput{suffix}")
    def input_gradient(
        input_sizes: Sizes, filter: Floats, out_backprop: Floats, *, window: _Convolving
    ) -> Outcome:
        image = sizes("input_sizes", input_sizes)
        if len(image) == 2:
            image = (len(out_backprop), *image, filter.shape[-2])
        geometry, groups = layout(image, filter.shape, out_backprop, window)

        def compute() -> Array:
            dy, shape = _by_group(out_backprop, groups), _pooled_shape(geometry, image)
            weights = filter.reshape(geometry.taps, image[-1] // groups, groups, dy.shape[2])
            shares = ((dy @ w.transpose(1, 2, 0)).swapaxes(0, 1).reshape(shape) for w in weights)
            return _scattered(geometry, image, shares, filter)

        return _outcome(geometry, image, image, compute, filter.shape[-1])


_convolution_gradients("Conv2D")
_convolution_gradients("Conv3D", "V2")
_convolution_gradients("DepthwiseConv2dNative", depthwise=True)
