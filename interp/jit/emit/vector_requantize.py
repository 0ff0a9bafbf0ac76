"""`Requantizer` on vectors, bit for bit."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from interp.arithmetic.fixed_point import INT32_MAX, INT32_MIN
from interp.arithmetic.requantize import Requantizer, Rounding
from interp.frozen import frozen
from interp.graph import Array
from interp.jit.emit.code import Pointer, Value
from interp.jit.emit.targets import Target
from interp.jit.emit.types import F32, F64, I16, I32, I64, U8, Type

_BEYOND_OUTPUTS = 2**20  # A rescaled value may be clipped to this without changing any output.


def by_vector(values: Array, channels: int, lanes: int) -> Array:
    """One number, or one for each channel, as [vectors, slots, lanes] of 32-bit words.

    64-bit numbers take two slots. Lanes beyond the channels repeat the last.
    """
    each = values.reshape(-1)
    padded = np.full(channels + -channels % lanes, each[-1])
    padded[:channels] = each
    return padded.view(np.int32).reshape(-1, values.itemsize // 4, lanes)


@frozen
class Rescaler:
    """How a Requantizer rounds, without its numbers: those are passed in a `table`."""

    rounding: Rounding
    shrinks: bool = False  # Rounds twice, and every scale is below a half: the usual, quick case.
    keeps_negatives: bool = True  # Whether their ties must go down, and not up.
    wraps: bool = False

    @classmethod
    def of(cls, requantizer: Requantizer) -> Rescaler:
        multiplier, bits = requantizer.fixed_point
        away = requantizer.low < requantizer.zero_point and not requantizer.ties_up
        if requantizer.rounding is Rounding.TWICE and ((bits > 31) | (multiplier == 0)).all():
            return cls(Rounding.TWICE, True, away)
        return cls(requantizer.rounding, False, not requantizer.ties_up, requantizer.wraps)

    def slots(self, target: Target) -> int:
        if self.shrinks and target.is_x86:
            return 5
        return 1 if self.rounding is Rounding.FLOAT32 else 2

    def table(self, requantizer: Requantizer, channels: int, lanes: int, target: Target) -> Array:
        """[vectors, slots, lanes] of int32, for `load`."""
        if self.rounding in (Rounding.FLOAT32, Rounding.FLOAT64):
            precision = np.float32 if self.rounding is Rounding.FLOAT32 else np.float64
            return by_vector(np.asarray(requantizer.scale, precision), channels, lanes)
        multiplier, bits = (
            by_vector(np.asarray(numbers, np.int32), channels, lanes)
            for numbers in requantizer.fixed_point
        )
        if not self.shrinks:
            return np.concatenate([multiplier, bits], axis=1)
        bits = np.maximum(bits, 32)
        if not target.is_x86:
            return np.concatenate([multiplier, 31 - bits], axis=1)
        nudges = 2**30 + (1 << (bits.astype(np.int64) - 1))  # Both roundings' halves at once.
        even, odd = (np.ascontiguousarray(nudges[..., first::2]).view(np.int32) for first in (0, 1))
        return np.concatenate(
            [multiplier, multiplier[..., [*range(1, lanes), 0]], even, odd, bits - 32], axis=1
        )

    def load(self, table: Pointer, lanes: int) -> list[Value]:
        """The numbers for one vector of channels."""
        if self.rounding in (Rounding.FLOAT32, Rounding.FLOAT64):
            return [table.cast(F32 if self.rounding is Rounding.FLOAT32 else F64).load(lanes)]
        slots = range(self.slots(table.code.target))
        return [(table.cast(I32) + slot * lanes).load(lanes) for slot in slots]

    def apply(self, sums: Value, numbers: Sequence[Value]) -> Value:
        """Int32 or int64 sums, rescaled to int32. The zero point is still to be added."""
        if self.rounding is Rounding.FLOAT32:
            # Far below zero converts to the least int32, which is as good as a clamp.
            scaled = (sums.to(F32) * numbers[0]).min(_BEYOND_OUTPUTS)
            safe = scaled if sums.code.target.is_x86 else scaled.max(-_BEYOND_OUTPUTS)
            return safe.round_to_int32()
        if self.rounding is Rounding.FLOAT64:
            scaled = (sums.to(F64) * numbers[0]).clamp(-_BEYOND_OUTPUTS, _BEYOND_OUTPUTS)
            return (scaled + scaled.like(np.nextafter(0.5, 0)).apply("copysign", scaled)).to(I32)
        if self.shrinks:
            shrink = self._shrink_x86 if sums.code.target.is_x86 else self._shrink_neon
            return shrink(sums.to(I32), *numbers)
        multiplier, bits = (number.to(I64) for number in numbers)
        if self.rounding is Rounding.TWICE:
            lifted = sums.to(I64) << (31 - bits).max(0)
            lifted = lifted.to(I32).to(I64) if self.wraps else lifted.clamp(INT32_MIN, INT32_MAX)
            high, right = (lifted * multiplier + 2**30) >> 31, (bits - 31).max(0)
            down = ((high < 0) & (right > 0)).to(I64) if self.keeps_negatives else 0
            rescaled = (high + ((1 << right) >> 1) - down) >> right
        else:
            rescaled = (sums.to(I64) * multiplier + (1 << (bits - 1))) >> bits
        return rescaled.clamp(-_BEYOND_OUTPUTS, _BEYOND_OUTPUTS).to(I32)

    def _shrink_x86(self, sums: Value, *numbers: Value) -> Value:
        """x86 multiplies only the even lanes to 64 bits, so the odd ones take a second turn."""
        lanes = sums.type.lanes
        halves = []
        for first, values in enumerate((sums, sums.shuffle(lane | 1 for lane in range(lanes)))):
            pairs, factors = values.reinterpret(I64), numbers[first].reinterpret(I64)
            product = (pairs << 32 >> 32) * (factors << 32 >> 32) + numbers[2 + first].reinterpret(
                I64
            )
            if self.keeps_negatives:  # The second rounding sends their ties down.
                product -= pairs & 2**31
            halves.append(product.reinterpret(I32))
        high_words = (lane % 2 * lanes + (lane | 1) for lane in range(lanes))
        return halves[0].shuffle(high_words, halves[1]) >> numbers[4]

    def _shrink_neon(self, sums: Value, *numbers: Value) -> Value:
        high = sums.apply("aarch64.neon.sqrdmulh", numbers[0])
        if self.keeps_negatives:  # The rounding shift sends ties up, and theirs must go down.
            high += high >> 31
        return high.apply("aarch64.neon.srshl", numbers[1])


def narrow(
    rescaled: Sequence[Value], zero_point: Value, low: Value, high: Value, output: Type
) -> Value:
    """Up to four int32 vectors, offset and clamped, end to end in one vector of 8 or 16 bits.

    The three numbers are int32 scalars. The result may have more lanes than were given.
    """
    code, lanes = rescaled[0].code, rescaled[0].type.lanes
    if output.bits == 8 and code.target.is_x86:
        first, second, *rest = (*rescaled, *[rescaled[-1]] * (4 - len(rescaled)))
        offset = zero_point.to(I16)
        words = [_pack("packssdw", I16, first, second).apply("sadd.sat", offset)]
        if len(rescaled) > 2:
            words.append(_pack("packssdw", I16, *rest).apply("sadd.sat", offset))
        packed = _pack("packuswb" if output == U8 else "packsswb", output, words[0], words[-1])
        # Packing works within each 128 bits, which leaves the vectors' quarters interleaved.
        in_order = (4 * part + vector for vector in range(4) for part in range(lanes // 4))
        ordered = packed.reinterpret(I32).shuffle(in_order).reinterpret(output)
        return ordered.clamp(low.to(output), high.to(output))
    parts = [
        (part.clamp(low - zero_point, high - zero_point) + zero_point).to(output)
        for part in rescaled
    ]
    parts += [parts[-1]] * (len(parts) == 3)
    pairs = [left.joined(right) for left, right in zip(parts[::2], parts[1::2], strict=False)]
    return reduce(Value.joined, pairs or parts)


def _pack(name: str, element: Type, left: Value, right: Value) -> Value:
    width = left.type.lanes * left.type.bits
    spelled = {128: f"sse2.{name}.128", 256: f"avx2.{name}", 512: f"avx512.{name}.512"}[width]
    return left.code.call(f"llvm.x86.{spelled}", element.vector(2 * left.type.lanes), left, right)
