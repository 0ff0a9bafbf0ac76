"""Tables of real functions, built with the roundings that the official runtimes make."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from interp.arithmetic.affine import Affine
from interp.arithmetic.fixed_point import round_half_away
from interp.graph import Array

RealFunction: TypeAlias = Callable[[Array], Array]

_SEGMENTS = 512


def correctly_rounded(function: RealFunction) -> RealFunction:
    """As C's maths library gives it. NumPy's float32 functions vary with the processor."""
    return lambda x: np.asarray(function(x.astype(np.float64)), x.dtype)


exp = correctly_rounded(np.exp)


def tabulate(function: RealFunction, input: Affine, output: Affine) -> Array:
    """The stored result for each of `input.stored`: sampled for 8 bits, interpolated for 16."""
    if input.dtype.bits == 16:
        return interpolate(knots(function, input, output.scale), input.stored).astype(np.int16)
    steps = function(input.reals) * (1 / np.float32(output.scale))
    return output.store(round_half_away(np.nan_to_num(steps)))


def tabulate_to_even(function: RealFunction, input: Affine, output: Affine) -> Array:
    """XNNPACK adds the zero point before it rounds, and sends ties to even."""
    stored = function(input.reals) * (1 / np.float32(output.scale)) + np.float32(output.zero_point)
    return output.store(np.rint(stored) - output.zero_point)


def knots(
    function: RealFunction, input: Affine, output_scale: float, real: type = np.float32
) -> Array:
    """513 int16 samples, each moved by half the error at the middle of the segment after it."""
    first, last = (real(input.scale) * real(end - input.zero_point) for end in input.dtype.range)
    step = (last - first) / real(_SEGMENTS)
    per_unit = real(65536) / (real(output_scale) * real(32767) + real(output_scale) * real(32768))
    edges = first + np.arange(_SEGMENTS + 1, dtype=real) * step
    at_edges = function(edges) * per_unit
    samples = round_half_away(at_edges[:-1])
    middles = round_half_away(function(edges[:-1] + step / real(2)) * per_unit)
    errors = round_half_away((at_edges[1:] + samples) / 2) - middles
    final = round_half_away(function(np.array([last])) * per_unit)
    moved = np.concatenate([samples - round_half_away(errors / 2), final])
    return np.asarray(np.clip(np.nan_to_num(moved, nan=32767), -32768, 32767), np.int64)


def interpolate(samples: Array, stored: Array) -> Array:
    segment, offset = 256 + (stored >> 7), stored & 127
    slope = (samples[segment + 1] - samples[segment]).astype(np.int16)
    return np.asarray(samples[segment] + ((slope * offset + 64) >> 7))
