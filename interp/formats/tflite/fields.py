"""A flatbuffer table's fields by position: several times as quick as the generated accessors."""

import struct
from collections.abc import Iterator

import numpy as np
from flatbuffers.table import Table

from interp.graph import Array

# How `struct`, `flatbuffers` and NumPy report an offset that leaves the buffer.
OUT_OF_BOUNDS = (struct.error, TypeError, ValueError)

_CODES = {"Bool": "?", "Int8": "b", "Uint8": "B", "Int16": "h", "Uint16": "H", "Int32": "i"}
_CODES |= {"Uint32": "I", "Int64": "q", "Uint64": "Q", "Float32": "f"}
_READ = {kind: struct.Struct(f"<{code}").unpack_from for kind, code in _CODES.items()}
_DTYPES = {kind: np.dtype(f"<{code}") for kind, code in _CODES.items()}
_int32, _uint32, _uint16 = _READ["Int32"], _READ["Uint32"], _READ["Uint16"]


def _place(table: Table, slot: int) -> int:
    """Where the field is, or 0 if it is absent."""
    content, start = table.Bytes, table.Pos
    if (vtable := start - _int32(content, start)[0]) < 0:
        raise ValueError("a table's layout lies before the buffer")
    if (entry := 4 + 2 * slot) >= _uint16(content, vtable)[0]:
        return 0
    offset: int = _uint16(content, vtable + entry)[0]
    return offset and start + offset


def _target(table: Table, place: int) -> int:
    return place + int(_uint32(table.Bytes, place)[0])


def child(table: Table | None, slot: int) -> Table | None:
    if table is None or not (place := _place(table, slot)):
        return None
    return Table(table.Bytes, _target(table, place))


def scalar(table: Table, slot: int, kind: str, default: int = 0) -> int:
    return _READ[kind](table.Bytes, place)[0] if (place := _place(table, slot)) else default


def _extent(table: Table, slot: int) -> tuple[int, int]:
    """A vector's length, and where its items start."""
    if not (place := _place(table, slot)):
        return 0, 0
    start = _target(table, place)
    return _uint32(table.Bytes, start)[0], start + 4


def length(table: Table, slot: int) -> int:
    return _extent(table, slot)[0]


def vector(table: Table, slot: int, kind: str) -> Array:
    return np.frombuffer(table.Bytes, _DTYPES[kind], *_extent(table, slot))


def tables(table: Table, slot: int) -> Iterator[Table]:
    count, start = vector(table, slot, "Uint32").size, _extent(table, slot)[1]
    return (Table(table.Bytes, _target(table, start + 4 * i)) for i in range(count))
