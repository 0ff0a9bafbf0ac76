"""Scalar and vector types. Unlike LLVM's, they know whether they are signed."""

from __future__ import annotations

import struct
from typing import NamedTuple

import numpy as np

from interp.graph import DType


class Type(NamedTuple):
    kind: str  # NumPy's letter: f, i, u or b.
    bits: int
    lanes: int = 0  # 0 for a scalar.

    @classmethod
    def of(cls, dtype: DType) -> Type:
        """How a tensor's elements lie in memory. A bool is a byte there."""
        return cls(dtype.numpy.kind.replace("b", "u"), 8 * dtype.numpy.itemsize)

    @property
    def size(self) -> int:
        """Bytes in one element."""
        return self.bits // 8

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def range(self) -> tuple[int, int]:
        """The least and greatest value of an integer type."""
        least = -(1 << (self.bits - 1)) if self.kind == "i" else 0
        return least, least + (1 << self.bits) - 1

    @property
    def scalar(self) -> Type:
        return self.vector(0)

    def vector(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    def __str__(self) -> str:
        element = _FLOAT_NAMES[self.bits] if self.is_float else f"i{self.bits}"
        return f"<{self.lanes} x {element}>" if self.lanes else element

    @property
    def suffix(self) -> str:
        """How the names of overloaded intrinsics spell it."""
        return f"v{self.lanes}" * bool(self.lanes) + "if"[self.is_float] + str(self.bits)

    def literal(self, number: float) -> str:
        if self.is_float:
            with np.errstate(over="ignore"):
                rounded = float(np.array(number).astype(f"f{self.size}"))
            text = "0x" + struct.pack(">d", rounded).hex()
        else:
            assert number == int(number), f"{number} is not a whole number"
            text = str(int(number) % 2**self.bits)
        return f"splat ({self.scalar} {text})" if self.lanes else text


_FLOAT_NAMES = {16: "half", 32: "float", 64: "double"}

BOOL = Type("b", 1)
F16, F32, F64 = (Type("f", bits) for bits in (16, 32, 64))
I8, I16, I32, I64 = (Type("i", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("u", bits) for bits in (8, 16, 32, 64))
