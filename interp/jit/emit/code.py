"""One function under construction, and the values and pointers in it, which refer to each other.

Python numbers, and scalars beside vectors, are broadcast.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeAlias

from interp.frozen import Frozen
from interp.jit.emit.targets import Target
from interp.jit.emit.types import BOOL, F32, I16, I32, I64, U8, Type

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

    def halved(self, combine: Callable[[Value, Value], Value], lanes: int) -> Value:
        """Fold a power-of-two number of lanes by halves, until so many are left."""
        value = self
        while (half := value.type.lanes // 2) >= lanes:
            value = combine(value.shuffle(range(half)), value.shuffle(range(half, 2 * half)))
        return value

    def reduce(self, combine: Callable[[Value, Value], Value]) -> Value:
        return self.halved(combine, 1).lane(0)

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


class Pointer:
    """A typed address. Offsets count elements, and nothing needs to be aligned."""

    __slots__ = ("code", "element", "name")

    def __init__(self, code: Code, element: Type, name: str) -> None:
        self.code, self.element, self.name = code, element, name

    def __str__(self) -> str:
        return f"ptr {self.name}"

    @classmethod
    def at(cls, address: Value, element: Type) -> Pointer:
        return cls(address.code, element, address.code.assign(f"inttoptr {address} to ptr"))

    @property
    def address(self) -> Value:
        return self.code.instruction(I64, f"ptrtoint {self} to i64")

    def cast(self, element: Type) -> Pointer:
        return Pointer(self.code, element, self.name)

    def pinned(self) -> Pointer:
        """The same address as a new value. LLVM may spill a long-lived one even in a hot loop."""
        text = f'call ptr asm sideeffect "", "=r,0"({self}) nounwind'
        return Pointer(self.code, self.element, self.code.assign(text))

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        text = f"getelementptr {self.element}, {self}, {self.code.index(offset)}"
        return Pointer(self.code, self.element, self.code.assign(text))

    def __getitem__(self, offset: Index) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Value | float) -> None:
        typed = value if isinstance(value, Value) else self.code.constant(self.element, value)
        (self + offset).store(typed)

    def load(self, lanes: int = 0) -> Value:
        """A scalar or a vector. Every buffer has slack, so a vector may run past its end."""
        type = self.element.vector(lanes)
        return self.code.instruction(type, f"load {type}, {self}, align 1")

    def store(self, value: Value, count: Index | None = None) -> None:
        """Store a value, or only its first `count` lanes (which may be below 0, or above all)."""
        assert value.type.bits == self.element.bits, f"{value.type} stored as {self.element}"
        code, lanes = self.code, value.type.lanes
        if count is None or (isinstance(count, int) and count >= lanes):
            code.write(f"store {value}, {self}, align 1")
        elif code.target.has_masks or isinstance(count, Value):
            self.store_rows([0], [[value]], count)
        elif count > 0:
            self.store(value.shuffle(range(count)))

    def store_rows(
        self,
        offsets: Sequence[Index],
        rows: Sequence[Sequence[Value]],
        count: Index,
        finish: Callable[[int, int, Value], Value] = lambda row, position, value: value,
    ) -> None:
        """Store the first `count` lanes of each row, whose vectors go end to end at its offset.

        Each vector goes through `finish` just before it is stored: an unbroken run of stores holds
        up the multipliers, and one with other work in between does not.
        """
        code, lanes = self.code, rows[0][0].type.lanes
        places, width = [self + offset for offset in offsets], len(rows[0]) * lanes
        count = code.index(count)

        def finished(places: Sequence[Pointer]) -> Iterator[tuple[Pointer, int, Value]]:
            for number, (place, row) in enumerate(zip(places, rows, strict=True)):
                for position, value in enumerate(row):
                    yield place + position * lanes, position, finish(number, position, value)

        def store_whole(places: Sequence[Pointer]) -> None:
            for place, _, value in finished(places):
                place.store(value.pinned() if len(rows) > 1 else value)

        def store_in_pieces() -> None:
            spilled = code.local(self.element, len(rows) * width)
            copies = [spilled + n * width for n in range(len(rows))]
            store_whole(copies)
            left = count.max(0)
            for piece in (1 << bit for bit in range((width - 1).bit_length())):
                with code.when((left & piece).differs(0)):
                    done = left & -2 * piece
                    for place, copy in zip(places, copies, strict=True):
                        (place + done).store((copy + done).load(piece))

        if not code.target.has_masks:
            code.rarely(count < width, store_in_pieces, lambda: store_whole(places))
            return
        masks = [code.first_lanes(count - start, lanes) for start in range(0, width, lanes)]
        for place, position, value in finished(places):
            operands = value, place, code.constant(I32, 1), masks[position]
            code.call_void(f"llvm.masked.store.{value.type.suffix}.p0", *operands)

    def gather(self, offsets: Value, element: Type | None = None) -> Value:
        """The elements at a vector of offsets, all in range. A wider `element` reads further."""
        code, lanes = self.code, offsets.type.lanes
        type = (element or self.element).vector(lanes)
        addresses = code.assign(f"getelementptr {self.element}, {self}, {offsets}")
        return code.call(
            f"llvm.masked.gather.{type.suffix}.v{lanes}p0",
            type,
            f"<{lanes} x ptr> {addresses}",
            code.constant(I32, 1),
            code.constant(BOOL.vector(lanes), 1),
            code.constant(type, 0),
        )

    def copy_from(self, source: Pointer, count: Index) -> None:
        """Copy `count` elements with the C library's memmove: best for long runs."""
        size = self.code.index(count * self.element.size)
        self.code.call_void("llvm.memmove.p0.p0.i64", self, source, size, "i1 false")

    def prefetch(self) -> None:
        self.code.call_void("llvm.prefetch.p0", self, "i32 0", "i32 3", "i32 1")


class Microkernel(Frozen):
    """A native function. Its fields are all that is fixed when it is compiled.

    Its `repr` keys the object cache, so fields are numbers, types, enums, fixed words and tuples
    or dataclasses of those: never arrays, addresses or text from a model. Whatever varies with
    batch or time is an argument. A kernel handles work items `code.begin` to `code.end`.
    """

    @abstractmethod
    def emit(self, code: Code) -> None: ...


class Variable:
    """A value that changes inside loops or branches. It ends up in a register."""

    def __init__(self, initial: Value) -> None:
        self._code, self._type = initial.code, initial.type
        self._slot = initial.code.stack_slot(str(initial.type))
        self.value = initial

    @property
    def value(self) -> Value:
        return self._code.instruction(self._type, f"load {self._type}, ptr {self._slot}")

    @value.setter
    def value(self, new: Value) -> None:
        self.assign(new)

    def assign(self, new: Value) -> None:
        assert str(new.type) == str(self._type), f"{new.type} assigned to {self._type}"
        self._code.write(f"store {new}, ptr {self._slot}")


class Code:
    def __init__(self, target: Target, argument_names: Sequence[str]) -> None:
        self.target = target
        self.begin, self.end = Value(self, I64, "%begin"), Value(self, I64, "%end")
        self.scratch = Pointer(self, U8, "%scratch")  # The running thread's own memory.
        self._names = list(argument_names)
        self._inlined: Mapping[str, Index | Pointer | str] | None = None  # Hiding the call's own.
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._declarations: dict[str, str] = {}
        self._count = 0

    def has(self, name: str) -> bool:
        return name in (self._names if self._inlined is None else self._inlined)

    def integer(self, name: str, type: Type = I64) -> Value:
        """The argument that the call passed by this name."""
        given = name if self._inlined is None else self._inlined[name]
        if not isinstance(given, str):
            return (given.address if isinstance(given, Pointer) else self.index(given)).to(type)
        slot = Pointer(self, I64, "%arguments") + self._names.index(given)
        return self.instruction(I64, f"load i64, {slot}, !invariant.load !0").to(type)

    def real(self, name: str) -> Value:
        return self.integer(name, I32).reinterpret(F32)

    def number(self, name: str, type: Type) -> Value:
        return self.real(name).to(type) if type.is_float else self.integer(name, type)

    def pointer(self, name: str, element: Type) -> Pointer:
        return Pointer.at(self.integer(name), element)

    def prefixed(self, prefix: str) -> dict[str, str]:
        """For `given`: the call's arguments whose names begin so, by the rest of their names."""
        return {name.removeprefix(prefix): name for name in self._names if name.startswith(prefix)}

    def inline(
        self,
        kernel: Microkernel,
        begin: Index,
        end: Index,
        arguments: Mapping[str, Index | Pointer],
    ) -> None:
        """Write another kernel's work on these items here. A real argument is given as its bits."""
        outer = self.begin, self.end
        self.begin, self.end = self.index(begin), self.index(end)
        with self.given(arguments):
            kernel.emit(self)
        self.begin, self.end = outer

    @contextmanager
    def given(self, arguments: Mapping[str, Index | Pointer | str]) -> Iterator[None]:
        """Meanwhile these stand in for the call's arguments. A string names one of those."""
        outer, self._inlined = self._inlined, arguments
        yield
        self._inlined = outer

    def constant(self, type: Type, number: float) -> Value:
        return Value(self, type, type.literal(number))

    def undefined(self, type: Type) -> Value:
        return Value(self, type, "undef")

    def constants(self, element: Type, numbers: Sequence[float]) -> Value:
        listed = ", ".join(f"{element} {element.literal(number)}" for number in numbers)
        return Value(self, element.vector(len(numbers)), f"<{listed}>")

    def index(self, index: Index) -> Value:
        return index.to(I64) if isinstance(index, Value) else self.constant(I64, index)

    def first_lanes(self, count: Index, lanes: int) -> Value:
        """A mask of the lanes below `count`."""
        if self.target.has_masks and lanes in (8, 16, 32, 64):
            shift = self.index(count).clamp(0, lanes)
            bits = (shift < 64).select(~(-1 << (shift & 63)), -1).to(Type("u", lanes))
            return bits.reinterpret(BOOL)
        bounded = self.index(count).clamp(0, lanes).to(I32)
        return self.constants(I32, range(lanes)) < bounded

    def local(self, element: Type, count: int) -> Pointer:
        """A small array on the stack: some hundreds of bytes at most. Use `scratch` for more."""
        return Pointer(self, element, self.stack_slot(f"[{count} x {element}], align 64"))

    def range(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Value]:
        """A native loop: the Python body runs once, to write it. The step must be positive."""
        start, stop = (0, start) if stop is None else (start, stop)
        counter = Variable(self.index(start))
        body, after = self._label(), self._label()
        self._branch(counter.value < stop, body, after)
        self._place(body)
        current = counter.value
        yield current
        counter.value = following = self.instruction(
            I64, f"add nsw {current}, {self.index(step).name}"
        )
        self._branch(following < stop, body, after)
        self._place(after)

    def items(self) -> Iterator[Value]:
        return self.range(self.begin, self.end)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        top = self._label()
        self.write(f"br label %{top}")
        self._place(top)
        with self.when(condition()):
            yield
            self.write(f"br label %{top}")
            self._place(self._label())

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        body, after = self._label(), self._label()
        self._branch(condition, body, after)
        self._place(body)
        yield
        self.write(f"br label %{after}")
        self._place(after)

    def rarely(
        self,
        condition: Value,
        then: Callable[[], None],
        otherwise: Callable[[], None] | None = None,
    ) -> None:
        """A branch whose first arm is laid out of the way."""
        rare, usual, after = self._label(), self._label(), self._label()
        weights = '!{!"branch_weights", i32 1, i32 1000}'
        self.write(f"br {condition}, label %{rare}, label %{usual}, !prof {weights}")
        for label, arm in ((rare, then), (usual, otherwise)):
            self._place(label)
            if arm:
                arm()
            self.write(f"br label %{after}")
        self._place(after)

    def finish(self, status: Index) -> None:
        self.write(f"ret {self.index(status)}")
        self._place(self._label())

    def signal_if(self, condition: Value) -> None:
        """Stop here and take the call's `on_signal` exit: a failed check, or a branch."""
        with self.when(condition):
            self.finish(1)

    def call(self, function: str, result: Type, *arguments: Value | Pointer | str) -> Value:
        return self.instruction(result, self._call_text(function, str(result), arguments))

    def call_void(self, function: str, *arguments: Value | Pointer | str) -> None:
        self.write(self._call_text(function, "void", arguments))

    def _call_text(self, function: str, result: str, arguments: Sequence[object]) -> str:
        types = (
            str(a.type) if isinstance(a, Value) else str(a).rpartition(" ")[0] for a in arguments
        )
        self._declarations[function] = f"declare {result} @{function}({', '.join(types)})"
        return f"call {result} @{function}({', '.join(map(str, arguments))})"

    def write(self, line: str) -> None:
        self._lines.append(line)

    def assign(self, text: str) -> str:
        name = f"%{self._label()}"
        self._lines.append(f"{name} = {text}")
        return name

    def instruction(self, type: Type, text: str) -> Value:
        return Value(self, type, self.assign(text))

    def stack_slot(self, type: str) -> str:
        name = f"%{self._label()}"
        self._entry.append(f"{name} = alloca {type}")
        return name

    def _label(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def _place(self, label: str) -> None:
        self.write(f"{label}:")

    def _branch(self, condition: Value, if_true: str, if_false: str) -> None:
        self.write(f"br {condition}, label %{if_true}, label %{if_false}")

    def module(self, symbol: str) -> str:
        width = 8 * self.target.vector_bytes
        return "\n".join(
            [
                f"define i64 @{symbol}(ptr noalias %arguments, i64 %begin, i64 %end, ptr %scratch)",
                f'nounwind "min-legal-vector-width"="{width}" "prefer-vector-width"="{width}"',
                # LLVM's model of Zen schedules once more at the end, and undoes what is `pinned`.
                '"tune-cpu"="generic"' * self.target.cpu.startswith("znver"),
                '"no-stack-arg-probe" {',
                *self._entry,
                *self._lines,
                "ret i64 0",
                "}",
                *self._declarations.values(),
                "!0 = !{}",
            ]
        )
