"""State across invokes and resizes, and the signals inside a cell."""

import numpy as np
import pytest

from interp import Interpreter, Limits
from interp.errors import LimitError
from interp.formats.tflite.writer import write_tflite
from interp.plan.preparing import Settings
from interp.plan.program import Program
from interp.runtime.executor import Executor
from interp.runtime.state import State
from tests.support.recurrent import LSTMS, ONE_WAY_LSTM, RNNS, TWO_WAY_LSTM, TWO_WAY_RNN, Net
from tests.support.textbook import signals

NETS = [
    *(Net(op) for op in (*LSTMS, *RNNS, "SVDF")),
    Net(ONE_WAY_LSTM, "int8", time_major=False),
    Net(ONE_WAY_LSTM, "hybrid"),
    Net("SVDF", "int8", byte_memory=True),
]


def opened(net, **options):
    model = net.case(show_state=False).model
    states = [i for i, tensor in enumerate(model.subgraphs[0].tensors) if tensor.is_variable]
    return Interpreter(model_content=write_tflite(model), **options), states


def outputs(interpreter, input):
    return np.concatenate(list(interpreter.run(input).values()), axis=-1)


@pytest.mark.parametrize("net", NETS, ids=str)
def test_state_carries_over_and_can_be_read_set_and_reset(backend, net):
    (interpreter, states), input = opened(net, backend=backend, stream=True), net.feeds[0]["input"]
    first = outputs(interpreter, input)
    saved = {index: interpreter.get_tensor(index) for index in states}
    second = outputs(interpreter, input)
    assert not np.array_equal(first, second)
    interpreter.reset_all_variables()
    np.testing.assert_array_equal(outputs(interpreter, input), first)
    other, _ = opened(net, backend=backend, stream=True)
    for index, value in saved.items():
        other.set_tensor(index, value)
    np.testing.assert_array_equal(outputs(other, input), second)


@pytest.mark.parametrize("net", NETS, ids=str)
def test_a_resized_model_equals_one_made_at_that_size(backend, net):
    interpreter, _ = opened(net, backend=backend)
    for time, batch in [(4, 2), (7, 5), (1, 1), (0, 3), (3, 0), (9, 2)]:
        sized = net.but(time=time, batch=batch)
        input = sized.feeds[0]["input"]
        expected = outputs(opened(sized.but(batch=batch or 1), backend=backend)[0], input)
        assert expected.shape[:-1] == input.shape[:-1]
        np.testing.assert_array_equal(outputs(interpreter, input), expected)


def test_a_sequence_may_be_fed_in_pieces(backend):
    net = Net(ONE_WAY_LSTM, "int8", time=6)
    input = net.feeds[0]["input"]
    whole, pieces = (opened(net, backend=backend, stream=True)[0] for _ in range(2))
    joined = np.concatenate([outputs(pieces, piece) for piece in np.split(input, 3)])
    np.testing.assert_array_equal(joined, outputs(whole, input))


def test_time_steps_are_not_loop_iterations(backend):
    net = Net(ONE_WAY_LSTM, time=200)
    interpreter, _ = opened(net, backend=backend, limits=Limits(loop_iterations=10))
    assert len(outputs(interpreter, net.feeds[0]["input"])) == 200


def test_a_long_sequence_stops_at_the_time_limit():
    net = Net(ONE_WAY_LSTM, time=200_000, batch=1, invokes=1)
    interpreter, _ = opened(net, backend="numpy", limits=Limits(seconds=0.05))
    with pytest.raises(LimitError, match="time"):
        interpreter.run(net.feeds[0]["input"])


@pytest.mark.parametrize("op", [TWO_WAY_LSTM, TWO_WAY_RNN])
def test_records_each_signal_in_the_order_of_the_input(op):
    net = Net(op, time_major=False, cifg=True, projection=3, backward_units=4)
    recorded = trace_of(net)
    expected = {
        f"{way}/{name}": values
        for way, found in zip(("forward", "backward"), signals(net)[0], strict=True)
        for name, values in found.items()
    }
    assert recorded.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(recorded[name], values, atol=1e-5)


def trace_of(net):
    recorded = {}
    executor = Executor(Program(net.case().model, Settings()), State())
    executor.record = recorded.__setitem__
    executor.call_subgraph(0, [net.feeds[0]["input"]])
    return recorded
