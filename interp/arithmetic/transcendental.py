"""exp, reciprocal, logistic, tanh and 1/sqrt in fixed point, rounded as gemmlowp rounds them.

A number with `integer_bits` in a `Word` of n bits is raw / 2**(n - 1 - integer_bits). Results have
no integer bits unless a function says otherwise, and 1.0 is then the word's greatest value.
"""

from math import copysign, exp, log, sqrt

import numpy as np

from interp.arithmetic.fixed_point import INT32_MAX, Integers, shift_right_rounding
from interp.frozen import frozen
from interp.graph import Array


@frozen
class Word:
    """The arithmetic of signed fixed-point numbers of one width, held in int64."""

    bits: int

    @property
    def greatest(self) -> int:
        return (1 << (self.bits - 1)) - 1

    def constant(self, real: float, integer_bits: int = 0) -> int:
        """Narrow constants are rounded from the 32-bit ones, not from `real`."""
        wide, dropped = round(abs(real) * 2 ** (31 - integer_bits)), 32 - self.bits
        return int(copysign((wide + (1 << dropped >> 1)) >> dropped, real))

    def multiply(self, left: Integers, right: Integers) -> Array:
        """The product has the integer bits of both factors."""
        product = np.asarray(left, np.int64) * right + (1 << (self.bits - 2))
        return np.asarray(np.minimum(product >> (self.bits - 1), self.greatest))

    def saturate(self, values: Integers) -> Array:
        return np.asarray(np.minimum(np.maximum(values, -self.greatest - 1), self.greatest))

    def lift(self, values: Integers, bits: Integers) -> Array:
        """Multiply by 2**bits, saturating."""
        return self.saturate(np.asarray(values, np.int64) << bits)


WORD16, WORD32 = Word(16), Word(32)


def exp_of_negative(raw: Array, integer_bits: int, word: Word = WORD32) -> Array:
    """exp(x) for x <= 0: a polynomial on [-1/4, 0), times a constant for each higher bit of x."""
    raw = np.asarray(raw, np.int64)
    fraction_bits = word.bits - 1 - integer_bits
    quarter = 1 << (fraction_bits - 2)
    low_part = (raw & (quarter - 1)) - quarter
    quarters = low_part - raw
    result = _exp_of_last_quarter(word.lift(low_part, integer_bits), word)
    for power in range(-2, min(integer_bits, 5)):
        scaled = word.multiply(result, word.constant(exp(-(2.0**power))))
        result = np.where(quarters >> (fraction_bits + power) & 1, scaled, result)
    if integer_bits > 5:
        result = np.where(raw < -32 << fraction_bits, 0, result)
    return np.where(raw == 0, word.greatest, result)


def _exp_of_last_quarter(raw: Array, word: Word) -> Array:
    """The Taylor series of degree four around -1/8."""
    x = raw + word.constant(1 / 8)
    square = word.multiply(x, x)
    higher = shift_right_rounding(word.multiply(square, square), 2) + word.multiply(square, x)
    series = x + shift_right_rounding(word.multiply(higher, word.constant(1 / 3)) + square, 1)
    centre = word.constant(exp(-1 / 8))
    return word.saturate(centre + word.multiply(centre, series))


def _two_over_one_plus(raw: Array, word: Word) -> Array:
    """2 / (1 + x) for x in [0, 1], with two integer bits, by three Newton steps."""
    half_sum = (raw + word.greatest + 1) >> 1
    estimate = word.constant(48 / 17, 2) + word.multiply(half_sum, word.constant(-32 / 17, 2))
    for _ in range(3):
        error = word.constant(1, 2) - word.multiply(half_sum, estimate)
        estimate = estimate + word.lift(word.multiply(estimate, error), 2)
    return estimate


def one_over_one_plus(raw: Array, word: Word = WORD32) -> Array:
    """1 / (1 + x) for x in [0, 1]."""
    return word.lift(_two_over_one_plus(np.asarray(raw, np.int64), word), 1)


def logistic(raw: Array, integer_bits: int, word: Word = WORD32) -> Array:
    raw = np.asarray(raw, np.int64)
    upper = one_over_one_plus(exp_of_negative(-np.abs(raw), integer_bits, word), word)
    return np.where(raw == 0, word.constant(0.5), np.where(raw > 0, upper, word.greatest - upper))


def tanh(raw: Array, integer_bits: int, word: Word = WORD32) -> Array:
    raw = np.asarray(raw, np.int64)
    decay = exp_of_negative(-np.abs(raw), integer_bits + 1, word)
    magnitude = word.lift(_two_over_one_plus(decay, word) - word.constant(1, 2), 2)
    return np.asarray(np.sign(raw) * magnitude)


def bit_length(values: Integers) -> Array:
    """Of whole numbers from 0 to 2**53."""
    return np.asarray(np.frexp(np.asarray(values, np.float64))[1], np.int64)


def reciprocal(raw: Integers, integer_bits: int) -> tuple[Array, Array]:
    """(fraction, bits) such that 1 / x = fraction / 2**bits, for positive 32-bit x."""
    headroom = 32 - bit_length(raw)
    mantissa = (np.asarray(raw, np.int64) << headroom) - 2**31
    return one_over_one_plus(mantissa), integer_bits - headroom


def inverse_sqrt(whole: Integers) -> tuple[Array, Array]:
    """1 / sqrt(n) as (multiplier, shift) for `multiply_rounding_twice`. 0 counts as 1."""
    n = np.maximum(np.asarray(whole, np.int64), 2)
    # Bring n into [2**27, 2**29) by a power of four.
    pairs = (29 - bit_length(n)) >> 1
    scaled = n << 2 * np.maximum(pairs, 0) >> 2 * np.maximum(-pairs, 0)
    half = shift_right_rounding(scaled >> 1, 1)
    multiply, lift, constant = WORD32.multiply, WORD32.lift, WORD32.constant
    estimate = np.asarray(constant(1, 3))
    for _ in range(5):
        cube = lift(multiply(multiply(estimate, estimate), estimate), 6)
        estimate = lift(multiply(constant(1.5, 3), estimate) - multiply(half, cube), 3)
    shift = pairs - 11
    multiplier = multiply(estimate, constant(sqrt(0.5))) << np.maximum(shift, 0)
    trivial = np.asarray(whole) <= 1
    return np.where(trivial, INT32_MAX, multiplier), np.where(trivial, 0, np.minimum(shift, 0))


def logarithm(raw: Array, integer_bits: int, result_bits: int) -> Array:
    """log(x) for 32-bit x >= 1, with `result_bits` integer bits.

    x is split as 2**(k/2 + 1/4) times a number near 1, whose logarithm is a Padé approximant.
    """
    multiply, lift, constant = WORD32.multiply, WORD32.lift, WORD32.constant
    raw, root = np.asarray(raw, np.int64), 2**0.25
    unit = 1 << (30 - result_bits)  # The sum below has one more integer bit than the result.
    even_room = 31 - bit_length(raw)
    odd_room = 31 - bit_length(multiply(raw, constant(sqrt(0.5))))
    mantissa = np.minimum(
        lift(multiply(lift(raw, even_room), constant(sqrt(0.5))), 1), lift(raw, odd_room)
    )
    exponent = np.maximum(
        (integer_bits - even_room - 1) * unit + unit // 4,
        (integer_bits - odd_room) * unit - unit // 4,
    )
    mean = (mantissa + constant(1 / root) + 1) >> 1
    offset = 2 * (mantissa - constant(1 / root))
    square = multiply(offset, offset)
    cubic = multiply(multiply(offset, square), constant(11 / 240 * root))
    numerator = shift_right_rounding(multiply(offset, mantissa) + cubic, result_bits + 1)
    quadratic = constant(2 / root - root) + offset + multiply(constant(root / 20), square)
    denominator_less_one = multiply(mean, quadratic) + multiply(constant(root / 4), offset)
    fraction = multiply(numerator, one_over_one_plus(denominator_less_one))
    return lift(multiply(exponent, constant(log(2))) + fraction, 1)
