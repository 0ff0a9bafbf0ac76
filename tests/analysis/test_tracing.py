import signal
import zipfile

import numpy as np
import pytest

from interp import Interpreter
from interp.analysis import compare, trace
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder
from tests.analysis.support import (
    DIGIT_SAMPLE,
    DIGITS,
    HOSTILE,
    dense_chain,
    doubling_loop,
    interp,
    saved,
    validated,
)
from tests.support.shared import shared

# Version 1 of the format as it was first written. This must open for ever.
VERSION_1 = {
    "trace.json": b"""{"format": "interp-trace", "version": 1, "model_sha256": "",
        "arithmetic": "reference", "steps": 2, "tensors": [
        {"file": "step0/0000_a_b.bin", "step": 0, "index": 0, "shape": [1, 2]},
        {"file": "step1/0000_a_b.bin", "step": 1, "index": 0, "shape": [1, 1]}]}""",
    "step0/0000_a_b.bin": b"\1\0\0\0\2\0\0\0",
    "step0/0001_.bin": b"\xff\xff\xff\xff\xfe\xff\xff\xff",
    "step0/inner/node0/forward/cell.bin": b"",
    "step1/0000_a_b.bin": b"\3\0\0\0",
    "step1/0001_.bin": b"\xfd\xff\xff\xff",
}


def test_version_1_opens(tmp_path):
    builder = GraphBuilder()
    x, y = builder.input((1, 1), DType.INT32, name="a/b"), builder.tensor((), DType.INT32, name="")
    builder.node("NEG", [x], [y])
    with zipfile.ZipFile(tmp_path / "old.npz", "w") as archive:
        for name, content in VERSION_1.items():
            archive.writestr(name, content)
    result = compare(write_tflite(builder.model(y)), against=tmp_path / "old.npz", backend="numpy")
    assert (result.verdict, result.nodes[0].total.elements) == ("agree", 3)


@pytest.mark.parametrize("arithmetic", ["reference", "micro", "xnnpack"])
def test_tracing_changes_no_integer_result(chain, backend, arithmetic):
    tensors = trace(chain, arithmetic=arithmetic).steps[0].tensors
    (plain,) = Interpreter(chain, backend=backend, arithmetic=arithmetic).run(tensors[0]).values()
    np.testing.assert_array_equal(tensors[15], plain)


@pytest.mark.parametrize("form", [["out"], ["out", "--raw"], ["out.npz"], ["out.npz", "--raw"]])
def test_compare_reads_a_trace_back(tmp_path, form):
    output, *flags = form
    interp("trace", DIGITS, DIGIT_SAMPLE, "--steps", 2, "-o", tmp_path / output, *flags)
    text = interp("compare", DIGITS, "--against", tmp_path / output, "--backend", "numpy").output
    assert "2 invokes" in text
    assert "agree exactly on the 6 nodes" in text


def test_strings_are_saved_without_pickling(tmp_path):
    builder = GraphBuilder()
    operands = [builder.input((2,), DType.STRING), builder.constant(np.int32([1]))]
    model = write_tflite(builder.model(builder.apply("GATHER", operands, (1,), DType.STRING)))
    trace(model, np.array([b"a", b"b\0"], object)).save(tmp_path)
    assert compare(model, against=tmp_path, backend="numpy").nodes[0].total.agrees
    assert next(tmp_path.glob("0002_*.bin")).read_bytes().endswith(b"b\0")


def test_names_become_safe_and_distinct_files(tmp_path):
    names = [HOSTILE, "", "CON", "con", "\u00e9" + "long" * 200]
    model = saved(dense_chain(names=names), tmp_path / "m.tflite")
    interp("trace", model, "-o", tmp_path / "a/b/out")
    listed = validated((tmp_path / "a/b/out/trace.json").read_text(), "trace")["tensors"]
    assert [entry["name"] for entry in listed] == ["x", *names]
    assert {path.parent.name for path in tmp_path.rglob("*.npy")} == {"out"}
    result = compare(model, against=tmp_path / "a/b/out", backend="numpy")
    assert (result.verdict, result.notes) == ("agree", ())


def test_an_old_trace_is_replaced_but_other_files_are_not(chain, tmp_path):
    interp("trace", chain, "--steps", 2, "-o", tmp_path / "out")
    interp("trace", chain, "-o", tmp_path / "out")
    assert len(list((tmp_path / "out").iterdir())) == 7
    (tmp_path / "out/mine.txt").write_text("keep")
    assert "more than a trace" in interp("trace", chain, "-o", tmp_path / "out", status=2).output
    assert len(list((tmp_path / "out").iterdir())) == 8


@pytest.mark.parametrize(("direction", "order"), [("forward", 1), ("backward", -1)])
def test_gates_obey_the_lstm_equations_at_every_time_step(direction, order):
    (step,) = trace(DIGITS, np.load(DIGIT_SAMPLE).reshape(1, 8, 8)).steps
    names = ("input_gate", "forget_gate", "cell_gate", "output_gate", "cell", "hidden")
    i, f, g, o, cell, hidden = (step.inner[f"node0/{direction}/{n}"][::order] for n in names)
    assert cell.shape == (8, 1, 24)
    np.testing.assert_allclose(cell[1:], f[1:] * cell[:-1] + i[1:] * g[1:], atol=1e-5)
    np.testing.assert_allclose(hidden, o * np.tanh(cell), atol=1e-5)


def test_a_request_to_terminate_leaves_no_draft(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "interp.analysis.tracing.npy", lambda _: signal.raise_signal(signal.SIGTERM)
    )
    interp("trace", DIGITS, "-o", tmp_path / "golden", status=1)
    assert not list(tmp_path.iterdir())


def test_each_turn_of_a_loop_is_kept():
    (step,) = trace(write_tflite(doubling_loop()), np.ones(4, np.float32)).steps
    (turns,) = (value for value in step.inner.values() if value.dtype == np.float32)
    assert turns[:, 0].tolist() == [-2, -4, -8]


def test_an_integer_lstms_signals_carry_their_scales(tmp_path):
    interp("trace", shared("tasks/bilstm_int8.tflite"), "--steps", 1, "-o", tmp_path)
    listed = validated((tmp_path / "trace.json").read_text(), "trace")["tensors"]
    real = {
        entry["name"].rpartition("/")[2]: entry["scale"]
        * (np.load(tmp_path / entry["file"]).astype(float) - entry["zero_point"])
        for entry in listed
        if entry["name"].startswith("node2/")
    }
    kept, admitted = (
        real["forget_gate"][1:] * real["cell"][:-1],
        real["input_gate"] * real["cell_gate"],
    )
    np.testing.assert_allclose(real["cell"][1:], (kept + admitted[1:]).clip(-10, 10), atol=0.01)
    np.testing.assert_allclose(
        real["hidden"], real["output_gate"] * np.tanh(real["cell"]), atol=0.01
    )
