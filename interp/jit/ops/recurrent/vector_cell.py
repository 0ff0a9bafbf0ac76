"""A cell's arithmetic on vectors of units: what the kinds share, and the float32 kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar, TypeAlias

from interp.frozen import frozen
from interp.jit.emit import F32, I32, Code, Pointer, Target, Type, Value, Variable
from interp.jit.emit.float_functions import logistic, logistic_times_tanh, tanh
from interp.kernels.fused_activation import CLAMPS
from interp.kernels.recurrent import float_curves
from interp.kernels.recurrent.real import NORM_EPSILON

Row: TypeAlias = Callable[[Value], Value]  # From a unit to the vector that starts there.


def units_at_once(element: Type, target: Target) -> int:
    """A float gate's function is one long chain, so two vectors go through it side by side.

    Not on Arm, whose registers must also hold the function's constants.
    """
    return 2 * target.lanes if element.is_float and target.is_x86 else target.lanes


def row_at(pointer: Pointer) -> Row:
    return lambda unit: (pointer + unit).load(units_at_once(pointer.element, pointer.code.target))


def total(row: Row, units: Value, element: Type) -> Value:
    code, lanes = units.code, units_at_once(element, units.code.target)
    sums = Variable(code.constant(element.vector(lanes), 0))
    for unit in code.range(0, units, lanes):
        sums.value += code.first_lanes(units - unit, lanes).select(row(unit), 0)
    return sums.value.reduce(Value.__add__)


class VectorArithmetic(ABC):
    """The counterpart of the kernels' `CellArithmetic`. Its numbers are arguments of the call."""

    lane: ClassVar[Type]

    @property
    def exposes_input_gate(self) -> bool:
        """Whether `expose` wants that gate's sums in place of the cell state."""
        return False

    @abstractmethod
    def add(self, driven: Value, fed_back: Value) -> Value: ...

    @abstractmethod
    def peep(self, gate: str, sums: Value, weights: Value, cell: Value) -> Value: ...

    @abstractmethod
    def normalize(self, code: Code, gate: str, sums: Row, weights: Row, bias: Row) -> Row: ...

    @abstractmethod
    def activate(self, sums: Value) -> Value: ...

    @abstractmethod
    def remember(self, forget: Value, cell: Value, admit: Value | None, candidate: Value) -> Value:
        """The new cell state, from three gates' sums. With CIFG there is no `admit`."""

    @abstractmethod
    def expose(self, output: Value, cell: Value) -> Value:
        """From the output gate's sums."""


def activated(activation: str, values: Value) -> Value:
    if activation == "TANH":
        return tanh(values)
    if activation == "SIGN_BIT":
        return (values.reinterpret(I32) < 0).select(values.like(1), 0)
    return values.clamp(*CLAMPS[activation])


@frozen
class RealVectors(VectorArithmetic):
    lane: ClassVar[Type] = F32

    activation: str
    hybrid: bool  # It then rounds exactly as NumPy does, layer norm aside.

    def _multiply_add(self, left: Value, right: Value, addend: Value) -> Value:
        return left * right + addend if self.hybrid else left.multiply_add(right, addend)

    def add(self, driven: Value, fed_back: Value) -> Value:
        return driven + fed_back

    def peep(self, gate: str, sums: Value, weights: Value, cell: Value) -> Value:
        return self._multiply_add(weights, cell, sums)

    def normalize(self, code: Code, gate: str, sums: Row, weights: Row, bias: Row) -> Row:
        units = code.integer("units")
        mean = total(sums, units, F32) / units.to(F32)

        def square(unit: Value) -> Value:
            centred = sums(unit) - mean
            return centred * centred

        factor = 1 / (total(square, units, F32) / units.to(F32) + NORM_EPSILON).apply("sqrt")
        return lambda unit: ((sums(unit) - mean) * factor).multiply_add(weights(unit), bias(unit))

    def _logistic(self, sums: Value) -> Value:
        if not self.hybrid:
            return logistic(sums)
        half = sums.clamp(*float_curves.LOGISTIC_RANGE) * 0.5
        exponent = (half * float_curves.LOG2_E + 0.5).apply("floor")
        power = ((exponent.to(I32) + 127) << 23).reinterpret(F32)
        root: Value = float_curves.exp_over_power(half, exponent) * power
        odds = root * root
        return odds / (odds + 1)

    def activate(self, sums: Value) -> Value:
        if self.hybrid and self.activation == "TANH":
            result: Value = float_curves.tanh_in_range(sums.clamp(*float_curves.TANH_RANGE))
            return result
        return activated(self.activation, sums)

    def _gated(self, gate: Value, sums: Value) -> Value:
        if self.activation == "TANH" and not self.hybrid:
            return logistic_times_tanh(gate, sums)
        return self._logistic(gate) * self.activate(sums)

    def remember(self, forget: Value, cell: Value, admit: Value | None, candidate: Value) -> Value:
        code, kept = cell.code, self._logistic(forget)
        if admit is None:
            added = (1 - kept) * self.activate(candidate)
        else:
            added = self._gated(admit, candidate)
        cell = self._multiply_add(kept, cell, added)
        if code.has("cell_high"):
            return cell.clamp(code.real("cell_low"), code.real("cell_high"))
        return cell

    def expose(self, output: Value, cell: Value) -> Value:
        return self._gated(output, cell)
