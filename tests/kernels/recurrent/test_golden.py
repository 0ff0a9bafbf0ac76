"""The vectors that Android's NNAPI and TensorFlow publish for their recurrent operators."""

import pytest

from tests.support.golden import check_golden
from tests.support.shared import each_shared


@pytest.mark.parametrize("backend", ["numpy", "auto"])
@pytest.mark.parametrize("case", each_shared("golden/*/case.json"))
def test_published_values(case, backend):
    check_golden(case.parent, backend=backend)
