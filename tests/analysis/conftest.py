import pytest

from tests.analysis.support import dense_chain, saved


@pytest.fixture
def chain(tmp_path):
    return saved(dense_chain(), tmp_path / "chain.tflite")
