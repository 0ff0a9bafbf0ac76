"""Whole models that other people made, beside the official runtimes."""

import json
import tracemalloc
import wave
from functools import cache, lru_cache

import numpy as np
import pytest

from interp import Interpreter
from interp.analysis.faults import known_faults
from interp.analysis.peer import PeerCrashError, PeerError
from interp.errors import UnsupportedModelError
from interp.formats.loading import Source
from interp.formats.tflite.writer import write_tflite
from interp.graph.builder import GraphBuilder
from interp.pipeline.samples import sample_inputs
from tests.conftest import needs
from tests.support.cases import faults_allowed
from tests.support.severing import is_stepwise, rounds_on_every_time_step, sever
from tests.support.shared import SHARED, shared
from tools.check_profiles import is_all_integer, output_difference, profile_difference, run_steps

TOLERANCE = 2e-4
ONE_ACTIVATION_STEP = 1 / 255
# The manifest's name for each way of running a model, the most trusted first.
MODES = {"reference": "reference", "no_delegate": "optimized", "default": "xnnpack"}
REFUSED_BY = {
    "micro": ("uint8", "fixture_einsum_16x8", "fixture_lstm_int8", "kws_lstm_unrolled_int8"),
    "xnnpack": ("micro_person_detect_int8",),
}


def listed(relative):
    path = SHARED / relative
    return json.loads(path.read_text()) if path.exists() else None


MANIFEST = listed("corpus/manifest.json") or []
RUNNABLE = {
    f"corpus/{entry['file']}": next(MODES[mode] for mode in MODES if entry["official_modes"][mode])
    for entry in MANIFEST
    if entry["official_runs"]
} | {f"bench/{path.name}": "reference" for path in sorted(SHARED.glob("bench/*.tflite"))}
SAMPLES = (listed("corpus/samples/samples.json") or {"samples": []})["samples"]


def each(values, names=None):
    absent = pytest.param(None, marks=pytest.mark.skip(reason="the shared test data is absent"))
    names = names or values
    return [pytest.param(v, id=name) for v, name in zip(values, names, strict=True)] or [absent]


@pytest.fixture(scope="module", params=each(list(RUNNABLE)))
def model_file(request):
    """Module scope keeps a model's tests together, so that they share the official results."""
    return request.param


@lru_cache(maxsize=1)
def load(relative):
    source = Source.from_path(shared(relative))
    return source.content, source.parse()


@lru_cache(maxsize=1)
def two_invokes(peer, relative):
    content, model = load(relative)
    steps = [sample_inputs(model, seed) for seed in (1, 2)]
    if "dynamic_shapes" in relative:
        # Its last input is a length, which a random float would make 0.
        steps = [[*inputs[:-1], inputs[-1] * 0 + 3 + 4 * k] for k, inputs in enumerate(steps)]
    graph = model.subgraphs[0]
    if any(is_stepwise(graph, node) for node in graph.nodes):
        model, steps = sever(model, steps)
        content = write_tflite(model)
    return content, model, steps, peer.run(RUNNABLE[relative], content, steps)


def test_matches_the_official_runtime_over_two_invokes(peer, model_file, backend):
    content, model, steps, theirs = two_invokes(peer, model_file)
    tolerance = ONE_ACTIVATION_STEP if rounds_on_every_time_step(model) else TOLERANCE
    with faults_allowed():
        ours = run_steps(content, steps, backend)
    difference = output_difference(model, ours, theirs, tolerance)
    assert difference.agrees, f"{difference}: {difference.first}"
    assert difference.elements


@cache
def integer_models():
    """Going by the manifest, since parsing every model would slow the collection of tests."""
    integer = ("int8 per-tensor", "int8 per-channel", "uint8", "16x8")
    return [f"corpus/{entry['file']}" for entry in MANIFEST if entry["quantisation"] in integer]


@pytest.mark.parametrize("profile", ["micro", "xnnpack"])
@pytest.mark.parametrize("relative", each(integer_models()))
def test_each_profile_equals_its_runtime(peer, relative, profile):
    if profile == "micro":
        needs("tflite_micro")
    content, model = load(relative)
    if not is_all_integer(model):
        pytest.skip("it computes in float32 too")
    steps = [sample_inputs(model)]
    if any(part in relative for part in REFUSED_BY[profile]):
        with pytest.raises(PeerError) as refusal:
            peer.run(profile, content, steps)
        assert not isinstance(refusal.value, PeerCrashError)
        return
    with faults_allowed():
        ours = run_steps(content, steps, "numpy", profile)
    difference = profile_difference(model, ours, peer.run(profile, content, steps))
    assert difference.agrees, f"{difference}: {difference.first}"


@pytest.mark.parametrize(
    ("relative", "node"),
    [
        ("corpus/fixture_einsum_16x8.tflite", 1),
        ("corpus/fixture_lstm_int8.tflite", 1),
        ("bench/keras2_bilstm_int8.tflite", 6),
    ],
)
def test_a_model_that_the_official_runtime_gets_wrong_differs_by_default(relative, node, backend):
    content, model = load(relative)
    assert known_faults(model, "reference")[0].node == node
    steps = [sample_inputs(model)]
    ((default,),) = run_steps(content, steps, backend, None)
    with pytest.warns(RuntimeWarning, match="wrong result is reproduced"):
        ((official,),) = run_steps(content, steps, backend)
    assert not np.array_equal(default, official)
    if "bilstm" in relative:  # TFLite Micro has the tanh that LiteRT lacks.
        ((micro,),) = run_steps(content, steps, backend, "micro")
        assert 2 * np.abs(default - micro).max() < np.abs(official - micro).max()


def test_a_detector_with_nodes_that_xnnpack_declines(peer, backend):
    content, model = load("apps/yolo11_int8_nms.tflite")
    steps = [sample_inputs(model)]
    ours = run_steps(content, steps, backend, "xnnpack")
    difference = profile_difference(model, ours, peer.run("xnnpack", content, steps))
    assert difference.agrees, f"{difference}: {difference.first}"


def picture(name, mode, size=None):
    needs("PIL")
    from PIL import Image

    with Image.open(shared(f"corpus/samples/{name}")) as image:
        converted = image.convert(mode)
    if size and converted.height > converted.width:
        # The answers were recorded with Pillow 13, the first to resize such a height first.
        converted = converted.resize((converted.width, size[1]), Image.BILINEAR)
    return np.asarray(converted.resize(size, Image.BILINEAR) if size else converted)


def prepare(sample, details):
    """The inputs, made as the sample's `preparation` says."""
    name, how, shape = sample["file"], sample["preparation"], tuple(details[0]["shape"])
    if name.endswith(".wav"):
        with wave.open(str(shared(f"corpus/samples/{name}"))) as sound:
            values = np.frombuffer(sound.readframes(np.prod(shape)), "<i2") / 32768
    elif how.startswith("RGB"):
        values = picture(name, "RGB", shape[1:3])
    elif "int8 " in how or "as int8" in how:
        values = picture(name, "RGB").view(np.int8)
    else:
        values = picture(name, "L")
    for formula, offset, divisor in (
        ("(x - 127.5) / 127.5", -127.5, 127.5),
        ("(x + 128) / 255", 128.0, 255),
        ("x / 255", 0.0, 255),
    ):
        if formula in how:
            values = (values + offset) / divisor
    rates = [np.full(detail["shape"], 16000, detail["dtype"]) for detail in details[1:]]
    return [values.astype(details[0]["dtype"]).reshape(shape), *rates]


@pytest.mark.parametrize("sample", each(SAMPLES, [f"{s['file']} {s['model']}" for s in SAMPLES]))
def test_real_samples_give_their_recorded_answers(sample, backend):
    for mode, arithmetic in (("reference", "reference"), ("default", "xnnpack")):
        if mode == "default" and backend == "jit":
            continue
        path = shared(f"corpus/{sample['model']}")
        interpreter = Interpreter(path, backend=backend, arithmetic=arithmetic)
        interpreter.run(*prepare(sample, interpreter.get_input_details()))
        outputs = [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]
        recorded = sample["official"][mode]
        if isinstance(recorded, list):
            boxes, classes, scores = (output[0][outputs[2][0] > 0.55] for output in outputs[:3])
            assert classes.tolist() == [found["index"] for found in recorded]
            np.testing.assert_allclose(scores, [found["score"] for found in recorded], atol=1e-4)
            np.testing.assert_allclose(boxes, [found["box"] for found in recorded], atol=1e-4)
        else:
            assert outputs[0].argmax() == recorded["index"]
            assert outputs[0].max() == pytest.approx(recorded["output"], abs=TOLERANCE)


def test_a_file_that_the_official_runtime_refuses_finds_the_person(backend):
    interpreter = Interpreter(shared("corpus/micro_person_detect_int8.tflite"), backend=backend)
    for name, label in (("no_person.bmp", 0), ("person.bmp", 1)):
        (scores,) = interpreter.run(picture(name, "L").view(np.int8).reshape(1, 96, 96, 1)).values()
        assert scores.argmax() == label


def test_an_edge_tpu_model_is_refused_with_what_to_use_instead():
    path = shared("corpus/keras_mnist_lstm_edgetpu.tflite")
    with pytest.raises(UnsupportedModelError, match=r"Edge TPU.*given to edgetpu_compiler"):
        Interpreter(path).allocate_tensors()


def test_peak_memory_follows_the_live_tensors():
    layers, shape = 40, (1, 128, 128, 16)
    builder = GraphBuilder()
    value = builder.input(shape)
    weights = builder.constant(np.full((16, 5, 5, 16), 1 / 400, np.float32))
    for _ in range(layers):
        value = builder.apply("CONV_2D", [value, weights], stride_h=1, stride_w=1, padding="SAME")
    interpreter = Interpreter(model_content=write_tflite(builder.model(value)), backend="numpy")
    image = np.ones(shape, np.float32)
    interpreter.run(image)
    tracemalloc.start()
    try:
        interpreter.invoke()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    # An input, its padded copy and an output. One whole matrix of patches would be 25 tensors.
    assert peak < 5 * image.nbytes
