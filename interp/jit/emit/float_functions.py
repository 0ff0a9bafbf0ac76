"""Float32 functions, within a few units in the last place. NaN stays NaN."""

from collections.abc import Sequence
from math import inf, nan, pi

from interp.jit.emit.code import Value, Variable
from interp.jit.emit.types import F32, F64, I32

_LOG2_E = 1.4426950408889634
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4  # Whole multiples of the first are exact.
# Adding this leaves a number's nearest integer, plus the exponent bias, in the lowest bits.
_ROUNDER = 1.5 * 2**23 + 127
# A least-squares fit of (exp(r) - 1 - r) / r**2 for |r| <= ln(2) / 2, highest power first.
_COEFFICIENTS = (0.00139412156, 0.00836682783, 0.0416663516, 0.166665406, 0.500000005)
# Likewise for 2**r, for |r| <= 1 / 2.
_POWER_OF_TWO = (0.00132647273, 0.00967151305, 0.0555073375, 0.240222421, 0.693146978, 1.0)
# Likewise for (sin(r) / r - 1) / r**2 in terms of r**2, for |r| <= pi / 2.
_SINE = (-2.40794016e-08, 2.75364338e-06, -0.000198410863, 0.00833333277, -0.166666667)
_SQRT_HALF_BITS = 0x3F3504F3


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The highest power's coefficient comes first."""
    total = x.like(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total.multiply_add(x, coefficient)
    return total


def _split(x: Value) -> tuple[Value, Value]:
    """(power, excess) such that exp(x) = power * (1 + excess), for x from -88 to 88."""
    shifted = x.multiply_add(_LOG2_E, _ROUNDER)
    exponent = shifted - _ROUNDER
    rest = exponent.multiply_add(-_LN2_LOW, exponent.multiply_add(-_LN2_HIGH, x))
    series = polynomial(rest, _COEFFICIENTS)
    power = (shifted.reinterpret(I32) << 23).reinterpret(F32)
    return power, (rest * rest).multiply_add(series, rest)


def exp_nonpositive(x: Value) -> Value:
    """For x <= 0, as in softmax. Gives 0 where the result would be subnormal."""
    power, excess = _split(x.max(-88.0))
    return power.multiply_add(excess, power)


def quick_exp_nonpositive(x: Value) -> Value:
    """Quicker, for weights in a sum. Its relative error grows as the result vanishes."""
    x = x.max(-88.0)
    shifted = x.multiply_add(_LOG2_E, _ROUNDER)
    series = polynomial(x.multiply_add(_LOG2_E, _ROUNDER - shifted), _POWER_OF_TWO)
    return series * (shifted.reinterpret(I32) << 23).reinterpret(F32)


def exp(x: Value) -> Value:
    # Squaring the root reaches both infinity and the subnormal numbers.
    power, excess = _split((x * 0.5).clamp(-60.0, 60.0))
    return power * excess.multiply_add(excess + 2.0, 1.0) * power


def _exp_as_ratio(x: Value, factor: float) -> tuple[Value, Value, Value]:
    """(power, base, rest) such that exp(factor * x) = power * base / (base - rest).

    A function that divides anyway gets this division for nothing, and the series of `base` is much
    shorter than that of the exponential.
    """
    shifted = x.multiply_add(factor * _LOG2_E, _ROUNDER)
    exponent = shifted - _ROUNDER
    if x.code.target.has_fma:
        rest = exponent.multiply_add(-1 / (factor * _LOG2_E), x)
    else:
        rest = exponent * (-_LN2_LOW / factor) + (exponent * (-_LN2_HIGH / factor) + x)
    square = rest * rest
    curve = square.multiply_add(-(factor**3) / 720, factor / 12)
    base = curve.multiply_add(square, rest.multiply_add(0.5, 1 / factor))
    return (shifted.reinterpret(I32) << 23).reinterpret(F32), base, rest


def _logistic_ratio(x: Value) -> tuple[Value, Value]:
    """A numerator below 2 in size, and a denominator that may be infinite."""
    power, base, rest = _exp_as_ratio(x.clamp(-89.0, 30.0), -1)
    return base - rest, power.multiply_add(base, base - rest)


def _tanh_ratio(x: Value) -> tuple[Value, Value]:
    """A numerator and a denominator, both below 2**29 in size."""
    power, base, rest = _exp_as_ratio(x.clamp(-10.0, 10.0), 2)
    return (power - 1.0).multiply_add(base, rest), (power + 1.0).multiply_add(base, -rest)


def logistic(x: Value) -> Value:
    return Value.__truediv__(*_logistic_ratio(x))


def tanh(x: Value) -> Value:
    return Value.__truediv__(*_tanh_ratio(x))


def logistic_times_tanh(gate: Value, x: Value) -> Value:
    """With one division. A gate below 2**-98 may count as zero."""
    (opened, whole), (above, below) = _logistic_ratio(gate), _tanh_ratio(x)
    return opened * above / (whole * below)


def exp_minus_one(x: Value) -> Value:
    """For x <= 0."""
    power, excess = _split(x.max(-20.0))
    return power.multiply_add(excess, power - 1.0)


def log(x: Value) -> Value:
    """x = m * 2**k with m near 1, and log(m) = 2 * atanh((m - 1) / (m + 1))."""
    subnormal = x < 2.0**-126
    bits = subnormal.select(x * 2.0**23, x).reinterpret(I32)
    exponent = (bits - _SQRT_HALF_BITS) >> 23
    mantissa = (bits - (exponent << 23)).reinterpret(F32)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    near_one = ratio * polynomial(ratio * ratio, [2 / n for n in (9, 7, 5, 3, 1)])
    k = subnormal.select(exponent - 23, exponent).to(F32)
    finite = (x < inf).select(k.multiply_add(1 / _LOG2_E, near_one), x)
    return (x > 0).select(finite, x.equals(0).select(x.like(-inf), nan))


def sin(x: Value) -> Value:
    return _sinusoid(x, "sin", 0.0)


def cos(x: Value) -> Value:
    return _sinusoid(x, "cos", 0.5)


def _sinusoid(x: Value, name: str, phase: float) -> Value:
    """sin(x + phase * pi). The C library takes angles that float64 cannot reduce well."""
    wide = x.to(F64)
    half_turns = wide.multiply_add(1 / pi, phase).apply("roundeven")
    rest = (half_turns - phase).multiply_add(-pi, wide).to(F32)
    square = rest * rest
    sine = (rest * square).multiply_add(polynomial(square, _SINE), rest)
    result = Variable((sine.reinterpret(I32) ^ (half_turns.to(I32) << 31)).reinterpret(F32))
    huge = abs(x) > 1e6
    x.code.rarely(huge.any(), lambda: result.assign(huge.select(x.apply(name), result.value)))
    return result.value
