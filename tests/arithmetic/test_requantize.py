"""Each rounding beside its definition, worked out in Python's exact numbers."""

from fractions import Fraction
from math import floor, frexp

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from interp.arithmetic.requantize import Requantizer, Rounding
from interp.errors import BrokenModelError

HALF = Fraction(1, 2)


def ties_up(value):
    return floor(value + HALF)


def ties_away(value):
    return ties_up(value) if value >= 0 else -ties_up(-value)


def by_definition(rounding, accumulator, scale):
    fraction, exponent = frexp(scale)
    multiplier, unit = ties_away(Fraction(fraction) * 2**31), Fraction(2) ** exponent
    if rounding is Rounding.TWICE:
        high = ties_up(accumulator * max(unit, 1) * Fraction(multiplier, 2**31))
        return ties_away(high * min(unit, 1))
    if rounding is Rounding.ONCE:
        return ties_up(accumulator * unit * Fraction(multiplier, 2**31))
    if rounding is Rounding.WIDE:
        short = min(ties_up(Fraction(multiplier, 2**16)), 2**15 - 1)
        return ties_up(accumulator * unit * Fraction(short, 2**15))
    if rounding is Rounding.FLOAT64:
        return ties_away(Fraction(accumulator * scale))
    return round(float(np.float32(accumulator) * np.float32(scale)))


@pytest.mark.parametrize("rounding", Rounding)
@settings(max_examples=40)
@given(
    fraction=st.sampled_from([0.5, 0.75]) | st.floats(0.5, 0.999),
    exponent=st.integers(-22, 3),
    low=st.sampled_from([-128, 3]),
)
def test_accumulators_next_to_every_tie(rounding, fraction, exponent, low):
    scale = fraction * 2.0**exponent
    ties = np.round((np.arange(-135, 135, 9) + 0.5) / scale).astype(np.int64)
    accumulators = (ties[:, None] + [-1, 0, 1]).ravel()
    expected = [by_definition(rounding, value, scale) + 3 for value in accumulators.tolist()]
    actual = Requantizer(rounding, np.asarray(scale), 3, low, 127)(accumulators)
    np.testing.assert_array_equal(actual, np.clip(expected, low, 127))


@pytest.mark.parametrize("scale", [-0.5, np.inf, np.nan])
def test_impossible_scales_are_refused(scale):
    with pytest.raises(BrokenModelError, match="impossible rescaling factor"):
        Requantizer(Rounding.TWICE, np.asarray(scale), 0, -128, 127)
