"""The firmware test's text. Building it needs TFLite Micro's source, which is not here."""

import re

import numpy as np
import pytest

from interp.analysis import firmware_test
from interp.formats.c_arrays import model_in_c
from tests.analysis.support import DIGITS, HOSTILE, dense_chain, interp, saved
from tests.conftest import needs
from tests.support.shared import shared


def stored(text, name, dtype):
    body = re.search(rf" {name}\[kSteps\]\[\d+\] = \{{(.*?)\n\}};", text, re.S)[1]
    rows = re.findall(r"\{(.*?)\}", body, re.S)
    return np.array([[float(v.strip().rstrip("f")) for v in row.split(",")] for row in rows], dtype)


@pytest.mark.parametrize("stream", [None, True])
@pytest.mark.parametrize(
    ("name", "dtype"), [("bilstm_int8", np.int8), ("bilstm_float", np.float32)]
)
def test_expected_outputs_are_micros(peer, name, dtype, stream):
    needs("tflite_micro")
    content = shared(f"firmware/models/{name}.tflite").read_bytes()
    text = firmware_test(content, stream=stream)
    assert model_in_c(text.encode()) == content
    assert f"kResetBetweenSteps = {str(not stream).lower()};" in text
    steps = [[window.reshape(1, 32, 3)] for window in stored(text, "kInput0", dtype)]
    runs = [steps] if stream else [[step] for step in steps]
    theirs = [output for run in runs for (output,) in peer.run("micro", content, run)]
    np.testing.assert_allclose(stored(text, "kExpected0", dtype), np.concatenate(theirs), atol=1e-6)


def test_the_command_writes_no_text_of_the_model_as_code(tmp_path):
    model = saved(dense_chain(names=[HOSTILE + str(k) for k in range(5)]), tmp_path / "m.tflite")
    interp("trace", model, "-o", tmp_path / "test.cc", "--print-tensors")
    text = (tmp_path / "test.cc").read_text()
    assert "#define INTERP_PRINT_TENSORS 1" in text and "resolver.AddFullyConnected();" in text
    assert "script" not in text


def test_a_model_that_micro_refuses_gets_no_test(tmp_path):
    assert (
        "convert --for micro" in interp("trace", DIGITS, "-o", tmp_path / "t.cc", status=2).output
    )
    assert not list(tmp_path.iterdir())
