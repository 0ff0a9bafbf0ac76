import numpy as np
import pytest

from interp import InputError, Interpreter
from interp.formats.tflite.writer import write_tflite
from tests.support.cases import Case, check_case
from tests.support.graphs import I32, Graph, ints


def rnn(graph, input, state):
    weights = np.random.default_rng(0).standard_normal((3, 3), np.float32)
    operands = [input, weights, weights.T, weights[0], state]
    return graph.op("RNN", *operands, fused_activation_function="TANH")


def test_a_state_that_a_node_sets_does_not_alias_its_source(peer, backend):
    graph = Graph()
    input, initial = graph.input((1, 3)), graph.input((3,))
    state = graph.tensor((1, 3), is_variable=True)
    graph.node("RESHAPE", graph.operands([initial, ints([1, 3])]), [state])
    model = graph.finish(rnn(graph, input, state), graph.op("NEG", initial))
    check_case(peer, Case("", model, [[np.ones((1, 3), "f"), np.ones(3, "f")]] * 2), backend)


def test_an_error_says_that_the_state_may_be_half_updated(backend):
    graph = Graph()
    output = rnn(graph, graph.input((1, 3)), graph.tensor((1, 3), is_variable=True))
    model = graph.finish(graph.op("GATHER", output, graph.input((), I32), axis=1))
    interpreter = Interpreter(model_content=write_tflite(model), backend=backend)
    values = np.ones((1, 3), "f")
    first = interpreter.run(values, np.int32(0))
    with pytest.raises(InputError, match="half-updated"):
        interpreter.run(values, np.int32(3))
    interpreter.reset_state()
    np.testing.assert_equal(interpreter.run(values, np.int32(0)), first)
