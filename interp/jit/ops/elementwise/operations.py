"""What one node does to vectors. Its numbers are arguments, so that nodes share machine code."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable

from interp.arithmetic.fixed_point import INT32_MAX, INT32_MIN
from interp.frozen import Frozen, frozen
from interp.jit.emit import F32, I32, I64, U8, U32, Code, Pointer, Type, Value, Variable
from interp.jit.emit.vector_requantize import Rescaler
from interp.jit.ops.elementwise.vector_functions import VECTOR_FUNCTIONS, VectorFunction


@frozen
class Numbers:
    """The arguments of a call whose names start with `prefix`, as vectors."""

    code: Code
    lanes: int
    prefix: str = ""

    def get(self, name: str, type: Type = I32) -> Value:
        return self.code.number(self.prefix + name, type).splat(self.lanes)

    def pointer(self, name: str, element: Type) -> Pointer:
        return self.code.pointer(self.prefix + name, element)

    def within(self, part: object) -> Numbers:
        return Numbers(self.code, self.lanes, f"{self.prefix}{part}_")

    def rescaling(self, rescaler: Rescaler) -> Callable[[Value], Value]:
        factors = rescaler.load(self.pointer("factors", I32), self.lanes)
        return lambda sums: rescaler.apply(sums, factors)


class Operation(Frozen):
    @abstractmethod
    def bind(self, numbers: Numbers) -> VectorFunction:
        """Load its numbers, ahead of any loop, and give the function of its operands."""


class Apply(Operation):
    name: str
    kind: str
    parameters: int = 0
    clamps: Type | None = None

    def bind(self, numbers: Numbers) -> VectorFunction:
        function = VECTOR_FUNCTIONS[self.kind][self.name]
        parameters = [numbers.get(f"parameter{n}", F32) for n in range(self.parameters)]
        if self.clamps is None:
            return lambda *operands: function(*operands, *parameters)
        low, high = numbers.get("low", self.clamps), numbers.get("high", self.clamps)
        return lambda *operands: function(*operands, *parameters).clamp(low, high)


class Convert(Operation):
    target: Type
    to_bool: bool

    def bind(self, numbers: Numbers) -> VectorFunction:
        return self._convert

    def _convert(self, x: Value) -> Value:
        x = x.to(F32) if x.type.is_float else x  # Float16 has no arithmetic of its own.
        if self.to_bool:
            return x.differs(0).to(U8)
        if self.target.is_float or not x.type.is_float:
            return x.to(self.target)
        low, high = self.target.range
        return (x < high + 1).select((x > low).select(x.to(self.target), low), high)


class ToStored(Operation):
    """x / scale, or x * factor; perhaps plus an offset; rounded, clamped, plus the zero point."""

    output: Type
    divides: bool
    to_even: bool
    offsets: bool = False

    def bind(self, numbers: Numbers) -> VectorFunction:
        scale, low, high = (numbers.get(name, F32) for name in ("scale", "low", "high"))
        zero_point = numbers.get("zero_point")
        offset = numbers.get("offset", F32) if self.offsets else None

        def apply(x: Value) -> Value:
            steps = x.to(F32) / scale if self.divides else x.to(F32) * scale
            steps = low.max(steps if offset is None else steps + offset).min(high)
            whole = steps.round_to_int32() if self.to_even else steps.round_half_away()
            return (whole + zero_point).to(self.output)

        return apply


class ToReal(Operation):
    def bind(self, numbers: Numbers) -> VectorFunction:
        scale, zero_point = numbers.get("scale", F32), numbers.get("zero_point", F32)
        return lambda x: (x.to(I32).to(F32) - zero_point) * scale


class TableLookup(Operation):
    output: Type

    def bind(self, numbers: Numbers) -> VectorFunction:
        table = numbers.pointer("table", self.output)

        def apply(x: Value) -> Value:
            return table.gather(x.to(Type("u", x.type.bits)).to(I32), U32).to(self.output)

        return apply


class Term(Operation):
    """A `Rescale` to int32: plain, through a Rescaler that shrinks, or else `wide`, in 64 bits."""

    multiplies: bool = False
    rescaler: Rescaler | None = None
    wide: bool = False
    once: bool = False

    def bind(self, numbers: Numbers) -> VectorFunction:
        zero_point = numbers.get("zero_point")
        factor = numbers.get("factor") if self.multiplies else 1

        def lift(x: Value) -> Value:
            return (x.to(I32) - zero_point) * factor

        if self.rescaler:
            rescale = numbers.rescaling(self.rescaler)
            return lambda x: rescale(lift(x))
        if not self.wide:
            return lift
        multiplier, drop = numbers.get("multiplier").to(I64), numbers.get("drop", I64)
        half, negative_tie = (1 << drop) >> 1, (drop > 0).to(I64)

        def apply(x: Value) -> Value:
            lifted = (x.to(I32) - zero_point).to(I64) * numbers.get("factor", I64)
            product = lifted.clamp(INT32_MIN, INT32_MAX) * multiplier
            if self.once:
                return (((product >> 30 + drop) + 1) >> 1).to(I32)
            high = (product + 2**30) >> 31
            return ((high + half - (negative_tie & high >> 63)) >> drop).to(I32)

        return apply


class Requantize(Operation):
    """From int32. Without a Rescaler, the scale is 2**-shift and ties go up."""

    output: Type
    rescaler: Rescaler | None

    def bind(self, numbers: Numbers) -> VectorFunction:
        zero_point, low, high = map(numbers.get, ("zero_point", "low", "high"))
        if self.rescaler:
            rescale = numbers.rescaling(self.rescaler)
            return lambda x: (rescale(x).clamp(low, high) + zero_point).to(self.output)
        shift = numbers.get("shift")
        half = (1 << shift) >> 1
        return lambda x: (((x + half) >> shift).clamp(low, high) + zero_point).to(self.output)


class OnTerms(Operation):
    name: str
    terms: tuple[Term, ...]
    result: Requantize | None

    def bind(self, numbers: Numbers) -> VectorFunction:
        terms = [term.bind(numbers.within(n)) for n, term in enumerate(self.terms)]
        finish = self.result.bind(numbers) if self.result else None

        def apply(*operands: Value) -> Value:
            rescaled = (term(operand) for term, operand in zip(terms, operands, strict=True))
            result = VECTOR_FUNCTIONS["i"][self.name](*rescaled)
            return finish(result) if finish else result

        return apply


class LinearSum(Operation):
    """(x * first + y * second + bias) >> shift, clamped: a quantised sum in few instructions.

    Where that only approximates it, results whose fraction has no bit of `clear` set lie too near
    a boundary to trust, and the vector is worked out again by the `exact` operation.
    """

    output: Type
    exact: OnTerms | None

    def bind(self, numbers: Numbers) -> VectorFunction:
        names = ("first", "second", "bias", "shift", "low", "high", "clear")
        first, second, bias, shift, low, high, clear = map(numbers.get, names)

        def apply(x: Value, y: Value) -> Value:
            total = x.to(I32) * first + (y.to(I32) * second + bias)
            result = Variable((total >> shift).clamp(low, high).to(self.output))
            if exact := self.exact:
                numbers.code.rarely(
                    (total & clear).equals(0).any(),
                    lambda: result.assign(exact.bind(numbers.within("exact"))(x, y)),
                )
            return result.value

        return apply


class TwoSlopes(Operation):
    """The quantised PRELU."""

    positive: Requantize
    negative: Requantize

    def bind(self, numbers: Numbers) -> VectorFunction:
        positive = self.positive.bind(numbers.within("positive"))
        negative = self.negative.bind(numbers.within("negative"))
        zero_point, slope_zero_point = numbers.get("zero_point"), numbers.get("slope_zero_point")

        def apply(stored: Value, slope: Value) -> Value:
            x = stored.to(I32) - zero_point
            return (x < 0).select(negative(x * (slope.to(I32) - slope_zero_point)), positive(x))

        return apply
