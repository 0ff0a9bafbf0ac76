"""Long recordings and logs: windows, features, state and events."""

import io

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from interp import InputError, Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.graph.builder import GraphBuilder
from interp.pipeline import Preparation, find_events, run_files
from tests.interpreter import models
from tests.pipeline.helpers import echo, fed, refusal, results
from tests.support.shared import shared

ROWS = np.arange(20).reshape(10, 2) + 0.5


def log(rows=ROWS):
    return io.StringIO("\n".join(",".join(map(str, row)) for row in rows))


@pytest.mark.parametrize("source", [log, lambda: ROWS])
@pytest.mark.parametrize(("hop", "starts"), [(2, [0, 2, 4, 6]), (7, [0, 7]), ("1.5s", [0, 3, 6])])
@pytest.mark.parametrize("shape", [(1, 3, 2), (1, 6)])
def test_windows_slide_over_rows(source, hop, starts, shape):
    found = results(echo(shape), source(), hop=hop, rate=2)
    windows = [ROWS[start : start + 3].reshape(shape) for start in starts]
    assert_array_equal([result.outputs["x"].values for result in found], windows)
    assert [result.start_seconds for result in found] == [start / 2 for start in starts]


def test_a_remainder_is_reported():
    found = results(echo((1, 4, 2)), log())
    assert [result.span for result in found] == [range(4), range(4, 8)]
    assert "the last 2 of 10 rows" in found[0].warnings[0]
    assert "only 10 rows; one window takes 16" in refusal(echo((1, 16, 2)), log())


def test_hops_that_cannot_be_made():
    assert "needs --rate" in refusal(echo((1, 4, 2)), log(), hop="1s")
    assert "takes any" in refusal(echo((1, -1, 2)), log(), hop=1)
    assert "a stack of samples" in refusal(echo((1, 4, 2)), np.zeros((3, 4, 2)), hop=1)
    for hop in (0, -1, 0.5, "0s", "soon"):
        with pytest.raises(InputError, match="whole number"):
            Preparation(hop=hop)


@pytest.mark.parametrize("option", [{"columns": ["a"]}, {"decimal": ","}, {"rate": 8}, {"hop": 1}])
def test_an_option_that_applies_to_no_input_is_refused(option):
    with pytest.raises(InputError, match=f"--{next(iter(option))} applies to"):
        results(echo((1, 2, 2, 3)), "a.png", **option)


@pytest.mark.parametrize(("hop", "starts"), [(3, [0, 3, 6, 9]), ("1ms", [0, 8]), (20, [0])])
def test_windows_slide_over_sound(tmp_path, hop, starts):
    ramp = np.arange(11) / 16
    pytest.importorskip("soundfile").write(tmp_path / "a.wav", ramp, 8000)
    windows = [np.pad(ramp, (0, 4))[start : start + 4] for start in starts]
    assert_array_equal(fed(echo((4,)), tmp_path / "a.wav", hop=hop), windows)


def test_frames_of_features_are_stacked(tmp_path):
    graph = GraphBuilder()
    total = graph.apply("SUM", [graph.input((3, 2)), graph.constant(np.int32([0]))], (2,))
    (tmp_path / "sum.tflite").write_bytes(write_tflite(graph.model(total)))
    frames = [ROWS[start : start + 3].sum(0) for start in (0, 2, 4, 6)]
    found = results(echo((1, 3, 2)), log(), features=tmp_path / "sum.tflite", features_hop=2, hop=2)
    assert_array_equal([r.outputs["x"].values[0] for r in found], [frames[:3], frames[1:]])
    assert [result.span for result in found] == [range(7), range(2, 9)]


def test_micro_speech_hears_each_word_at_its_time(tmp_path):
    soundfile = pytest.importorskip("soundfile")
    files = [shared(f"corpus/samples/{word}_1000ms.wav") for word in ("yes", "no")]
    (yes, rate), (no, _) = map(soundfile.read, files)
    hush = np.random.default_rng(0).normal(0, 0.001, int(1.4 * rate))
    soundfile.write(tmp_path / "long.wav", np.concatenate([hush, no, hush, yes]), rate)
    content = shared("corpus/micro_speech_int8.tflite").read_bytes()
    options = {
        "features": shared("corpus/micro_audio_preprocessor_int8.tflite"),
        "features_hop": 320,
        "labels": ["silence", "unknown", "yes", "no"],
    }
    assert "--features-hop" in refusal(content, files[0], features=options["features"])
    heard = [r.outputs["labels_softmax"].top[0][0] for r in results(content, *files, **options)]
    assert [choice.label for choice in heard] == ["yes", "no"]
    found = results(content, tmp_path / "long.wav", threshold=0.9, **options)
    events = list(find_events(found, 0.9))
    assert [event.label for event in events] == ["no", "yes"]
    assert_allclose([event.peak_seconds for event in events], [1.4, 3.8], atol=0.4)


def test_successive_windows_make_one_event():
    scores = [[0.9, 0], [0.95, 0.8], [0, 0.9], [0, 0], [0.8, 0]]
    found = results(echo((1, 2)), log(scores), log(scores[:1]), rate=10, labels=["a", "b"])
    events = [
        (e.label, e.start_seconds, e.end_seconds, e.peak_seconds) for e in find_events(found, 0.75)
    ]
    assert events == [
        ("a", 0, 0.2, 0.1),
        ("b", 0.1, 0.3, 0.2),
        ("a", 0.4, 0.5, 0.4),
        ("a", 0, 0.1, 0),
    ]


def accumulator():
    graph = GraphBuilder()
    total = graph.tensor((1,), name="new")
    graph.node("ADD", [graph.input((1,), name="old"), graph.input((1,), name="x")], [total])
    return write_tflite(graph.model(total))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [1, 2, 1, 2]),
        ({"stream": True}, [1, 2, 3, 4]),
        ({"named": {"old": 10}, "std": 0.5}, [12, 14, 12, 14]),
    ],
)
def test_an_output_is_fed_back(options, expected):
    assert fed(accumulator(), *[np.ones((2, 1))] * 2, feed={"new": "old"}, **options) == expected


def test_state_that_is_fed_back_makes_no_event():
    graph = GraphBuilder()
    score, state = graph.input((1,), name="score"), graph.input((1,), name="state")
    content = write_tflite(graph.model(score, state))
    found = results(content, [[0], [1]], named={"state": 5}, feed={"state": "state"})
    assert [(e.output, e.samples) for e in find_events(found, 0.5)] == [("score", range(1, 2))]


def test_feeding_is_checked():
    with pytest.raises(InputError, match="no output 'old'"):
        results(accumulator(), 1, feed={"old": "new"})
    with pytest.raises(InputError, match="--no-stream"):
        results(accumulator(), 1, feed={"new": "old"}, stream=False)


@pytest.mark.parametrize(
    ("stream", "expected"), [(None, [11, 12, 11, 12]), (False, [11] * 4), (True, [11, 12, 13, 14])]
)
def test_state_kept_on_purpose_carries_through_one_file(stream, expected):
    files = [np.ones((2, 1))] * 2
    assert fed(models.counter(), *files, named={"pick": 0}, stream=stream) == expected
    model = Interpreter(model_content=models.counter(), backend="numpy", stream=stream)
    found = run_files(model, files, {"pick": 0})
    assert [output.values for r in found for output in r.outputs.values()] == expected


@pytest.mark.parametrize(("stream", "expected"), [(None, [2, 2, 1]), (True, [2, 4, 5])])
def test_streaming_carries_a_sequence_over_a_shorter_chunk(stream, expected):
    files = np.ones((2, 2)), np.ones((2, 2)), np.ones((1, 2))
    assert [v.max() for v in fed(models.running_sum(), *files, stream=stream)] == expected


def test_each_window_of_a_file_starts_a_sequence_layer_from_zero():
    scores = fed(shared("tasks/bilstm_float.tflite").read_bytes(), shared("tasks/bilstm_X.npy"))
    right = np.argmax(scores, axis=-1).ravel() == np.load(shared("tasks/bilstm_Y.npy"))
    assert right.sum() == 296


@pytest.mark.parametrize(
    ("content", "named", "shape", "expected"),
    [
        (models.running_sum(), {}, (1, 2, 2), [4, 2]),
        (models.counter(), {"pick": [0]}, (1,), [12, 11]),
    ],
    ids=["variable tensor", "resource"],
)
def test_restored_state_is_used(content, named, shape, expected):
    model, ones = Interpreter(model_content=content, backend="numpy"), np.ones(shape, np.float32)
    model.run(ones, **named)
    model.set_state(model.get_state())
    found = run_files(model, [ones, ones], named)
    assert [output.values.max() for r in found for output in r.outputs.values()] == expected


def test_a_feature_model_is_run_as_the_main_one_is(tmp_path):
    graph = GraphBuilder()
    content = write_tflite(graph.model(graph.apply("NEG", [graph.input((2,))], (2,))))
    (tmp_path / "front.tflite").write_bytes(content)
    model = Interpreter(model_content=echo((2,)), backend="numpy")
    model.register_operator("NEG", lambda x, options: 3 * x)
    preparation = Preparation(features=tmp_path / "front.tflite")
    (result,) = run_files(model, np.float32([1, 2]), preparation=preparation)
    assert result.outputs["x"].values.tolist() == [3, 6]
