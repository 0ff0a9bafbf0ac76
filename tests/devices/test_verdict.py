"""`inspect --for`, beside the runtimes that it speaks for."""

import os
from dataclasses import replace

import numpy as np
import pytest

from interp import BrokenModelError, Interpreter
from interp.analysis import inspect
from interp.analysis.peer import PeerError
from interp.formats.loading import load_model
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType, Node
from interp.graph.builder import quantization
from tests.analysis.support import DIGITS, interp, saved, validated
from tests.conftest import needs
from tests.support.graphs import Graph, ints
from tests.support.shared import shared
from tools import check_micro

RUN_ON_MICRO = [
    "corpus/micro_audio_preprocessor_int8",
    "corpus/micro_keyword_svdf_int8",
    "corpus/kws_ds_cnn_16x8",
    "corpus/wakeword_okay_nabu_v2_int8",
    "corpus/fixture_nested_while",
    "firmware/models/bilstm_int8",
]
REFUSED_BY_MICRO = {
    "bench/keras2_bilstm_hybrid": ("type", "UNIDIRECTIONAL_SEQUENCE_LSTM"),
    "bench/keras2_lstm_stateful": ("shape", "SLICE"),  # It runs, to wrong results.
    "corpus/kws_lstm_unrolled_int8": ("shape", "FILL"),
    "firmware/models/convlstm_while": ("shape", "STRIDED_SLICE"),
    "firmware/models/lstm_while_float16": ("type", "DEQUANTIZE"),
    "firmware/models/masked_bilstm_while": ("operator", "REDUCE_ANY"),
}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the check forks")
@pytest.mark.parametrize("name", [*RUN_ON_MICRO, *REFUSED_BY_MICRO])
def test_verdict_and_arena_agree_with_micro(peer, monkeypatch, name):
    needs("tflite_micro")
    path = shared(f"{name}.tflite")
    verdict = inspect(path, target="micro").verdict
    assert verdict.runs == (name in RUN_ON_MICRO)
    assert verdict.runs or REFUSED_BY_MICRO[name] in {(b.kind, b.op) for b in verdict.blockers}
    (trial,) = check_micro.file_trials([path], "micro")
    monkeypatch.setattr(check_micro, "PEER", peer)
    assert check_micro.contradiction(trial, "micro") is None


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the check forks")
def test_many_small_nodes_need_more_arena_than_micro_reports():
    needs("tflite_micro")
    graph = Graph()
    x = graph.input((4,))
    for _ in range(300):
        x = graph.apply("TANH", [x], (4,))
    content = write_tflite(graph.model(x))
    total = inspect(content, target="micro").verdict.firmware.arena.total
    assert 0 < check_micro.arena_used(content, total) < 0.7 * total
    assert check_micro.arena_used(content, int(0.97 * total)) is None


def test_every_blocker_is_listed(tmp_path, peer):
    graph = Graph()
    x = graph.input((2, 3))
    tiled = graph.apply("TILE", [x, graph.constant(ints([1, 2]))], (2, 6))
    joined = graph.apply("CONCATENATION", [x] * 11, (22, 3))
    negated = graph.apply("NEG", [graph.input((2,), DType.INT32)], (2,), DType.INT32)
    path = saved(graph.model(tiled, joined, negated, graph.op("TANH", x)), tmp_path / "m.tflite")
    report = validated(
        interp("inspect", path, "--for", "micro", "--json", status=1).stdout, "inspect"
    )
    assert [(b["kind"], b["op"]) for b in report["verdict"]["blockers"]] == [
        ("operator", "TILE"),
        ("option", "CONCATENATION"),
        ("type", "NEG"),
        ("shape", "TANH"),
    ]
    assert "LiteRT runs this model" in interp("inspect", path, "--for", "litert").output


def test_the_official_runtime_lacks_tensor_lists(peer):
    path = shared("flex/keras3_gru/model.tflite")
    assert "FlexTensorListStack" in interp("inspect", path, "--for", "litert", status=1).output
    with pytest.raises(PeerError):
        peer.run("optimized", path.read_bytes(), [[np.zeros((1, 1, 20), np.float32)]])


@pytest.mark.parametrize(
    ("name", "reset"),
    [
        ("firmware/models/bilstm_float", "between windows"),
        ("corpus/micro_keyword_svdf_int8", "between streams"),
        ("corpus/wakeword_okay_nabu_v2_int8", "between streams"),
        ("corpus/mlperf_kws_int8", "never"),
    ],
)
def test_when_to_reset(name, reset):
    assert inspect(shared(f"{name}.tflite"), target="micro").verdict.firmware.reset == reset


def test_the_demo_needs_converting():
    assert (
        "BIDIRECTIONAL_SEQUENCE_LSTM"
        in interp("inspect", DIGITS, "--for", "micro", status=1).output
    )


def test_mismatched_scales_are_reported():
    warnings = inspect(shared("firmware/models/bilstm_int8.tflite")).warnings
    assert sum("REVERSE_V2" in warning for warning in warnings) == 1
    assert sum("its state" in warning for warning in warnings) == 2
    assert inspect(shared("corpus/mlperf_kws_int8.tflite")).warnings == ()


def test_a_state_that_the_converter_gave_to_two_layers_is_reported(tmp_path):
    (graph,) = (model := load_model(shared("firmware/models/bilstm_float.tflite"))).subgraphs
    assert inspect(write_tflite(model)).warnings == ()
    state = next(node for node in graph.nodes if node.op.endswith("LSTM")).inputs[18]
    tensors = (*graph.tensors, replace(graph.tensors[state], name="copy", is_variable=False))
    nodes = (*graph.nodes, Node("TANH", (state,), (len(graph.tensors),)))
    leaking = replace(model, subgraphs=(replace(graph, tensors=tensors, nodes=nodes),))
    output = interp("convert", saved(leaking, tmp_path / "m.tflite"), "--for", "micro").output
    assert f"(TANH) reads tensor {state}" in output and "Reset() between windows" in output


@pytest.mark.parametrize("scale", [np.inf, np.nan])
def test_a_bad_scale_is_described_but_not_run(tmp_path, scale):
    graph = Graph()
    x = graph.input((2,), DType.INT8, quantization(scale), "signal")
    model = graph.model(graph.apply("DEQUANTIZE", [x], (2,)))
    output = interp("inspect", saved(model, tmp_path / "m.tflite"), "--nodes").output
    assert f"tensor 0 'signal' int8[2] has the scale {scale}" in output
    with pytest.raises(BrokenModelError, match="not a finite number"):
        Interpreter(model_content=write_tflite(model))


def test_nodes_are_shown_with_their_tensors_and_scales(tmp_path):
    graph = Graph()
    x = graph.input((2,), DType.INT8, quantization(0.25, 3), "before")
    middle = graph.apply("RELU", [x], (2,), DType.INT8, quantization(0.125, -7))
    path = saved(graph.model(graph.apply("DEQUANTIZE", [middle], (2,))), tmp_path / "m.tflite")
    assert interp("inspect", path, "--nodes").output.count("scale 0.125, zero point -7") == 2
