"""Combinations of options, beside the official runtime and a textbook implementation."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from interp.formats.tflite.writer import write_tflite
from tests.kernels.recurrent.strategies import nets
from tests.support.cases import Spec, check_case, constant
from tests.support.recurrent import (
    LSTMS,
    ONE_WAY_LSTM,
    RNNS,
    TWO_WAY_LSTM,
    TWO_WAY_RNN,
    Net,
)
from tests.support.textbook import with_textbook_outputs


def within_official_reach(net):
    """The nearest net that the official runtime accepts and gets right."""
    is_hybrid = net.form.startswith("hybrid")
    net = net.but(aux_features=0, diagonal=net.diagonal and not is_hybrid)
    if net.op in LSTMS and net.activation == "NONE":
        net = net.but(activation="TANH")
    if net.op == TWO_WAY_LSTM:
        merged = net.merged and (net.time_major or net.batch == 1)
        net = net.but(norm=False, backward_units=0, merged=merged)
    if net.op == TWO_WAY_RNN:
        net = net.but(time_major=net.time_major and not is_hybrid)
        net = net.but(aux="" if net.aux == "parallel" and not net.time_major else net.aux)
    if net.is_integer:
        net = net.but(activation="RELU" if net.op == "SVDF" else "TANH")
        net = net.but(projection=min(net.projection, net.units) if net.peephole else net.projection)
    return net


@settings(max_examples=150)
@given(nets([*LSTMS, *RNNS, "SVDF"], ["float32", "hybrid", "hybrid_uint8"]))
def test_real_forms_match_the_official_runtime(peer, net):
    check_case(peer, within_official_reach(net).case().but(tolerance=5e-5), "numpy")


@settings(max_examples=60)
@given(nets([*LSTMS[:2], "SVDF"], ["int8"]))
def test_integer_forms_equal_the_official_runtime(peer, net):
    check_case(peer, within_official_reach(net).case(), "numpy")


@settings(max_examples=100)
@given(nets([*LSTMS, *RNNS], ["float32", "float16"]))
def test_float_forms_match_the_textbook(net):
    check_case(None, with_textbook_outputs(net), "numpy")


@pytest.mark.parametrize(
    "net",
    [
        Net(TWO_WAY_LSTM, time_major=False, merged=True, batch=3),
        Net(TWO_WAY_LSTM, aux="parallel", aux_features=2, norm=True, backward_units=4),
        Net(TWO_WAY_RNN, time_major=False, aux="parallel"),
        Net(ONE_WAY_LSTM, activation="NONE"),
    ],
    ids=str,
)
def test_follows_the_definition_where_the_official_runtime_does_not(backend, net):
    check_case(None, with_textbook_outputs(net), backend)


@pytest.mark.parametrize(
    "net", [Net(TWO_WAY_RNN, "hybrid"), Net(ONE_WAY_LSTM, "hybrid", diagonal=True)], ids=str
)
def test_hybrid_forms_that_the_official_runtime_gets_wrong(backend, net):
    # The textbook does not quantise the activations, which costs up to 1 part in 254 each.
    check_case(None, with_textbook_outputs(net).but(tolerance=0.03), backend)


def test_time_major_hybrid_rnn_equals_the_official_batch_major_one(peer, backend):
    net = Net(TWO_WAY_RNN, "hybrid", aux="crossed", asymmetric=True)
    case, turned = net.case(show_state=False), net.but(time_major=False).case(show_state=False)
    steps = [[values.swapaxes(0, 1).copy() for values in step] for step in case.steps]
    official = peer.run("reference", write_tflite(turned.model), steps, {})
    expected = [[output.swapaxes(0, 1) for output in outputs] for outputs in official]
    check_case(None, case.but(expected=expected), backend)


@pytest.mark.parametrize("op", [*LSTMS, *RNNS])
@pytest.mark.parametrize("role", ["constant", "result"])
def test_an_empty_tensor_is_an_absent_operand(backend, op, role):
    empty = Spec(role, constant([0.0]).dtype, np.zeros(0, np.float32))
    check_case(None, with_textbook_outputs(Net(op, cifg=True), absent=empty), backend)


@pytest.mark.parametrize(
    ("op", "count"), [(ONE_WAY_LSTM, 20), (TWO_WAY_LSTM, 39), (TWO_WAY_RNN, 9)]
)
def test_the_operand_list_may_stop_early(backend, op, count):
    case = with_textbook_outputs(Net(op))
    graph = case.model.subgraphs[0]
    node = replace(graph.nodes[0], inputs=graph.nodes[0].inputs[:count])
    model = replace(case.model, subgraphs=(replace(graph, nodes=(node,)),))
    check_case(None, case.but(model=model), backend)
