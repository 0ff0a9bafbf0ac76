"""Crops, warps and resizes: of images that are [batch, height, width, channels]."""

from collections.abc import Callable
from math import ceil, prod
from typing import Any, Literal, TypeAlias

import numpy as np

from interp.arithmetic.fixed_point import round_half_away
from interp.errors import InputError
from interp.frozen import frozen
from interp.graph import Array
from interp.kernels.checks import require_rank, require_shape
from interp.kernels.images.sampling_grid import bilinear_at, pixels_at
from interp.kernels.movement.base import require_within, sizes
from interp.kernels.select_tf.declaring import (
    NUMPY_CALL,
    Floats,
    Indices,
    Job,
    Outcome,
    Reals,
    Sizes,
    number,
    select_tf,
)

# From an axis's old and new size, to the sources of each output position and their weights.
Taps: TypeAlias = Callable[[int, int, int], tuple[Array, Array]]
FillMode: TypeAlias = Literal["CONSTANT", "NEAREST", "REFLECT", "WRAP"]


def _new_shape(images: Array, size: Array) -> tuple[int, int, int, int]:
    require_rank("images", images, 4)
    height, width = sizes("size", size, 2)
    if 0 in (height, width, *images.shape[1:3]):
        raise InputError(f"cannot sample {list(images.shape[1:3])} to {[height, width]}")
    return len(images), height, width, images.shape[3]


def _sampled(shape: tuple[int, ...], compute: Callable[[], Array]) -> Outcome:
    size = prod(size or 1 for size in shape[:3]) * (shape[3] + 2)
    return Outcome(shape, compute, 600 * size, 48 * size)


@select_tf("CropAndResize")
def crop_and_resize(
    image: Reals,
    boxes: Floats,
    box_ind: Indices,
    crop_size: Sizes,
    *,
    method: Literal["bilinear", "nearest"] = "bilinear",
    extrapolation_value: float = 0.0,
) -> Outcome:
    require_rank("box_ind", box_ind, 1)
    require_shape("boxes", boxes, len(box_ind), 4)
    shape = (len(boxes), *_new_shape(image, crop_size)[1:])

    def positions(axis: int) -> tuple[Array, Array]:
        first, last, extent = boxes[:, axis, None], boxes[:, axis + 2, None], image.shape[axis + 1]
        count, end = shape[axis + 1], np.float32(extent - 1)
        step = (last - first) * end / np.float32(max(count - 1, 1))
        places = first * end + np.arange(count, dtype=np.float32) * step
        places = places if count > 1 else (first + last) / 2 * end
        return places, (places >= 0) & (places <= end)

    def compute() -> Array:
        require_within("box_ind", box_ind, len(image))
        (y, on_rows), (x, on_columns) = positions(0), positions(1)
        where = box_ind[:, None, None], y[:, :, None], x[:, None, :]
        if method == "nearest":
            crops = pixels_at(image, where[0], round_half_away(where[1]), round_half_away(where[2]))
        else:
            crops = bilinear_at(image, *where)
        inside = on_rows[:, :, None, None] & on_columns[:, None, :, None]
        return np.where(inside, crops, np.float32(extrapolation_value))

    return _sampled(shape, compute)


def _folded(places: Array, extent: int, mode: str) -> Array:
    """Brings positions that are off the image back onto it."""
    if mode == "CONSTANT":
        return places
    if mode == "REFLECT":
        within = np.where(places < 0, -places - 1, places) % (2 * extent)
        places = np.where(within < extent, within, 2 * extent - within - 1)
    elif mode == "WRAP" and extent > 1:
        turns = np.trunc(np.abs(places) / (extent - 1))
        beyond = np.where(places > extent - 1, places - extent * turns, places)
        places = np.where(places < 0, places + extent * (turns + 1), beyond)
    return np.asarray(np.clip(places, 0, extent - 1))


@select_tf("ImageProjectiveTransformV2 ImageProjectiveTransformV3")
def projective_transform(
    images: Reals,
    transforms: Floats,
    output_shape: Sizes,
    *fill_value: Floats,
    interpolation: Literal["NEAREST", "BILINEAR"],
    fill_mode: FillMode = "CONSTANT",
) -> Outcome:
    shape = _new_shape(images, output_shape)
    require_shape("transforms", transforms, 1 if transforms.size == 8 else len(images), 8)

    def compute() -> Array:
        fill = number("fill_value", *fill_value) if fill_value else 0
        a, b, c, d, e, f, g, h = transforms.T[:, :, None, None]
        v, u = np.indices(shape[1:3], np.float32)
        depth = g * u + h * v + 1
        y = _folded((d * u + e * v + f) / depth, images.shape[1], fill_mode)
        x = _folded((a * u + b * v + c) / depth, images.shape[2], fill_mode)
        which = np.arange(len(images))[:, None, None]
        if interpolation == "NEAREST":
            warped = pixels_at(images, which, round_half_away(y), round_half_away(x), fill)
        else:
            warped = bilinear_at(images, which, y, x, fill)
        return np.where(depth[..., None] == 0, fill, warped).astype(images.dtype)

    return _sampled(shape, compute)


def _resized(job: Job, images: Array, size: Array, taps: Taps) -> Outcome:
    shape = _new_shape(images, size)

    def compute() -> Array:
        values = images.astype(np.float32)
        for axis in (2, 1):
            sources, weights = taps(axis - 1, images.shape[axis], shape[axis])
            lines = np.moveaxis(values, axis, -1)
            total = job.full((*lines.shape[:-1], shape[axis]), np.zeros((), np.float32))
            for source, weight in zip(sources.T, weights.T.astype(np.float32), strict=True):
                job.spend(NUMPY_CALL + 60 * total.size)
                total += lines.take(source.astype(np.intp), -1, mode="clip") * weight
            values = np.moveaxis(total, -1, axis)
        return values

    return Outcome(shape, compute, scratch=256 * (sum(shape[1:3]) + sum(images.shape[1:3])))


@frozen
class _Grid:
    align_corners: bool = False
    half_pixel_centers: bool = False

    @property
    def half(self) -> np.float32:
        return np.float32(0.5 * self.half_pixel_centers)

    def step(self, old: int, new: int) -> Any:
        spare = self.align_corners and new > 1
        return np.float32(old - spare) / np.float32(new - spare)


def _cubic(x: Array, a: float = -0.5) -> Any:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
    return np.where(x < 1, near, np.where(x < 2, far, 0))


@select_tf("ResizeBicubic")
def resize_bicubic(job: Job, images: Reals, size: Sizes, *, grid: _Grid) -> Outcome:
    def taps(axis: int, old: int, new: int) -> tuple[Array, Array]:
        places = (np.arange(new, dtype=np.float32) + grid.half) * grid.step(old, new) - grid.half
        whole, near = np.floor(places)[:, None], np.arange(-1, 3)
        distances = np.abs(np.rint((places[:, None] - whole) * 1024) / 1024 - near)
        sources = whole.astype(np.int64) + near
        if not grid.half_pixel_centers:
            return sources, _cubic(distances, -0.75)
        weights = _cubic(distances) * ((sources >= 0) & (sources < old))
        return sources, weights / weights.sum(axis=1, keepdims=True)

    return _resized(job, images, size, taps)


@select_tf("ResizeArea")
def resize_area(job: Job, images: Reals, size: Sizes, *, align_corners: bool = False) -> Outcome:
    def taps(axis: int, old: int, new: int) -> tuple[Array, Array]:
        step = _Grid(align_corners).step(old, new)
        edges = np.arange(new + 1, dtype=np.float32)[:, None] * step
        sources = edges[:-1].astype(np.int64) + np.arange(ceil(step) + 1)
        covered = np.minimum(sources + 1, edges[1:]) - np.maximum(sources, edges[:-1])
        return sources, np.maximum(covered, 0) / step

    return _resized(job, images, size, taps)


def _mitchell(x: Array) -> Any:
    far = ((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9
    return np.where(x < 1, (7 / 6 * x - 2) * x * x + 8 / 9, far)


# Each filter's radius, and its weight at a distance within that.
_FILTERS: dict[str, tuple[float, Callable[[Array], Any]]] = {
    "box": (1, lambda x: (x < 0.5) + 0.5 * (x == 0.5)),
    "triangle": (1, lambda x: 1 - x),
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x)),
    "keyscubic": (2, _cubic),
    "mitchellcubic": (2, _mitchell),
    "lanczos1": (1, lambda x: np.sinc(x) * np.sinc(x)),
    "lanczos3": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
    "lanczos5": (5, lambda x: np.sinc(x) * np.sinc(x / 5)),
}


@select_tf("ScaleAndTranslate")
def scale_and_translate(
    job: Job,
    images: Reals,
    size: Sizes,
    scale: Floats,
    translation: Floats,
    *,
    kernel_type: str = "lanczos3",
    antialias: bool = True,
) -> Outcome:
    radius, weight_at = _FILTERS[kernel_type]

    def taps(axis: int, old: int, new: int) -> tuple[Array, Array]:
        if not scale[axis] > 0:
            raise InputError(f"scale is {scale.tolist()}, but must be positive")
        step = 1 / scale[axis]
        spread = max(step, 1) if antialias else 1
        count = min(2 * ceil(radius * spread) + 1, old)
        job.hold(64 * new * count)
        outputs = np.arange(new, dtype=np.float32)[:, None]
        centres = (outputs + 0.5) * step - step * translation[axis]
        first = np.clip(np.ceil(centres - radius * spread - 0.5), 0, old - 1)
        sources = first.astype(np.int64) + np.arange(count)
        distances = np.abs(sources + 0.5 - centres) / spread
        counted = (distances < radius) & (sources < old) & (centres >= 0) & (centres <= old)
        weights = np.where(counted, weight_at(distances), 0)
        totals = weights.sum(axis=1, keepdims=True)
        return sources, weights / np.where(totals == 0, 1, totals)

    return _resized(job, images, size, taps)


def _spread_back(
    grads: Array, old: tuple[int, ...], matrix: Callable[[int, int], Array]
) -> Outcome:
    """The gradient of a resize that multiplies each axis by a matrix of [new, old]."""
    require_rank("grads", grads, 4)
    batch, *new, channels = grads.shape
    side = max(*old, *new)

    def compute() -> Any:
        rows, columns = (matrix(*pair).astype(grads.dtype) for pair in zip(old, new, strict=True))
        return np.einsum("byxc,yh,xw->bhwc", grads, rows, columns, optimize=True)

    scratch = 8 * (batch * channels + 4) * side * side
    return Outcome((batch, *old, channels), compute, scratch * side // 4, scratch)


@select_tf("ResizeBilinearGrad")
def bilinear_gradient(grads: Floats, original_image: Floats, *, grid: _Grid) -> Outcome:
    def matrix(old: int, new: int) -> Array:
        places = np.clip((np.arange(new) + grid.half) * grid.step(old, new) - grid.half, 0, old - 1)
        return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(old)), 0))

    require_rank("original_image", original_image, 4)
    return _spread_back(grads, original_image.shape[1:3], matrix)


@select_tf("ResizeNearestNeighborGrad")
def nearest_gradient(grads: Floats, size: Sizes, *, grid: _Grid) -> Outcome:
    def matrix(old: int, new: int) -> Array:
        centres = np.arange(new, dtype=np.float32) + grid.half
        places = np.floor(centres * grid.step(old, new) + np.float32(0.5 * grid.align_corners))
        return np.asarray(np.minimum(places, old - 1)[:, None] == np.arange(old))

    return _spread_back(grads, sizes("size", size, 2), matrix)
