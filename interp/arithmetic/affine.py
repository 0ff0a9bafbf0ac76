"""Tensors that have one scale and zero point, and the rescaling of their stored integers."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from interp.arithmetic.fixed_point import (
    INT32_MAX,
    INT32_MIN,
    high_multiply,
    quantize_multiplier,
    shift_right_rounding,
    wrap32,
)
from interp.errors import BrokenModelError
from interp.frozen import frozen
from interp.graph import Array, DType, Tensor


@frozen
class Affine:
    """real = scale * (stored - zero_point). The scale is a float32's value."""

    dtype: DType
    scale: float
    zero_point: int

    @classmethod
    def of(cls, tensor: Tensor) -> Affine:
        low, high = tensor.dtype.range
        if tensor.scale < np.finfo(np.float32).tiny:
            raise BrokenModelError(f"{tensor} has scale {tensor.scale}, which must be positive")
        if not low <= tensor.zero_point <= high:
            raise BrokenModelError(
                f"{tensor} has zero point {tensor.zero_point}, which its type cannot hold"
            )
        return cls(tensor.dtype, tensor.scale, tensor.zero_point)

    @property
    def stored(self) -> Array:
        """Every value of an 8- or 16-bit type, in the order of its bits read as unsigned."""
        return np.arange(1 << self.dtype.bits).astype(self.dtype.numpy).astype(np.int64)

    @property
    def centred(self) -> Array:
        return self.stored - self.zero_point

    @property
    def reals(self) -> Array:
        return np.asarray(self.centred.astype(np.float32) * np.float32(self.scale))

    def store(self, steps: Array) -> Array:
        """Whole steps from zero as stored values, saturating. NaN gives the least."""
        low, high = self.dtype.range
        return np.asarray(np.fmin(np.fmax(steps + self.zero_point, low), high), self.dtype.numpy)


def single(real: float) -> float:
    """Rounded to float32, where a runtime works out a factor in that type."""
    return float(np.float32(real))


def power_of_two(scale: float) -> int | None:
    """The exponent of a scale that the runtimes take for a power of two."""
    exponent = float(np.log2(scale))
    return round(exponent) if abs(exponent - round(exponent)) < 1e-3 else None


@frozen
class Rescale:
    """(stored - zero_point) * factor; with a multiplier, times multiplier / 2**(31 + drop).

    The first product saturates at 32 bits. The high multiply and the drop each round,
    unless it is to round `once`, with ties up.
    """

    zero_point: int = 0
    factor: int = 1
    multiplier: int | None = None
    drop: int = 0
    once: bool = False

    @classmethod
    def by(cls, real: float, zero_point: int = 0, lift: int = 0) -> Rescale:
        """Multiply by real * 2**lift."""
        multiplier, shift = map(int, quantize_multiplier(real))
        return cls.fixed(multiplier, shift, zero_point, lift)

    @classmethod
    def fixed(cls, multiplier: int, shift: int, zero_point: int = 0, lift: int = 0) -> Rescale:
        """Multiply by multiplier * 2**(shift - 31 + lift)."""
        return cls(zero_point, 1 << min(lift + max(shift, 0), 32), multiplier, max(-shift, 0))

    @classmethod
    def shifts(cls, ties_up: int, ties_away: int) -> Rescale:
        """Two right shifts."""
        return cls.fixed(2 ** (31 - ties_up), -ties_away)

    def rounding_once(self, once: bool) -> Rescale:
        return replace(self, once=once and self.drop > 0)

    @property
    def fixed_point(self) -> tuple[int, int]:
        """The multiplier and shift that `fixed` takes."""
        assert self.multiplier is not None
        return self.multiplier, self.factor.bit_length() - 1 - self.drop

    def __call__(self, stored: Array) -> Array:
        lifted = wrap32(np.asarray(stored, np.int64) - self.zero_point)
        if self.factor != 1:
            lifted = np.minimum(np.maximum(lifted * self.factor, INT32_MIN), INT32_MAX)
        if self.multiplier is None:
            return np.asarray(lifted)
        if self.once:
            return np.asarray(((lifted * self.multiplier >> 30 + self.drop) + 1) >> 1)
        return shift_right_rounding(high_multiply(lifted, self.multiplier), self.drop)
