"""The operands of one LSTM cell: their declarations, and the rules on which go together."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import NamedTuple

from interp.frozen import frozen_by_identity
from interp.graph import DType
from interp.kernels.recurrent.cell import Cell, CellArithmetic, Gate
from interp.kernels.recurrent.linear import Diagonal, StackedDense
from interp.kernels.recurrent.named_operands import BYTES, REALS, NamedOperand, Slots
from interp.kernels.registry import Operand

GATES = ("input", "forget", "cell", "output")

_INPUT = "input_to_{}_weights"
_RECURRENT = "recurrent_to_{}_weights"
_AUX = "aux_input_to_{}_weights"
_PEEPHOLE, _BIAS, _NORM = "cell_to_{}_weights", "{}_gate_bias", "{}_layer_norm_weights"


class Types(NamedTuple):
    """What each kind of operand may be."""

    weights: Collection[DType]
    peepholes: Collection[DType]
    biases: Collection[DType]
    norms: Collection[DType]
    hidden: Collection[DType]
    cell: Collection[DType]


_INT16 = {DType.INT16}
TYPES_BY_INPUT = {
    **dict.fromkeys(REALS, Types(REALS | BYTES, REALS | BYTES, REALS, REALS, REALS, REALS)),
    DType.INT8: Types({DType.INT8}, _INT16, {DType.INT32}, _INT16, {DType.INT8}, _INT16),
    DType.INT16: Types({DType.INT8}, _INT16, {DType.INT64}, _INT16, _INT16, _INT16),
}


def _declare(
    prefix: str, pattern: str, kind: str, gates: Sequence[str] = GATES, optional: bool = False
) -> list[Operand]:
    types = {dtype for types in TYPES_BY_INPUT.values() for dtype in getattr(types, kind)}
    is_state = kind in ("hidden", "cell")
    return [
        Operand(prefix + pattern.format(gate), types, optional or gate == "input", state=is_state)
        for gate in gates
    ]


def weight_operands(prefix: str = "") -> list[Operand]:
    return [
        *_declare(prefix, _INPUT, "weights"),
        *_declare(prefix, _RECURRENT, "weights"),
        *_declare(prefix, _PEEPHOLE, "peepholes", ("input", "forget", "output"), optional=True),
        *_declare(prefix, _BIAS, "biases"),
        *_declare(prefix, "{}_weights", "weights", ["projection"], optional=True),
        *_declare(prefix, "{}_bias", "biases", ["projection"], optional=True),
    ]


def state_operands(prefix: str = "") -> list[Operand]:
    return [
        *_declare(prefix, "{}_state", "hidden", ["output"]),
        *_declare(prefix, "{}_state", "cell", ["cell"]),
    ]


def aux_operands(prefix: str) -> list[Operand]:
    return _declare(prefix, _AUX, "weights", optional=True)


def norm_operands(prefix: str = "") -> list[Operand]:
    return _declare(prefix, _NORM, "norms", optional=True)


@frozen_by_identity
class LstmOperands:
    """Checked against each other. Each list has one slot for each gate, or none."""

    units: int
    outputs: int
    gates: tuple[Gate, ...]
    input: list[NamedOperand]
    aux: list[NamedOperand]
    recurrent: list[NamedOperand]
    biases: list[NamedOperand]  # None where they follow a layer norm.
    projection: list[NamedOperand]  # At most one, as is its bias.
    projection_bias: list[NamedOperand]
    hidden: NamedOperand
    cell: NamedOperand

    @classmethod
    def read(cls, slots: Slots, input_type: DType) -> LstmOperands:
        types = TYPES_BY_INPUT[input_type]
        has_input_gate = slots.all_or_none(p.format("input") for p in (_INPUT, _RECURRENT, _BIAS))
        names = GATES if has_input_gate else GATES[1:]

        def group(pattern: str, gates: Sequence[str] = names) -> list[NamedOperand]:
            return slots.all_or_none(map(pattern.format, gates))

        def matrices(found: list[NamedOperand], rows: int) -> list[NamedOperand]:
            return [
                slot.require(types.weights, rows, found[-1].matrix_shape()[1]) for slot in found
            ]

        def vectors(found: list[NamedOperand], allowed: Collection[DType]) -> list[NamedOperand]:
            return [slot.require(allowed, units) for slot in found]

        units, _ = slots[_INPUT.format("output")].matrix_shape()
        projection = group("{}_weights", ["projection"])
        if projection_bias := group("{}_bias", ["projection"]):
            slots.all_or_none(["projection_bias", "projection_weights"])
        outputs = projection[0].matrix_shape()[0] if projection else units
        may_be_diagonal = outputs == units and input_type in REALS
        recurrent = group(_RECURRENT)
        for slot in recurrent:
            is_diagonal = may_be_diagonal and len(slot.tensor.shape) == 1
            slot.require(types.weights, *([units] if is_diagonal else [units, outputs]))

        peeping = [name for name in names if name != "cell"]
        peepholes = vectors(group(_PEEPHOLE, peeping), types.peepholes)
        biases, norms = vectors(group(_BIAS), types.biases), vectors(group(_NORM), types.norms)
        peephole_of = dict(zip(peeping, peepholes, strict=False))
        norm_of = dict(zip(names, zip(norms, biases, strict=False), strict=False))
        return cls(
            units,
            outputs,
            tuple(Gate(name, peephole_of.get(name), norm_of.get(name)) for name in names),
            matrices(group(_INPUT), units),
            matrices(group(_AUX), units),
            recurrent,
            [] if norms else biases,
            [slot.require(types.weights, outputs, units) for slot in projection],
            [slot.require(types.biases, outputs) for slot in projection_bias],
            slots["output_state"].require_state(types.hidden, outputs),
            slots["cell_state"].require_state(types.cell, units),
        )

    def assemble(
        self,
        arithmetic: CellArithmetic,
        input: StackedDense,
        recurrent: StackedDense | Diagonal,
        projection: StackedDense | None,
        aux: StackedDense | None = None,
    ) -> Cell:
        states = {"hidden": self.hidden, "cell": self.cell}
        maps = (input, aux, recurrent, projection)
        return Cell(self.units, self.outputs, self.gates, arithmetic, *maps, states)
