"""Random programs of copies, loops, branches and variables, which tempt the compiler to share or
overwrite memory that is still needed."""

import numpy as np
import pytest

from tests.jit.harness import check_compiled
from tests.support.cases import Case
from tests.support.graphs import BOOL, I32, Graph, ints

SHAPE = (3, 3)


class Writer:
    """Every value is an int32 matrix of one shape, so any can go anywhere and results are exact."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def program(self, g, values, counter, depth):
        values = [*values, g.constant(ints(self.rng.integers(9, size=SHAPE)))]
        plain = [self.add, self.view, self.window, self.set_row, self.update, self.variable]
        for _ in range(self.rng.integers(2, 7)):
            write = self.pick(plain + [self.loop, self.branch] * (depth > 0))
            values += write(g, self.pick(values[-3:]), self.pick(values), counter, depth - 1)
        return values

    def add(self, g, a, b, i, depth):
        return [g.op("ADD", a, self.pick([b, i, g.op("GATHER", b, i)]))]

    def view(self, g, a, b, i, depth):
        op, parameter = self.pick([("RESHAPE", SHAPE), ("TRANSPOSE", [1, 0]), ("REVERSE_V2", [0])])
        return [g.op(op, a, ints(parameter))]

    def window(self, g, a, b, i, depth):
        start = ints([self.rng.integers(4), 0])
        return [g.op("SLICE", g.op("CONCATENATION", a, b), start, ints(SHAPE))]

    def set_row(self, g, a, b, i, depth):
        return [g.set_row(a, i, g.op("GATHER", b, self.pick([i, ints(1)])), SHAPE[1:])]

    def update(self, g, a, b, i, depth):
        corner = g.op("PACK", i, ints(0), values_count=2)
        return [g.op("DYNAMIC_UPDATE_SLICE", a, g.op("GATHER", b, ints([0, 1])), corner)]

    def variable(self, g, a, b, i, depth):
        old = g.read("v", SHAPE, I32)
        g.assign("v", a)
        return [old]

    def results(self, g, values, i, depth):
        made = self.program(g, values, i, depth)
        return [self.pick(made), made[-1]]

    def loop(self, g, a, b, i, depth):
        def body(g, j, turns, *values):
            return g.op("ADD", j, ints(1)), turns, *self.results(g, values, j, depth)

        def condition(g, j, turns, *_):
            return g.op("LESS", j, turns, dtype=BOOL)

        return g.loop(condition, body, ints(0), self.pick([i, ints(3)]), a, b)[2:]

    def branch(self, g, a, b, i, depth):
        def arm(g, i, *values):
            return self.results(g, values, i, depth)

        return g.branch(g.op("LESS", i, ints(1), dtype=BOOL), arm, arm, i, a, b, types=[I32] * 2)


def random_case(seed):
    writer, g = Writer(seed), Graph()
    g.initialize(v=np.ones(SHAPE, np.int32))
    index, x = g.input((), I32), g.input(SHAPE, I32)
    values = writer.program(g, [x], index, depth=2)
    outputs = dict.fromkeys([values[-1], writer.pick(values[2:]), g.read("v", SHAPE, I32)])
    steps = [[ints(i), ints(writer.rng.integers(99, size=SHAPE))] for i in (2, 0, 1)]
    return Case(f"program {seed}", g.finish(*outputs), steps)


@pytest.mark.parametrize("seed", range(30))
def test_compiled_code_agrees_with_numpy(seed):
    check_compiled(random_case(seed))
