"""The 8-bit floating-point types, whose tensors hold their bit patterns."""

from functools import cache

import numpy as np

from interp.graph import Array, DType

# The bits of the fraction, and the first pattern that is not a finite number.
_FORMATS = {DType.FLOAT8_E4M3FN: (3, 0x7F), DType.FLOAT8_E5M2: (2, 0x7C)}
FLOAT8 = frozenset(_FORMATS)


def _magnitudes(dtype: DType) -> Array:
    """The values of the patterns without a sign, as if they were all finite."""
    bits = _FORMATS[dtype][0]
    exponent, fraction = np.divmod(np.arange(128), 1 << bits)
    bias = (1 << (6 - bits)) - 1
    return np.asarray(
        np.ldexp(fraction + (exponent > 0) * (1 << bits), exponent.clip(1) - bias - bits)
    )


@cache
def float8_values(dtype: DType) -> Array:
    magnitudes, beyond = _magnitudes(dtype), _FORMATS[dtype][1]
    magnitudes[beyond:] = np.nan
    if dtype is DType.FLOAT8_E5M2:
        magnitudes[beyond] = np.inf
    return np.concatenate([magnitudes, -magnitudes]).astype(np.float32)


def to_float8(values: Array, dtype: DType) -> Array:
    """The nearest pattern, ties to even. What is too large becomes infinity, or NaN if none."""
    magnitudes = _magnitudes(dtype)[: _FORMATS[dtype][1] + 1]
    halfway = (magnitudes[1:] + magnitudes[:-1]) / 2
    down, up = (np.searchsorted(halfway, np.abs(values), side) for side in ("left", "right"))
    nan = 0x7E if dtype is DType.FLOAT8_E5M2 else 0x7F
    pattern = np.where(np.isnan(values), nan, np.where(down % 2, up, down))
    return np.asarray(pattern + 128 * np.signbit(values), np.uint8)
