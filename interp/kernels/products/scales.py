"""A quantised tensor's parameters, checked."""

from collections.abc import Callable

import numpy as np

from interp.arithmetic.requantize import Requantizer, Rounding
from interp.errors import BrokenModelError
from interp.graph import Array, Tensor
from interp.kernels.fused_activation import Bounds, quantized_bounds
from interp.kernels.registry import Setup


def positive_scale(tensor: Tensor) -> float:
    if tensor.scale <= 0:
        raise BrokenModelError(f"{tensor} has the scale {tensor.scale}, which is not positive")
    return tensor.scale


def checked_zero_point(tensor: Tensor) -> int:
    points = sorted(set(tensor.quantization.zero_points.tolist())) if tensor.quantization else [0]
    low, high = tensor.dtype.range
    if len(points) != 1 or not low <= points[0] <= high:
        raise BrokenModelError(
            f"{tensor} needs one zero point from {low} to {high}, but has {points[:4]}"
        )
    return int(points[0])


def stored_bounds(bounds: Bounds, output: Tensor, xnnpack: bool) -> tuple[int, int]:
    """XNNPACK adds the zero point before it rounds, and sends ties to the even neighbour."""
    scale, zero_point = np.float32(positive_scale(output)), np.float32(checked_zero_point(output))
    with np.errstate(all="ignore"):
        if not xnnpack:
            return quantized_bounds(bounds, output)
        stored = np.array(bounds, np.float32) / scale + zero_point
    low, high = np.rint(stored.clip(*output.dtype.range))
    return int(low), int(high)


def output_requantizer(
    setup: Setup,
    rounding: Rounding,
    scale: Array,
    bounds: Bounds,
    largest_sum: Callable[[], float] = lambda: 1,
    xnnpack: bool = False,
) -> Requantizer:
    """`largest_sum` bounds the accumulators. It is asked only about factors of 1 and more."""
    wraps = False
    if rounding in (Rounding.TWICE, Rounding.WIDE) and (scale >= 1).any():
        lifts = np.frexp(scale)[1].clip(0, 32)
        lifted = np.ldexp(largest_sum() if rounding is Rounding.TWICE else 1.0, lifts)
        wraps = bool(((lifts > 30) | (lifts > 0) & (lifted >= 2**31)).any()) and setup.reproduces(
            f"overflows when it rescales by {scale.max():.3g}"
        )
    low, high = stored_bounds(bounds, setup.output, xnnpack)
    return Requantizer(rounding, scale, checked_zero_point(setup.output), low, high, wraps)
