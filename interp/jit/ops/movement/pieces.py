"""The innermost part of a copy. None of them reads or writes a byte outside its own."""

from __future__ import annotations

from collections.abc import Iterator

from interp.frozen import frozen
from interp.jit.emit import Code, Index, Pointer, Target, Type, Value


def power_of_two_within(size: int, most: int) -> int:
    return min(1 << size.bit_length() - 1, most)


def _steps(code: Code, length: Index, step: int) -> Iterator[Value]:
    """Where whole steps start so as to cover `length`. The last overlaps the one before."""
    last = code.index(length - step)
    return (start.min(last) for start in code.range(0, length, step))


@frozen
class Run:
    """Adjacent bytes, as many as the argument `size` says."""

    chunk: int
    single: bool

    @classmethod
    def of(cls, size: int, target: Target) -> Run:
        chunk = power_of_two_within(size, target.vector_bytes)
        return cls(chunk, chunk == size)

    def size(self, code: Code) -> Index:
        return self.chunk if self.single else code.integer("size")

    def emit(self, target: Pointer, source: Pointer) -> None:
        code = target.code
        whole = Type("u", 8 * min(self.chunk, 8))
        lanes = self.chunk // 8 if self.chunk > 8 else 0
        for at in [0] if self.single else _steps(code, self.size(code), self.chunk):
            (target + at).cast(whole).store((source + at).cast(whole).load(lanes))


@frozen
class Splat:
    """One element, repeated over `size` bytes."""

    element: Type
    lanes: int

    def emit(self, target: Pointer, source: Pointer) -> None:
        value = source.cast(self.element).load().splat(self.lanes)
        for at in _steps(target.code, target.code.integer("size"), self.lanes * self.element.size):
            (target + at).cast(self.element).store(value)


@frozen
class Transposition:
    """A matrix of `rows` x `columns` elements, turned over in registers one tile at a time.

    Its rows lie `row_step` bytes apart in the source, and its columns `column_step` in the target.
    """

    element: Type
    height: int
    width: int
    dense_source: bool = False  # The tile is as wide as the matrix, and its rows are adjacent.
    dense_target: bool = False

    def emit(self, target: Pointer, source: Pointer) -> None:
        code, size = target.code, self.element.size
        row_step, column_step = code.integer("row_step"), code.integer("column_step")
        for column in _steps(code, code.integer("columns"), self.width):
            for row in _steps(code, code.integer("rows"), self.height):
                lines = self._turned(source + row * row_step + column * size, row_step)
                corner = target + column * column_step + row * size
                for n, line in enumerate(lines):
                    (corner + n * column_step).cast(self.element).store(line)

    def _turned(self, corner: Pointer, row_step: Value) -> list[Value]:
        height, width = self.height, self.width
        if self.dense_source:
            tile = corner.cast(self.element).load(height * width)
            return [tile.shuffle(range(n, height * width, width)) for n in range(width)]
        rows = [(corner + n * row_step).cast(self.element).load(width) for n in range(height)]
        if self.dense_target:
            while len(rows) > 1:
                rows += rows[-1:] * (len(rows) % 2)
                rows = list(map(Value.joined, rows[::2], rows[1::2]))
            return [rows[0].shuffle(r * width + c for c in range(width) for r in range(height))]
        # Interleaving the two halves of a square, once for each bit of its side, transposes it.
        half = height // 2
        zipped = [lane for n in range(width) for lane in (n, n + width)]
        for _ in range(half.bit_length()):
            rows = [
                rows[n].shuffle(picks, rows[n + half])
                for n in range(half)
                for picks in (zipped[:width], zipped[width:])
            ]
        return rows
