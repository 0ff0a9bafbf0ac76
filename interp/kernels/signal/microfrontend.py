"""The audio front end: the Signal operators' stages in one, over a whole clip."""

from functools import lru_cache

import numpy as np

from interp.arithmetic.fixed_fft import rfft16
from interp.errors import BrokenModelError
from interp.graph import Array
from interp.kernels.checks import require_positive, require_rank
from interp.kernels.select_tf.declaring import NUMPY_CALL, Job, Outcome, Samples, select_tf
from interp.kernels.signal.audio_frontend import (
    GainControl,
    SquareRoot,
    bit_length,
    scaled_logarithm,
)

_WORD, _WEIGHT_BITS, _NOISE_BITS = 2**32 - 1, 12, 14
_F32 = np.float32


def _mel(hertz: Array) -> Array:
    return np.asarray(np.log1p(hertz / _F32(700), dtype=np.float64).astype(_F32) * _F32(1127))


def _in_weight_units(values: Array) -> Array:
    return np.asarray(np.floor(values * _F32(2**_WEIGHT_BITS) + _F32(0.5)), np.int64)


@lru_cache(maxsize=8)
def _filter_bank(rate: int, length: int, channels: int, low: float, high: float) -> Array:
    """[bins, channels]: triangles that are evenly spaced in mels."""
    bottom, top = _mel(np.array([low, high], _F32))
    edges = bottom + (top - bottom) / _F32(channels + 1) * np.arange(channels + 2, dtype=_F32)
    hertz_per_bin = _F32(0.5 * rate) / _F32(length // 2)
    mels = _mel(np.arange(length // 2 + 1, dtype=_F32) * hertz_per_bin)
    if not 0 <= low < high or mels[-1] <= edges[-1]:
        raise BrokenModelError(f"its band is {low} to {high} Hz, but must lie below {rate / 2}")
    bins = np.arange(int(_F32(1.5) + _F32(low) / hertz_per_bin), np.sum(mels <= edges[-1]))
    band = np.searchsorted(edges[1:], mels[bins])
    falling = (edges[band + 1] - mels[bins]) / (edges[band + 1] - edges[band])
    weights = np.zeros((len(mels), channels + 2), np.int64)
    weights[bins, band] = _in_weight_units(falling)
    weights[bins, band + 1] = _in_weight_units(1 - falling)
    return weights[:, 1:-1]


def _gain_table(strength: float, offset: float, gain_bits: int, input_bits: int) -> Array:
    """Gains for noise of 0 and 1, then a parabola through three points of each power of two."""

    def gains(levels: Array) -> Array:
        base = levels.astype(_F32) / _F32(2.0**input_bits) + _F32(offset)
        gain = _F32(2.0**gain_bits) * (base.astype(np.float64) ** -_F32(strength)).astype(_F32)
        return np.fmin(gain + _F32(0.5), 2**15 - 1).astype(np.int64)

    start, middle, end = (gains(share * 2.0 ** np.arange(1, 32)) for share in (1, 1.5, 2))
    slope = 4 * (middle - start) - (end - start)
    parabolas = np.column_stack([start, slope, end - start - slope, 0 * start])
    return np.concatenate([gains(np.arange(2)), parabolas.ravel()]).astype(np.int16)


def _amplitudes(frames: Array, length: int, bank: Array) -> Array:
    """Of each channel in each frame."""
    size = frames.shape[1]
    angles = _F32(np.pi) * 2 / _F32(size) * (np.arange(size, dtype=_F32) + _F32(0.5))
    hann = _F32(0.5) - _F32(0.5) * np.cos(angles.astype(np.float64)).astype(_F32)
    windowed = (frames * _in_weight_units(hann) >> _WEIGHT_BITS).astype(np.int16)
    shifts = 15 - bit_length(np.abs(windowed).max(axis=1, keepdims=True, initial=0).astype(int))
    filled = np.pad((windowed << shifts).astype(np.int16), [(0, 0), (0, length - size)])
    squares = rfft16(filled).astype(np.int64) ** 2
    energies = ((squares[:, 0::2] + squares[:, 1::2]) @ bank).astype(np.uint64)
    return np.asarray(SquareRoot().run(energies, np.array(0)).astype(np.int64) >> shifts)


def _noise(scaled: Array, even: float, odd: float) -> Array:
    """A running mean of each channel, which starts afresh with each clip."""
    new = np.resize([int(_F32(share) * 2**_NOISE_BITS) for share in (even, odd)], scaled.shape[1])
    noise, estimate = np.empty_like(scaled), np.zeros_like(new)
    for frame, signal in enumerate(scaled):
        estimate = noise[frame] = signal * new + estimate * (2**_NOISE_BITS - new) >> _NOISE_BITS
    return noise


@select_tf("AudioMicrofrontend")
def microfrontend(
    job: Job,
    audio: Samples,
    *,
    sample_rate: int = 16000,
    window_size: int = 25,
    window_step: int = 10,
    num_channels: int = 32,
    upper_band_limit: float = 7500.0,
    lower_band_limit: float = 125.0,
    smoothing_bits: int = 10,
    even_smoothing: float = 0.025,
    odd_smoothing: float = 0.06,
    min_signal_remaining: float = 0.05,
    enable_pcan: bool = False,
    pcan_strength: float = 0.95,
    pcan_offset: float = 80.0,
    gain_bits: int = 21,
    enable_log: bool = True,
    scale_shift: int = 6,
    left_context: int = 0,
    right_context: int = 0,
    frame_stride: int = 1,
    zero_padding: bool = False,
    out_scale: int = 1,
    out_float: bool = False,  # It repeats the output's type.
) -> Outcome:
    require_rank("audio", audio, 1)
    size, step = window_size * sample_rate // 1000, window_step * sample_rate // 1000
    require_positive(window_size=size - 2, window_step=step, num_channels=num_channels)
    require_positive(frame_stride=frame_stride, out_scale=out_scale, sample_rate=sample_rate)
    length = 1 << (size - 1).bit_length()
    correction = length.bit_length() - 1 - _WEIGHT_BITS // 2
    shifts = [smoothing_bits, scale_shift, *[gain_bits - correction - 12] * enable_pcan]
    if not all(0 <= bits < 32 for bits in shifts) or min(left_context, right_context) < 0:
        raise BrokenModelError(
            "smoothing_bits, scale_shift, gain_bits or a context is out of range"
        )
    count, span = max((audio.size - size) // step + 1, 0), left_context + 1 + right_context
    shape = (-(-count // frame_stride), num_channels * span)

    def compute() -> Array:
        bank = _filter_bank(sample_rate, length, num_channels, lower_band_limit, upper_band_limit)
        if not count:
            return np.zeros(shape, np.int64)
        signal = _amplitudes(
            audio[step * np.arange(count)[:, None] + np.arange(size)], length, bank
        )
        scaled = signal << smoothing_bits & _WORD
        noise = _noise(scaled, even_smoothing, odd_smoothing)
        least = signal * int(_F32(min_signal_remaining) * 2**_NOISE_BITS) >> _NOISE_BITS
        signal = np.maximum(np.maximum(scaled - noise, 0) >> smoothing_bits, least)
        if enable_pcan:
            table = _gain_table(pcan_strength, pcan_offset, gain_bits, smoothing_bits - correction)
            gained = GainControl(shifts[2]).run(signal.ravel(), noise.ravel(), table)
            signal = gained.astype(np.int64).reshape(signal.shape)
        if enable_log:
            signal = signal << correction if correction >= 0 else signal >> -correction
            signal = scaled_logarithm(signal, 1 << scale_shift)
        around = np.arange(0, count, frame_stride)[:, None] + np.arange(span) - left_context
        rows = np.minimum(signal, 2**16 - 1).take(around, axis=0, mode="clip")
        if zero_padding:
            rows[(around < 0) | (around >= count)] = 0
        is_float = job.dtypes[0].numpy.kind == "f"
        return np.asarray(rows / out_scale if is_float else rows // out_scale).reshape(shape)

    points = (count + 1) * (length + num_channels)
    work = points * (200 * length.bit_length() + 10 * num_channels) + NUMPY_CALL * count
    scratch = 200 * points + 8 * length * num_channels + 24 * shape[0] * shape[1]
    return Outcome(shape, compute, work, scratch)
