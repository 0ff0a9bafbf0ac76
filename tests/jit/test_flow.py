import pickle
import signal
import threading
from unittest import mock

import numpy as np
import pytest

from interp import InputError, Interpreter, LimitError, Limits
from interp.formats.tflite.writer import write_tflite
from interp.graph import Model, Signature
from interp.kernels.products.dense import FullyConnected
from interp.passes.hoisting import hoist
from interp.plan.preparing import Settings
from interp.plan.program import Planner, Program
from interp.plan.specialising.prefix import specialise
from interp.plan.structures import CountedLoop
from tests.jit.harness import check_compiled
from tests.kernels.cases.control_flow import recurrence
from tests.support.cases import Case, cases_of, random_values
from tests.support.graphs import BOOL, F32, I32, Graph, floats, ints
from tests.support.shared import each_shared

IRREGULAR = (
    "state in called",
    "shape grows",
    "other shapes",
    "beyond",
    "pop",
    "resize",
    "scatter",
    "split",
    "several",
)
STREAMING = ("bench/*_while.tflite", "bench/keras2_masked*", "bench/*stateful*", "flex/*/*.tflite")


def opened(model, backend="jit", **options):
    return Interpreter(model_content=write_tflite(model), backend=backend, **options)


@pytest.mark.parametrize(
    "case", [*cases_of("control_flow"), *cases_of("tensor_lists")], ids=lambda case: case.name
)
def test_regular_control_flow_is_wholly_compiled(case):
    check_compiled(case, whole=not any(word in case.name for word in IRREGULAR))


@pytest.mark.parametrize(
    "path",
    [
        path
        for pattern in (*STREAMING, "corpus/captcha*.tflite", "corpus/wakeword*.tflite")
        for path in each_shared(pattern)
    ],
)
def test_converted_models_are_one_native_call(path):
    assert not Interpreter(str(path), backend="jit").uncompiled_nodes()


def test_the_input_product_leaves_the_loop():
    planner = Planner(Program(recurrence(np.random.default_rng(0), masked=True).model, Settings()))
    graph = planner.model.subgraphs[0]
    plan = planner.plan(0, [graph.tensors[index].shape for index in graph.inputs])
    nodes = hoist(specialise(planner, plan).plan, planner).nodes
    (loop,) = (node.step for node in nodes if isinstance(node.step, CountedLoop))
    for block in (nodes, loop.body.nodes):
        assert sum(isinstance(node.step, FullyConnected) for node in block) == 1


def pack(g, *values):
    return g.op("PACK", *values, values_count=len(values))


def shrinking(g, x, i, axis):
    begin, end = (
        [k if n == axis else ints(0) for n in range(3)] for k in (i, g.op("ADD", i, ints(1)))
    )
    others = 7 - (1 << axis)
    masks = {"begin_mask": others, "end_mask": others, "shrink_axis_mask": 1 << axis}
    return g.op("STRIDED_SLICE", x, pack(g, *begin), pack(g, *end), ints([1, 1, 1]), **masks)


WEIGHTS = random_values(np.random.default_rng(0), (4, 4))
PER_TURN = {
    "x[i]": lambda g, x, i: shrinking(g, x, i, 0),
    "x[:, i]": lambda g, x, i: shrinking(g, x, i, 1),
    "x[-1 - i]": lambda g, x, i: shrinking(g, x, g.op("SUB", ints(-1), i), 0),
    "slice": lambda g, x, i: g.op("SLICE", x, pack(g, ints(0), i, ints(0)), ints([-1, 1, 4])),
    "gather inside": lambda g, x, i: g.op("GATHER", x, i, axis=2),
    "same each turn": lambda g, x, i: g.op("GATHER", x, ints(1)),
    "broadcast": lambda g, x, i: g.op("MUL", g.op("CAST", i, dtype=F32), WEIGHTS),
    "matmul": lambda g, x, i: g.op("BATCH_MATMUL", g.op("GATHER", x, i), WEIGHTS, adj_y=True),
    "select rows": lambda g, x, i: g.op(
        "SELECT", np.array([1, 0, 0, 1], bool), g.op("GATHER", x, i), WEIGHTS, dtype=F32
    ),
}


@pytest.mark.parametrize("counted", [True, False])
@pytest.mark.parametrize("name", PER_TURN)
def test_what_a_turn_reads(name, counted):
    def body(g, i, total, rows, x, turns):
        value = g.op("RESHAPE", PER_TURN[name](g, x, i), ints([4, 4]))
        total = g.op("ADD", g.op("MUL", total, floats(0.5)), value)
        return g.op("ADD", i, ints(1)), total, g.set_row(rows, i, total, (4, 4)), x, turns

    g, values = Graph(), random_values(np.random.default_rng(1), (4, 4, 4))
    x, turns = g.input(values.shape), g.input((), I32)
    _, total, rows, *_ = g.loop(
        lambda g, i, *rest: g.op("LESS", i, rest[-1], dtype=BOOL),
        body,
        *(ints(0), WEIGHTS, x, x, ints(4) if counted else turns),
    )
    check_compiled(Case(name, g.finish(total, rows), [[values, ints(n)] for n in (4, 0, 2)]))


def test_a_branch_inside_a_loop():
    def step(g, i, x, flags):
        then, otherwise = lambda g, x: [g.op("ADD", x, x)], lambda g, x: [x]
        return *g.branch(g.op("GATHER", flags, i), then, otherwise, x), flags

    g = Graph()
    y, _ = g.repeat(3, step, g.input((2,)), g.input((3,), BOOL))
    steps = [[floats([1, 2]), np.array(flags, bool)] for flags in ([1, 0, 1], [0, 0, 0])]
    check_compiled(Case("branch", g.finish(y), steps))


def test_a_loop_is_compiled_after_a_node_whose_shape_depends_on_data():
    g = Graph()
    x = g.op("TILE", g.input((2,)), g.input((1,), I32))
    (y,) = g.repeat(3, lambda g, i, x: [g.op("ADD", x, x)], x)
    interpreter = opened(g.finish(y))
    for count in (1, 3, 1):
        (output,) = interpreter.run(floats([1, 2]), ints([count])).values()
        assert output.tolist() == [8, 16] * count
    assert len(interpreter.uncompiled_nodes()) == 1


def test_a_row_index_past_the_end_is_refused(backend):
    g = Graph()
    rows = g.repeat(4, lambda g, i, x: [g.set_row(x, i, floats([1, 2]), (2,))], g.input((3, 2)))
    with pytest.raises(InputError, match="outside"):
        opened(g.finish(*rows), backend).run(np.zeros((3, 2), np.float32))


def counting(turns, inner=1):
    def step(g, i, x):
        return g.repeat(inner, lambda g, j, x: [g.op("ADD", x, floats(1))], x)

    g = Graph()
    return g.finish(*g.repeat(turns, step, g.input((8,))))


@pytest.mark.parametrize(
    ("limits", "name"), [({"loop_iterations": 49}, "loop_iterations"), ({"work": 10**8}, "work")]
)
def test_limits_stop_a_loop(backend, limits, name):
    x = np.zeros(8, np.float32)
    with pytest.raises(LimitError, match=f"the {name} limit"):
        opened(counting(50, 200), backend, limits=Limits(**limits)).run(x)
    (y,) = opened(counting(49), backend, limits=Limits(**limits)).run(x).values()
    assert (y == 49).all()


def test_an_endless_loop_stops_for_the_time_limit_and_for_ctrl_c():
    endless, x = counting(2**31 - 1, 2**31 - 1), np.zeros(8, np.float32)
    lifted = {"loop_iterations": 2**62, "work": 2**62}
    with pytest.raises(LimitError, match="seconds"):
        opened(endless, limits=Limits(seconds=0.05, **lifted)).run(x)
    interpreter = opened(endless, limits=Limits(seconds=60, **lifted))
    interpreter.uncompiled_nodes()
    threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        interpreter.run(x)


def adder_and_setter():
    """Two signatures on one variable, the second of which can change its shape."""
    add = Graph()
    add.initialize(total=floats([10, 20]))
    total = add.op("ADD", add.read("total", ()), add.input((1,)))
    add.assign("total", total)
    put = Graph()
    put.assign("total", value := put.input((2,), shape_signature=(-1,)))
    signatures = {
        "add": Signature(0, {"x": add.inputs[0]}, {"total": total}),
        "put": Signature(2, {"x": value}, {"x": value}),
    }
    return Model((add.subgraph(total), *add.callees, put.subgraph(value)), signatures)


def test_variables_follow_resets_restores_and_other_signatures(backend):
    interpreter = opened(adder_and_setter(), backend)

    def add(runner=interpreter):
        return runner.get_signature_runner("add")(x=floats([1]))["total"].tolist()

    assert [add(), add()] == [[11, 21], [12, 22]]
    saved, twin = interpreter.get_state(), pickle.loads(pickle.dumps(interpreter))
    for value in ([1, 2], [1, 2, 3], [5, 6]):
        interpreter.get_signature_runner("put")(x=floats(value))
        assert [add(), add()] == [[v + 1 for v in value], [v + 2 for v in value]]
    interpreter.reset_state()
    assert add() == [11, 21]
    interpreter.set_state(saved)
    assert add() == add(twin) == [13, 23]


def test_input_shapes_that_come_back_are_not_lowered_again():
    g = Graph()
    x, rows = g.input((1, 2)), g.input((1,), I32)
    (y,) = g.repeat(2, lambda g, i, x: [g.op("ADD", x, x)], x)
    on_numpy = g.op("MATRIX_DIAG", g.op("GATHER", y, rows))
    interpreter = opened(g.finish(g.op("NEG", on_numpy), y))
    with mock.patch("interp.jit.stages.specialise", wraps=specialise) as spy:
        for number, length in enumerate((1, 3, 1, 2, 3, 1)):
            values = np.full((length, 2), number, np.float32)
            diagonal, doubled = interpreter.run(values, ints([length - 1])).values()
            np.testing.assert_array_equal(doubled, 4 * values)
            np.testing.assert_array_equal(diagonal, -4 * number * np.eye(2)[None])
    assert spy.call_count == 3
