"""Keras models with TensorLists, against the values that Keras gives."""

import pytest

from tests.support.golden import check_golden
from tests.support.shared import each_shared


@pytest.mark.parametrize("case", each_shared("flex/*/case.json"))
def test_matches_keras(backend, case):
    check_golden(case.parent, backend=backend)
