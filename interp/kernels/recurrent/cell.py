"""One time step of an RNN or an LSTM, whatever its arithmetic."""

from collections.abc import Callable, Mapping, Sequence
from typing import Protocol, TypeAlias

from interp.frozen import frozen_by_identity
from interp.graph import Array
from interp.kernels.recurrent.linear import Diagonal, StackedDense
from interp.kernels.recurrent.named_operands import NamedOperand, Operands

Signals: TypeAlias = dict[str, Array]
"""A step's "hidden" state, and for an LSTM its "cell" state and gates: each is [batch, width]."""


@frozen_by_identity
class Gate:
    name: str  # An LSTM's are input (which it may lack), forget, cell and output.
    peephole: NamedOperand | None = None
    # The layer norm's weights, and the bias that follows.
    norm: tuple[NamedOperand, NamedOperand] | None = None


class CellArithmetic(Protocol):
    """The operations that the equations are written in. All but `add` work on one gate."""

    def widen(self, state: Array) -> Array:
        """A state in the type that is computed in."""

    def add(self, driven: Array, fed_back: Array) -> Array:
        """The sums of all gates, from the input's share and the hidden state's."""

    def peep(self, gate: Gate, sums: Array, cell: Array, operands: Operands) -> Array:
        """sums + peephole weights * cell."""

    def normalize(self, gate: Gate, sums: Array, operands: Operands) -> Array:
        """(sums - mean) / deviation * weights + bias."""

    def logistic(self, sums: Array) -> Array: ...

    def activate(self, sums: Array) -> Array: ...

    def complement(self, gate: Array) -> Array:
        """1 - gate."""

    def remember(self, forget: Array, cell: Array, admit: Array, candidate: Array) -> Array:
        """clip(forget * cell + admit * candidate)."""

    def expose(self, output: Array, cell: Array, admit: Array) -> Array:
        """output * activate(cell). Only `FixedPointArithmetic` has a use for `admit`."""


def lstm_step(
    arithmetic: CellArithmetic, gates: Sequence[Gate], sums: Array, cell: Array, operands: Operands
) -> Signals:
    """From the gates' weighted sums, side by side, to the hidden state before any projection."""
    units = cell.shape[1]
    places = {gate.name: (gate, position * units) for position, gate in enumerate(gates)}

    def finish(name: str, seen: Array) -> Array:
        gate, start = places[name]
        values = sums[:, start : start + units]
        if gate.peephole:
            values = arithmetic.peep(gate, values, seen, operands)
        return arithmetic.normalize(gate, values, operands) if gate.norm else values

    forget = arithmetic.logistic(finish("forget", cell))
    if "input" in places:
        admit = arithmetic.logistic(finish("input", cell))
    else:
        admit = arithmetic.complement(forget)
    candidate = arithmetic.activate(finish("cell", cell))
    cell = arithmetic.remember(forget, cell, admit, candidate)
    output = arithmetic.logistic(finish("output", cell))
    return {
        "input_gate": admit,
        "forget_gate": forget,
        "cell_gate": candidate,
        "output_gate": output,
        "cell": cell,
        "hidden": arithmetic.expose(output, cell, admit),
    }


@frozen_by_identity
class Cell:
    """An RNN has one gate, whose activation is its hidden state, and no cell state."""

    units: int
    outputs: int  # The hidden state's width: `units`, unless there is a projection.
    gates: tuple[Gate, ...]
    arithmetic: CellArithmetic
    input: StackedDense  # With the biases, unless they follow a layer norm.
    aux: StackedDense | None
    recurrent: StackedDense | Diagonal
    projection: StackedDense | None
    states: Mapping[str, NamedOperand]  # "hidden", and for an LSTM "cell".

    @property
    def multiply_adds(self) -> int:
        """For one step of one sequence."""
        maps = (self.input, self.aux, self.recurrent, self.projection)
        return sum(linear.size for linear in maps if linear)

    def width(self, signal: str) -> int:
        return self.outputs if signal == "hidden" else self.units

    def bind(self, operands: Operands) -> Callable[[Array, Signals], Signals]:
        """A function from the inputs' share of the sums, and one step's signals, to the next's."""
        arithmetic, feed_back = self.arithmetic, self.recurrent.bind(operands)
        project = self.projection.bind(operands) if self.projection else None

        def advance(driven: Array, previous: Signals) -> Signals:
            sums = arithmetic.add(driven, feed_back(previous["hidden"]))
            if "cell" not in previous:
                return {"hidden": arithmetic.activate(sums)}
            signals = lstm_step(arithmetic, self.gates, sums, previous["cell"], operands)
            if project:
                signals["hidden"] = project(signals["hidden"])
            return signals

        return advance
