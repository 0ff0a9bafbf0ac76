"""The integer LSTM's arithmetic on vectors of int32, bit for bit as the kernels have it."""

from __future__ import annotations

from math import sqrt
from typing import ClassVar

from interp.arithmetic.affine import Rescale
from interp.arithmetic.transcendental import WORD16, WORD32
from interp.frozen import frozen
from interp.graph import DType
from interp.jit.emit import BOOL, I16, I32, I64, Code, Index, Type, Value
from interp.jit.ops.recurrent.vector_cell import Row, VectorArithmetic, total
from interp.kernels.recurrent.curves import GATE_BITS
from interp.kernels.recurrent.integer import NORM_BITS

_RESCALE_PARTS = ("multiplier", "shift")


def _saturated(values: Value) -> Value:
    return values.clamp(*DType.INT16.range)


def _high_multiply(left: Value, right: Index) -> Value:
    return (left.to(I64) * left.code.index(right) + 2**30) >> 31


def _shift_ties_away(values: Value, bits: Index) -> Value:
    """Rounds the magnitude, where adding a half cannot overflow."""
    unsigned = Type("u", values.type.bits)
    count = values.code.index(bits).to(unsigned)
    magnitude = ((abs(values).to(unsigned) + ((1 << count) >> 1)) >> count).to(values.type.scalar)
    return (values < 0).select(-magnitude, magnitude)


def _rescaled(values: Value, multiplier: Index, shift: Index) -> Value:
    """`multiply_rounding_twice`, for a multiplier that is not negative."""
    bits = values.code.index(shift)
    lifted = (values << bits.clamp(0, 31).to(I32)) & (bits < 32).select(bits.like(-1), 0).to(I32)
    return _shift_ties_away(_high_multiply(lifted, multiplier).to(I32), (-bits).max(0))


def _rescaled_once(values: Value, multiplier: Index, shift: Index) -> Value:
    """For a shift below zero."""
    product = values.to(I64) * values.code.index(multiplier)
    return (((product >> 30 - values.code.index(shift)) + 1) >> 1).to(I32)


def rescale_arguments(name: str, rescale: Rescale) -> dict[str, int]:
    multiplier, shift = rescale.fixed_point
    once = {f"{name}_once": 1} if rescale.once else {}
    return {f"{name}_multiplier": multiplier, f"{name}_shift": shift, **once}


def rescaled_by_argument(values: Value, name: str) -> Value:
    rescaled = _rescaled_once if values.code.has(f"{name}_once") else _rescaled
    return rescaled(values, *(values.code.integer(f"{name}_{part}") for part in _RESCALE_PARTS))


def _rescaled_product(product: Value, rescale: Rescale) -> Value:
    """Of two int16. The multiplier is nearly always a power of two, and then shifts will do."""
    multiplier, shift = rescale.fixed_point
    if rescale.once:
        return _rescaled_once(product, multiplier, shift)
    if multiplier.bit_count() != 1 or shift > 0:
        return _rescaled(product, multiplier, shift)
    bits = 32 - multiplier.bit_length()
    return _shift_ties_away((product + (1 << bits >> 1)) >> bits, -shift)


def _looked_up(table: str, values: Value) -> Value:
    return values.code.pointer(table, I16).gather(values & 0xFFFF, I32) << 16 >> 16


def _logistic(sums: Value) -> Value:
    return _looked_up("logistic_table", sums)


def _inverse_sqrt(whole: Value) -> tuple[Value, Value]:
    """`transcendental.inverse_sqrt` of an int64 scalar."""
    code, number = whole.code, whole.max(2)
    pairs = (code.call("llvm.ctlz.i64", I64, number, code.constant(BOOL, 0)) - 35) >> 1
    half = ((number << 2 * pairs.max(0) >> 2 * (-pairs).max(0) >> 1) + 1) >> 1

    def lift(value: Value, bits: int) -> Value:
        return (value << bits).clamp(*DType.INT32.range)

    estimate = code.index(WORD32.constant(1, 3))
    for _ in range(5):
        cube = lift(_high_multiply(_high_multiply(estimate, estimate), estimate), 6)
        step = _high_multiply(estimate, WORD32.constant(1.5, 3)) - _high_multiply(half, cube)
        estimate = lift(step, 3)
    shift = pairs - 11
    multiplier = _high_multiply(estimate, WORD32.constant(sqrt(0.5))) << shift.max(0)
    is_one = whole <= 1
    return is_one.select(WORD32.greatest, multiplier), is_one.select(0, shift.min(0))


@frozen
class FixedPointVectors(VectorArithmetic):
    lane: ClassVar[Type] = I32

    kept: Rescale
    admitted: Rescale
    has_cell_curve: bool

    @property
    def exposes_input_gate(self) -> bool:
        return not self.has_cell_curve

    def add(self, driven: Value, fed_back: Value) -> Value:
        return _saturated(driven + fed_back)

    def peep(self, gate: str, sums: Value, weights: Value, cell: Value) -> Value:
        share = rescaled_by_argument(weights * cell, f"{gate}_peephole")
        return _saturated(sums + share.clamp(-(2**17), 2**17))

    def normalize(self, code: Code, gate: str, sums: Row, weights: Row, bias: Row) -> Row:
        def square(unit: Value) -> Value:
            values = sums(unit)
            return (values * values).to(I64)

        units = code.integer("units")
        mean = (total(lambda unit: sums(unit).to(I64), units, I64) << NORM_BITS) // units
        mean_square = total(square, units, I64) * (4**NORM_BITS // units)
        variance = (mean_square - mean * mean) >> 2 * NORM_BITS
        least = code.integer(f"{gate}_least_variance")
        inverse_deviation = _inverse_sqrt((variance < 1).select(least, variance))

        def normalized(unit: Value) -> Value:
            normal = _rescaled((sums(unit) << NORM_BITS) - mean.to(I32), *inverse_deviation)
            weighted = _shift_ties_away(normal * weights(unit) + bias(unit), NORM_BITS)
            multiplier, shift = (code.integer(f"{gate}_norm_{part}") for part in _RESCALE_PARTS)
            return _saturated(_rescaled(weighted, multiplier, shift + GATE_BITS))

        return normalized

    def activate(self, sums: Value) -> Value:
        return _looked_up("gate_table", sums)

    def remember(self, forget: Value, cell: Value, admit: Value | None, candidate: Value) -> Value:
        forget = _logistic(forget)
        admit = WORD16.greatest - forget if admit is None else _logistic(admit)
        low, high = (cell.code.integer(f"cell_{end}", I32) for end in ("low", "high"))
        added = _rescaled_product(admit * self.activate(candidate), self.admitted)
        added = _saturated(added) if self.has_cell_curve else added << 16 >> 16
        return (_rescaled_product(forget * cell, self.kept) + added).clamp(low, high)

    def expose(self, output: Value, cell: Value) -> Value:
        zero_point, low, high = (
            cell.code.integer(f"hidden_{name}", I32) for name in ("zero_point", "low", "high")
        )
        squashed = _looked_up("cell_table", cell) if self.has_cell_curve else _logistic(cell)
        steps = rescaled_by_argument(_logistic(output) * squashed, "exposed")
        return steps.clamp(low - zero_point, high - zero_point) + zero_point
