import numpy as np
import pytest

from interp.analysis import extract, trace
from interp.formats.loading import load_model
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from tests.analysis.support import DIGITS, dense_chain, doubling_loop, interp, running_sum
from tests.support.cases import assert_steps_match
from tests.support.graphs import Graph
from tests.support.shared import shared


def check_in_official(peer, piece):
    outputs = peer.run("reference", piece.content, [list(piece.inputs.values())])
    assert_steps_match([piece.expected.values()], outputs, 1e-5)


def halves_then_unknown():
    graph = Graph()
    weights = graph.op("DEQUANTIZE", np.float16([1, 2]), dtype=DType.FLOAT32)
    product = graph.op("MUL", graph.op("NEG", graph.input((2,))), weights)
    return graph.model(graph.op("Mystery", product, custom_options=b""))


def test_the_saved_files_reproduce_the_nodes(peer, chain, tmp_path):
    interp("extract", chain, "--nodes", "1:3", "-o", tmp_path / "part.tflite")
    model, fed, wanted = (
        tmp_path / f"part.{end}" for end in ("tflite", "inputs.npz", "expected.npz")
    )
    (given,), (expected,) = np.load(fed).values(), np.load(wanted).values()
    whole = trace(chain).steps[0].tensors
    assert_steps_match([[given, expected]], [[whole[3], whole[12]]], 0)
    assert_steps_match([[expected]], peer.run("reference", model.read_bytes(), [[given]]), 0)
    assert "on the 1 nodes" in interp("compare", model, fed, "--against", wanted).output


@pytest.mark.parametrize(
    ("build", "first", "last", "nodes"),
    [
        (dense_chain, 0, 4, (0, 1, 2, 3, 4)),
        (doubling_loop, 1, 1, (1,)),
        (doubling_loop, 2, 2, (2,)),
        (running_sum, 2, 4, (0, 1, 2, 3, 4)),
        (halves_then_unknown, 2, 2, (0, 2)),
    ],
)
def test_what_the_nodes_need_comes_along(peer, build, first, last, nodes):
    piece = extract(write_tflite(build()), first, last)
    assert piece.nodes == nodes
    check_in_official(peer, piece)


@pytest.mark.parametrize("node", range(6))
def test_each_node_of_a_recurrent_model(peer, node):
    check_in_official(peer, extract(DIGITS, node))


@pytest.mark.parametrize("name", ["mlperf_resnet_int8", "keras_mnist_lstm_int8", "dtln_1_float"])
def test_real_models(peer, name):
    check_in_official(peer, extract(shared(f"corpus/{name}.tflite"), 1, 4))


@pytest.mark.parametrize(
    ("nodes", "output", "message"),
    [
        ("5", "part", "has 0 to 4"),
        ("3:1", "part", "has 0 to 4"),
        ("one", "part", "like 3 or 3:7"),
        ("1", "chain.tflite", "would overwrite an input"),
    ],
)
def test_refusals_write_nothing(chain, nodes, output, message):
    result = interp("extract", chain, "--nodes", nodes, "-o", chain.parent / output, status=2)
    assert message in result.output
    assert list(chain.parent.iterdir()) == [chain]


def test_the_branches_of_a_case_are_renumbered():
    model = shared("faults/files/two_case_nodes.tflite")
    piece = extract(model, 1)
    (step,) = trace(model).steps
    (expected,) = piece.expected.values()
    output = load_model(model).subgraphs[0].nodes[1].outputs[0]
    np.testing.assert_array_equal(expected, step.tensors[output])
