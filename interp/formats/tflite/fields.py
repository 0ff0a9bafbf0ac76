"""A flatbuffer table's fields by position: several times as quick as the generated accessors."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import Any

import numpy as np

from interp.graph import Array

# How `struct`, `flatbuffers` and NumPy report an offset that leaves the buffer.
OUT_OF_BOUNDS = (struct.error, TypeError, ValueError)

_CODES = {"Bool": "?", "Int8": "b", "Uint8": "B", "Int16": "h", "Uint16": "H", "Int32": "i"}
_CODES |= {"Uint32": "I", "Int64": "q", "Uint64": "Q", "Float32": "f"}
_READ = {kind: struct.Struct(f"<{code}").unpack_from for kind, code in _CODES.items()}
DTYPES = {kind: np.dtype(f"<{code}") for kind, code in _CODES.items()}
_int32, _uint32, _uint16 = _READ["Int32"], _READ["Uint32"], _READ["Uint16"]

_MOST_FIELDS = 24  # More than any table that is read has.
_READ_OFFSETS = [struct.Struct(f"<4x{count}H").unpack_from for count in range(_MOST_FIELDS + 1)]
_ABSENT = (0,) * _MOST_FIELDS


class FlatTable:
    """The one that the offset at `place` leads to; by default the buffer's root."""

    def __init__(self, content: Any, place: int = 0) -> None:
        self.content, self.start = content, place + _uint32(content, place)[0]
        if (layout := self.start - _int32(content, self.start)[0]) < 0:
            raise ValueError("a table's layout lies before the buffer")
        count = min(max(_uint16(content, layout)[0] - 3, 0) // 2, _MOST_FIELDS)
        self._offsets = _READ_OFFSETS[count](content, layout) + _ABSENT

    def child(self, slot: int) -> FlatTable | None:
        offset = self._offsets[slot]
        return FlatTable(self.content, self.start + offset) if offset else None

    def scalar(self, slot: int, kind: str, default: int = 0) -> int:
        offset = self._offsets[slot]
        return _READ[kind](self.content, self.start + offset)[0] if offset else default

    def _extent(self, slot: int) -> tuple[int, int]:
        """A vector's length, and where its items start."""
        offset = self._offsets[slot]
        return self._items(self.start + offset) if offset else (0, 0)

    def _items(self, place: int) -> tuple[int, int]:
        start = place + _uint32(self.content, place)[0]
        return _uint32(self.content, start)[0], start + 4

    def length(self, slot: int) -> int:
        return self._extent(slot)[0]

    def vector(self, slot: int, kind: str) -> Array:
        return np.frombuffer(self.content, DTYPES[kind], *self._extent(slot))

    def integers(self, slot: int) -> tuple[int, ...]:
        count, start = self._extent(slot)
        return struct.unpack_from(f"<{count}i", self.content, start)

    def listed_text(self, slot: int, index: int) -> bytes:
        length, start = self._items(self._extent(slot)[1] + 4 * index)
        return bytes(self.content[start : start + length])

    def tables(self, slot: int) -> Iterator[FlatTable]:
        count, start = self.vector(slot, "Uint32").size, self._extent(slot)[1]
        return (FlatTable(self.content, start + 4 * i) for i in range(count))
