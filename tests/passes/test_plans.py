"""What the passes make of a model, as `inspect --plan` shows it."""

import numpy as np
import pytest

from interp.analysis import inspect
from interp.formats.tflite.writer import write_tflite
from tests.analysis.support import interp, saved, validated
from tests.support.children import run_python
from tests.support.graphs import F32, I32, Graph, floats, ints


def steps_of(graph, *outputs):
    (plan,) = inspect(write_tflite(graph.finish(*outputs)), plan=True).plans
    return plan.steps


def fused(graph, *outputs):
    return [[node.op for node in step.nodes] for step in steps_of(graph, *outputs)]


def padded_convolution(graph, border):
    padded = graph.op("PAD", graph.input((1, 8, 8, 4)), ints(border))
    weights = np.ones((4, 3, 3, 4 + sum(border[3])), np.float32)
    options = {"padding": "VALID", "stride_h": 1, "stride_w": 1}
    return graph.op("CONV_2D", padded, weights, floats([0] * 4), **options)


def test_padding_and_a_tail_join_a_convolution():
    graph = Graph()
    result = graph.op("RELU", padded_convolution(graph, [[0, 0], [1, 1], [1, 1], [0, 0]]))
    assert fused(graph, result) == [["PAD", "CONV_2D", "RELU"]]


def test_what_is_needed_outside_is_not_fused_away():
    graph = Graph()
    product = padded_convolution(graph, [[0, 0], [0, 0], [0, 0], [1, 1]])
    assert fused(graph, product, graph.op("RELU", product)) == [["PAD"], ["CONV_2D"], ["RELU"]]


def test_elementwise_nodes_form_a_chain():
    graph = Graph()
    x = graph.input((64,))
    result = graph.op("NEG", graph.op("MUL", graph.op("ABS", x), x))
    assert fused(graph, result) == [["ABS", "MUL", "NEG"]]


def test_a_product_of_each_row_is_hoisted_out_of_a_loop():
    graph = Graph()

    def turn(body, counter, rows, total):
        row = body.op("GATHER", rows, counter)
        product = body.op("FULLY_CONNECTED", row, np.ones((4, 8), np.float32), None)
        return [rows, body.op("ADD", total, product)]

    _, total = graph.repeat(5, turn, graph.input((5, 1, 8)), graph.input((1, 4)))
    steps = {step.step: step for step in steps_of(graph, total)}
    assert (steps["FullyConnected"].depth, steps["FullyConnected"].output_shapes) == (0, ((5, 4),))
    assert steps["CountedLoop"].turns == 5


@pytest.fixture
def late(tmp_path):
    graph = Graph()
    values, _ = graph.many("UNIQUE", [graph.op("ABS", graph.input((9,)))], [F32, I32])
    return saved(graph.finish(graph.op("NEG", values)), tmp_path / "late.tflite")


def test_steps_after_a_shape_that_depends_on_data_are_late(late):
    (plan,) = validated(interp("inspect", late, "--plan", "--json").stdout, "inspect")["plans"]
    assert [step["is_late"] for step in plan["steps"]] == [False, True, True]


def test_it_needs_no_compiler(late):
    without = "import sys; sys.modules['llvmlite'] = None"
    program = f"{without}; from interp.cli.main import main; main()"
    child = run_python("-c", program, "inspect", late, "--plan")
    assert "UNIQUE 0:1" in child.stdout, child.stderr
