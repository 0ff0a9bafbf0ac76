"""Runs one cell, or one for each direction, along a batch of sequences."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

import numpy as np

from interp.errors import BrokenModelError
from interp.frozen import frozen_by_identity
from interp.graph import Array, Shape
from interp.kernels.checks import require_rank, require_same_type, require_shape
from interp.kernels.recurrent.cell import Cell, Signals
from interp.kernels.recurrent.named_operands import NamedOperand, Operands, Slots
from interp.kernels.registry import Setup
from interp.kernels.step import Context, EffectStep, Effort

_WORK_PER_STEP, _WORK_PER_GATE = 200_000, 50
_STEPS_BETWEEN_CHECKPOINTS = 64


class Layout(Enum):
    """The axes that come before the features."""

    SINGLE_STEP = ("batch",)
    TIME_MAJOR = ("time", "batch")
    BATCH_MAJOR = ("batch", "time")

    def extent(self, shape: Shape) -> Shape:
        """(time, batch)."""
        sizes = dict(zip(self.value, shape[:-1], strict=True))
        return sizes.get("time", 1), sizes["batch"]

    def time_major(self, values: Array) -> Array:
        """A [time, batch, features] view."""
        if self is Layout.SINGLE_STEP:
            return values[np.newaxis]
        return values if self is Layout.TIME_MAJOR else values.swapaxes(0, 1)


@frozen_by_identity
class Direction:
    cell: Cell
    input: NamedOperand
    aux_input: NamedOperand | None = None  # Present if the cell has weights for it.
    backward: bool = False

    def run(self, context: Context, layout: Layout, operands: Operands, output: Array) -> None:
        """Fill the [time, batch, outputs] array, and update the state."""
        cell, (time, batch, _) = self.cell, output.shape
        signals = {
            name: cell.arithmetic.widen(slot.state(operands, batch, cell.width(name)))
            for name, slot in cell.states.items()
        }
        driven, advance, history = self._drive(layout, operands), cell.bind(operands), []
        for step in reversed(range(time)) if self.backward else range(time):
            if step % _STEPS_BETWEEN_CHECKPOINTS == 0:
                context.checkpoint()
            signals = advance(driven[step], signals)
            output[step] = signals["hidden"]
            if context.record:
                history.append(signals)
        for name, slot in cell.states.items():
            slot.update(operands, signals[name])
        record(context, history, cell.states, self.backward)

    def _drive(self, layout: Layout, operands: Operands) -> Array:
        """The inputs' share of every step's sums, which needs no state: one product for all."""
        shares = []
        for slot, dense in ((self.input, self.cell.input), (self.aux_input, self.cell.aux)):
            if slot and dense:
                *steps, features = (values := layout.time_major(slot.of(operands))).shape
                sums = dense.bind(operands)(values.reshape(-1, features))
                shares.append(sums.reshape(*steps, sums.shape[1]))
        return sum(shares[1:], shares[0])


def record(
    context: Context,
    history: Sequence[Signals],
    states: Mapping[str, NamedOperand],
    backward: bool = False,
) -> None:
    """Report each signal as [time, batch, width], in the order of the input."""
    if not context.record:
        return
    series = defaultdict(list)
    for signals in reversed(history) if backward else history:
        for name, value in signals.items():
            series[name].append(value)
    for name, values in series.items():
        # Gates have the type of the cell state.
        dtype = (states.get(name) or states["cell"]).tensor.dtype
        context.record(f"{'backward' if backward else 'forward'}/{name}", dtype.cast(values))


class Layer(EffectStep):
    only_moves = False
    packs_weights = True

    layout: Layout
    directions: tuple[Direction, ...]
    merged: bool  # Whether the directions lie side by side in one output.
    parameters: tuple[NamedOperand, ...]

    def shape(self, context: Context, *operands: Array | None, **_: Any) -> list[Shape]:
        require_declared_shapes(self.parameters, operands)
        input = self.directions[0].input.of(operands)
        require_rank("input", input, len(self.layout.value) + 1)
        steps = input.shape[:-1]
        for direction in self.directions:
            cell = direction.cell
            for slot, dense in ((direction.input, cell.input), (direction.aux_input, cell.aux)):
                if slot and dense:
                    require_shape(slot.name, slot.of(operands), *steps, dense.shape[1])
        widths = [direction.cell.outputs for direction in self.directions]
        return [(*steps, width) for width in ([sum(widths)] if self.merged else widths)]

    def run(self, context: Context, *operands: Array | None, **_: Any) -> list[Array]:
        dtype = self.directions[0].input.tensor.dtype.numpy
        outputs = [np.empty(shape, dtype) for shape in self.shape(context, *operands)]
        for direction, (index, start) in zip(self.directions, self.placements(), strict=True):
            part = outputs[index][..., start : start + direction.cell.outputs]
            direction.run(context, self.layout, operands, self.layout.time_major(part))
        return outputs

    def placements(self) -> list[tuple[int, int]]:
        """For each direction, the output that it writes and its first column there."""
        second = (0, self.directions[0].cell.outputs) if self.merged else (1, 0)
        return [(0, 0), second][: len(self.directions)]

    def extent(self, operands: Operands) -> Shape:
        return self.layout.extent(self.directions[0].input.of(operands).shape)

    def state_shapes(self, *operands: Array | None, **_: Any) -> Mapping[int, Shape]:
        batch = self.extent(operands)[1]
        return {
            slot.position: (batch, direction.cell.width(name))
            for direction in self.directions
            for name, slot in direction.cell.states.items()
        }

    def takes_sequence(self, *operands: Array | None, **_: Any) -> bool:
        return self.extent(operands)[0] > 1

    def effort(self, *operands: Array | None, **_: Any) -> Effort:
        time, batch = self.extent(operands)
        cells = [direction.cell for direction in self.directions]
        gates = [len(cell.gates) * cell.units for cell in cells]
        return Effort(
            # A step takes time even when the batch is empty.
            time * max(batch, 1) * sum(cell.multiply_adds for cell in cells),
            time * (_WORK_PER_STEP * len(cells) + _WORK_PER_GATE * batch * sum(gates)),
            24 * time * batch * max(gates),
        )


def require_declared_shapes(parameters: Sequence[NamedOperand], operands: Operands) -> None:
    for slot in parameters:
        require_shape(slot.name, slot.of(operands), *slot.tensor.shape)


def sequence_layout(setup: Setup) -> Layout:
    return Layout.TIME_MAJOR if setup.option("time_major") else Layout.BATCH_MAJOR


def one_way(setup: Setup, layout: Layout, cell: Cell) -> Layer:
    slots = Slots(setup)
    return _layer(setup, layout, Direction(cell, slots["input"]))


def both_ways(setup: Setup, forward: Cell, backward: Cell) -> Layer:
    """An auxiliary input with weights feeds both cells; one without is the backward input."""
    slots = Slots(setup)
    weights = [cell.aux.weights[-1].name for cell in (forward, backward) if cell.aux]
    if weights:
        common = weights[0].partition("_")[2]
        slots.all_or_none(["fw_" + common, "bw_" + common, "aux_input"])
    input, aux_input = slots["input"], slots.get("aux_input")
    crossed, backward_input = (aux_input, input) if weights else (None, aux_input or input)
    return _layer(
        setup,
        sequence_layout(setup),
        Direction(forward, input, crossed),
        Direction(backward, backward_input, crossed, backward=True),
    )


def _layer(setup: Setup, layout: Layout, *directions: Direction) -> Layer:
    merged = bool(setup.option("merge_outputs"))
    require_outputs(setup, 1 if merged else len(directions))
    require_same_type(directions[0].input.tensor, setup.inputs.get("aux_input"), *setup.outputs)
    states = [slot for direction in directions for slot in direction.cell.states.values()]
    require_separate(setup, states)
    return Layer(layout, directions, merged, Slots(setup).parameters())


def require_outputs(setup: Setup, count: int) -> None:
    if len(setup.outputs) != count:
        raise BrokenModelError(f"it has {len(setup.outputs)} outputs, but its options need {count}")


def require_separate(setup: Setup, states: Sequence[NamedOperand]) -> None:
    """A state is updated in place, so no other operand may be the same tensor."""
    for state in states:
        if setup.node.inputs.count(setup.node.inputs[state.position]) > 1:
            raise BrokenModelError(
                f"{state.name} is a tensor that it also takes as another operand"
            )
