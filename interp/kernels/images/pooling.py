"""Pooling: each channel of a window is reduced to one value. Padding takes no part."""

from functools import lru_cache
from math import prod

import numpy as np

from interp.arithmetic.profiles import Runtime
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import QUANTIZED, require_positive, require_rank
from interp.kernels.fused_activation import UNBOUNDED, Bounds, clamp, real_bounds
from interp.kernels.products.scales import stored_bounds
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step
from interp.kernels.windows import Geometry, Window

_TAPS_AT_ONCE = 2**24
_TAPS = (3, 4)


class Pool(Step):
    window: Window
    bounds: Bounds  # In stored units, for integers.

    def geometry(self, input: Array) -> Geometry:
        return self.window.over(input.shape[1:3])

    def shape(self, input: Array) -> Shape:
        require_rank("input", input, 4)
        return (len(input), *self.geometry(input).output, input.shape[3])

    def effort(self, input: Array) -> Effort:
        *pixels, channels = Pool.shape(self, input)
        runs = prod(pixels) * prod(self.window.size)  # Each tap is a strided run over the channels.
        padded = self.geometry(input).padded_bytes(input.shape)
        return Effort(runs * channels, runs * (100 + 10 * channels), padded)

    def patches(self, input: Array, fill: float = 0) -> Array:
        geometry = self.geometry(input)
        return geometry.patches(geometry.pad(input, fill))

    def mean(self, input: Array) -> Array:
        sums = _over_taps(np.add, self.patches(input), np.float32)
        return np.asarray(sums / inside_counts(self.geometry(input)).astype(np.float32))


def _over_taps(function: np.ufunc, patches: Array, dtype: type | None = None) -> Array:
    """Large work goes in bands of rows, since nothing can interrupt one NumPy call."""
    bands = min(patches.size // _TAPS_AT_ONCE, patches.shape[1])
    if bands < 2:
        return np.asarray(function.reduce(patches, _TAPS, dtype))
    parts = np.array_split(patches, bands, axis=1)
    return np.concatenate([function.reduce(part, _TAPS, dtype) for part in parts], axis=1)


@lru_cache(maxsize=64)
def inside_counts(geometry: Geometry) -> Array:
    """How many taps of each window fall on the image, as [height, width, 1]."""
    window, counts = geometry.window, []
    for axis, extent in enumerate(geometry.input):
        starts = np.arange(geometry.output[axis]) * window.stride[axis] - geometry.before[axis]
        counts.append(np.minimum(starts + window.size[axis], extent) - np.maximum(starts, 0))
    return np.outer(*counts)[..., None]


class MaxPool(Pool):
    def run(self, input: Array) -> Array:
        lowest = -np.inf if input.dtype.kind == "f" else np.iinfo(input.dtype).min
        return clamp(_over_taps(np.maximum, self.patches(input, lowest)), self.bounds)


class AveragePool(Pool):
    """Stored integers are averaged as they are, with ties away from zero."""

    def run(self, input: Array) -> Array:
        if input.dtype.kind == "f":
            return clamp(self.mean(input), self.bounds)
        sums = _over_taps(np.add, self.patches(input), np.int64)
        counts = inside_counts(self.geometry(input))
        return clamp(np.sign(sums) * ((np.abs(sums) + counts // 2) // counts), self.bounds)


class L2Pool(Pool):
    def run(self, input: Array) -> Array:
        return clamp(np.sqrt(self.mean(np.square(input))), self.bounds)


_POOLS: dict[str, type[Pool]] = {"MAX": MaxPool, "AVERAGE": AveragePool, "L2": L2Pool}
_POOLED = Operand("input", QUANTIZED | {DType.FLOAT32, DType.FLOAT16}, like_output=True)


@operator("MAX_POOL_2D", _POOLED, version=3)
@operator("AVERAGE_POOL_2D", _POOLED, version=3)
@operator("L2_POOL_2D", Operand("input", {DType.FLOAT32}, like_output=True))
def pool(setup: Setup, input: Tensor) -> Step:
    kind = _POOLS[setup.node.op.removesuffix("_POOL_2D")]
    height, width = setup.option("filter_height"), setup.option("filter_width")
    require_positive(filter_height=height, filter_width=width)
    bounds = real_bounds(setup)
    if input.dtype in QUANTIZED and bounds != UNBOUNDED:
        delegated = setup.runtime is Runtime.XNNPACK and kind is MaxPool and input.dtype.bits == 8
        bounds = stored_bounds(bounds, setup.output, xnnpack=delegated)
    return kind(Window.from_options(setup, (height, width)), bounds)
