import pytest

from interp.analysis.peer import Peer
from tests.analysis.support import dense_chain, saved


@pytest.fixture
def shared_child(peer, monkeypatch):
    """Every comparison uses the session's child process, which saves starting one."""
    monkeypatch.setattr(Peer, "call", lambda _, *all, call=Peer.call: call(peer, *all))


@pytest.fixture
def chain(tmp_path):
    return saved(dense_chain(), tmp_path / "chain.tflite")
