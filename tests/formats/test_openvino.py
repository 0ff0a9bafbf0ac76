import pickle
import re
from functools import partial
from random import Random
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

from interp import BrokenModelError, InterpError, Interpreter, UnsupportedModelError
from interp.cli.main import main
from interp.formats.loading import load_model
from tests.formats.ir_networks import bidirectional, iterate, run_openvino, save_network
from tests.support.shared import each_shared

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"


def inputs_for(path):
    rng, details = np.random.default_rng(1), Interpreter(path).get_input_details()
    return [rng.standard_normal(detail["shape"]).astype(np.float32) for detail in details]


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5)


def check(path, inputs, expected, peer):
    """Twice on each backend, since no state may carry over, and then converted."""
    for backend in ("numpy", "auto"):
        interpreter = Interpreter(path, backend=backend)
        for _ in range(2):
            assert_close(interpreter.run(*inputs).values(), expected)
    converted = path.with_suffix(".tflite")
    assert CliRunner().invoke(main, ["convert", str(path), "-o", str(converted)]).exit_code == 0
    assert_close(Interpreter(converted).run(*inputs).values(), expected)
    for runtime in ("reference", "xnnpack"):
        for outputs in peer.run(runtime, converted.read_bytes(), [inputs] * 2):
            assert_close(outputs, expected)


def with_weights(xml, folder, arrays):
    """Copies the network, with a .bin file that holds `arrays` at the places in its XML."""
    places = [e for e in ElementTree.parse(xml).iter() if "offset" in e.attrib]
    content = bytearray(max(int(e.get("offset")) + int(e.get("size")) for e in places))
    for place, array in zip(places, arrays, strict=True):
        start, data = int(place.get("offset")), array.tobytes()[: int(place.get("size"))]
        content[start : start + len(data)] = data
    (folder / xml.name).with_suffix(".bin").write_bytes(content)
    (folder / xml.name).write_bytes(xml.read_bytes())
    return folder / xml.name


@pytest.mark.parametrize("xml", each_shared("openvino_ir/*_v10.xml"))
def test_published_networks_and_their_legacy_twins(xml, tmp_path, peer):
    rng, units = np.random.default_rng(0), 512 if "state" in xml.name else 256
    shapes = [(4 * units, 512), (4 * units, units), (4 * units,)]
    weights, recurrent, bias = (rng.normal(0, 0.04, shape).astype(np.float32) for shape in shapes)
    bias[0] = recurrent[-1, -1]  # They share their bytes in one of the legacy files.
    flat, raised, unused = np.array([1, 512]), np.array([1, 1, units]), np.array([])
    path = with_weights(xml, tmp_path, [flat, weights, recurrent, bias, raised])
    (twin,) = xml.parent.glob(xml.name.replace("v10", "v[67]"))
    twin = with_weights(twin, tmp_path, [unused, np.hstack([weights, recurrent]), bias, unused])
    inputs = inputs_for(path)
    expected = run_openvino(path, inputs)
    for network in (path, twin):
        assert FUSED in [node.op for node in load_model(network).subgraphs[0].nodes]
        check(network, inputs, expected, peer)


@pytest.mark.parametrize(
    ("build", "options", "fused"),
    [
        pytest.param(bidirectional, {}, 2, id="bidirectional"),
        pytest.param(bidirectional, {"half": True}, 2, id="float16 weights"),
        pytest.param(partial(iterate, axis=0), {"batch": 6}, 1, id="time first"),
        pytest.param(partial(iterate, axis=2, stride=-1), {}, 1, id="time last"),
        pytest.param(partial(iterate, opset="opset1"), {}, 1, id="opset 1"),
        pytest.param(partial(iterate, opset="opset1", clip=0.5), {}, 0, id="opset 1 with clip"),
        pytest.param(partial(iterate, stride=2, stacked=True), {}, 0, id="parts of two"),
        pytest.param(partial(iterate, stride=-3, stacked=True), {}, 0, id="parts backwards"),
        pytest.param(partial(iterate, clip=0.5, stride=-1), {}, 0, id="clip"),
        pytest.param(partial(iterate, activations=["tanh", "relu", "sigmoid"]), {}, 0, id="relu"),
        pytest.param(partial(iterate, stacked=True), {}, 0, id="two cells"),
    ],
)
def test_networks_saved_by_openvino(build, options, fused, tmp_path, peer):
    path = save_network(tmp_path / "net.xml", build, **options)
    assert [node.op for node in load_model(path).subgraphs[0].nodes].count(FUSED) == fused
    inputs = inputs_for(path)
    check(path, inputs, run_openvino(path, inputs), peer)


@pytest.mark.parametrize(("stride", "span"), [(1, (1, 4)), (-1, (-2, 1))])
def test_a_span_is_like_a_shorter_input(stride, span, tmp_path, peer):
    """OpenVINO's CPU plugin cannot run a part of an axis."""
    path = save_network(tmp_path / "span.xml", partial(iterate, stride=stride, span=span))
    short = save_network(tmp_path / "short.xml", partial(iterate, stride=stride), shape=(2, 4, 3))
    sequence, *states = inputs_for(path)
    check(path, [sequence, *states], run_openvino(short, [sequence[:, 1:5].copy(), *states]), peer)


@pytest.fixture
def network(tmp_path):
    return save_network(tmp_path / "net.xml", bidirectional)


def test_names_and_order_are_the_files(network):
    interpreter = Interpreter(network)
    assert [d["name"] for d in interpreter.get_input_details()] == ["sequence", "hidden", "cell"]
    assert [d["name"] for d in interpreter.get_output_details()] == ["z", "y", "x"]


def test_a_pickled_interpreter_carries_the_weights(network):
    inputs, interpreter = inputs_for(network), Interpreter(network)
    network.with_suffix(".bin").unlink()
    copy = pickle.loads(pickle.dumps(interpreter))
    assert_close(copy.run(*inputs).values(), interpreter.run(*inputs).values())
    with pytest.raises(BrokenModelError, match="weights are missing"):
        Interpreter(network)


@pytest.mark.parametrize(
    ("pattern", "replacement", "error", "message"),
    [
        ('type="Concat"', 'type="Gelu"', UnsupportedModelError, "type 'Gelu'"),
        ('version="11"', 'version="5"', UnsupportedModelError, "IR version '5'"),
        ("<dim>6</dim>", "<dim>-1</dim>", UnsupportedModelError, "dynamic"),
        ("sigmoid", "softsign", UnsupportedModelError, "softsign"),
        ("</layers>", "", BrokenModelError, "malformed.*line"),
        ("<net ", '<!DOCTYPE net [<!ENTITY a "aaaa">]><net ', BrokenModelError, "entities"),
        (r'offset="\d+"', 'offset="99999"', BrokenModelError, "bytes 99999 to"),
        (r'offset="\d+"', 'offset="-4"', BrokenModelError, "bytes -4 to"),
        (r'stride="1"', 'stride="0"', BrokenModelError, "stride=0"),
        (r'from-layer="\d+"', 'from-layer="77"', BrokenModelError, "id '77'"),
    ],
)
def test_refusals(network, pattern, replacement, error, message):
    network.write_text(re.sub(pattern, replacement, network.read_text()))
    with pytest.raises(error, match=message):
        Interpreter(network)


def test_convert_never_overwrites_the_network(network):
    before = network.with_suffix(".bin").read_bytes()
    result = CliRunner().invoke(
        main, ["convert", str(network), "-o", str(network.with_suffix(".bin"))]
    )
    assert (result.exit_code, network.with_suffix(".bin").read_bytes()) == (2, before)


def test_a_wrong_number_anywhere_gives_a_result_or_a_refusal(network):
    text, rng, outcomes = network.read_text(), Random(0), set()
    numbers = list(re.finditer(r'(?<=[">])-?\d+(?=["<])', text))
    for number in rng.sample(numbers, 250):
        wrong = rng.choice(["0", "1", "2", "3", "-1", "-7", "2147483647", "", "x"])
        network.write_text(text[: number.start()] + wrong + text[number.end() :])
        try:
            Interpreter(network, backend="numpy").invoke()
            outcomes.add("ran")
        except InterpError:
            outcomes.add("refused")
    assert outcomes == {"ran", "refused"}
