"""Float32 exp, logistic and tanh, within a few units in the last place. NaN stays NaN."""

from interp.jit.emit.types import F32, I32
from interp.jit.emit.values import Value

_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4  # Whole multiples of the first are exact.
# Adding this leaves a number's nearest integer, plus the exponent bias, in the lowest bits.
_ROUNDER = 1.5 * 2**23 + 127
# A least-squares fit of (exp(r) - 1 - r) / r**2 for |r| <= ln(2) / 2, highest power first.
_COEFFICIENTS = (0.00139412156, 0.00836682783, 0.0416663516, 0.166665406, 0.500000005)


def _split(x: Value) -> tuple[Value, Value]:
    """(power, excess) such that exp(x) = power * (1 + excess), for x from -88 to 88."""
    shifted = x.multiply_add(_LOG2_E, _ROUNDER)
    exponent = shifted - _ROUNDER
    rest = exponent.multiply_add(-_LN2_LOW, exponent.multiply_add(-_LN2_HIGH, x))
    series = x.like(_COEFFICIENTS[0])
    for coefficient in _COEFFICIENTS[1:]:
        series = series.multiply_add(rest, coefficient)
    power = (shifted.reinterpret(I32) << 23).reinterpret(F32)
    return power, (rest * rest).multiply_add(series, rest)


def exp_nonpositive(x: Value) -> Value:
    """For x <= 0, as in softmax. Gives 0 where the result would be subnormal."""
    power, excess = _split(x.max(-88.0))
    return power.multiply_add(excess, power)


def exp(x: Value) -> Value:
    # Squaring the root reaches both infinity and the subnormal numbers.
    power, excess = _split((x * 0.5).clamp(-60.0, 60.0))
    return power * excess.multiply_add(excess + 2.0, 1.0) * power


def logistic(x: Value) -> Value:
    power, excess = _split((-x).clamp(-30.0, 88.0))
    return 1.0 / power.multiply_add(excess, power + 1.0)


def tanh(x: Value) -> Value:
    power, excess = _split((x + x).clamp(-20.0, 20.0))
    exp_minus_one = power.multiply_add(excess, power - 1.0)
    return exp_minus_one / (exp_minus_one + 2.0)
