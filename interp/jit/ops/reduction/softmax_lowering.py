"""Softmax and the L2 norm. Each item is a row, whose powers wait in scratch memory."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Callable
from math import inf

import numpy as np

from interp.arithmetic.transcendental import WORD32
from interp.graph import DType
from interp.jit.emit import (
    F32,
    I16,
    I32,
    I64,
    U8,
    U32,
    U64,
    Code,
    Microkernel,
    Pointer,
    Type,
    Value,
    Variable,
)
from interp.jit.emit import float_functions as real
from interp.jit.emit.rows import fold, fold_row, lanes_for, store_ahead
from interp.jit.native.schedule import Argument
from interp.jit.ops.elementwise.operations import Numbers, Term
from interp.jit.ops.elementwise.translation import stored_arguments, term
from interp.jit.scope import Scope, lowering
from interp.kernels.reductions.normalization import LEAST_NORM, L2Normalize
from interp.kernels.reductions.softmax import (
    SUM_BITS,
    FixedPointSoftmax,
    FloatTableSoftmax,
    Int16Softmax,
    Softmax,
)
from interp.plan.nodes import PlanNode

_AtOffset = Callable[[Value], Value]


class RowKernel(Microkernel):
    input: Type
    output: Type
    lanes: int

    @abstractmethod
    def row(self, values: Pointer, count: Value) -> _AtOffset:
        """Measure a row, and give its results by offset."""

    def emit(self, code: Code) -> None:
        count = code.integer("count")
        input, output = code.pointer("input", self.input), code.pointer("output", self.output)
        for start in code.range(code.begin * count, code.end * count, count):
            results = self.row(input + start, count)
            for offset in code.range(0, count, self.lanes):
                room = code.end * count - start - offset
                store_ahead(output + start + offset, results(offset).to(self.output), room)

    def below_top(self, values: Pointer, count: Value) -> _AtOffset:
        """Each element minus the greatest."""
        type, least = (F32, -inf) if self.input.is_float else (I32, -(2**31))
        start = values.code.constant(type.vector(self.lanes), least)
        top = fold_row(values, count, start, Value.max).splat(self.lanes)
        return lambda offset: (values + offset).load(self.lanes).to(type) - top

    def keep_powers(self, count: Value, type: Type, power: _AtOffset) -> tuple[_AtOffset, Pointer]:
        code, kept = count.code, count.code.scratch.cast(type)
        for offset in code.range(0, count, self.lanes):
            (kept + offset).store(power(offset))
        return lambda offset: (kept + offset).load(self.lanes), kept

    def total(self, count: Value, type: Type, terms: _AtOffset) -> Value:
        return fold(count, count.code.constant(type.vector(self.lanes), 0), operator.add, terms)

    def tabled_powers(self, values: Pointer, count: Value, type: Type) -> tuple[_AtOffset, Pointer]:
        table, below = values.code.pointer("powers", type), self.below_top(values, count)
        return self.keep_powers(count, type, lambda offset: _look_up(table, -below(offset)))


def _look_up(table: Pointer, indices: Value) -> Value:
    """In a table of 256 words. With AVX-512, permuting 32 words at a time beats a gather."""
    code = table.code
    if not code.target.has_masks or indices.type.lanes != 16:
        return table.gather(indices & 255)
    parts = [(table.cast(I32) + start).load(16) for start in range(0, 256, 16)]
    picks = [
        code.call("llvm.x86.avx512.vpermi2var.d.512", indices.type, first, indices, second)
        for first, second in zip(parts[::2], parts[1::2], strict=True)
    ]
    for bit in (32, 64, 128):
        is_low = (indices & bit).equals(0)
        picks = [is_low.select(*pair) for pair in zip(picks[::2], picks[1::2], strict=True)]
    return picks[0].reinterpret(table.element)


class FloatRows(RowKernel):
    logarithmic: bool
    negative_beta: bool

    def row(self, values: Pointer, count: Value) -> _AtOffset:
        below, beta = self.below_top(values, count), values.code.real("beta")
        exponential = real.exp if self.negative_beta else real.exp_nonpositive
        powers, _ = self.keep_powers(count, F32, lambda at: exponential(below(at) * beta))
        total = self.total(count, F32, powers)
        if self.logarithmic:
            logarithm = real.log(total.splat(4)).lane(0)
            return lambda offset: below(offset) * beta - logarithm
        inverse = (1.0 / total).splat(self.lanes)
        return lambda offset: powers(offset) * inverse


class L2Rows(RowKernel):
    def row(self, values: Pointer, count: Value) -> _AtOffset:
        def at(offset: Value) -> Value:
            return (values + offset).load(self.lanes)

        norm = self.total(count, F32, lambda offset: at(offset) * at(offset)).apply("sqrt")
        inverse = (1.0 / norm.max(LEAST_NORM)).splat(self.lanes)
        return lambda offset: at(offset) * inverse


def _leading_zeros(positive: Value) -> Value:
    """Of an int64 that fits 32 bits, counted in 32."""
    return positive.code.call("llvm.ctlz.i64", I64, positive, "i1 false") - 32


def _high_multiply(left: Value, right: Value | int) -> Value:
    return (left * right + 2**30) >> 31


def _one_over_one_plus(fraction: Value) -> Value:
    """As in arithmetic/float_functions.py, where only the last step can saturate."""
    constant, half_sum = WORD32.constant, (fraction + 2**31) >> 1
    estimate = _high_multiply(half_sum, constant(-32 / 17, 2)) + constant(48 / 17, 2)
    for _ in range(3):
        error = constant(1, 2) - _high_multiply(half_sum, estimate)
        estimate += _high_multiply(estimate, error) << 2
    return (estimate << 1).min(WORD32.greatest)


class FixedPointRows(RowKernel):
    def row(self, values: Pointer, count: Value) -> _AtOffset:
        powers, _ = self.tabled_powers(values, count, U32)
        half = 1 << (SUM_BITS - 1)
        total = self.total(count, I64, lambda at: ((powers(at) + half) >> SUM_BITS).to(I64))
        total = total.min(WORD32.greatest)
        headroom = _leading_zeros(total)
        inverse = _one_over_one_plus((total << headroom) - 2**31).to(U32).to(I64)
        bits = SUM_BITS + 31 - self.output.bits - headroom
        # Nothing is negative, so both roundings can be made at once.
        nudge = (1 << (bits + 30)) + 2**30
        least = self.output.range[0]

        def results(offset: Value) -> Value:
            steps = (powers(offset).to(I64) * inverse + nudge).to(U64) >> (bits + 31).to(U64)
            return steps.to(I32).min(2**self.output.bits - 1) + least

        return results


class FloatTableRows(RowKernel):
    def row(self, values: Pointer, count: Value) -> _AtOffset:
        code = values.code
        powers, kept = self.tabled_powers(values, count, F32)
        total = Variable(code.constant(F32, 0))
        for offset in code.range(count):
            total.value += kept[offset]
        factor, high = 1.0 / (total.value * code.real("scale")), code.real("high")

        def results(offset: Value) -> Value:
            steps = powers(offset) * factor
            if self.output == U8:
                return (steps + 0.5).min(255.0).to(I32)
            return steps.min(high).round_half_away() + code.integer("zero_point", I32)

        return results


class Int16Rows(RowKernel):
    to_exponent: Term

    def row(self, values: Pointer, count: Value) -> _AtOffset:
        code, below = values.code, self.below_top(values, count)
        to_exponent = self.to_exponent.bind(Numbers(code, self.lanes))

        def power(offset: Value) -> Value:
            return _interpolate(
                code, "exp_knots", to_exponent(below(offset)).clamp(-65535, 0) + 32767
            )

        powers, _ = self.keep_powers(count, I32, power)
        total = self.total(count, I64, lambda at: powers(at).to(I64)).min(WORD32.greatest)
        headroom = _leading_zeros(total)
        position = (((total << (headroom - 1)) + 2**13) >> 14) - 3 * 2**15
        inverse = _interpolate(code, "reciprocal_knots", position.clamp(-32768, 32767).to(I32))
        bits = (31 - headroom).to(I32)
        return lambda at: ((powers(at) * inverse + (1 << (bits - 1))) >> bits).clamp(0, 32767)


def _interpolate(code: Code, name: str, position: Value) -> Value:
    """One 32-bit read brings the knots at both ends of a segment."""
    knots, segment = code.pointer(name, I16) + 256, position >> 7
    pair = knots.gather(segment, I32) if position.type.lanes else (knots + segment).cast(I32).load()
    left, right = pair << 16 >> 16, pair >> 16
    return left + (((right - left) * (position & 127) + 64) >> 7)


def _call(
    scope: Scope,
    node: PlanNode,
    kind: Callable[..., Microkernel],
    *fields: object,
    **numbers: Argument,
) -> None:
    (input,), (output,) = node.inputs, node.outputs
    count, size = scope.shape(input)[-1], scope.size(input)
    # An int16 softmax's factors are laid out for whole vectors.
    lanes = scope.target.lanes if kind is Int16Rows else lanes_for(count, F32, scope.target)
    scope.call(
        kind(Type.of(scope.dtype(input)), Type.of(scope.dtype(output)), lanes, *fields),
        numbers,
        items=size // max(count, 1),
        work=48 * size,
        scratch=4 * (count + lanes),
        input=scope.read(input),
        output=scope.write(output),
        count=count,
    )


@lowering(Softmax)
def lower_softmax(scope: Scope, node: PlanNode, step: Softmax) -> None:
    _call(scope, node, FloatRows, step.logarithmic, step.beta < 0, beta=float(step.beta))


@lowering(L2Normalize)
def lower_l2_normalize(scope: Scope, node: PlanNode, step: L2Normalize) -> None:
    _call(scope, node, L2Rows)


@lowering(FixedPointSoftmax)
def lower_fixed_point_softmax(scope: Scope, node: PlanNode, step: FixedPointSoftmax) -> None:
    _call(scope, node, FixedPointRows, powers=scope.table(step.powers.astype(np.int32)))


@lowering(FloatTableSoftmax)
def lower_float_table_softmax(scope: Scope, node: PlanNode, step: FloatTableSoftmax) -> None:
    numbers = stored_arguments(step.output.dtype, step.output.scale, step.output.zero_point)
    _call(scope, node, FloatTableRows, powers=scope.table(step.powers), **numbers)


@lowering(Int16Softmax)
def lower_int16_softmax(scope: Scope, node: PlanNode, step: Int16Softmax) -> None:
    to_exponent, numbers = term(scope, step.to_exponent, DType.INT32)
    numbers["exp_knots"] = scope.table(step.exp_knots.astype(np.int16))
    numbers["reciprocal_knots"] = scope.table(step.reciprocal_knots.astype(np.int16))
    _call(scope, node, Int16Rows, to_exponent, **numbers)
