import importlib.util
import os
import time

import numpy as np
import pytest

from interp.analysis.exposure import OfficialRun
from interp.analysis.peer import Peer, PeerCrashError, PeerError
from interp.analysis.running import Runner
from interp.formats.loading import Source
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder
from tests.analysis.support import dense_chain, interp


def test_a_crash_a_hang_and_a_refusal_are_errors_after_which_it_works():
    with Peer() as child:
        with pytest.raises(PeerCrashError, match="exit status 3"):
            child.call(os._exit, 3)
        with pytest.raises(PeerError, match="invalid literal"):
            child.call(int, "x")
        child.seconds = 0.1
        with pytest.raises(PeerCrashError, match="no answer"):
            child.call(time.sleep, 60)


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


class FusingRuntime:
    """Gives another result when tensor 6 is an output, and crashes when tensor 12 is."""

    def run(self, runtime, content, steps):
        model = Source(content).parse()
        outputs = model.subgraphs[0].outputs
        if 12 in outputs:
            raise PeerCrashError("crashed")
        frame = Runner(model, "reference", None).invoke(steps[0])
        return [[frame[index] ^ (6 in outputs) for index in outputs]]


def test_tensors_whose_exposure_changes_the_result_are_left_out():
    source = Source(write_tflite(dense_chain()))
    runner = Runner(source.parse(), "reference", None)
    steps = runner.schedule(None, 1, 0)
    ours = runner.invoke(steps[0])
    (theirs,) = OfficialRun(FusingRuntime(), "xnnpack", source, runner.model).frames(steps, [ours])
    assert sorted(theirs) == [3, 9, 15]
    assert all(np.array_equal(value, ours[index]) for index, value in theirs.items())
