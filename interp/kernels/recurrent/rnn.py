"""hidden = activation(weights @ input + recurrent_weights @ hidden + bias)."""

from interp.graph import Tensor
from interp.kernels.recurrent.cell import Cell, Gate
from interp.kernels.recurrent.layer import Layout, both_ways, one_way, sequence_layout
from interp.kernels.recurrent.linear import real_dense
from interp.kernels.recurrent.named_operands import BYTES, REALS, Slots
from interp.kernels.recurrent.real import RealArithmetic
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step

_WEIGHTS = REALS | BYTES


def _operands(prefix: str = "") -> list[Operand]:
    return [
        Operand(f"{prefix}weights", _WEIGHTS),
        Operand(f"{prefix}recurrent_weights", _WEIGHTS),
        Operand(f"{prefix}bias", REALS),
        Operand(f"{prefix}hidden_state", REALS, state=True),
    ]


def _cell(setup: Setup, prefix: str = "") -> Cell:
    slots = Slots(setup, prefix)
    units, _ = slots["weights"].matrix_shape()
    aux = slots.get("aux_weights")
    return Cell(
        units,
        units,
        (Gate("hidden"),),
        RealArithmetic.of(setup),
        real_dense(setup, [slots["weights"]], [slots["bias"].require(REALS, units)]),
        real_dense(setup, [aux.require(_WEIGHTS, units, aux.matrix_shape()[1])]) if aux else None,
        real_dense(setup, [slots["recurrent_weights"].require(_WEIGHTS, units, units)]),
        projection=None,
        states={"hidden": slots["hidden_state"].require_state(REALS, units)},
    )


@operator("RNN", Operand("input", REALS), *_operands(), version=3)
def rnn(setup: Setup, *_: Tensor) -> Step:
    return one_way(setup, Layout.SINGLE_STEP, _cell(setup))


@operator("UNIDIRECTIONAL_SEQUENCE_RNN", Operand("input", REALS), *_operands(), version=3)
def unidirectional_sequence_rnn(setup: Setup, *_: Tensor) -> Step:
    return one_way(setup, sequence_layout(setup), _cell(setup))


@operator(
    "BIDIRECTIONAL_SEQUENCE_RNN",
    Operand("input", REALS),
    *_operands("fw_"),
    *_operands("bw_"),
    Operand("aux_input", REALS, optional=True),
    Operand("fw_aux_weights", _WEIGHTS, optional=True),
    Operand("bw_aux_weights", _WEIGHTS, optional=True),
    outputs=range(1, 3),
    version=3,
)
def bidirectional_sequence_rnn(setup: Setup, *_: Tensor | None) -> Step:
    return both_ways(setup, _cell(setup, "fw_"), _cell(setup, "bw_"))
