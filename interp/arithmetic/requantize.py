"""From an integer accumulator to a quantised output."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from interp.arithmetic.fixed_point import (
    multiply_rounding_twice,
    quantize_multiplier,
    round_half_away,
)
from interp.graph import Array


class Rounding(Enum):
    TWICE = auto()  # A 31-bit multiplier: high multiply, then a shift with ties away from zero.
    ONCE = auto()  # A 31-bit multiplier and one shift, ties up.
    WIDE = auto()  # For 64-bit accumulators: the multiplier cut to 16 bits, one shift, ties up.
    FLOAT64 = auto()  # A float64 product, ties away from zero.
    FLOAT32 = auto()  # A float32 product, ties to even.


@dataclass(frozen=True, eq=False)
class Requantizer:
    """clip(round(accumulator * scale) + zero_point, low, high)."""

    rounding: Rounding
    scale: Array  # float64: one factor, or one for each channel of the last axis.
    zero_point: int
    low: int
    high: int

    def __post_init__(self) -> None:
        _ = self.fixed_point  # Refuses impossible scales while the node is being prepared.

    @cached_property
    def fixed_point(self) -> tuple[Array, Array]:
        """(multiplier, bits): the scale is multiplier / 2**bits."""
        multiplier, shift = quantize_multiplier(self.scale)
        if self.rounding is Rounding.WIDE:
            return np.minimum((multiplier + 2**15) >> 16, 0x7FFF), np.maximum(15 - shift, 1)
        return multiplier, np.maximum(31 - shift, 1)

    def __call__(self, accumulators: Array) -> Array:
        """Takes whole numbers of any type, and gives whole numbers that fit the output's."""
        rescaled = self._rescale(accumulators) + self.zero_point
        return np.asarray(np.clip(rescaled, self.low, self.high))

    def _rescale(self, accumulators: Array) -> Array:
        if self.rounding is Rounding.FLOAT32:
            return np.asarray(np.rint(accumulators.astype(np.float32) * self.scale.astype("f4")))
        if self.rounding is Rounding.FLOAT64:
            return round_half_away(accumulators.astype(np.float64) * self.scale)
        multiplier, bits = self.fixed_point
        if self.rounding is Rounding.TWICE:
            return multiply_rounding_twice(accumulators, multiplier, 31 - bits)
        return np.asarray((accumulators.astype(np.int64) * multiplier + (1 << (bits - 1))) >> bits)
