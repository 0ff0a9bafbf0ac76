"""Arrays that compiled code uses in place."""

import numpy as np
import pytest

from interp.graph.memory import ALIGNMENT, SLACK, address_of, aligned_copy


@pytest.mark.parametrize("size", [1, 63, 64, 1000])
def test_a_copy_is_aligned_and_followed_by_zeros(size, monkeypatch):
    monkeypatch.setattr(np, "empty", lambda shape, dtype: np.full(shape, 1, dtype))
    copy = aligned_copy(np.full(size, 7, np.uint8))
    start = address_of(copy) - address_of(copy.base)
    assert address_of(copy) % ALIGNMENT == 0
    assert copy.base[start : start + size + SLACK].tolist() == [7] * size + [0] * SLACK
