"""Small models, as bytes, that each show one side of the Interpreter's contract."""

from dataclasses import replace

import numpy as np

from interp.formats.tflite.writer import write_tflite
from interp.graph import DType, Model, Signature
from interp.graph.builder import GraphBuilder, quantization

OFFSETS = np.float32([1, 2, 3])


def arithmetic():
    """y = (x + OFFSETS) * x, with the tensors x, offsets, total and y in that order."""
    graph = GraphBuilder()
    x = graph.input((1, 3), name="x:0", shape_signature=(-1, 3))
    total = graph.apply("ADD", [x, graph.constant(OFFSETS, name="offsets")], (1, 3))
    y = graph.tensor((1, 3), name="y:0", shape_signature=(-1, 3))
    graph.node("MUL", [total, x], [y])
    return write_tflite(
        replace(graph.model(y), signatures={"main": Signature(0, {"x": x}, {"y": y})})
    )


def two_signatures():
    subgraphs, signatures = [], {}
    for index, op in enumerate(["ADD", "SUB"]):
        graph = GraphBuilder()
        b, a = graph.input((2,), name=f"{op}_b"), graph.input((2,), name=f"{op}_a")
        result = graph.apply(op, [a, b], (2,))
        subgraphs.append(graph.subgraph(result))
        signatures[op.lower()] = Signature(index, {"b": b, "a": a}, {"result": result})
    return write_tflite(Model(tuple(subgraphs), signatures))


def one_node(op, *inputs, dtype=DType.FLOAT32, shape=(), **options):
    """`inputs` are (shape, dtype) pairs."""
    graph = GraphBuilder()
    operands = [graph.input(*declared) for declared in inputs]
    return write_tflite(graph.model(graph.apply(op, operands, shape, dtype, **options)))


def quantised():
    graph = GraphBuilder()
    x = graph.input((1, 2), DType.INT8, quantization(0.5, -3))
    weights = graph.constant([[1, 2], [3, 4]], DType.INT8, quantization([0.25, 0.125]))
    y = graph.apply("FULLY_CONNECTED", [x, weights, None], (1, 2), DType.INT8, quantization(1.0))
    return write_tflite(graph.model(y))


def running_sum():
    """An RNN whose state, tensor 1, adds up its [batch, time, 2] input; tensor 5 is inside it."""
    graph = GraphBuilder()
    x = graph.input((1, 1, 2), name="x", shape_signature=(-1, -1, 2))
    state = graph.tensor((1, 2), name="state", is_variable=True)
    weights = [graph.constant(np.eye(2, dtype=np.float32)) for _ in range(2)]
    bias = graph.constant(np.zeros(2, np.float32))
    sums = graph.apply(
        "UNIDIRECTIONAL_SEQUENCE_RNN", [x, *weights, bias, state], (1, 1, 2), time_major=False
    )
    y = graph.tensor((1, 1, 2), name="y")
    graph.node("ABS", [sums], [y])
    return write_tflite(
        replace(graph.model(y), signatures={"sum": Signature(0, {"x": x}, {"y": y})})
    )


def counter():
    """Adds its input to a resource variable that starts at 10, then indexes the total."""

    def handle(graph):
        return graph.apply("VAR_HANDLE", [], (), DType.RESOURCE, container=b"", shared_name=b"n")

    start = GraphBuilder()
    start.node("ASSIGN_VARIABLE", [handle(start), start.constant(np.float32([10]))], [])
    graph = GraphBuilder()
    x, pick = graph.input((1,), name="x"), graph.input((1,), DType.INT32, name="pick")
    graph.node("CALL_ONCE", [], [], init_subgraph_index=1)
    variable = handle(graph)
    total = graph.apply("ADD", [graph.apply("READ_VARIABLE", [variable], (1,)), x], (1,))
    graph.node("ASSIGN_VARIABLE", [variable, total], [])
    picked = graph.apply("GATHER", [total, pick], (1,))
    return write_tflite(graph.model(picked, callees=[start.subgraph()]))
