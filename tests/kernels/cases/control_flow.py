"""Loops, branches, calls and resource variables."""

import numpy as np
from flatbuffers import flexbuffers

from tests.support.cases import Case, random_values
from tests.support.graphs import BOOL, F32, I32, Graph, floats, ints

TIME, BATCH, FEATURES, UNITS = 6, 2, 5, 19


def recurrence(rng, *, masked=False, backwards=False, turns=TIME):
    """A simple RNN that keeps every step's output."""
    weights = [0.3 * random_values(rng, (UNITS, size)) for size in (FEATURES, UNITS)]

    def step(g, i, outputs, state, x, mask):
        time = g.op("SUB", ints(TIME - 1), i) if backwards else i
        driven = g.op("FULLY_CONNECTED", g.op("GATHER", x, time), weights[0], None)
        fed_back = g.op("FULLY_CONNECTED", state, weights[1], None)
        new = g.op("TANH", g.op("ADD", driven, fed_back))
        if masked:
            keep = g.op("TILE", g.op("GATHER", mask, time), ints([1, UNITS]))
            new = g.op("SELECT", keep, new, state, dtype=F32)
        return g.set_row(outputs, time, new, (BATCH, UNITS)), new, x, mask

    g = Graph()
    x, mask = g.input((TIME, BATCH, FEATURES)), g.input((TIME, BATCH, 1), BOOL)
    empty = np.full((TIME, BATCH, UNITS), 7, np.float32)
    outputs, state, *_ = g.repeat(turns, step, empty, empty[0] * 0, x, mask)
    steps = [
        [random_values(rng, (TIME, BATCH, FEATURES)), random_values(rng, (TIME, BATCH, 1), BOOL)]
        for _ in range(2)
    ]
    name = f"WHILE-recurrence of {turns}{' masked' * masked}{' backwards' * backwards}"
    return Case(name, g.finish(outputs, state), steps)


def loops(rng):
    yield from (recurrence(rng, turns=turns) for turns in (TIME, 4, 1, 0))
    yield recurrence(rng, masked=True)
    yield recurrence(rng, backwards=True)

    g = Graph()
    outputs = g.loop(
        lambda g, a, b, limit: g.op("LESS", a, limit, dtype=BOOL),
        lambda g, a, b, limit: [b, g.op("ADD", a, b), limit],
        *(g.input((), I32) for _ in range(3)),
    )
    steps = [[ints(0), ints(1), ints(limit)] for limit in (100, 0, 5)]
    yield Case("WHILE-turns depend on data", g.finish(*outputs), steps)

    g = Graph()
    outputs = g.repeat(3, lambda g, i, a, b, c: [b, c, a], *(g.input((3,)) for _ in range(3)))
    steps = [list(random_values(rng, (3, 3)))]
    yield Case("WHILE-values rotate", g.finish(*outputs), steps).but(expected=steps)

    g = Graph()
    outputs = g.repeat(3, lambda g, i, x: [g.op("CONCATENATION", x, x)], g.input((2,)))
    yield Case("WHILE-shape grows", g.finish(*outputs), [[floats([1, 2])]] * 2)

    def outer(g, i, total):
        return g.repeat(3, lambda g, j, t, i: [g.op("ADD", g.op("ADD", t, i), j), i], total, i)[:1]

    g = Graph()
    yield Case("WHILE-nested", g.finish(*g.repeat(4, outer, g.input((), I32))), [[ints(5)]] * 2)

    def remember(g, i, rows, seen):
        changed = g.set_row(rows, i, g.op("GATHER", seen, i), (2,))
        return changed, g.op("ADD", seen, rows)

    g = Graph()
    outputs = g.repeat(3, remember, g.input((3, 2)), g.input((3, 2)))
    steps = [list(random_values(rng, (2, 3, 2)))] * 2
    yield Case("WHILE-rows are read after being replaced", g.finish(*outputs), steps)


def double(g, x):
    return [g.op("ADD", x, x)]


def square(g, x):
    return [g.op("MUL", x, x)]


def branches(rng):
    x = random_values(rng, (2, 3))
    steps = [[np.array([flag]), x] for flag in (True, False, True)]
    for name, otherwise in [
        ("same shapes", square),
        ("passes through", lambda g, x: [x]),
        ("other shapes", lambda g, x: [g.op("CONCATENATION", x, x)]),
    ]:
        g = Graph()
        (y,) = g.branch(g.input((1,), BOOL), double, otherwise, g.input(x.shape))
        yield Case(f"IF-{name}", g.finish(g.op("NEG", y)), steps)
    g = Graph()
    outputs = g.branch(np.array(False), double, square, g.input(x.shape))
    yield Case("IF-constant condition", g.finish(*outputs), [[x]])

    g = Graph()
    index, value = g.input((), I32), g.input(x.shape)
    options = [g.callee(f, [value]) for f in (double, square, lambda g, x: [g.op("NEG", x)])]
    y = g.op("STABLEHLO_CASE", index, value, dtype=F32, branch_subgraph_indices=options)
    yield Case("STABLEHLO_CASE-any index", g.finish(y), [[ints(k), x] for k in (1, 0, 2, -1, 9)])

    g = Graph()
    y = value = g.input(x.shape)
    callee = g.callee(double, [value])
    described = {"name": "test.double", "composite_attributes": bytes(flexbuffers.Dumps({}))}
    for _ in range(2):
        y = g.op("STABLEHLO_COMPOSITE", y, decomposition_subgraph_index=callee, **described)
    yield Case("STABLEHLO_COMPOSITE-twice", g.finish(y), [[x]])


def variables(rng):
    steps = [[random_values(rng, (1, 2))] for _ in range(3)]
    g = Graph()
    g.initialize(window=np.ones((3, 2), np.float32))
    before = g.read("window", (3, 2))
    joined = g.op("CONCATENATION", before, g.input((1, 2)))
    g.assign("window", g.op("SLICE", joined, ints([1, 0]), ints([3, 2])))
    outputs = joined, g.op("NEG", before), g.read("window", (3, 2))
    yield Case("ASSIGN_VARIABLE-sliding window", g.finish(*outputs), steps)

    g = Graph()
    g.initialize(a=floats([[1, 2]]), b=floats([[3, 4]]))
    a, b = g.read("a", (1, 2)), g.read("b", (1, 2))
    g.assign("a", b)
    g.assign("b", a)
    yield Case("ASSIGN_VARIABLE-swap", g.finish(g.op("ADD", a, g.input((1, 2))), b), steps)

    def accumulate(g, i, x):
        g.assign("sum", g.op("ADD", g.read("sum", (1, 2)), x))
        return [x]

    g = Graph()
    g.initialize(sum=floats([[0, 1]]), calls=ints(0))
    start = g.read("sum", (1, 2))
    g.repeat(3, accumulate, g.input((1, 2)))
    g.assign("calls", g.op("ADD", g.read("calls", (), I32), ints(1)))
    outputs = start, g.read("sum", (1, 2)), g.read("calls", (), I32)
    yield Case("ASSIGN_VARIABLE-in a loop", g.finish(*outputs), steps)

    g = Graph()
    g.initialize(all=floats([[0, 1]]))
    g.assign("all", g.op("CONCATENATION", g.read("all", ()), g.input((1, 2))))
    yield Case("ASSIGN_VARIABLE-shape grows", g.finish(g.read("all", ())), steps)


def inner_state(rng):
    """A cell in a called subgraph remembers from turn to turn, but not from call to call."""
    weights = [rng.standard_normal(shape, np.float32) for shape in ((4, 4), (4, 4), (4,))]

    def cell(g, x):
        operands = g.operands([x, *weights, g.tensor((1, 4), is_variable=True)])
        return [g.apply("RNN", operands, (1, 4), fused_activation_function="TANH")]

    g = Graph()
    x, chosen = g.input((1, 4)), g.input((), BOOL)
    described = {"name": "test.cell", "composite_attributes": b"\0\0\1\0\0$\1"}
    described["decomposition_subgraph_index"] = g.callee(cell, [x])
    outputs = [g.op("STABLEHLO_COMPOSITE", x, **described) for _ in range(2)]
    outputs += [*g.branch(chosen, cell, cell, x), *g.repeat(3, lambda g, _, x: cell(g, x), x)]
    inputs = [rng.standard_normal((1, 4), np.float32), np.array(True)]
    yield Case("state in called subgraphs", g.finish(*outputs), [inputs] * 2)


def cases():
    rng = np.random.default_rng(0)
    for table in (loops, branches, variables, inner_state):
        yield from table(rng)
