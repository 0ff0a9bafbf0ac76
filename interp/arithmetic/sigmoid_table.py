"""The int16 logistic and tanh that interpolate in one table of the logistic function.

Both take x * 3 * 4096 as whole numbers, which `scale_input` makes, and give Q0.15.
"""

import numpy as np

from interp.arithmetic.fixed_point import wrap32
from interp.graph import Array


def _table() -> Array:
    """logistic(i / 24) in Q0.16, each entry raised by half the error of the chord that follows."""
    left, middle, right = (
        65536 / (1 + np.exp(-(np.arange(256) + offset) / 24)) for offset in (0, 0.5, 1)
    )
    table: Array = np.rint(left + (middle - (left + right) / 2) / 2).astype(np.int64)
    table[-1] = 65535
    return table


SIGMOID_TABLE = _table()


def scale_input(stored: Array, multiplier: int, shift: int) -> Array:
    """stored * multiplier / 2**shift. For a Q3.12 input that is a multiplier of 3 and no shift."""
    return wrap32(np.asarray(stored, np.int64) * multiplier + (1 << shift >> 1)) >> shift


def _interpolate(magnitude: Array, bits: int, beyond: int) -> Array:
    index, fraction = magnitude >> bits, magnitude & ((1 << bits) - 1)
    left, right = (SIGMOID_TABLE.take(index.astype(np.intp) + k, mode="clip") for k in (0, 1))
    return np.where(index >= 255, beyond, (left << bits) + fraction * (right - left))


def table_logistic(scaled: Array) -> Array:
    upper = _interpolate(np.abs(scaled), 9, beyond=0x7FFF << 10)
    return np.where(scaled >= 0, upper + 2**9, 2**25 - upper + 2**9 - 1) >> 10


def table_tanh(scaled: Array) -> Array:
    """tanh(x) = 2 * logistic(2 * x) - 1."""
    magnitude = _interpolate(np.abs(scaled), 8, beyond=0xFFFF << 8) - 2**23
    return np.asarray(np.where(scaled >= 0, magnitude + 2**7, 2**7 - 1 - magnitude) >> 8)
