"""Accuracy against the real functions. The operators' cases check the last bit."""

import numpy as np
import pytest

from interp.arithmetic import transcendental as fixed
from interp.arithmetic.sigmoid_table import scale_input, table_logistic, table_tanh

INT16 = np.arange(-(2**15), 2**15)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("integer_bits", [0, 3, 4, 6])
@pytest.mark.parametrize(("word", "error"), [(fixed.WORD16, 5e-4), (fixed.WORD32, 1e-6)])
@pytest.mark.parametrize(("ours", "real"), [(fixed.logistic, sigmoid), (fixed.tanh, np.tanh)])
def test_sigmoids_are_close(ours, real, word, error, integer_bits):
    result = ours(INT16 << (word.bits - 16), integer_bits, word) / 2 ** (word.bits - 1)
    np.testing.assert_allclose(result, real(INT16 / 2 ** (15 - integer_bits)), atol=error)


@pytest.mark.parametrize(("ours", "real"), [(table_logistic, sigmoid), (table_tanh, np.tanh)])
def test_table_sigmoids_are_close(ours, real):
    result = ours(scale_input(INT16, 3, 0)) / 2**15
    np.testing.assert_allclose(result, real(INT16 / 4096), atol=1e-4)


def test_reciprocal_and_inverse_square_root_are_close():
    whole = np.unique(np.geomspace(1, 2**31 - 1, 500).astype(np.int64))
    fraction, bits = fixed.reciprocal(whole, 31)
    np.testing.assert_allclose(fraction / 2.0 ** (31 + bits), 1 / whole, rtol=1e-7)
    multiplier, shift = fixed.inverse_sqrt(whole)
    np.testing.assert_allclose(multiplier * 2.0 ** (shift - 31), whole**-0.5, rtol=1e-4)
