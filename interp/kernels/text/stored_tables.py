"""Reads the vocabularies that tensorflow-text keeps in a tensor: a flatbuffer with a trie."""

from collections.abc import Callable
from typing import Annotated, Any, TypeAlias

import numpy as np

from interp.errors import BrokenModelError
from interp.formats.tflite.fields import OUT_OF_BOUNDS, FlatTable
from interp.graph import Array, DType
from interp.kernels.select_tf.declaring import Job, takes

Stored: TypeAlias = Annotated[Array, takes({DType.UINT8})]


def _read(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except OUT_OF_BOUNDS as error:
        raise BrokenModelError("its vocabulary is damaged") from error


class StoredVocabulary:
    """Fields are given by their position in the schema."""

    def __init__(self, job: Job, stored: Array) -> None:
        self.job, self.table = job, _read(FlatTable, stored.tobytes())

    def number(self, slot: int, kind: str = "Int32", default: int = 0) -> Any:
        return _read(self.table.scalar, slot, kind, default)

    def vector(self, slot: int, kind: str) -> Any:
        return _read(self.table.vector, slot, kind)

    def text(self, slot: int) -> bytes:
        return bytes(self.vector(slot, "Uint8").tobytes())

    def listed_text(self, slot: int, index: int) -> bytes:
        count = self.vector(slot, "Uint32").size
        if not 0 <= index < count:
            raise LookupError(f"token {index} is outside a vocabulary of {count}")
        text: bytes = _read(self.table.listed_text, slot, index)
        self.job.hold(len(text), 40)
        return text

    def trie(self, slot: int, in_table: bool = False) -> "Trie":
        if not in_table:
            return Trie(self.job, self.vector(slot, "Uint32"))
        table = _read(self.table.child, slot)
        return Trie(self.job, _read(table.vector, 0, "Uint32") if table else np.zeros(0))


class Trie:
    """A double array as darts-clone lays it out: a child lies at its parent's base ^ its byte."""

    def __init__(self, job: Job, units: Array) -> None:
        self.job, self.units = job, np.require(units, np.uint32, "A").data

    def matches(self, text: bytes, start: int, end: int, node: int = 0) -> list[tuple[int, int]]:
        """The value and the end of each key that begins at `start`, the shortest first."""
        units, found, position = self.units, list[tuple[int, int]](), start
        while node < len(units):
            unit = units[node]
            base = node ^ (unit >> 10 << ((unit & 0x200) >> 6))
            if unit & 0x100 and position > start:
                found.append((units[base] & 0x7FFFFFFF, position))
            if position == end:
                break
            node = base ^ text[position]
            if node >= len(units) or units[node] & 0x800000FF != text[position]:
                break
            position += 1
        self.job.steps(2 + position - start)
        return found
