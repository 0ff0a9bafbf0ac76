"""One function under construction: its arguments, control flow and text."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from interp.jit.emit.pointers import Pointer
from interp.jit.emit.targets import Target
from interp.jit.emit.types import BOOL, F32, I32, I64, U8, Type
from interp.jit.emit.values import Index, Value


class Microkernel(ABC):
    """A native function, as a frozen dataclass of all that is fixed when it is compiled.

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
