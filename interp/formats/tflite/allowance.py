"""Keeps the work of reading a file in proportion to its size."""

from collections.abc import Sized
from typing import TypeVar

from interp.errors import BrokenModelError

_Sized = TypeVar("_Sized", bound=Sized)

MAX_TABLES = 2_000_000


class Allowance:
    """Any number of offsets can lead to one table or vector, so each use of one is counted."""

    def __init__(self, size: int) -> None:
        # Room for writers that store equal shapes, names or scales only once.
        self._elements = 4 * size + 2**20
        self._tables = min(size // 4, MAX_TABLES)

    def take(self, items: _Sized) -> _Sized:
        self._elements -= len(items)
        if self._elements < 0:
            raise BrokenModelError("the file refers to the same data far more often than any model")
        return items

    def take_tables(self, count: int) -> None:
        self._tables -= count
        if self._tables < 0:
            raise BrokenModelError(
                f"the file lists more tensors, nodes and buffers than fit in it, or over "
                f"{MAX_TABLES:,}; it is truncated or damaged, so download or convert it again"
            )
