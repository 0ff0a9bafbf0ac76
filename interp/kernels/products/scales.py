"""A quantised tensor's parameters, checked."""

import numpy as np

from interp.errors import BrokenModelError
from interp.graph import Tensor
from interp.kernels.fused_activation import Bounds, quantized_bounds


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
