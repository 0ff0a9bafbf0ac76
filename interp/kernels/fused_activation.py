"""The activation that many operators apply to their result, which is always a clamp."""

from functools import lru_cache
from math import inf
from typing import Any

import numpy as np

from interp.arithmetic.fixed_point import round_half_away
from interp.errors import UnsupportedModelError
from interp.graph import Array, Tensor
from interp.kernels.registry import Setup

Bounds = tuple[float, float]

UNBOUNDED: Bounds = (-inf, inf)
CLAMPS: dict[str, Bounds] = {
    "NONE": UNBOUNDED,
    "RELU": (0.0, inf),
    "RELU_N1_TO_1": (-1.0, 1.0),
    "RELU6": (0.0, 6.0),
}


def real_bounds(setup: Setup) -> Bounds:
    name = setup.option("fused_activation_function", "NONE")
    if name not in CLAMPS:
        raise UnsupportedModelError(f"fused activation {name} is not supported by this operator")
    return CLAMPS[name]


def quantized_bounds(bounds: Bounds, output: Tensor) -> tuple[int, int]:
    """`bounds` in the output's stored units, within what its type can hold."""
    steps = np.array(bounds, np.float32) / np.float32(output.scale)
    stored = round_half_away(np.nan_to_num(steps)).astype(np.float64) + output.zero_point
    low, high = np.clip(stored, *output.dtype.range)
    return int(low), int(high)


def clamp(values: Array, bounds: Bounds) -> Array:
    """Clamp a result that the caller owns, in place where NumPy allows."""
    values = np.asarray(values)
    if bounds == UNBOUNDED:
        return values
    return values.clip(*_typed(bounds, values.dtype), values)


@lru_cache(maxsize=256)
def _typed(bounds: Bounds, dtype: np.dtype[Any]) -> tuple[Array, Array]:
    low, high = bounds
    if dtype.kind in "iu":
        low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
    return np.array(low, dtype), np.array(high, dtype)
