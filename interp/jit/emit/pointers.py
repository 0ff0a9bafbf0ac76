"""Typed addresses. Offsets count elements, and nothing needs to be aligned."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from interp.jit.emit.types import BOOL, I32, I64, Type
from interp.jit.emit.values import Index, Value

if TYPE_CHECKING:
    from interp.jit.emit.code import Code


class Pointer:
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
