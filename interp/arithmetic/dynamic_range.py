"""Quantising float activations to int8 as a model runs, for operators with integer weights."""

from typing import NamedTuple

import numpy as np

from interp.arithmetic.fixed_point import round_half_away
from interp.graph import Array

GREATEST_FACTOR = np.finfo(np.float32).max  # A tiny row must not be multiplied by infinity.


class QuantizedRows(NamedTuple):
    """real = steps * scales, with a scale for each row along the last axis."""

    steps: Array  # Whole numbers in float32: the int8 value less the row's zero point.
    scales: Array  # float32, with a last axis of length 1.


def quantize_rows(values: Array, asymmetric: bool) -> QuantizedRows:
    return _quantize_asymmetric(values) if asymmetric else _quantize_symmetric(values)


def _quantize_symmetric(values: Array) -> QuantizedRows:
    """The largest magnitude in each row becomes 127."""
    top = np.float32(127)
    largest = np.abs(values).max(axis=-1, keepdims=True, initial=0)
    largest = np.where(largest == 0, top, largest)
    steps = _rounded_product(values, top / largest)
    return QuantizedRows(steps.clip(-top, top, out=steps), largest / top)


def _quantize_asymmetric(values: Array) -> QuantizedRows:
    """Each row's range, widened to include zero, is spread over all of int8."""
    low = values.min(axis=-1, keepdims=True, initial=0)
    high = values.max(axis=-1, keepdims=True, initial=0)
    # The width of the range is rounded to float32; what follows from it is in float64.
    scales = np.where(low == high, 1, (high - low).astype(np.float64) / 255)
    below, above = -low / scales, high / scales
    # The zero point is measured from whichever end of the range is nearer to zero.
    exact_zero = np.where(128 + below < 127 + above, below - 128, 127 - above)
    zero_points = round_half_away(np.clip(exact_zero, -128, 127)).astype(np.float32)
    scales = scales.astype(np.float32)
    steps = _rounded_product(values, np.float32(1) / scales)
    np.maximum(steps, -128 - zero_points, out=steps)
    return QuantizedRows(np.minimum(steps, 127 - zero_points, out=steps), scales)


def _rounded_product(values: Array, factors: Array) -> Array:
    """Ties go away from zero, by adding a half in float32 as the official vector code does."""
    steps: Array = values * np.minimum(factors, GREATEST_FACTOR)
    steps += np.copysign(np.float32(0.5), steps)
    return np.asarray(np.trunc(steps, out=steps))
