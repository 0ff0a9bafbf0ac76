"""What `compare` says when the official runtime is at fault, or when nothing is."""

import os

import numpy as np
import pytest

from interp import Interpreter
from interp.analysis import compare, exposure, peer_worker, trace
from interp.analysis.peer import Peer, PeerCrashError, PeerHangError
from interp.analysis.subject import Subject
from interp.formats.loading import Source
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import quantization
from tests.analysis.support import interp, validated
from tests.conftest import needs
from tests.support.graphs import Graph
from tests.support.shared import shared


@pytest.fixture
def imitate(monkeypatch):
    """Stands in for the runtimes. `fault(runtime, graph, outputs)` spoils what they give."""
    needs("ai_edge_litert")

    def install(fault):
        def invoke(runtime, content, invocations, _):
            graph = Source(content).parse().subgraphs[0]
            interpreter = Interpreter(model_content=content, backend="numpy")
            for inputs, _ in invocations:
                interpreter.run(*inputs)
                outputs = {index: interpreter.get_tensor(index) for index in graph.outputs}
                fault(runtime, graph, outputs)
                yield outputs.values()

        monkeypatch.setattr(peer_worker, "_invoke", invoke)
        monkeypatch.setattr(peer_worker, "_allow", lambda seconds: None)
        monkeypatch.setattr(Peer, "call", lambda _, function, *all: function(*all))

    return install


def kinds(result):
    return [(cause.kind, *cause.nodes) for cause in result.causes]


def test_tensors_whose_exposure_changes_the_result_are_left_out(imitate, chain):
    def fuse(_, graph, outputs):
        if 12 in outputs:
            raise PeerCrashError("crashed")
        outputs[15] ^= 6 in outputs

    imitate(fuse)
    result = compare(chain, samples=1, backend="numpy")
    assert result.agrees
    assert [node.position for node in result.nodes if node.total] == [0, 2, 4]


@pytest.mark.parametrize(("error", "kind"), [(PeerCrashError, "crash"), (PeerHangError, "hang")])
@pytest.mark.parametrize(("count", "position"), [(5, 0), (5, 4), (70, 37), (70, 64), (70, 69)])
def test_the_node_that_fails_is_named(imitate, error, kind, count, position):
    def fail(_, graph, outputs):
        if len(graph.nodes) > position:
            raise error("it stopped")

    imitate(fail)
    graph = Graph()
    value = graph.input((2,))
    for _ in range(count):
        value = graph.op("NEG", value)
    result = compare(write_tflite(graph.model(value)), samples=1)
    assert (result.verdict, kinds(result)) == ("crashed", [(kind, position)])
    assert f"at node {position} (NEG)" in result.summary[0]


def test_a_real_crash_is_a_result(chain, monkeypatch):
    needs("ai_edge_litert")
    monkeypatch.setattr(
        exposure.OfficialRun, "_record", lambda _, peer, *__: peer.call(os._exit, 9)
    )
    report = validated(interp("compare", chain, "--json", status=1).stdout, "compare")
    assert (report["verdict"], report["nodes"]) == ("crashed", [])


def test_a_runtime_that_the_others_outvote_is_the_wrong_one(imitate):
    def spoil(runtime, graph, outputs):
        if runtime == "reference":
            outputs[2] = outputs[2] + 1

    imitate(spoil)
    graph = Graph()
    model = graph.model(graph.op("ABS", graph.op("NEG", graph.input((4,)))))
    result = compare(write_tflite(model), samples=1, backend="numpy")
    assert kinds(result) == [("runtime_fault", 1)]
    assert "reference is the wrong one at node 1 (ABS): the xnnpack" in result.causes[0].text


def test_a_runtime_that_reads_past_its_scales_is_not_repeatable():
    needs("ai_edge_litert")
    result = compare(shared("faults/files/depthwise_dynamic_one_scale.tflite"), backend="numpy")
    assert (kinds(result), result.blamed) == ([("not_repeatable", 1)], (1,))
    assert "reference is not repeatable at node 1" in result.summary[0]


def test_a_known_fault_is_laid_at_the_runtimes_door(shared_child):
    model = shared("faults/files/matmul_int32_zero_point.tflite")
    output = interp("compare", model, "--backend", "numpy", status=1).stdout
    assert "reference is the wrong one at node 0 (BATCH_MATMUL)" in output
    assert "rounding" not in output


def test_a_fault_in_the_model_is_not_called_rounding(shared_child):
    needs("tflite_micro")
    model = shared("firmware/models/bilstm_int8.tflite")
    result = compare(model, against="micro", samples=1, steps=1, backend="numpy")
    assert (result.explained_by, kinds(result)[0]) == ("micro", ("model_fault", 3))
    assert "rounding" not in " ".join(result.summary)


def dynamic_range(looped):
    """Layers with int8 weights and float activations."""
    rng, graph = np.random.default_rng(0), Graph()

    def layer(graph, value):
        weights = rng.integers(-127, 128, (64, 64))
        operands = value, graph.constant(weights, DType.INT8, quantization(0.002)), None
        return graph.op("FULLY_CONNECTED", *operands)

    def layers(graph, _, value):
        for _ in range(3):
            value = layer(graph, graph.op("TANH", value))
        return [value]

    x = graph.input((64, 64))
    (y,) = graph.repeat(2, layers, x) if looped else layers(graph, None, x)
    return write_tflite(graph.finish(y))


def traced_with_tanh_off_by(share, model, folder):
    trace(model, operators={"TANH": lambda x, options: np.tanh(x) + share}).save(folder)
    return folder


@pytest.mark.parametrize("looped", [False, True])
def test_drift_that_only_amplifies_rounding_is_agreement(tmp_path, backend, looped):
    model = dynamic_range(looped)
    dump = traced_with_tanh_off_by(np.float32(1e-5), model, tmp_path)
    result = compare(model, against=dump, backend=backend)
    assert (result.verdict, result.causes[0].kind, result.blamed) == ("agree", "drift", ())
    assert not result.output_difference.agrees
    assert "only amplified rounding" in " ".join(result.summary)


@pytest.mark.parametrize("looped", [False, True])
def test_drift_does_not_excuse_a_wrong_node(tmp_path, looped):
    model = dynamic_range(looped)
    dump = traced_with_tanh_off_by(np.float32(0.1), model, tmp_path)
    assert compare(model, against=dump, backend="numpy").blamed[0] == 0


def test_drift_does_not_excuse_a_wrong_backend(tmp_path, monkeypatch):
    def wrong(subject):
        runner, (index,) = subject.runner(), subject.graph.outputs
        return lambda inputs, _: {index: 1.2 * runner.invoke(inputs)[index]}

    monkeypatch.setattr(Subject, "on_backend", wrong)
    model = dynamic_range(looped=False)
    dump = traced_with_tanh_off_by(np.float32(1e-5), model, tmp_path)
    assert compare(model, against=dump).verdict == "differ"
