"""Fixed-point primitives. Values travel as int64 so that products cannot overflow."""

from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from interp.errors import BrokenModelError
from interp.graph import Array

INT32_MIN, INT32_MAX = -(2**31), 2**31 - 1

Integers: TypeAlias = Array | int


def round_half_away(values: ArrayLike) -> Array:
    """C's `round`. NumPy's own sends ties to the even neighbour."""
    whole = np.trunc(values)
    return np.asarray(whole + np.trunc(2 * (values - whole)))


def quantize_multiplier(real: ArrayLike) -> tuple[Array, Array]:
    """Write `real` as multiplier * 2**(shift - 31), with a 31-bit multiplier."""
    factor = np.asarray(real, np.float64)
    if not ((factor >= 0) & (factor < 2**30)).all():
        raise BrokenModelError(f"its scales give an impossible rescaling factor of {factor.max()}")
    fraction, exponent = np.frexp(factor)
    multiplier = round_half_away(fraction * 2**31).astype(np.int64)
    rounded_up = multiplier == 2**31
    multiplier, shift = multiplier >> rounded_up, exponent.astype(np.int64) + rounded_up
    return np.where(shift < -31, 0, multiplier), np.where(shift < -31, 0, shift)


def wrap32(values: Integers) -> Array:
    """What is left of a value in an int32 register."""
    return np.asarray(values).astype(np.int32).astype(np.int64)


def high_multiply(left: Integers, right: Integers) -> Array:
    """The product of two Q0.31 numbers: ties go up, and -1 * -1 saturates."""
    return np.asarray(np.minimum((np.asarray(left, np.int64) * right + 2**30) >> 31, INT32_MAX))


def shift_right_rounding(values: Integers, bits: Integers) -> Array:
    """Divide by 2**bits, with ties away from zero."""
    wide, count = np.asarray(values, np.int64), np.asarray(bits, np.int64)
    half = (1 << count) >> 1
    return np.asarray((wide + half - ((wide < 0) & (count > 0))) >> count)


def multiply_rounding_twice(values: Integers, multiplier: Integers, shift: Integers) -> Array:
    """values * multiplier * 2**(shift - 31): a high multiply, then a rounding shift."""
    lifted = wrap32(np.asarray(values, np.int64) << np.maximum(shift, 0))
    return shift_right_rounding(high_multiply(lifted, multiplier), np.maximum(-shift, 0))
