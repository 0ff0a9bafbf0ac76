"""The commands follow the same rule for state as `Interpreter.run` and `interp run`."""

from pathlib import Path

import numpy as np
import pytest

from interp import Interpreter
from interp.analysis import compare, compare_quantized, trace
from interp.pipeline import run_files
from tests.analysis.support import interp, saved, two_memories, validated
from tests.conftest import needs
from tests.support.shared import shared

RELEASED = Path(__file__).with_name("version_1")
EACH_RULE = pytest.mark.parametrize("stream", [None, True, False])


@pytest.fixture
def model(tmp_path):
    return saved(two_memories(), tmp_path / "model.tflite")


@pytest.fixture
def files(tmp_path):
    """Two files of two windows each."""
    paths = [tmp_path / "a.npy", tmp_path / "b.npy"]
    for seed, path in enumerate(paths):
        np.save(path, np.random.default_rng(seed).uniform(-1, 1, (2, 1, 3, 2)).astype("f4"))
    return paths


def last_tensors(taken):
    return [step.tensors[max(step.tensors)] for step in taken.steps]


def chunks(*lengths):
    rng = np.random.default_rng(0)
    return [[rng.uniform(-1, 1, (1, length, 2)).astype("f4")] for length in lengths]


@EACH_RULE
def test_trace_equals_run(model, stream):
    steps, interpreter = chunks(3, 3, 2), Interpreter(model, backend="numpy", stream=stream)
    expected = [value for step in steps for value in interpreter.run(*step).values()]
    np.testing.assert_array_equal(last_tensors(trace(model, steps, stream=stream)), expected)


@EACH_RULE
def test_trace_equals_run_over_several_files(model, files, stream):
    results = run_files(Interpreter(model, backend="numpy"), files, stream=stream)
    expected = [output.values for result in results for output in result.outputs.values()]
    np.testing.assert_array_equal(last_tensors(trace(model, files, stream=stream)), expected)


def test_the_three_rules_differ(model):
    seconds = [last_tensors(trace(model, steps=2, stream=s))[1] for s in (None, True, False)]
    assert len({value.tobytes() for value in seconds}) == 3


@EACH_RULE
def test_the_official_runtime_is_held_to_the_same_rule(shared_child, model, backend, stream):
    result = compare(model, chunks(3, 3, 2), stream=stream, backend=backend)
    assert result.agrees, result.summary


@pytest.mark.parametrize("flags", [[], ["--stream"], ["--no-stream"]])
def test_a_trace_remembers_its_rule_and_its_files(model, files, tmp_path, flags):
    interp("trace", model, *files, "-o", tmp_path / "out", *flags)
    manifest = validated((tmp_path / "out/trace.json").read_text(), "trace")
    assert manifest["fresh_steps"] == ([0] if flags == ["--stream"] else [0, 2])
    for inputs in (None, files):
        assert compare(model, inputs, against=tmp_path / "out", backend="numpy").agrees


@EACH_RULE
def test_tflite_micro_is_held_to_the_same_rule(shared_child, stream):
    needs("tflite_micro")
    model = shared("tasks/bilstm_int8.tflite")
    options = {"arithmetic": "micro", "backend": "numpy", "samples": 1, "steps": 2}
    assert compare(model, against="micro", stream=stream, **options).agrees


def test_a_released_trace_was_made_with_all_state_carried(backend):
    """The release that wrote version 1 made it, from chunks of 3, 3 and 2 time steps."""
    model, taken = RELEASED / "two_memories.tflite", RELEASED / "trace.npz"
    result = compare(model, against=taken, backend=backend)
    assert (result.verdict, result.steps, result.notes) == ("agree", 3, ())
    assert all(node.total.elements for node in result.nodes)
    assert not compare(model, against=taken, stream=False, backend="numpy").agrees


def device_dump(folder, model, steps, stream):
    """As a device writes it: without a manifest to say how it was made."""
    trace(model, steps, stream=stream).save(folder)
    (folder / "trace.json").unlink()
    return folder


@pytest.mark.parametrize(
    ("stream", "words"), [(True, "The state was not reset"), (False, "The state was reset")]
)
def test_a_device_with_another_rule_is_recognised(model, tmp_path, stream, words):
    dump = device_dump(tmp_path / "dump", model, chunks(3, 3), stream)
    result = compare(model, against=dump, backend="numpy")
    assert [cause.kind for cause in result.causes] == ["state"]
    assert words in " ".join(result.summary)
    assert next(n for n in result.nodes if n.is_blamed).own.first.step == 1
    assert compare(model, against=dump, backend="numpy", stream=stream).agrees


@pytest.mark.parametrize(
    ("steps", "words"), [(chunks(3) * 2, "same input 1 time"), (chunks(3, 3), "probably not reset")]
)
def test_state_from_before_the_dump_is_recognised(model, tmp_path, steps, words):
    dump = device_dump(tmp_path / "dump", model, steps, True) / "step1"
    (cause,) = compare(model, against=dump, backend="numpy").causes
    assert (cause.kind, words in cause.text) == ("state", True)


def test_a_healthy_quantised_bilstm_passes_against_its_original():
    models = shared("tasks/bilstm_int8.tflite"), shared("tasks/bilstm_float.tflite")
    options = {"inputs": shared("tasks/bilstm_X.npy"), "arithmetic": "micro", "steps": 12}
    assert compare_quantized(*models, **options).agrees
