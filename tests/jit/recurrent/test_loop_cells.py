"""Loops that are recurrent layers, and loops that only look like them, beside the NumPy kernels."""

from unittest import mock

import numpy as np
import pytest

from interp import Interpreter
from interp.jit.native import binary
from interp.jit.ops.recurrent import loop_cell
from tests.jit.harness import check_compiled
from tests.support.cases import Case, assert_steps_match, random_values
from tests.support.graphs import BOOL, F32, Graph, ints
from tests.support.shared import each_shared

TIME, FEATURES = 7, 5


def split(g, wide, count):
    return g.many("SPLIT", [ints(1), wide], [F32] * count, num_splits=count)


def lstm(g, driven, fed_back, hidden, cell, keep, units):
    admit, forget, candidate, output = split(g, g.op("ADD", driven, fed_back), 4)
    kept = g.op("MUL", g.op("LOGISTIC", forget), cell)
    cell = g.op("ADD", kept, g.op("MUL", g.op("LOGISTIC", admit), g.op("TANH", candidate)))
    return g.op("MUL", g.op("LOGISTIC", output), g.op("TANH", cell)), cell


def gru(g, driven, fed_back, hidden, cell, keep, units):
    """Masked, and with slices. The second state is the first as it was a turn before."""
    x = [g.op("SLICE", driven, ints([0, n * units]), ints([1, units])) for n in range(3)]
    h = split(g, fed_back, 3)
    update, reset = (g.op("LOGISTIC", g.op("ADD", x[n], h[n])) for n in range(2))
    candidate = g.op("TANH", g.op("ADD", x[2], g.op("MUL", reset, h[2])))
    new = g.op("ADD", candidate, g.op("MUL", update, g.op("SUB", hidden, candidate)))
    return g.op("SELECT", g.op("TILE", keep, ints([1, units])), new, hidden, dtype=F32), hidden


def rnn(g, driven, fed_back, hidden, cell, keep, units):
    new = g.op("ADD", driven, fed_back, fused_activation_function="RELU6")
    return g.op("SELECT_V2", keep, new, cell, dtype=F32), g.op("ADD", new, cell)


def reversing(g, driven, fed_back, hidden, cell, keep, units):
    return g.op("TANH", g.op("ADD", driven, fed_back)), g.op("REVERSE_V2", hidden, ints([1]))


def shifting(g, driven, fed_back, hidden, cell, keep, units):
    middle = g.op("SLICE", g.op("ADD", driven, fed_back), ints([0, 3]), ints([1, units]))
    return g.op("TANH", middle), hidden


def layer(cell, gates, units, *, batch=1, backwards=False):
    rng = np.random.default_rng(units)
    driving, feeding = (random_values(rng, (gates * units, n)) / n for n in (FEATURES, units))
    bias = random_values(rng, gates * units)

    def step(g, turn, outputs, hidden, other, x, mask):
        time = g.op("SUB", ints(TIME - 1), turn) if backwards else turn
        driven = g.op("FULLY_CONNECTED", g.op("GATHER", x, time), driving, None)
        fed_back = g.op("FULLY_CONNECTED", hidden, feeding, bias)
        hidden, other = cell(g, driven, fed_back, hidden, other, g.op("GATHER", mask, time), units)
        return g.set_row(outputs, time, hidden, (batch, units)), hidden, other, x, mask

    g = Graph()
    shapes = (TIME, batch, FEATURES), (TIME, batch, 1), (batch, units)
    types = F32, BOOL, F32
    x, mask, start = map(g.input, shapes, types)
    empty = np.zeros((TIME, batch, units), np.float32)
    outputs = g.repeat(TIME, step, empty, start, start, x, mask)[:3]
    steps = [[random_values(rng, *each) for each in zip(shapes, types, strict=True)]] * 2
    return Case("", g.finish(*outputs), steps)


@pytest.fixture
def kernel():
    with mock.patch.object(loop_cell, "LoopCell", wraps=loop_cell.LoopCell) as watched:
        yield watched


@pytest.mark.parametrize(("cell", "gates"), [(lstm, 4), (gru, 3), (rnn, 1)])
def test_a_cell_is_one_call(target, kernel, cell, gates):
    for units in (8, 11, 4 * target.lanes, 9 * target.lanes - 1):
        kernel.reset_mock()
        check_compiled(layer(cell, gates, units))
        assert kernel.called


@pytest.mark.parametrize(
    "case",
    [
        layer(reversing, 1, 16),
        layer(shifting, 2, 16),
        layer(lstm, 4, 16, batch=2),
        layer(rnn, 1, 16, backwards=True),
    ],
    ids=["reversing", "shifting", "batch", "backwards"],
)
def test_other_loops_stay_loops(kernel, case):
    check_compiled(case)
    assert not kernel.called


def test_cuts_in_time_change_nothing(monkeypatch):
    case = layer(gru, 3, 100)
    whole = case.run(backend="jit")
    monkeypatch.setattr(binary, "SLICE", 300_000)
    assert_steps_match(case.run(backend="jit"), whole, tolerance=0)


@pytest.mark.parametrize("path", each_shared("bench/*_while.tflite"))
def test_converted_layers_are_recognised(kernel, path):
    Interpreter(str(path), backend="jit").allocate_tensors()
    assert kernel.called
