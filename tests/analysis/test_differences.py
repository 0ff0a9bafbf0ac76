import numpy as np
import pytest

from interp.analysis.differences import measure
from interp.graph import DType, Tensor
from interp.graph.builder import quantization


def between(ours, theirs, dtype, scaling=None):
    return measure(7, Tensor("t", dtype, (), scaling), dtype.cast(ours), dtype.cast(theirs))


def test_integers_are_measured_in_steps_and_real_units():
    found = between([[0, 5], [127, 2]], [[0, 6], [-128, 2]], DType.INT8, quantization(0.5, 2))
    assert (found.differing, found.steps, found.real) == (2, 255, 127.5)
    first = found.first
    assert (first.position, first.ours, first.theirs) == ((0, 1), 5, 6)
    assert (first.ours_real, first.theirs_real) == (1.5, 2.0)
    assert found.histogram == ((-1, 1), (0, 2), (256, 1))


def test_wide_integers_lose_no_bits():
    assert between([2**62 + 1], [2**62], DType.INT64).steps == 1
    assert between([2**63 - 1], [-(2**63)], DType.INT64).steps == 2**64 - 1


@pytest.mark.parametrize(
    ("ours", "theirs", "agrees"),
    [
        ([100, 0.01], [100, 0], True),
        ([100, 0.03], [100, 0], False),
        ([np.nan, np.inf], [np.nan, np.inf], True),
        ([np.nan, 1], [1, 1], False),
        ([1, 1], [np.nan, 1], False),
        ([np.inf, 2], [np.inf, 1], False),
        ([1e-9], [0], False),
        (1.0, 2.0, False),
        ([], [], True),
        ([1, 2], [[1, 2]], False),
    ],
)
def test_floats_agree_within_a_share_of_the_largest(ours, theirs, agrees):
    assert between(ours, theirs, DType.FLOAT32).agrees is agrees


@pytest.mark.parametrize(
    ("dtype", "one", "other"),
    [(DType.STRING, b"a", b"b"), (DType.BOOL, True, False), (DType.COMPLEX64, 1j, -1j)],
)
def test_other_types(dtype, one, other):
    assert between([one, one], [one, other], dtype).first.position == (1,)
    assert between([one, other], [one, other], dtype).agrees
