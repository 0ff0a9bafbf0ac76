"""A list of kernel calls, jumps and returns to Python, before it has addresses."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeAlias

from numpy.typing import DTypeLike

from interp.frozen import frozen_by_identity
from interp.graph import Array, Shape
from interp.jit.emit import U8, Code, Microkernel
from interp.jit.native.buffers import Address, Buffer
from interp.runtime.executor import Executor

Argument: TypeAlias = Address | int | float


class Label:
    position = -1


class Running(Protocol):
    """A run, as Python code in the middle of it sees it."""

    executor: Executor
    objects: dict[int, Array]  # The tensors that only Python can hold.
    memo: dict[Hashable, Any]  # For handlers to keep what lasts as long as the memory does.

    def view(self, address: Address, shape: Shape, dtype: DTypeLike) -> Array: ...


@frozen_by_identity
class Handler:
    """Python code in the middle of a schedule, with the memory that it reads or writes."""

    run: Callable[[Running], None]
    touches: Sequence[Address] = ()


@frozen_by_identity
class NativeCall:
    kernel: Microkernel | None  # None goes straight to `on_signal`.
    arguments: Mapping[str, Argument]
    items: int = 1
    work: int = 0
    parallel: bool = False
    scratch: int = 0
    on_signal: Label | Handler | None = None
    owner: Hashable = None

    def addresses(self) -> list[Address]:
        touched = self.on_signal.touches if isinstance(self.on_signal, Handler) else ()
        return [value for value in (*self.arguments.values(), *touched) if type(value) is Address]


class Jump(Microkernel):
    def emit(self, code: Code) -> None:
        code.finish(1)


class Copy(Microkernel):
    """Each item is a byte."""

    def emit(self, code: Code) -> None:
        target, source = (code.pointer(name, U8) + code.begin for name in ("target", "source"))
        target.copy_from(source, code.end - code.begin)


class Schedule:
    def __init__(self) -> None:
        self.calls: list[NativeCall] = []
        self.owner: Hashable = None  # Whom the profile charges for the calls now being added.
        self._spans: dict[Buffer, tuple[int, int]] = {}  # The first and last call to mention each.

    def charge(self, owner: Hashable) -> None:
        self.owner = owner

    def _append(self, call: NativeCall) -> None:
        now = len(self.calls)
        self.calls.append(call)
        for address in call.addresses():
            if (buffer := address.resolved().buffer).array is None:
                self._spans[buffer] = self._spans.get(buffer, (now,))[0], now

    def merge_mentions(self, moved: Buffer, home: Buffer) -> None:
        times = (*self._spans.get(moved, ()), *self._spans.get(home, ()))
        if times:
            self._spans[home] = min(times), max(times)

    def is_done_before(self, earlier: Buffer, later: Buffer) -> bool:
        """Whether every call so far that mentions the one comes before all that do the other."""
        return self._spans.get(earlier, (-1, -1))[1] < self._spans.get(later, (0, 0))[0]

    def call(
        self,
        kernel: Microkernel,
        further: Mapping[str, Argument] | None = None,
        /,
        *,
        items: int = 1,
        work: int,
        parallel: bool = True,
        scratch: int = 0,
        on_signal: Label | Handler | None = None,
        **arguments: Argument,
    ) -> None:
        """Run `kernel` on items 0 to `items`, with the named `arguments` and any `further` ones.

        `work` estimates the whole call in multiply-adds (count about 16 for a simple operation
        on one element). It decides when the items are divided: among threads if `parallel`, and
        in any case into successive ranges, so that Ctrl-C is noticed. Each thread has `scratch`
        bytes that last for one range. After a signal a handler runs, and then the next call.
        """
        arguments |= further or {}
        if items > 0:
            details = int(items), int(work), parallel, scratch, on_signal, self.owner
            self._append(NativeCall(kernel, arguments, *details))

    def copy(self, target: Address, source: Address, size: int) -> None:
        if target.resolved() != source.resolved():
            self.call(Copy(), items=size, work=size, target=target, source=source)

    def python(self, handler: Handler) -> None:
        self._append(NativeCall(None, {}, on_signal=handler, owner=self.owner))

    def place(self, label: Label) -> None:
        label.position = len(self.calls)

    def jump(self, label: Label) -> None:
        self.call(Jump(), work=0, on_signal=label)

    def mentions(self) -> Iterator[tuple[int, Address]]:
        return ((time, at) for time, call in enumerate(self.calls) for at in call.addresses())

    def loops(self) -> list[tuple[int, int]]:
        return [
            (call.on_signal.position, time)
            for time, call in enumerate(self.calls)
            if isinstance(call.on_signal, Label) and call.on_signal.position <= time
        ]
