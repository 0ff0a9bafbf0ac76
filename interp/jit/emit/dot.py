"""One step of a sum of products, on as many elements as fit a 32-bit lane."""

from enum import Enum

from interp.jit.emit.code import Value
from interp.jit.emit.targets import Target
from interp.jit.emit.types import F32, I8, I16, I32, U8, Type

_PAIRWISE = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}
_BYTE_PAIRS = {4: "ssse3.pmadd.ub.sw.128", 8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}


class Dot(Enum):
    """The value is the number of elements in a lane."""

    FLOATS = 1
    WORDS = 2
    BYTES = 4  # Only where the target has `byte_dot`.

    @property
    def group(self) -> int:
        return self.value

    @property
    def lane(self) -> Type:
        """The type of the sums, and the type as which a group is loaded."""
        return F32 if self is Dot.FLOATS else I32

    @property
    def weight(self) -> Type:
        return {Dot.FLOATS: F32, Dot.WORDS: I16, Dot.BYTES: I8}[self]

    def activation(self, target: Target) -> Type:
        """x86 multiplies unsigned bytes by signed ones, and Arm signed by signed."""
        return U8 if self is Dot.BYTES and target.is_x86 else self.weight

    def accumulate(self, sums: Value, activations: Value, weights: Value) -> Value:
        """Add each lane's products to its sum. A scalar group of activations serves every lane."""
        code, lanes = sums.code, sums.type.lanes
        activations = activations.splat(lanes)
        if self is Dot.FLOATS:
            return activations.multiply_add(weights, sums)
        if code.target.is_x86 and code.target.byte_dot:
            name = "vpdpbusd" if self is Dot.BYTES else "vpdpwssd"
            return code.call(
                f"llvm.x86.avx512.{name}.{32 * lanes}", sums.type, sums, activations, weights
            )
        left, right = activations.reinterpret(self.weight), weights.reinterpret(self.weight)
        if self is Dot.BYTES:
            name = f"llvm.aarch64.neon.sdot.{sums.type.suffix}.{left.type.suffix}"
            return code.call(name, sums.type, sums, right, left)  # Only the last can be a lane.
        if code.target.is_x86:
            return sums + code.call(f"llvm.x86.{_PAIRWISE[lanes]}", sums.type, left, right)
        products = left.to(I32) * right.to(I32)
        evens, odds = (products.shuffle(range(first, 2 * lanes, 2)) for first in (0, 1))
        return sums + (evens + odds)


def flip_signs(groups: Value) -> Value:
    """Each byte of a 32-bit lane moved by 128, between int8 and uint8."""
    return groups ^ 0x80808080


def multiply_pairs(unsigned: Value, signed: Value) -> Value:
    """On x86: the products of two vectors' bytes, added in pairs as int16, which may saturate."""
    lanes, operands = unsigned.type.lanes, (side.reinterpret(I8) for side in (unsigned, signed))
    return unsigned.code.call(f"llvm.x86.{_BYTE_PAIRS[lanes]}", I16.vector(2 * lanes), *operands)


def add_pairs(sums: Value, halves: Value, factor: int = 1) -> Value:
    """Add `factor` times both int16 halves of each lane to its sum."""
    return Dot.WORDS.accumulate(sums, halves.reinterpret(I32), sums.like(factor * 0x00010001))
