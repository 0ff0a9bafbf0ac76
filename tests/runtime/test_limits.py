"""Small files that ask for much. Each must be refused by the name of a limit."""

import gc
import signal
import threading
import tracemalloc
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from interp import InputError, Interpreter, LimitError, Limits
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from interp.kernels.images import pooling
from interp.kernels.products import matmul
from tests.support.cases import cases_of, check_case
from tests.support.graphs import BOOL, F32, I32, VARIANT, Graph, ints

MEGABYTE = 2**20
ONE = np.float32(1)


def opened(graph, *outputs, backend="numpy", **limits):
    content = write_tflite(graph.finish(*outputs))
    return Interpreter(model_content=content, backend=backend, limits=Limits(**limits))


def filled(graph, megabytes, value):
    return graph.op("FILL", ints([megabytes * MEGABYTE // 4]), value, dtype=F32)


def forever(graph, body, *values):
    return graph.loop(lambda g, x, *_: g.op("EQUAL", ints(0), ints(0), dtype=BOOL), body, *values)


def one_huge_tensor(graph, x):
    return [filled(graph, 500, x)]


def folded_constants(graph, x):
    return [graph.op("ADD_N", x, *(filled(graph, 4, ONE) for _ in range(100)))]


def live_tensors(graph, x):
    return [filled(graph, 4, x) for _ in range(100)]


def live_tensors_of_late_shape(graph, x):
    size = graph.op("ADD", graph.op("CAST", x, dtype=I32), ints([MEGABYTE]))
    return [graph.op("FILL", size, x, dtype=F32) for _ in range(100)]


def live_tensors_of_callers(graph, x, depth=20):
    held = filled(graph, 4, x)
    if depth:
        deeper = graph.callee(lambda g, y: live_tensors_of_callers(g, y, depth - 1), [x])
        x = graph.op("STABLEHLO_COMPOSITE", x, decomposition_subgraph_index=deeper)
    return [graph.op("SUM", graph.op("ADD", held, x), ints(0))]


def a_doubling_loop(graph, x):
    start = graph.op("RESHAPE", x, ints([1]))
    return forever(graph, lambda g, y: [g.op("CONCATENATION", y, y)], start)


def one_buffer_in_many_shapes(graph, x):
    weights = graph.tensors[graph.constant(np.ones((512, 512), "f"))]
    return [
        graph.op(
            "FULLY_CONNECTED",
            graph.op("FILL", ints([depth]), x, dtype=F32),
            graph.add(replace(weights, shape=(512, depth))),
        )
        for depth in range(112, 512)
    ]


def test_weights_that_many_nodes_share_are_kept_once(backend):
    graph = Graph()
    weights = graph.constant(np.eye(512, dtype="f"))
    x = graph.op("FILL", ints([512]), graph.input(), dtype=F32)
    for _ in range(400):
        x = graph.op("FULLY_CONNECTED", x, weights)
    interpreter = opened(graph, x, backend=backend, memory=40 * MEGABYTE)
    tracemalloc.start()
    try:
        (result,) = interpreter.run(ONE).values()
        assert tracemalloc.get_traced_memory()[1] < 40 * MEGABYTE and (result == 1).all()
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "build",
    [
        one_huge_tensor,
        folded_constants,
        live_tensors,
        live_tensors_of_late_shape,
        live_tensors_of_callers,
        a_doubling_loop,
        one_buffer_in_many_shapes,
    ],
)
def test_memory_is_refused_before_it_is_taken(build, backend):
    graph = Graph()
    outputs = build(graph, graph.input())
    interpreter = opened(graph, *outputs, backend=backend, memory=40 * MEGABYTE)
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match=r"Limits\(memory=...\) or --max-memory"):
            interpreter.invoke()
        assert tracemalloc.get_traced_memory()[1] < 80 * MEGABYTE
    finally:
        tracemalloc.stop()


def test_memory_that_is_freed_is_not_counted(backend):
    graph = Graph()
    x = graph.input()
    size = graph.op("ADD", graph.op("CAST", x, dtype=I32), ints([MEGABYTE - 1]))
    for _ in range(20):
        x = graph.op("REDUCE_MAX", graph.op("FILL", size, x, dtype=F32), ints(0))
    interpreter = opened(graph, x, backend=backend, memory=40 * MEGABYTE)
    assert [*interpreter.run(ONE).values()] == [1]


def calls(graph, x, depth, width):
    """Subgraphs that each call the one before, `width` times."""

    def level(g, y):
        for _ in range(width):
            y = g.op("STABLEHLO_COMPOSITE", y, decomposition_subgraph_index=callee)
        return [y]

    callee = graph.callee(lambda g, y: [g.op("ADD", y, ONE)], [x])
    for _ in range(depth):
        callee = graph.callee(level, [x])
    return level(graph, x)


def costly_constants(graph, x):
    matrix = graph.constant(np.ones((200, 200), "f"))
    products = (graph.op("BATCH_MATMUL", matrix, matrix) for _ in range(100))
    return [graph.op("ADD", x, graph.op("SUM", product, ints([0, 1]))) for product in products]


def counting(graph, x):
    return forever(graph, lambda g, y: [g.op("ADD", y, ONE)], x)


@pytest.mark.parametrize(
    ("build", "limits"),
    [
        (counting, {"loop_iterations": 100}),
        (counting, {"work": 10**8}),
        (
            lambda g, x: g.repeat(
                999, lambda g, i, y: g.repeat(999, lambda g, j, z: [g.op("ABS", z)], y), x
            ),
            {"work": 10**8},
        ),
        (lambda g, x: calls(g, x, 30, 2), {"work": 10**8}),
        (costly_constants, {"work": 10**8}),
        (lambda g, x: calls(g, x, 200, 1), {"subgraph_depth": 100}),
        (lambda g, x: calls(g, x, 5, 2), {"nodes": 12}),
    ],
    ids=["loop", "loop's work", "nested loops", "call tree", "folding", "depth", "nodes"],
)
def test_other_limits_are_named(build, limits, backend):
    graph = Graph()
    outputs = build(graph, graph.input())
    with pytest.raises(LimitError, match=f"over the {next(iter(limits))} limit"):
        opened(graph, *outputs, backend=backend, **limits).invoke()


LIST_ITEMS, ANY_SHAPE = 1000, ints(-1)


@pytest.mark.parametrize(
    ("op", "operands", "types"),
    [
        ("ScatterIntoExistingList", (np.ones(LIST_ITEMS, "f"), ints(range(LIST_ITEMS))), [VARIANT]),
        ("Gather", (ints(range(LIST_ITEMS)), ANY_SHAPE), [F32]),
        ("Stack", (ANY_SHAPE,), [F32]),
        ("Resize", (ints(LIST_ITEMS - 1),), [VARIANT]),
        ("GetItem", (ints(LIST_ITEMS), ANY_SHAPE), [F32]),  # Unset, so its shape is searched for.
    ],
)
def test_going_through_a_list_counts_as_work(op, operands, types):
    graph = Graph()
    items = graph.flex("TensorListFromTensor", graph.input((LIST_ITEMS,)), ANY_SHAPE)
    items = graph.flex("TensorListResize", items, ints(LIST_ITEMS + 1))
    results = [graph.flex(f"TensorList{op}", items, *operands, types=types) for _ in range(10)]
    if types == [VARIANT]:
        results = [graph.flex("TensorListLength", result, types=[I32]) for result in results]
    with pytest.raises(LimitError, match=f"(?s)TensorList{op}.*over the work limit"):
        opened(graph, *results, work=10**8).invoke()


@pytest.mark.parametrize(
    "limits", [{"memory": -1}, {"work": "9"}, {"nodes": None}, {"seconds": np.nan}]
)
def test_limits_must_be_amounts(limits):
    with pytest.raises(InputError, match="must be at least 0"):
        Limits(**limits)


def counting_to_input(backend, **limits):
    graph = Graph()
    end = graph.input((), DType.INT64)
    total, _ = graph.loop(
        lambda g, i, end: g.op("LESS", i, end, dtype=BOOL),
        lambda g, i, end: [g.op("ADD", i, np.int64(1)), end],
        np.int64(0),
        end,
    )
    return opened(graph, total, backend=backend, loop_iterations=2**62, work=2**62, **limits)


def test_the_time_limit_stops_a_loop_and_the_next_invoke_works(backend):
    interpreter = counting_to_input(backend, seconds=0.3)
    with pytest.raises(LimitError, match="seconds limit"):
        interpreter.run(np.int64(2**60))
    assert [*interpreter.run(np.int64(3)).values()] == [3]


@contextmanager
def ctrl_c_soon():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    # Hypothesis has one, and an exception that is raised inside it is lost.
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            yield
    finally:
        gc.callbacks[:] = callbacks
        signal.signal(signal.SIGINT, previous)


def test_ctrl_c_stops_a_loop_and_the_next_invoke_works(backend):
    interpreter = counting_to_input(backend)
    interpreter.allocate_tensors()
    with ctrl_c_soon():
        interpreter.run(np.int64(2**60))
    assert [*interpreter.run(np.int64(3)).values()] == [3]


CROWD = 2_000_000  # Boxes. Comparing each with every other would take an hour.


def suppressing_a_crowd(backend, **limits):
    """Its boxes are empty, so none suppresses another."""
    graph = Graph()
    boxes, scores = graph.input((CROWD, 4)), graph.input((CROWD,))
    outputs = [graph.tensor((), dtype) for dtype in (I32, F32, I32)]
    operands = map(graph.constant, (ints(CROWD), ONE, np.float32(0.5), ONE))
    graph.node("NON_MAX_SUPPRESSION_V5", [boxes, scores, *operands], outputs)
    interpreter = opened(graph, outputs[-1], backend=backend, work=2**62, **limits)
    interpreter.allocate_tensors()
    assert backend == "numpy" or not interpreter.uncompiled_nodes()
    return partial(interpreter.run, np.zeros((CROWD, 4), "f"))


def test_the_time_limit_stops_a_long_node_part_way(backend):
    run = suppressing_a_crowd(backend, seconds=0.3)
    with pytest.raises(LimitError, match=r"NON_MAX_SUPPRESSION_V5.*seconds limit"):
        run(np.ones(CROWD, "f"))


def test_ctrl_c_stops_a_long_node_and_the_next_invoke_works(backend):
    run = suppressing_a_crowd(backend)
    with ctrl_c_soon():
        run(np.ones(CROWD, "f"))
    assert [*run(np.float32(np.arange(CROWD) < 3)).values()] == [3]


@pytest.mark.parametrize("op", ["AVERAGE_POOL_2D", "MAX_POOL_2D"])
def test_pooling_in_interruptible_bands_gives_the_same(op, peer, monkeypatch):
    monkeypatch.setattr(pooling, "_TAPS_AT_ONCE", 16)
    for case in [case for case in cases_of("pooling") if op in case.operators][::5]:
        check_case(peer, case, "numpy", case.profiles[0])


@pytest.mark.parametrize("op", ["FULLY_CONNECTED", "BATCH_MATMUL", "TRANSPOSE_CONV"])
def test_products_in_interruptible_pieces_give_the_same(op, peer, monkeypatch):
    monkeypatch.setattr(matmul, "_MULTIPLY_ADDS_AT_ONCE", 100)
    cases = [*cases_of("dense"), *cases_of("convolution")]
    for case in [case for case in cases if op in case.operators][::5]:
        check_case(peer, case, "numpy", case.profiles[0])
