"""A node that cannot run is refused, by the name of the operand or option at fault."""

import numpy as np
import pytest

from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.graph import DType
from interp.graph.builder import quantization
from tests.support.cases import constant, given, variable
from tests.support.recurrent import (
    LSTMS,
    ONE_WAY_LSTM,
    RNNS,
    STEP_LSTM,
    TWO_WAY_LSTM,
    TWO_WAY_RNN,
    Net,
)

FULL = {"peephole": True, "projection": 3, "projection_bias": True, "norm": True}
INT8 = Net(ONE_WAY_LSTM, "int8")


def zeros(*shape):
    return np.zeros(shape, np.float32)


def full_net(op):
    return Net(op, aux="crossed" * op.startswith("BI"), **FULL)


@pytest.mark.parametrize("op", [*LSTMS, *RNNS, "SVDF"])
def test_each_missing_operand_is_named(op):
    net = full_net(op)
    for name in net.operands():
        if name.endswith("projection_bias") or (op, name) == ("SVDF", "bias"):
            continue
        with pytest.raises(BrokenModelError, match=f"(operand|lacks) {name}"):
            net.case(changes={name: None}).run(backend="numpy")


@pytest.mark.parametrize("op", [*LSTMS, *RNNS, "SVDF"])
def test_each_operand_of_the_wrong_rank_is_named(op):
    net = full_net(op)
    for name, spec in net.operands().items():
        make = {"given": given, "constant": constant}.get(spec.role)
        wrong = make(zeros(1, 1, 1, 7)) if make else variable((1, 1, 1, 7))
        case = net.case(changes={name: wrong})
        steps = [[wrong.values, *case.steps[0][1:]]] if name == "input" else case.steps
        steps = [[case.steps[0][0], wrong.values]] if name == "aux_input" else steps
        with pytest.raises((BrokenModelError, InputError), match=f"{name} has shape"):
            case.but(steps=steps).run(backend="numpy")


@pytest.mark.parametrize(
    ("case", "kind", "message"),
    [
        (Net(STEP_LSTM, cell_clip=-1).case(), BrokenModelError, "cell_clip is -1"),
        (Net(STEP_LSTM).case(kernel_type="BASIC"), BrokenModelError, "kernel_type BASIC"),
        (Net(TWO_WAY_RNN).case(merge_outputs=True), BrokenModelError, "2 outputs.* need 1"),
        (Net("SVDF").case(rank=4), BrokenModelError, "rank 4 does not divide"),
        (Net("SVDF").case(rank=0), BrokenModelError, "rank is 0"),
        (INT8.but(cell_bits=8).case(), UnsupportedModelError, "cell_state has scale"),
        (Net(STEP_LSTM, "int8_narrow").case(), UnsupportedModelError, "must have layer norm"),
        (
            Net(TWO_WAY_LSTM).case(changes={"bw_cell_state": constant(zeros(2, 6))}),
            BrokenModelError,
            "bw_cell_state .* must be a variable",
        ),
        (
            Net(STEP_LSTM).case(changes={"cell_state": given(zeros(3, 6))}),
            InputError,
            r"cell_state has shape \[3, 6\], but needs \[2, 6\]",
        ),
        (
            INT8.case(changes={"forget_gate_bias": constant(zeros(6))}),
            UnsupportedModelError,
            "forget_gate_bias is float32",
        ),
        (
            INT8.case(changes={"output_state": variable((2, 6), DType.INT8, quantization(-1.0))}),
            BrokenModelError,
            "scale",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refuses(backend, case, kind, message):
    with pytest.raises(kind, match=message):
        case.run(backend=backend)


def test_input_of_another_width_is_refused(backend):
    case = Net(TWO_WAY_LSTM).case().but(steps=[[zeros(4, 2, 9)]])
    with pytest.raises(InputError, match=r"input has shape \[4, 2, 9\], but needs \[4, 2, 5\]"):
        case.run(backend=backend)
