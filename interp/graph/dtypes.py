"""Element types, and how each is held in memory while a model runs."""

from __future__ import annotations

from enum import Enum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]


class DType(Enum):
    """A tensor's element type. The value is its code in the file.

    Types that NumPy lacks are held in the next wider one. Strings are object arrays of `bytes`;
    resources and variants are object arrays of handles.
    """

    numpy: np.dtype[Any]
    bits: int

    FLOAT32 = 0, "f4", 32
    FLOAT16 = 1, "f2", 16
    INT32 = 2, "i4", 32
    UINT8 = 3, "u1", 8
    INT64 = 4, "i8", 64
    STRING = 5, "O", 0
    BOOL = 6, "?", 8
    INT16 = 7, "i2", 16
    COMPLEX64 = 8, "c8", 64
    INT8 = 9, "i1", 8
    FLOAT64 = 10, "f8", 64
    COMPLEX128 = 11, "c16", 128
    UINT64 = 12, "u8", 64
    RESOURCE = 13, "O", 0
    VARIANT = 14, "O", 0
    UINT32 = 15, "u4", 32
    UINT16 = 16, "u2", 16
    INT4 = 17, "i1", 4
    BFLOAT16 = 18, "f4", 16
    INT2 = 19, "i1", 2
    UINT4 = 20, "u1", 4
    FLOAT8_E4M3FN = 21, "u1", 8
    FLOAT8_E5M2 = 22, "u1", 8

    def __new__(cls, code: int, held_as: str = "", bits: int = 0) -> DType:
        member = object.__new__(cls)
        member._value_ = code
        member.numpy = np.dtype(held_as)
        member.bits = bits
        return member

    __hash__ = object.__hash__  # Several times as quick as that of `Enum`.

    def __str__(self) -> str:
        return self.name.lower()

    @classmethod
    def of(cls, dtype: DTypeLike) -> DType:
        """The type that a NumPy type ordinarily stands for."""
        given = np.dtype(dtype)
        return cls.STRING if given.kind in "OSU" else cls[given.name.upper()]

    @property
    def range(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        lowest = -(1 << (self.bits - 1)) if self.numpy.kind == "i" else 0
        return lowest, lowest + (1 << self.bits) - 1

    def cast(self, values: Any) -> Array:
        """Round `values` to this type, copying only if needed."""
        held: Array = np.asarray(values, self.numpy)
        return _round_to_bfloat16(held) if self is DType.BFLOAT16 else held


def _round_to_bfloat16(values: Array) -> Array:
    bits = values.view(np.uint32).astype(np.int64)
    nearest_even = (bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000
    return np.where(np.isnan(values), values, np.asarray(nearest_even, np.uint32).view(np.float32))
