"""Compiled recurrence beside the NumPy kernels, with guard bytes around every buffer."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from interp import Interpreter
from interp.formats.tflite.writer import write_tflite
from interp.jit.native import binary
from interp.jit.ops.recurrent import layer_lowering
from interp.jit.ops.recurrent.parameters import Parameters
from interp.jit.ops.recurrent.triangles import Triangles
from tests.jit.harness import check_compiled
from tests.support.cases import assert_steps_match
from tests.support.recurrent import (
    ONE_WAY_LSTM,
    STEP_LSTM,
    STEP_RNN,
    TWO_WAY_LSTM,
    TWO_WAY_RNN,
    Net,
)

EVERYTHING = {"peephole": True, "norm": True, "projection_bias": True, "cell_clip": 0.9}


def sizes(target):
    """(units, batch) around the edges of a vector, a panel, a tile's rows and a group."""
    lanes = target.lanes
    edges = (lanes, lanes + 1, 2 * lanes - 1, 3 * lanes + 1, 4 * lanes, 4 * lanes + 1)
    return zip(edges, (1, 2, 3, 4, 7, 17), strict=True)


@pytest.mark.parametrize(
    "net",
    [
        Net(TWO_WAY_LSTM, merged=True, time_major=False),
        Net(ONE_WAY_LSTM, "hybrid", asymmetric=True),
        Net(ONE_WAY_LSTM, "int8"),
        Net("SVDF", "int8", rank=2, depth=9, invokes=10),
    ],
    ids=str,
)
def test_sizes_around_the_edges(target, net):
    for units, batch in sizes(target):
        case = net.but(units=units, batch=batch, features=units - 1, time=3).case()
        check_compiled(case.but(tolerance=0) if net.form == "hybrid" else case)


@pytest.mark.parametrize(
    "net",
    [
        Net(ONE_WAY_LSTM, peephole=True, cell_clip=0.9),
        Net(TWO_WAY_LSTM, cifg=True, aux="crossed", merged=True),
        Net(TWO_WAY_RNN, activation="RELU6"),
    ],
    ids=str,
)
def test_one_sequence_goes_by_triangles(target, net, monkeypatch):
    monkeypatch.setattr(layer_lowering, "_NEAREST_CACHE", 0)
    for units, time in (
        (8 * target.lanes + 1, 4),
        (12 * target.lanes, 5),
        (13 * target.lanes - 1, 7),
    ):
        with mock.patch.object(layer_lowering, "Walk", wraps=layer_lowering.Walk) as walk:
            check_compiled(net.but(units=units, batch=1, time=time).case().but(tolerance=5e-5))
        assert isinstance(walk.call_args.args[2], Triangles)


@pytest.mark.parametrize(
    "net",
    [
        Net(TWO_WAY_LSTM, units=35, features=33, batch=8, merged=True, time_major=False),
        Net(ONE_WAY_LSTM, units=26, projection=19, cifg=True, batch=11, **EVERYTHING),
        Net(TWO_WAY_RNN, units=67, aux="parallel", aux_features=3, batch=18),
    ],
    ids=str,
)
def test_a_batch_multiplies_its_inputs_step_by_step(target, net):
    with mock.patch.object(Parameters, "multiply", side_effect=AssertionError):
        check_compiled(net.case().but(tolerance=5e-5))


@pytest.mark.parametrize("profile", ["reference", "micro"])
@pytest.mark.parametrize(
    "net",
    [
        Net(ONE_WAY_LSTM, "int8", units=70, projection=67, batch=3, proj_clip=0.4, **EVERYTHING),
        Net(ONE_WAY_LSTM, "int8", units=70, cell_bits=9, cifg=True, time_major=False),
        Net(ONE_WAY_LSTM, "int16", units=600, time=2, batch=1),
    ],
    ids=str,
)
def test_integer_options(net, profile):
    check_compiled(net.case(), profile)


@pytest.mark.parametrize(
    "net",
    [
        Net(TWO_WAY_LSTM, aux="crossed", projection=19, weights_as_inputs=True, **EVERYTHING),
        Net(ONE_WAY_LSTM, "hybrid", diagonal=True, units=19),
        Net(TWO_WAY_RNN, units=67, aux="parallel", aux_features=3, activation="RELU6"),
        Net("SVDF", rank=3, depth=7, units=19, activation="RELU", weights_as_inputs=True),
    ],
    ids=str,
)
def test_real_options(net):
    check_compiled(net.case().but(tolerance=5e-5))


@pytest.mark.parametrize("as_inputs", [False, True])
def test_float16(as_inputs):
    net = Net(TWO_WAY_LSTM, "float16", units=19, weights_as_inputs=as_inputs)
    check_compiled(net.case().but(tolerance=2e-3))


@pytest.mark.parametrize(("batch", "units"), [(1, 70), (3, 21), (9, 21)])
def test_gates_saturate_and_a_nan_stays_in_its_sequence(target, batch, units):
    case = Net(ONE_WAY_LSTM, batch=batch, units=units, time=8, invokes=1).case()
    ((input,),) = case.steps
    input[1:5, :, 0] = np.float32([[1e3], [-1e30], [np.inf], [-np.inf]])
    input[6, 0, 1] = np.nan
    output = case.run(backend="jit")[0][0]
    assert np.isnan(output[6:, 0]).all() and np.isnan(output).sum() == 2 * units
    check_compiled(case.but(tolerance=5e-5))


def test_integer_layer_norm_of_equal_sums():
    """Without weights, the variance is zero and the least one stands in."""
    net = Net(ONE_WAY_LSTM, "int8", units=70, projection=67, batch=3, **EVERYTHING)
    silent = {
        name: replace(spec, values=0 * spec.values)
        for name, spec in net.operands().items()
        if "_to_forget_" in name
    }
    check_compiled(net.case(changes=silent))


@pytest.mark.parametrize(
    "net",
    [
        Net(STEP_LSTM, "int8", weights_as_inputs=True),
        Net(STEP_RNN, "hybrid", weights_as_inputs=True),
    ],
    ids=str,
)
def test_quantised_weights_given_as_inputs_are_left_to_numpy(net):
    check_compiled(net.case(), whole=False)


@pytest.mark.parametrize("batch", [1, 5, 9])
@pytest.mark.parametrize("backward_units", [64, 3])
def test_results_do_not_depend_on_threads_or_on_cuts_in_time(monkeypatch, batch, backward_units):
    net = Net(TWO_WAY_LSTM, time=9, batch=batch, units=64, backward_units=backward_units)
    case = net.case()
    whole = case.run(backend="jit")
    monkeypatch.setattr(layer_lowering, "_CALL_WORK", 300_000)
    for threads in (1, 2, 3):
        assert_steps_match(case.run(backend="jit", num_threads=threads), whole, tolerance=0)


def test_a_new_length_or_batch_needs_no_new_kernel(monkeypatch):
    requested, find = set(), binary.function_address
    monkeypatch.setattr(binary, "function_address", lambda *key: requested.add(key) or find(*key))
    model = Net(TWO_WAY_LSTM).case().model
    interpreter = Interpreter(model_content=write_tflite(model), backend="jit")
    for batch in (2, 8):  # A larger batch takes its inputs step by step.
        interpreter.run(np.ones((4, batch, 5), np.float32))
    first = set(requested)
    for time, batch in [(1, 1), (50, 7), (3, 40)]:
        interpreter.run(np.ones((time, batch, 5), np.float32))
    assert first and requested == first
