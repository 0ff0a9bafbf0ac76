"""Derives the multipliers of a full-integer LSTM from its tensors' scales."""

from collections.abc import Sequence
from math import log2

import numpy as np

from interp.arithmetic.affine import Rescale
from interp.arithmetic.profiles import Runtime
from interp.arithmetic.requantize import Rounding
from interp.errors import BrokenModelError, UnsupportedModelError
from interp.frozen import frozen
from interp.graph import DType
from interp.kernels.recurrent.cell import Cell
from interp.kernels.recurrent.curves import GATE_BITS, Curve, Method
from interp.kernels.recurrent.integer import FixedPointArithmetic, NarrowArithmetic, Norm, Share
from interp.kernels.recurrent.layer import Layout
from interp.kernels.recurrent.linear import StackedDense, integer_dense
from interp.kernels.recurrent.lstm_operands import GATES, LstmOperands
from interp.kernels.recurrent.named_operands import NamedOperand, positive_scale, valid_zero_point
from interp.kernels.recurrent.real import activation_of, clip_of
from interp.kernels.registry import Setup

_ONE = np.float32(1)
_INT16 = DType.INT16.range
_UNSATURATED = (-(2**17), 2**17)  # As good as unbounded, beside an int16.
_USUAL_INTERMEDIATES, _NARROW_INTERMEDIATES = 5, 12


@frozen
class _Rules:
    curves: Method
    precision: type[np.floating]  # In which scales are combined.
    cell_bits: range  # The fraction bits that the cell state may have.
    generic: bool
    """Whether the cell is made of ordinary quantised operators, each rounding and saturating.

    The hidden state then has the scale of its own tensor, and not that of an intermediate.
    """


_LITERT = _Rules(Method.SERIES, np.float32, range(9, 31), generic=False)
_MICRO = _Rules(Method.INTERPOLATED, np.float64, range(1, 30), generic=True)


def integer_cell(setup: Setup, lstm: LstmOperands, input: NamedOperand, layout: Layout) -> Cell:
    if len(setup.intermediates) == _NARROW_INTERMEDIATES and input.tensor.dtype is DType.INT8:
        return _NarrowCell(setup, lstm, input, _LITERT).build()
    # Only TFLite Micro has int16 activations.
    is_micro = input.tensor.dtype is DType.INT16 or setup.runtime is Runtime.MICRO
    return _UsualCell(setup, lstm, input, _MICRO if is_micro else _LITERT).build(layout)


@frozen
class _Builder:
    setup: Setup
    lstm: LstmOperands
    input: NamedOperand
    rules: _Rules

    @property
    def rounding(self) -> Rounding:
        narrow = Rounding.ONCE if self.setup.rounds_once else Rounding.TWICE
        return Rounding.WIDE if self.input.tensor.dtype is DType.INT16 else narrow

    def intermediate(self, index: int) -> tuple[np.float32, int]:
        """The scale and zero point of a value inside the cell."""
        count = len(self.setup.intermediates)
        if count not in (_USUAL_INTERMEDIATES, _NARROW_INTERMEDIATES):
            raise BrokenModelError(
                f"it has {count} intermediate tensors, but an integer LSTM needs "
                f"{_USUAL_INTERMEDIATES} or {_NARROW_INTERMEDIATES} to hold its scales"
            )
        name, tensor = f"intermediate {index}", self.setup.intermediates[index]
        # Converters leave the type of an intermediate as float32.
        return positive_scale(name, tensor), valid_zero_point(name, tensor, DType.INT16)

    def factor(self, left: float | np.floating, right: np.floating, result: np.floating) -> float:
        precision = self.rules.precision
        return float(precision(left) * precision(right) / precision(result))

    def products(
        self,
        source: NamedOperand,
        weights: Sequence[NamedOperand],
        biases: Sequence[NamedOperand],
        scales: Sequence[np.float32],
        bounds: tuple[int, int],
    ) -> StackedDense:
        factors = [
            self.factor(slot.scale, source.scale, scale)
            for slot, scale in zip(weights, scales, strict=True)
        ]
        rows = (source.tensor.dtype, source.zero_point)
        return integer_dense(weights, biases, factors, *rows, bounds, rounding=self.rounding)

    def projection(self, dtype: DType, scale: np.float32, zero_point: int) -> StackedDense | None:
        lstm, state = self.lstm, self.lstm.hidden
        if not lstm.projection:
            return None
        scale_out = positive_scale("output", self.setup.output)
        return integer_dense(
            lstm.projection,
            lstm.projection_bias,
            [self.factor(scale, lstm.projection[0].scale, state.scale)],
            dtype,
            zero_point,
            self.clip("proj_clip", scale_out, state.tensor.dtype, state.zero_point),
            zero_point=state.zero_point,
            rounding=self.rounding,
        )

    def clip(
        self, option: str, scale: np.float32, dtype: DType, zero_point: int = 0
    ) -> tuple[int, int]:
        (low, high), (_, limit) = dtype.range, clip_of(self.setup, option)
        if not self.setup.option(option):
            return low, high
        steps = int(min(self.factor(limit, _ONE, scale), high - low))
        if not steps and self.setup.reproduces(f"ignores a {option} of less than one step"):
            return low, high
        if zero_point and not self.setup.reproduces(f"applies {option} around a stored 0"):
            return max(zero_point - steps, low), min(zero_point + steps, high)
        return -min(steps, high), min(steps, high)

    def activation(self) -> str:
        name = activation_of(self.setup)
        is_tanh = name == "TANH" or self.setup.reproduces(f"uses tanh for the activation {name}")
        return "tanh" if is_tanh else name

    def cell_bits(self, allowed: range) -> int:
        exponent = -log2(self.lstm.cell.scale)
        is_whole = abs(exponent - round(exponent)) < 1e-3
        if round(exponent) not in allowed or not (is_whole or self.rules.generic):
            raise UnsupportedModelError(
                f"{self.lstm.cell.name} has scale {self.lstm.cell.scale}, but needs a power of two "
                f"from 2**-{allowed[-1]} to 2**-{allowed[0]}"
            )
        return round(exponent)


class _UsualCell(_Builder):
    """8x8->16, and 16x8->16. Intermediates 0 to 3 are the gates' sums, and 4 the hidden state."""

    def build(self, layout: Layout) -> Cell:
        lstm, rules = self.lstm, self.rules
        bits, cell_scale = self.cell_bits(rules.cell_bits), lstm.cell.scale
        sums = [
            self.intermediate(GATES.index(gate.name))[0] if gate.norm else np.float32(2**-GATE_BITS)
            for gate in lstm.gates
        ]
        hidden_type, (hidden_scale, hidden_zero_point) = lstm.hidden.tensor.dtype, self.hidden()
        activation = self.activation()
        gate_curve, cell_curve = (Curve(activation, rules.curves, n) for n in (GATE_BITS, bits))
        product_bits = 15 + gate_curve.result_bits
        if rules.generic or bits > product_bits:
            kept, admitted = Rescale.by(2**-15), Rescale.by(2**-product_bits / float(cell_scale))
        else:
            kept, admitted = Rescale.shifts(0, 15), Rescale.shifts(0, product_bits - bits)
        # Without an input gate, the official kernels would read unwritten memory in its place.
        lacks_tanh = not rules.generic and bits > 15 and lstm.gates[0].name == "input"
        lacks_tanh = lacks_tanh and self.setup.reproduces(
            f"has no tanh for a cell state of scale 2**-{bits}, and uses the input gate instead"
        )
        slips = lstm.outputs < lstm.units and any(gate.peephole for gate in lstm.gates)
        slips = slips and self.setup.reproduces("misplaces the peepholes of a narrower projection")
        exposed = Rescale.by(self.factor(2 ** -(15 + cell_curve.result_bits), _ONE, hidden_scale))
        once = self.setup.rounds_once
        arithmetic = FixedPointArithmetic(
            Curve("logistic", rules.curves),
            gate_curve,
            None if lacks_tanh else cell_curve,
            kept.rounding_once(once),
            admitted.rounding_once(once),
            exposed.rounding_once(once),
            self.clip("cell_clip", cell_scale, DType.INT16),
            hidden_type,
            hidden_zero_point,
            peepholes={
                gate.name: Rescale.by(self.factor(2**-bits, gate.peephole.scale, scale))
                for gate, scale in zip(lstm.gates, sums, strict=True)
                if gate.peephole
            },
            norms={gate.name: _norm(gate.norm[0]) for gate in lstm.gates if gate.norm},
            peephole_width=lstm.outputs if slips else lstm.units,
            peepholes_by_row=layout is Layout.BATCH_MAJOR,
        )
        recurrent_bounds = _INT16 if rules.generic and not once else _UNSATURATED
        return lstm.assemble(
            arithmetic,
            self.products(self.input, lstm.input, lstm.biases, sums, _INT16),
            self.products(lstm.hidden, lstm.recurrent, (), sums, recurrent_bounds),
            self.projection(hidden_type, hidden_scale, hidden_zero_point),
        )

    def hidden(self) -> tuple[np.float32, int]:
        """The quantisation of output * tanh(cell)."""
        if self.rules.generic and not self.lstm.projection:
            return self.lstm.hidden.scale, self.lstm.hidden.zero_point
        scale, zero_point = self.intermediate(4)
        fault = "negates the zero point of what it projects, which then saturates too early"
        negated = zero_point and self.lstm.projection and self.setup.reproduces(fault)
        return scale, -zero_point if negated else zero_point


def _norm(weights: NamedOperand) -> Norm:
    if weights.scale >= 2**16:
        raise BrokenModelError(f"{weights.name} has the impossible scale {weights.scale}")
    return Norm(Rescale.by(float(weights.scale)), max(1, int(np.float32(10000) * weights.scale)))


class _NarrowCell(_Builder):
    """8x8->8. Each gate has three intermediates: its sum, and the two products that make it."""

    def build(self) -> Cell:
        lstm = self.lstm
        forget = lstm.gates[0]
        if forget.name != "forget" or forget.peephole or not forget.norm or not lstm.projection:
            raise UnsupportedModelError(
                f"an LSTM with {_NARROW_INTERMEDIATES} intermediate tensors must have layer norm "
                "and a projection, and neither an input gate nor peepholes"
            )
        bits = self.cell_bits(range(15, 16))
        input, input_shares = self.narrowed(self.input, lstm.input, 1)
        recurrent, recurrent_shares = self.narrowed(lstm.hidden, lstm.recurrent, 2)
        if self.setup.reproduces("leaves the hidden state out of the output gate"):
            recurrent_shares[-1] = Share(0, Rescale.by(0))
        activation = self.activation()
        gate_curve, cell_curve = (Curve(activation, Method.TRUNCATED, n) for n in (GATE_BITS, bits))
        clips = self.setup.option("cell_clip") < 1
        arithmetic = NarrowArithmetic(
            Curve("logistic", Method.TRUNCATED),
            gate_curve,
            cell_curve,
            kept=Rescale.shifts(0, 15),
            admitted=Rescale.shifts(0, gate_curve.result_bits),
            exposed=Rescale.shifts(0, cell_curve.result_bits),
            cell_bounds=self.clip("cell_clip", lstm.cell.scale, DType.INT16) if clips else _INT16,
            hidden_type=DType.INT16,
            hidden_zero_point=0,
            norms={gate.name: _norm(gate.norm[0]) for gate in lstm.gates if gate.norm},
            input_shares=tuple(input_shares),
            recurrent_shares=tuple(recurrent_shares),
        )
        projection = self.projection(DType.INT16, np.float32(2**-15), 0)
        return lstm.assemble(arithmetic, input, recurrent, projection)

    def narrowed(
        self, source: NamedOperand, weights: list[NamedOperand], offset: int
    ) -> tuple[StackedDense, list[Share]]:
        scales, shares = [], []
        for gate in self.lstm.gates:
            first = 3 * GATES.index(gate.name)
            scale, zero_point = self.intermediate(first + offset)
            scales.append(scale)
            shares.append(Share(zero_point, Rescale.by(float(scale / self.intermediate(first)[0]))))
        return self.products(source, weights, (), scales, _UNSATURATED), shares
