"""Loops, branches and recurrent layers in forms that the shared models lack."""

from dataclasses import replace

import numpy as np
import pytest

from interp import Interpreter
from interp.analysis import convert
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.graph.builder import GraphBuilder, quantization
from interp.rewrites import repeating
from tests.rewrites.support import checked
from tests.support.cases import cases_of
from tests.support.graphs import Graph, floats, ints

FUSED = "UNIDIRECTIONAL_SEQUENCE_LSTM"
TIME, BATCH, FEATURES, UNITS = 5, 2, 3, 4
TARGETS = pytest.mark.parametrize("target", ["micro", "litert"])


def lstm_loop(spelling="split", activation="TANH", backwards=False, given=False, peephole=False):
    """Gives all the outputs and the last cell. `given` makes the first state an input."""
    rng, graph = np.random.default_rng(0), Graph()
    w, r, b = (floats(rng.normal(size=(4 * UNITS, *n))) for n in ([FEATURES], [UNITS], []))
    sequence, zeros = graph.input((TIME, BATCH, FEATURES)), np.zeros((BATCH, UNITS), np.float32)
    first = [graph.input(zeros.shape) if given else zeros for _ in range(2)]

    def turn(g, counter, rows, hidden, cell, sequence):
        at = g.op("SUB", ints(TIME - 1), counter) if backwards else counter
        x = g.op("GATHER", sequence, at)
        if spelling == "scaled":
            x = g.op("MUL", x, floats(np.full((BATCH, FEATURES), 1.25)))
            hidden = g.op("MUL", floats(np.arange(UNITS) / 4), hidden)
        if spelling == "joined":
            both = g.op("CONCATENATION", x, hidden, axis=1)
            parts = zip(np.split(np.hstack([w, r]), 4), np.split(b, 4), strict=True)
            sums = [g.op("FULLY_CONNECTED", both, *part) for part in parts]
        else:
            total = g.op(
                "ADD", g.op("FULLY_CONNECTED", hidden, r), g.op("FULLY_CONNECTED", x, w, b)
            )
            sums = g.many("SPLIT", [ints(1), total], [DType.FLOAT32] * 4, num_splits=4)
        forget, output, candidate, admit = sums
        forget = g.op("ADD", forget, cell) if peephole else forget
        added = g.op("MUL", g.op(activation, candidate), g.op("LOGISTIC", admit))
        cell = g.op("ADD", added, g.op("MUL", cell, g.op("LOGISTIC", forget)))
        hidden = g.op("MUL", g.op(activation, cell), g.op("LOGISTIC", output))
        return [g.set_row(rows, at, hidden, zeros.shape), hidden, cell, sequence]

    rows, _, cell, _ = graph.repeat(TIME, turn, np.stack([zeros] * TIME), *first, sequence)
    return graph.finish(rows, cell)


@TARGETS
@pytest.mark.parametrize(
    "form", [{}, {"spelling": "joined"}, {"spelling": "scaled"}, {"given": True}], ids=str
)
def test_an_lstm_is_recognised_however_it_is_spelled(peer, target, form):
    nodes, _ = checked(peer, lstm_loop(**form), target)
    assert (nodes[FUSED], nodes["LOGISTIC"]) == (1, 0)


@pytest.mark.parametrize("form", [{"activation": "RELU"}, {"peephole": True}], ids=str)
def test_another_cell_is_unrolled(peer, form):
    nodes, _ = checked(peer, lstm_loop(**form), "micro")
    assert (nodes[FUSED], nodes["WHILE"], nodes["SPLIT"]) == (0, 0, TIME)


def test_a_loop_that_runs_backwards(peer):
    assert checked(peer, lstm_loop(backwards=True), "micro")[0][FUSED] == 1


@TARGETS
def test_a_long_loop_stays_a_loop_with_fixed_shapes(peer, monkeypatch, target):
    monkeypatch.setattr(repeating, "MOST_UNROLLED_NODES", 20)
    nodes, _ = checked(peer, lstm_loop(activation="RELU"), target)
    assert (nodes["WHILE"], nodes["DYNAMIC_UPDATE_SLICE"], nodes["SLICE"]) == (1, 1, 0)


@TARGETS
def test_loops_are_kept_on_request_without_storing_their_empty_rows(peer, target):
    graph, row = Graph(), (64, 64)

    def turn(g, counter, rows, value):
        return [g.set_row(rows, counter, value, row), g.op("TANH", value)]

    empty = graph.op("FILL", ints([8, *row]), floats(0), dtype=DType.FLOAT32)
    rows, _ = graph.repeat(8, turn, empty, graph.input(row))
    nodes, result = checked(peer, graph.finish(rows), target, keep_loops=True)
    assert nodes["WHILE"] == 1 and len(result.content) < 10_000


@TARGETS
@pytest.mark.parametrize("keep_loops", [False, True])
def test_an_integer_loop_stays_exact(peer, target, keep_loops):
    rng, graph, row = np.random.default_rng(0), Graph(), (BATCH, UNITS)
    unit, wide = quantization(1 / 128), quantization(1 / 32, 3)

    def turn(g, counter, rows, hidden, sequence):
        weights = g.constant(rng.integers(-99, 99, (UNITS, UNITS)), DType.INT8, unit)
        product = g.apply("FULLY_CONNECTED", [hidden, weights], row, DType.INT8, wide)
        total = g.apply("ADD", [product, g.op("GATHER", sequence, counter)], row, DType.INT8, wide)
        hidden = g.op("TANH", total)
        return [g.set_row(rows, counter, hidden, row), hidden, sequence]

    empty = (graph.constant(np.zeros(shape), DType.INT8) for shape in ((TIME, *row), row))
    rows, _, _ = graph.repeat(TIME, turn, *empty, graph.input((TIME, *row), DType.INT8))
    model = graph.finish(rows)

    def scaled(tensor):
        lacks_scale = tensor.dtype is DType.INT8 and not tensor.quantization
        return replace(tensor, quantization=unit) if lacks_scale else tensor

    subgraphs = (replace(g, tensors=tuple(map(scaled, g.tensors))) for g in model.subgraphs)
    model = replace(model, subgraphs=tuple(subgraphs))
    nodes, result = checked(peer, model, target, keep_loops=keep_loops)
    assert (nodes["WHILE"], *result.differences.values()) == (keep_loops, 0)


def test_a_variable_that_no_output_needs_is_dropped(peer):
    graph = Graph()
    graph.initialize(seed=np.int64([1, 2]), total=floats([0, 0]), step=floats([1, 2]))
    graph.assign("seed", graph.op("ADD", graph.read("seed", (2,), DType.INT64), np.int64([0, 1])))
    step, total = graph.read("step", (2,)), graph.read("total", (2,))
    graph.assign("step", graph.op("ADD", step, step))
    graph.assign("total", graph.op("ADD", total, step))
    model = graph.finish(graph.op("ADD", total, graph.input((2,))))
    _, result = checked(peer, model, "micro", steps=[[floats([1, 1])]] * 3)
    assert result.verdict.firmware.resource_variables == 2


@TARGETS
def test_loops_and_branches_that_depend_on_data(peer, target):
    graph = Graph()
    x = graph.input((3,))

    def total(g, value):
        return g.op("SUM", g.op("ABS", value), ints([0]))

    def grow(g, value):
        is_small = g.op("LESS", total(g, value), floats(5), dtype=DType.BOOL)
        doubled = lambda h, v: h.repeat(2, lambda k, _, u: [k.op("ADD", u, u)], v)  # noqa: E731
        return g.branch(is_small, doubled, lambda h, v: [h.op("MUL", v, floats(1.5))], value)

    (grown,) = graph.loop(
        lambda g, v: g.op("LESS", total(g, v), floats(20), dtype=DType.BOOL), grow, x
    )
    nodes, _ = checked(peer, graph.finish(grown, x, grown), target)
    assert (nodes["WHILE"], nodes["IF"]) == (1, 1)


def float_layers():
    for case in cases_of("recurrent"):
        (graph,) = case.model.subgraphs
        node = graph.nodes[0]
        is_float = all(tensor.dtype is DType.FLOAT32 for tensor in graph.tensors)
        is_small = max(tensor.size for tensor in graph.tensors) < 2000
        is_plain = "SIGN_BIT" not in case.name and "as_inputs" not in case.name and not case.state
        if is_float and is_small and is_plain and node.op != "SVDF" and len(node.inputs) != 5:
            yield pytest.param(case, id=case.name)


@pytest.mark.parametrize("case", list(float_layers()))
def test_micro_runs_every_float_layer(peer, case):
    checked(peer, case.model, "micro", steps=case.steps[:2])


@pytest.mark.parametrize("backend", ["numpy", "auto"])
@pytest.mark.parametrize(("steps", "reset"), [(1, "between streams"), (TIME, "between windows")])
def test_a_layer_that_is_spelled_out_keeps_its_rule_for_state(backend, steps, reset):
    rng, graph = np.random.default_rng(0), GraphBuilder()
    weights = [graph.constant(floats(rng.normal(size=s))) for s in ((4, 3), (4, 4), (4,))]
    x, y = graph.input((BATCH, steps, 3)), graph.tensor((BATCH, steps, 4))
    operands = [x, *weights, graph.tensor((BATCH, 4), is_variable=True)]
    graph.node("UNIDIRECTIONAL_SEQUENCE_RNN", operands, [y], fused_activation_function="TANH")
    content = write_tflite(graph.model(y))
    result = convert(content, "micro")
    assert result.verdict.firmware.reset == reset
    again = convert(result.content, "micro", shapes=(BATCH, steps, 3))
    windows = floats(rng.normal(size=(3, BATCH, steps, 3)))
    for stream in (None, True, False):
        models = [
            Interpreter(model_content=each, backend=backend, stream=stream)
            for each in (content, result.content, again.content)
        ]
        for window in windows:
            expected, *found = (list(model.run(window).values()) for model in models)
            np.testing.assert_allclose(found, [expected] * 2, atol=1e-5)
