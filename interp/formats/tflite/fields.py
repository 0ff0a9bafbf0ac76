"""A flatbuffer table's fields by position, for tables that have no generated accessors."""

import struct
from collections.abc import Iterator

import numpy as np
from flatbuffers import number_types
from flatbuffers.table import Table

from interp.graph import Array

# How `flatbuffers` and NumPy report an offset that leaves the buffer.
OUT_OF_BOUNDS = (struct.error, TypeError, ValueError)


def child(table: Table | None, slot: int) -> Table | None:
    if table is None or not (offset := _field(table, slot)):
        return None
    return Table(table.Bytes, table.Indirect(table.Pos + offset))


def scalar(table: Table, slot: int, kind: str) -> int:
    offset = _field(table, slot)
    return table.Get(getattr(number_types, f"{kind}Flags"), table.Pos + offset) if offset else 0


def vector(table: Table, slot: int, kind: str) -> Array:
    offset = _field(table, slot)
    flags = getattr(number_types, f"{kind}Flags")
    return np.asarray(table.GetVectorAsNumpy(flags, offset) if offset else ())


def tables(table: Table, slot: int) -> Iterator[Table]:
    count = vector(table, slot, "Uint32").size
    start = table.Vector(_field(table, slot)) if count else 0
    return (Table(table.Bytes, table.Indirect(start + 4 * i)) for i in range(count))


def _field(table: Table, slot: int) -> int:
    return int(table.Offset(4 + 2 * slot))
