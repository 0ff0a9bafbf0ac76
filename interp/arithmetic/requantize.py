"""From an integer accumulator to a quantised output."""

from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from functools import cached_property

import numpy as np

from interp.arithmetic.fixed_point import INT32_MAX, INT32_MIN, quantize_multiplier, wrap32
from interp.frozen import frozen_by_identity
from interp.graph import Array

# Adding this and truncating sends ties away from zero; adding 0.5 would round 0.49999... up too.
_NEARLY_HALF = np.array(np.nextafter(0.5, 0))

_Product = Callable[["Requantizer", Array, Array], None]


class Rounding(Enum):
    TWICE = auto()  # A 31-bit multiplier: high multiply, then a shift with ties away from zero.
    ONCE = auto()  # A 31-bit multiplier and one shift, ties up.
    WIDE = auto()  # For 64-bit accumulators: the multiplier cut to 16 bits, one shift, ties up.
    FLOAT64 = auto()  # A float64 product, ties away from zero.
    FLOAT32 = auto()  # A float32 product, ties to even.


@frozen_by_identity
class Requantizer:
    """clip(round(accumulator * scale) + zero_point, low, high)."""

    rounding: Rounding
    scale: Array  # float64: one factor, or one for each channel of the last axis.
    zero_point: int
    low: int
    high: int
    wraps: bool = False  # Overflows as the official kernels do on x86, instead of saturating.
    ties_up: Array | bool = False
    """Whether TWICE's second rounding sends ties up, as x86 vectors do; perhaps by channel."""

    def __post_init__(self) -> None:
        _ = self.fixed_point  # Refuses impossible scales while the node is being prepared.

    @cached_property
    def fixed_point(self) -> tuple[Array, Array]:
        """(multiplier, bits): the scale is multiplier / 2**bits."""
        # Real models have dead branches with absurd scales. x86 takes shift counts modulo 32.
        fraction, exponent = np.frexp(self.scale)
        if self.wraps:
            exponent = np.where(exponent > 30, exponent % 32, exponent)
        multiplier, shift = quantize_multiplier(np.ldexp(fraction, np.minimum(exponent, 30)))
        if self.rounding is Rounding.WIDE:
            narrow = np.minimum((multiplier + 2**15) >> 16, 0x7FFF)
            return narrow << np.clip(shift - 14, 0, 3), np.maximum(15 - shift, 1)
        return multiplier, np.maximum(31 - shift, 1)

    def repeated(self, copies: int) -> "Requantizer":
        """For rows that are so many of its own, end to end."""
        if copies not in self._repeats:
            scale, ties_up = (
                np.tile(each, copies) if np.size(each) > 1 else each
                for each in (self.scale, self.ties_up)
            )
            self._repeats[copies] = replace(self, scale=np.asarray(scale), ties_up=ties_up)
        return self._repeats[copies]

    @cached_property
    def _repeats(self) -> dict[int, "Requantizer"]:
        return {}

    def __call__(self, accumulators: Array) -> Array:
        """Takes whole numbers of any type, and gives whole numbers that fit the output's."""
        rescale, scale, zero_point, low, high = self._prepared
        steps = np.array(accumulators, scale.dtype)
        rescale(self, steps, scale)
        steps += zero_point
        steps.clip(low, high, steps)
        return steps

    @cached_property
    def _prepared(self) -> tuple[_Product, Array, Array, Array, Array]:
        """Operands as arrays of the working type: small layers are bound by NumPy's overheads."""
        rescale: _Product = Requantizer._fixed_point_product
        scale = np.asarray(self.fixed_point[0])
        if self.rounding is Rounding.FLOAT32:
            rescale, scale = Requantizer._float32_product, np.array(self.scale, np.float32)
        elif self.rounding is Rounding.FLOAT64:
            rescale, scale = Requantizer._float64_product, np.array(self.scale, np.float64)
        zero_point, low, high = (
            np.array(n, scale.dtype) for n in (self.zero_point, self.low, self.high)
        )
        return rescale, scale, zero_point, low, high

    def _float32_product(self, steps: Array, scale: Array) -> None:
        steps *= scale
        np.rint(steps, steps)

    def _float64_product(self, steps: Array, scale: Array) -> None:
        steps *= scale
        steps += np.copysign(_NEARLY_HALF, steps) if self._keeps_negatives else _NEARLY_HALF
        np.trunc(steps, steps)

    def _fixed_point_product(self, steps: Array, multiplier: Array) -> None:
        lift, offset, below_zero, drop = self._shifts
        if lift is not None:
            steps <<= lift
            steps[...] = wrap32(steps) if self.wraps else steps.clip(INT32_MIN, INT32_MAX)
        steps *= multiplier
        if below_zero is not None:
            steps += (steps >> 63) & below_zero
        steps += offset
        steps >>= drop

    @cached_property
    def _keeps_negatives(self) -> bool:
        """After a ReLU it does not matter how negative results round."""
        return self.low < self.zero_point

    @cached_property
    def _shifts(self) -> tuple[Array | None, Array, Array | None, Array]:
        """Bits to lift by first, the rounding offset, how it differs below zero, and bits to drop.

        Both roundings of TWICE are folded into one offset and one shift.
        """
        bits = self.fixed_point[1]
        if self.rounding is not Rounding.TWICE:
            return None, np.asarray(1 << (bits - 1)), None, bits
        lift, drop = np.maximum(31 - bits, 0), np.maximum(bits, 31)
        second = drop > 31
        offset = 2**30 + second * (1 << (drop - 1))
        away = second & ~np.asarray(self.ties_up)
        below_zero = np.asarray(away * np.int64(-(2**31))) if self._keeps_negatives else None
        return lift if lift.any() else None, np.asarray(offset), below_zero, np.asarray(drop)
