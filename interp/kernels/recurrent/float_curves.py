"""tanh and logistic in float32, to the same bits as the official runtime's (Eigen's) on x86-64.

A hybrid cell quantises its state on every step, which can turn a difference in the last place into
a whole 8-bit step. These formulas use only operations that round alike everywhere, and compiled
code applies the same ones to its own values.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from interp.graph import Array

TANH_RANGE = (-7.90738964080810547, 7.90738964080810547)  # Beyond these ranges they are constant.
LOGISTIC_RANGE = (-104.0, 16.6355324)
LOG2_E = 1.44269504088896341

_TANH_NUMERATOR = (1.394553628e-8, 2.102733560e-5, 3.520756727e-3, 1.340216100e-1)
_TANH_DENOMINATOR = (8.015776984e-7, 3.326951409e-4, 2.597254514e-2, 4.673548340e-1, 1.0)
_EXP_EVEN = (4.1898667812347412e-2, 0.49999141693115234)
_EXP_ODD = (8.3347130566835403e-3, 0.16666877269744873)
_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    value = coefficients[0]
    for coefficient in coefficients[1:]:
        value = x * value + coefficient
    return value


def tanh_in_range(x: Any) -> Any:
    square = x * x
    odd = square * x * _polynomial(square, _TANH_NUMERATOR) + x
    return odd / _polynomial(square, _TANH_DENOMINATOR)


def exp_over_power(x: Any, exponent: Any) -> Any:
    """exp(x) / 2**exponent, where the exponent is the nearest whole number to x / ln(2)."""
    rest = x - exponent * _LN2_HIGH - exponent * _LN2_LOW
    square = rest * rest
    higher = rest * _polynomial(square, _EXP_ODD) + _polynomial(square, _EXP_EVEN)
    return square * higher + (rest + 1.0)


def tanh(x: Array) -> Array:
    return np.asarray(tanh_in_range(x.clip(*TANH_RANGE)))


def logistic(x: Array) -> Array:
    half = x.clip(*LOGISTIC_RANGE) * 0.5
    exponent = np.floor(half * LOG2_E + 0.5)
    odds = np.square(np.ldexp(exp_over_power(half, exponent), exponent.astype(np.int32)))
    return np.asarray(odds / (odds + 1))
