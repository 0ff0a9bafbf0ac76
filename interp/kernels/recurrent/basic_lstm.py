"""LSTM's basic kernel: one step, with one matrix over the input and hidden state side by side."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from interp.arithmetic.affine import Rescale
from interp.arithmetic.transcendental import WORD16
from interp.errors import BrokenModelError, UnsupportedModelError
from interp.graph import Array, DType, Shape
from interp.kernels.checks import require_rank, require_shape, require_type
from interp.kernels.fused_activation import UNBOUNDED
from interp.kernels.recurrent.cell import CellArithmetic, Gate, lstm_step
from interp.kernels.recurrent.curves import GATE_BITS, Curve, Method
from interp.kernels.recurrent.integer import FixedPointArithmetic
from interp.kernels.recurrent.layer import (
    record,
    require_declared_shapes,
    require_outputs,
    require_separate,
)
from interp.kernels.recurrent.linear import StackedDense, integer_dense, real_dense
from interp.kernels.recurrent.named_operands import REALS, NamedOperand, Slots, positive_scale
from interp.kernels.recurrent.real import RealArithmetic, clip_of
from interp.kernels.registry import Operand, Setup
from interp.kernels.step import Context, EffectStep, Effort, Step

BASIC_OPERANDS = (
    Operand("input", REALS | {DType.UINT8}),
    Operand("output_state", REALS | {DType.UINT8}, state=True),
    Operand("weights", REALS | {DType.UINT8}),
    Operand("bias", REALS | {DType.INT32}),
    Operand("cell_state", REALS | {DType.INT16}, state=True),
)

_GATES = tuple(map(Gate, ("input", "cell", "forget", "output")))

# The quantised form fixes its scales: input and hidden state are Q0.7 plus 128, the cell Q4.11.
_ZERO_POINT, _CELL_BITS = 128, 11
_QUANTIZED = FixedPointArithmetic(
    Curve("logistic", Method.SERIES),
    Curve("tanh", Method.SERIES),
    Curve("tanh", Method.SERIES, lift=GATE_BITS - _CELL_BITS),
    kept=Rescale.shifts(15, 0),
    admitted=Rescale.shifts(15, 15 - _CELL_BITS),
    exposed=Rescale.shifts(15, 8),
    cell_bounds=DType.INT16.range,
    hidden_type=DType.UINT8,
    hidden_zero_point=_ZERO_POINT,
)


class BasicLstm(EffectStep):
    """Its outputs are the two new states, the joined rows, and the gates' sums."""

    features: int
    units: int
    dense: StackedDense
    shift: int  # What is left of an integer rescaling. Its ties go up, as nowhere else.
    arithmetic: CellArithmetic
    states: Mapping[str, NamedOperand]
    parameters: tuple[NamedOperand, ...]

    def shape(self, context: Context, *operands: Array, **_: Any) -> list[Shape]:
        require_declared_shapes(self.parameters, operands)
        input, units = operands[0], self.units
        require_rank("input", input, 2)
        require_shape("input", input, len(input), self.features)
        return [(len(input), width) for width in (units, units, self.features + units, 4 * units)]

    def run(self, context: Context, *operands: Array, **_: Any) -> list[Array]:
        input = operands[0]
        hidden, cell = (s.state(operands, len(input), self.units) for s in self.states.values())
        joined = np.concatenate([input, hidden], axis=1)
        sums = self.dense.bind(operands)(joined)
        if sums.dtype.kind == "i":
            sums = WORD16.saturate((sums.astype(np.int64) + (1 << self.shift >> 1)) >> self.shift)
        signals = lstm_step(self.arithmetic, _GATES, sums, self.arithmetic.widen(cell), operands)
        for name, slot in self.states.items():
            slot.update(operands, signals[name])
        record(context, [signals], self.states)
        return [signals["hidden"], signals["cell"], joined, sums]

    def state_shapes(self, *operands: Array, **_: Any) -> Mapping[int, Shape]:
        return {slot.position: (len(operands[0]), self.units) for slot in self.states.values()}

    def effort(self, *operands: Array, **_: Any) -> Effort:
        return Effort(len(operands[0]) * self.dense.size)


def basic_lstm(setup: Setup) -> Step:
    require_outputs(setup, 4)
    clips = {clip_of(setup, "cell_clip"), clip_of(setup, "proj_clip")}
    if setup.option("fused_activation_function") != "TANH" or clips != {UNBOUNDED}:
        raise UnsupportedModelError("the basic kernel needs the TANH activation and no clipping")
    slots = Slots(setup)
    weights, bias = slots["weights"], slots["bias"]
    rows, columns = weights.matrix_shape()
    units = rows // 4
    if rows % 4 or columns <= units:
        raise BrokenModelError(
            f"weights has shape {[rows, columns]}, but needs [4 * units, features + units]"
        )
    is_real = slots["input"].tensor.dtype in REALS
    narrow, wide = (REALS, REALS) if is_real else ({DType.UINT8}, {DType.INT16})
    for position, types in enumerate((narrow, wide, narrow, wide)):
        require_type(f"output {position}", setup.outputs[position], types)
    weights.require(narrow, rows, columns)
    bias.require(REALS if is_real else {DType.INT32}, rows)
    states = {
        "hidden": slots["output_state"].require_state(narrow, units),
        "cell": slots["cell_state"].require_state(wide, units),
    }
    require_separate(setup, list(states.values()))
    if is_real:
        parts = (real_dense(setup, [weights], [bias]), 0, RealArithmetic("TANH"))
        return BasicLstm(columns - units, units, *parts, states, slots.parameters())
    dense, shift = _quantized(setup, weights, bias)
    return BasicLstm(columns - units, units, dense, shift, _QUANTIZED, states, slots.parameters())


def _quantized(setup: Setup, weights: NamedOperand, bias: NamedOperand) -> tuple[StackedDense, int]:
    scale = positive_scale("output 1", setup.outputs[1])
    if abs(np.log2(scale) + _CELL_BITS) >= 1e-3:
        raise UnsupportedModelError(f"its cell state has scale {scale}, but needs 2**-{_CELL_BITS}")
    factor = float(bias.scale) * 2**GATE_BITS
    shift = Rescale.by(factor).drop
    dense = integer_dense(
        [weights],
        [bias],
        [factor * 2**shift],
        DType.UINT8,
        _ZERO_POINT,
        DType.INT32.range,
        weight_zero_point=weights.zero_point,
    )
    return dense, shift
