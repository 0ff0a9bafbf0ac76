"""The LSTM operators."""

from interp.errors import BrokenModelError
from interp.frozen import frozen
from interp.graph import Tensor
from interp.kernels.recurrent.basic_lstm import BASIC_OPERANDS, basic_lstm
from interp.kernels.recurrent.cell import Cell
from interp.kernels.recurrent.integer_lstm import integer_cell
from interp.kernels.recurrent.layer import Layout, both_ways, one_way, sequence_layout
from interp.kernels.recurrent.linear import Diagonal, real_dense
from interp.kernels.recurrent.lstm_operands import (
    TYPES_BY_INPUT,
    LstmOperands,
    aux_operands,
    norm_operands,
    state_operands,
    weight_operands,
)
from interp.kernels.recurrent.named_operands import REALS, Slots
from interp.kernels.recurrent.real import RealArithmetic, clip_of
from interp.kernels.registry import OPERATORS, Operand, Operator, Setup, operator
from interp.kernels.step import Step

_ONE_WAY = (
    Operand("input", set(TYPES_BY_INPUT)),
    *weight_operands(),
    *state_operands(),
    *norm_operands(),
)


def _cell(setup: Setup, layout: Layout, prefix: str = "") -> Cell:
    input = Slots(setup)["input"]
    lstm = LstmOperands.read(Slots(setup, prefix), input.tensor.dtype)
    if input.tensor.dtype not in REALS:
        return integer_cell(setup, lstm, input, layout)
    is_diagonal = all(len(slot.tensor.shape) == 1 for slot in lstm.recurrent)
    projection, projection_bounds = None, clip_of(setup, "proj_clip")
    if lstm.projection:
        projection = real_dense(setup, lstm.projection, lstm.projection_bias, projection_bounds)
    return lstm.assemble(
        RealArithmetic.of(setup),
        real_dense(setup, lstm.input, lstm.biases),
        Diagonal(tuple(lstm.recurrent)) if is_diagonal else real_dense(setup, lstm.recurrent),
        projection,
        real_dense(setup, lstm.aux) if lstm.aux else None,
    )


@frozen
class _TwoKernels(Operator):
    """LSTM is two operators under one name. Only the basic one has as few as five operands."""

    def declarations(self, given: int) -> list[tuple[str, Operand]]:
        if given == len(BASIC_OPERANDS):
            return [(operand.name, operand) for operand in BASIC_OPERANDS]
        return super().declarations(given)


def lstm(setup: Setup, *operands: Tensor | None) -> Step:
    kernel_type, is_basic = setup.option("kernel_type", "FULL"), len(operands) < len(_ONE_WAY)
    if kernel_type != ("BASIC" if is_basic else "FULL"):
        count = len(setup.node.inputs)
        raise BrokenModelError(f"kernel_type {kernel_type} does not go with {count} operands")
    if is_basic:
        return basic_lstm(setup)
    return one_way(setup, Layout.SINGLE_STEP, _cell(setup, Layout.SINGLE_STEP))


OPERATORS.add(_TwoKernels("LSTM", _ONE_WAY, range(1, 5), lstm, version=4))


@operator("UNIDIRECTIONAL_SEQUENCE_LSTM", *_ONE_WAY, version=4)
def unidirectional_sequence_lstm(setup: Setup, *_: Tensor | None) -> Step:
    layout = sequence_layout(setup)
    return one_way(setup, layout, _cell(setup, layout))


@operator(
    "BIDIRECTIONAL_SEQUENCE_LSTM",
    Operand("input", REALS),
    *weight_operands("fw_"),
    *weight_operands("bw_"),
    *state_operands("fw_"),
    *state_operands("bw_"),
    Operand("aux_input", REALS, optional=True),
    *aux_operands("fw_"),
    *aux_operands("bw_"),
    # NNAPI has these; the official runtime stops at the 48 above.
    *norm_operands("fw_"),
    *norm_operands("bw_"),
    outputs=range(1, 3),
    version=3,
)
def bidirectional_sequence_lstm(setup: Setup, *_: Tensor | None) -> Step:
    layout = sequence_layout(setup)
    return both_ways(setup, _cell(setup, layout, "fw_"), _cell(setup, layout, "bw_"))
