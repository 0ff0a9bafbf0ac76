"""The 16-bit real FFT of TFLite Micro, which rounds as KISS FFT does and divides by its length.

Values are complex128 with whole parts, in which every product here is exact.
"""

import numpy as np

from interp.graph import Array

_ONE = 32767


def rfft16(samples: Array) -> Array:
    """Rows whose length is a power of two, to the int16 real and imaginary parts of each bin."""
    half = samples.shape[-1] // 2
    packed = _fft(np.ascontiguousarray(samples, np.float64).view(np.complex128))
    bins = np.arange(1, half // 2 + 1)
    own, mirrored = _divided(packed[..., bins], 2), _divided(packed[..., -bins].conj(), 2)
    even = _shifted(own + mirrored, 0)
    odd = _times(_shifted(own - mirrored, 0), _turns((bins / half + 0.5) / 2))
    spectrum = np.empty((*samples.shape[:-1], half + 1), np.complex128)
    spectrum[..., bins] = _shifted(even + odd, 1)
    spectrum[..., half - bins] = _shifted((even - odd).conj(), 1)
    mean = _divided(packed[..., :1], 2)
    spectrum[..., :1], spectrum[..., half:] = mean.real + mean.imag, mean.real - mean.imag
    return spectrum.view(np.float64).astype(np.int64).astype(np.int16)


def _fft(values: Array) -> Array:
    """Decimation in time along the last axis: by four, and last by two if need be."""
    *batch, length = values.shape
    if length == 1:
        return values
    radix = min(length, 4)
    strands = values.reshape(*batch, length // radix, radix).swapaxes(-1, -2)
    parts, digits = _divided(_fft(strands), radix), np.arange(radix)
    twiddles = _turns(np.outer(digits[1:], np.arange(length // radix)) / length)
    parts[..., 1:, :] = _times(parts[..., 1:, :], twiddles)
    butterfly = np.array([1, -1j, -1, 1j])[np.outer(digits, digits) * (4 // radix) % 4]
    return _shifted(butterfly @ parts, 0).reshape(values.shape)


def _turns(fractions: Array) -> Array:
    points: Array = _ONE * np.exp(-2j * np.pi * fractions)
    return np.asarray(np.floor(points.view(np.float64) + 0.5).view(np.complex128))


def _shifted(values: Array, bits: int) -> Array:
    """Each part shifted right, then wrapped to 16 bits."""
    parts = np.ascontiguousarray(values).view(np.float64).astype(np.int64) >> bits
    return np.asarray(parts.astype(np.int16).astype(np.float64).view(np.complex128))


def _times(values: Array, factors: Array | int) -> Array:
    return _shifted(values * factors + (1 + 1j) * 2**14, 15)


def _divided(values: Array, divisor: int) -> Array:
    return _times(values, _ONE // divisor)
