import importlib.util
import os
import time

import numpy as np
import pytest

from interp.analysis.peer import Peer, PeerCrashError, PeerError, PeerHangError
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder
from tests.analysis.support import interp


def test_a_crash_a_hang_and_a_refusal_are_errors_after_which_it_works():
    with Peer() as child:
        with pytest.raises(PeerCrashError, match="exit status 3"):
            child.call(os._exit, 3)
        with pytest.raises(PeerError, match="invalid literal"):
            child.call(int, "x")
        child.seconds = 0.02
        with pytest.raises(PeerHangError, match="no answer"):
            child.call(time.sleep, 60)
        with pytest.raises(PeerHangError, match="no answer"):
            child.call(sum, range(10**12))


def test_a_missing_extra_is_named_in_one_line(chain, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    output = interp("compare", chain, "--against", "micro", status=2).output
    assert output.count("\n") == 1
    assert "the extra [compare]: pip install tflite-micro" in output


@pytest.mark.parametrize(
    ("dtype", "value"), [(DType.STRING, [b"a", b"bc"]), (DType.BFLOAT16, [1.5, -2.0])]
)
def test_types_that_numpy_lacks_go_there_and_back(peer, dtype, value):
    builder = GraphBuilder()
    operands = [builder.input((2,), dtype), builder.constant(np.int32([1, 0]))]
    content = write_tflite(builder.model(builder.apply("GATHER", operands, (2,), dtype)))
    ((output,),) = peer.run("reference", content, [[dtype.cast(value)]])
    assert output.tolist() == value[::-1]
