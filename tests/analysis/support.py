"""Small models for the analysis tests, and a way to call the commands."""

import json
from dataclasses import replace

import jsonschema
import numpy as np
from click.testing import CliRunner

from interp.cli.main import main
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType, Model, Signature
from interp.graph.builder import GraphBuilder, quantization
from tests.support.graphs import Graph
from tests.support.shared import ROOT

DIGITS, DIGIT_SAMPLE = ROOT / "models/digits_bilstm.tflite", ROOT / "models/digits_sample.npy"
ROWS, WIDTH, LAYERS = 16, 24, 5
HOSTILE = "../../<script>alert(1)</script>\x1b[31m\n"


def interp(*arguments, status=0):
    result = CliRunner().invoke(main, [str(a) for a in arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def validated(text, schema):
    value = json.loads(text)
    jsonschema.validate(value, json.loads((ROOT / f"schema/{schema}.schema.json").read_text()))
    return value


def saved(model, path):
    path.write_bytes(write_tflite(model))
    return path


def dense_chain(quantized=True, names=None, spans=None):
    """Five dense layers. Layer k reads tensor 3k and gives tensor 3k + 3, which covers ±span."""
    rng, builder = np.random.default_rng(1), GraphBuilder()
    names = names or [f"layer{k}/out:0" for k in range(LAYERS)]
    scales = [span / 127 for span in (1.0, *(spans or [3.0] * LAYERS))]

    def kind(scale, dtype=DType.INT8):
        return (dtype, quantization(scale)) if quantized else (DType.FLOAT32, None)

    value = builder.input((ROWS, WIDTH), *kind(scales[0]), name="x")
    for name, before, after in zip(names, scales, scales[1:], strict=False):
        stored, scale = rng.integers(-127, 128, (WIDTH, WIDTH)), 0.0027
        weights = builder.constant(stored * (1 if quantized else scale), *kind(scale))
        bias = builder.constant(np.zeros(WIDTH), *kind(before * scale, DType.INT32))
        operands, value = [value, weights, bias], builder.tensor((ROWS, WIDTH), *kind(after), name)
        builder.node("FULLY_CONNECTED", operands, [value])
    return builder.model(value)


def with_shifted_bias(model, layer, amount=900):
    """The same model but for a fault in one layer."""
    graph = model.subgraphs[0]
    tensors, index = list(graph.tensors), graph.nodes[layer].inputs[2]
    tensors[index] = tensors[index].holding(tensors[index].value + amount)
    return replace(model, subgraphs=(replace(graph, tensors=tuple(tensors)),))


def doubling_loop(turns=3):
    """-x, doubled in a WHILE loop, and then its absolute value."""
    graph = Graph()
    negated = graph.op("NEG", graph.input((4,)))
    (doubled,) = graph.repeat(turns, lambda g, _, x: [g.op("ADD", x, x)], negated)
    return graph.model(graph.op("ABS", doubled), callees=graph.callees)


def running_sum(gain=1.0):
    """Adds gain * x to a resource variable, which starts at 1, and gives the negated sum."""

    def handle(graph):
        return graph.op("VAR_HANDLE", dtype=DType.RESOURCE, container=b"", shared_name=b"sum")

    def initialize(graph):
        return graph.many("ASSIGN_VARIABLE", [handle(graph), np.ones(4, np.float32)], [])

    graph = Graph()
    x = graph.input((4,))
    graph.many("CALL_ONCE", [], [], init_subgraph_index=graph.callee(initialize))
    variable = handle(graph)
    before = graph.apply("READ_VARIABLE", [variable], (4,))
    total = graph.op("ADD", before, graph.op("MUL", x, np.float32([gain])))
    graph.many("ASSIGN_VARIABLE", [variable, total], [])
    return graph.model(graph.op("NEG", total), callees=graph.callees)


def two_memories(time=3):
    """An RNN over a whole sequence, and then one that takes a step in each invoke."""
    rng, builder = np.random.default_rng(2), GraphBuilder()

    def rnn(op, value, features, shape, **options):
        weights = [rng.uniform(-1, 1, s).astype("f4") for s in ((2, features), (2, 2), (2,))]
        operands = [
            value,
            *map(builder.constant, weights),
            builder.tensor((1, 2), is_variable=True),
        ]
        return builder.apply(op, operands, shape, fused_activation_function="TANH", **options)

    x = builder.input((1, time, 2), name="x")
    steps = rnn("UNIDIRECTIONAL_SEQUENCE_RNN", x, 2, (1, time, 2), time_major=False)
    mean = builder.apply("MEAN", [steps, builder.constant(np.int32([1]))], (1, 2))
    return builder.model(rnn("RNN", mean, 2, (1, 2)))


def two_signatures():
    """`first` negates its input. `second` gives the absolute value of its input, doubled."""
    graphs = [Graph(), Graph()]
    x, y = (graph.input((3,), name=name) for graph, name in zip(graphs, "xy", strict=True))
    results = [
        graphs[0].apply("NEG", [x], (3,)),
        graphs[1].apply("ABS", [graphs[1].apply("ADD", [y, y], (3,))], (3,)),
    ]
    signatures = {
        key: Signature(k, {"value": 0}, {"result": results[k]})
        for k, key in enumerate(("first", "second"))
    }
    return Model(tuple(g.subgraph(r) for g, r in zip(graphs, results, strict=True)), signatures)
