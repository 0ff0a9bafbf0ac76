"""Values in registers. Python numbers, and scalars beside vectors, are broadcast."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeAlias

from interp.jit.emit.types import BOOL, I16, I32, Type

if TYPE_CHECKING:
    from interp.jit.emit.code import Code

Operand: TypeAlias = "Value | float"
Index: TypeAlias = "Value | int"
_Method: TypeAlias = "Callable[[Value, Operand], Value]"


def _arithmetic(signed: str, unsigned: str = "", real: str = "") -> tuple[_Method, _Method]:
    def apply(left: Value, right: Value) -> Value:
        name = {"f": real, "i": signed}.get(left.type.kind, unsigned or signed)
        assert name, f"the operator does not apply to {left.type}"
        return left.code.instruction(left.type, f"{name} {left}, {right.name}")

    return lambda a, b: apply(*a.paired(b)), lambda a, b: apply(*reversed(a.paired(b)))


def _comparison(predicate: str) -> _Method:
    def compare(self: Value, other: Operand) -> Value:
        left, right = self.paired(other)
        if left.type.is_float:
            name = "fcmp une" if predicate == "ne" else f"fcmp o{predicate}"
        else:
            sign = "" if predicate in ("eq", "ne") else "us"[left.type.kind == "i"]
            name = f"icmp {sign}{predicate}"
        return self.code.instruction(BOOL.vector(left.type.lanes), f"{name} {left}, {right.name}")

    return compare


class Value:
    """Integers wrap around. `//` and `%` truncate as in C, and must never divide by zero."""

    __slots__ = ("code", "name", "type")

    def __init__(self, code: Code, type: Type, name: str) -> None:
        self.code, self.type, self.name = code, type, name

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def __bool__(self) -> bool:
        raise TypeError("a Value is not known until the code runs: use Code.when or select")

    __add__, __radd__ = _arithmetic("add", real="fadd")
    __sub__, __rsub__ = _arithmetic("sub", real="fsub")
    __mul__, __rmul__ = _arithmetic("mul", real="fmul")
    __truediv__, __rtruediv__ = _arithmetic("", real="fdiv")
    __floordiv__, __rfloordiv__ = _arithmetic("sdiv", "udiv")
    __mod__, __rmod__ = _arithmetic("srem", "urem")
    __and__, __rand__ = _arithmetic("and")
    __or__, __ror__ = _arithmetic("or")
    __xor__, __rxor__ = _arithmetic("xor")
    __lshift__, __rlshift__ = _arithmetic("shl")
    __rshift__, __rrshift__ = _arithmetic("ashr", "lshr")
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _comparison("gt"), _comparison("ge")
    equals, differs = _comparison("eq"), _comparison("ne")

    def __neg__(self) -> Value:
        return self.code.instruction(self.type, f"fneg {self}") if self.type.is_float else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.apply("fabs") if self.type.is_float else (self < 0).select(-self, self)

    def like(self, other: Operand) -> Value:
        """`other` with this value's type and lanes."""
        if not isinstance(other, Value):
            return self.code.constant(self.type, other)
        assert other.type.bits == self.type.bits and other.type.is_float == self.type.is_float, (
            f"{other.type} does not go with {self.type}"
        )
        return other.splat(self.type.lanes)

    def paired(self, other: Operand) -> tuple[Value, Value]:
        left = self.splat(other.type.lanes) if isinstance(other, Value) else self
        return left, left.like(other)

    def apply(self, intrinsic: str, *others: Operand) -> Value:
        """An LLVM intrinsic whose operands and result share a type, such as sqrt or floor."""
        operands = (self, *map(self.like, others))
        return self.code.call(f"llvm.{intrinsic}.{self.type.suffix}", self.type, *operands)

    def select(self, if_true: Operand, if_false: Operand) -> Value:
        """Choose by this condition. At least one choice must be a Value."""
        typed = if_true if isinstance(if_true, Value) else if_false
        assert isinstance(typed, Value)
        typed = typed.splat(self.type.lanes).paired(if_false)[0]
        choices = f"{typed.like(if_true)}, {typed.like(if_false)}"
        return self.code.instruction(typed.type, f"select {self}, {choices}")

    def max(self, other: Operand) -> Value:
        """A NaN in `self` stays; one in `other` is ignored. Likewise `min`."""
        left, right = self.paired(other)
        return (right > left).select(right, left)

    def min(self, other: Operand) -> Value:
        left, right = self.paired(other)
        return (right < left).select(right, left)

    def clamp(self, low: Operand, high: Operand) -> Value:
        return self.max(low).min(high)

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        """self * factor + addend, rounded once where the target can."""
        left = self.paired(factor)[0].paired(addend)[0]
        fused = left.type.is_float and self.code.target.has_fma
        return left.apply("fma", factor, addend) if fused else left * factor + addend

    def to(self, element: Type) -> Value:
        """Convert as C does. A float that does not fit gives an arbitrary integer."""
        old, new = self.type, element.vector(self.type.lanes)
        if new.kind == "b":
            return self.differs(0)
        if old.is_float and not new.is_float:
            whole = self._cast("fptosi" if new.kind == "i" else "fptoui", new)
            return self.code.instruction(new, f"freeze {whole}")
        if new.is_float and not old.is_float:
            return self._cast("sitofp" if old.kind == "i" else "uitofp", new)
        if old.bits == new.bits:
            return Value(self.code, new, self.name)
        if old.bits > new.bits:
            return self._cast("fptrunc" if old.is_float else "trunc", new)
        return self._cast({"f": "fpext", "i": "sext"}.get(old.kind, "zext"), new)

    def reinterpret(self, element: Type) -> Value:
        """The same bits as elements of another type; the lane count follows."""
        lanes = max(self.type.lanes, 1) * self.type.bits // element.bits
        return self._cast("bitcast", element.vector(lanes if self.type.lanes or lanes > 1 else 0))

    def _cast(self, name: str, type: Type) -> Value:
        return self.code.instruction(type, f"{name} {self} to {type}")

    def splat(self, lanes: int) -> Value:
        """A scalar repeated; a vector is left as it is."""
        if self.type.lanes or not lanes:
            return self
        single = self.code.constant(self.type.vector(1), 0).with_lane(0, self)
        return single.shuffle([0] * lanes)

    def lane(self, index: Index) -> Value:
        position = self.code.index(index)
        return self.code.instruction(self.type.scalar, f"extractelement {self}, {position}")

    def with_lane(self, index: Index, value: Value) -> Value:
        position = self.code.index(index)
        return self.code.instruction(self.type, f"insertelement {self}, {value}, {position}")

    def shuffle(self, picks: Iterable[int | None], other: Value | None = None) -> Value:
        """Pick lanes of `self` followed by `other`. None leaves a lane arbitrary."""
        listed = [f"i32 {'undef' if pick is None else pick}" for pick in picks]
        second = self if other is None else other
        mask = f"{I32.vector(len(listed))} <{', '.join(listed)}>"
        text = f"shufflevector {self}, {second}, {mask}"
        return self.code.instruction(self.type.vector(len(listed)), text)

    def opaque(self) -> Value:
        """The same vector, but LLVM may not merge what comes after with what came before."""
        return self._through_assembly("asm", "memory(none)")

    def pinned(self) -> Value:
        """The same vector, worked out by this point, and before any load that comes later.

        LLVM would otherwise start a long run of loads early, and then spill what they gave.
        """
        return self._through_assembly("asm sideeffect", "")

    def _through_assembly(self, kind: str, attributes: str) -> Value:
        target, size = self.code.target, self.type.lanes * self.type.size
        if size not in (16, max(target.vector_bytes // 2, 16), target.vector_bytes):
            return self
        register = "v" if target.is_x86 else "w"
        text = f'call {self.type} {kind} "", "={register},0"({self}) nounwind {attributes}'
        return self.code.instruction(self.type, text)

    def joined(self, other: Value) -> Value:
        return self.shuffle(range(2 * self.type.lanes), other)

    def reduce(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Fold a power-of-two number of lanes by halves, to a scalar."""
        value = self
        while (half := value.type.lanes // 2) > 0:
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value.lane(0)

    def bit_mask(self) -> Value:
        """A vector of conditions as one unsigned number, with lane 0 in the lowest bit."""
        return self._cast("bitcast", Type("u", self.type.lanes))

    def trailing_zeros(self) -> Value:
        return self.code.call(f"llvm.cttz.{self.type.suffix}", self.type, self, "i1 false")

    def any(self) -> Value:
        return self.bit_mask().differs(0)

    def round_half_away(self) -> Value:
        """Float32 lanes to the nearest int32, ties away from zero. They must fit."""
        return (self + self.like(0.5 - 2**-25).apply("copysign", self)).to(I32)

    def round_to_int32(self) -> Value:
        """Float32 lanes to the nearest int32, ties to even. They must fit."""
        x86_names = {4: "sse2.cvtps2dq", 8: "avx.cvt.ps2dq.256", 16: "avx512.mask.cvtps2dq.512"}
        target, lanes = self.code.target, self.type.lanes
        if not target.is_x86 or lanes not in x86_names or lanes > target.lanes:
            return self.apply("roundeven").to(I32)
        # LLVM would round and convert in two instructions.
        result, constant = I32.vector(lanes), self.code.constant
        unmasked = (constant(result, 0), constant(I16, -1), constant(I32, 4))
        extra = unmasked if lanes == 16 else ()
        return self.code.call(f"llvm.x86.{x86_names[lanes]}", result, self, *extra)
