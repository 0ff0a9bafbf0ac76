"""Fourier transforms, and the audio features that are built on them. All work in float64."""

from collections.abc import Callable
from functools import cache, cached_property, lru_cache, partial
from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from interp.errors import BrokenModelError, InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import require_rank, require_shape, single_value
from interp.kernels.custom_options import CustomOptions
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step

_FLOAT = {DType.FLOAT32}


class _Transform(Step):
    """A step whose cost is that of the FFT that fills its output."""

    def effort(self, *operands: Array) -> Effort:
        shape = self.shape(*operands)
        assert isinstance(shape, tuple)
        bins = prod(shape)
        return Effort(work=20 * bins * bins.bit_length(), scratch=64 * bins)


@operator(
    "RFFT2D",
    Operand("input", _FLOAT),
    Operand("fft_length", {DType.INT32}, decides_shape=True),
    gives={DType.COMPLEX64},
)
class Rfft2d(_Transform):
    """The last two axes are cropped or padded with zeros to `fft_length`, then transformed."""

    def shape(self, input: Array, fft_length: Array) -> Shape:
        require_shape("fft_length", fft_length, 2)
        height, width = fft_length.tolist()
        if input.ndim < 2 or min(height, width) < 1:
            raise InputError(f"cannot transform shape {list(input.shape)} at {[height, width]}")
        return (*input.shape[:-2], height, width // 2 + 1)

    def run(self, input: Array, fft_length: Array) -> Array:
        if not input.size:
            return np.zeros(self.shape(input, fft_length), np.complex64)
        height, width = fft_length.tolist()
        rows = np.fft.rfft(input[..., :height, :width].astype(np.float64), width)
        return rows if height == 1 else np.fft.fft(rows, height, axis=-2)


class AudioSpectrogram(_Transform):
    """[samples, channels] to [channels, frames, frequencies], through a periodic Hann window."""

    window_size: int
    stride: int
    squared: bool

    @property
    def fft_length(self) -> int:
        return 1 << (self.window_size - 1).bit_length()

    @cached_property
    def window(self) -> Array:
        return np.hanning(self.window_size + 1)[:-1]

    def shape(self, input: Array) -> Shape:
        require_rank("input", input, 2)
        frames = max((len(input) - self.window_size) // self.stride + 1, 0)
        return (input.shape[1], frames, self.fft_length // 2 + 1)

    def run(self, input: Array) -> Array:
        shape = self.shape(input)
        if 0 in shape:
            return np.zeros(shape, np.float32)
        frames = sliding_window_view(input.T, self.window_size, axis=1)[:, :: self.stride]
        padded = np.zeros((*shape[:2], self.fft_length))
        np.multiply(frames, self.window, out=padded[..., : self.window_size])
        parts = np.fft.rfft(padded).view(np.float64)
        np.square(parts, out=parts)
        power = (parts[..., 0::2] + parts[..., 1::2]).astype(np.float32)
        return np.asarray(power if self.squared else np.sqrt(power))


@operator("AudioSpectrogram", Operand("input", _FLOAT, like_output=True), custom=True)
def audio_spectrogram(setup: Setup, input: Tensor) -> Step:
    options = CustomOptions(setup)
    return AudioSpectrogram(
        options.integer("window_size", least=2),
        options.integer("stride", least=1),
        options.flag("magnitude_squared"),
    )


@lru_cache(maxsize=4)
def _mel_filters(bins: int, rate: int, bands: int, low: int, high: int) -> tuple[slice, Array]:
    """The bins between `low` and `high` hertz, and their weights in each triangular band."""
    hertz_per_bin = 0.5 * rate / (bins - 1)
    used = slice(int(1.5 + low / hertz_per_bin), int(high / hertz_per_bin) + 1)
    # Each bin's place on the mel scale, counted in bands. The scale's factor cancels.
    bottom, top = np.log1p(low / 700), np.log1p(high / 700)
    mels = np.log1p(np.arange(bins)[used] * hertz_per_bin / 700)
    places = (mels - bottom) / (top - bottom) * (bands + 1)
    return used, np.maximum(1 - np.abs(places[:, None] - np.arange(1, bands + 1)), 0)


class Mfcc(Step):
    """A squared spectrogram to the cosine transform of the logarithms of its mel bands."""

    low: int
    high: int
    bands: int
    coefficients: int
    gives_up: Callable[[], bool]  # Asked when the bands reach past half the sample rate.

    @cached_property
    def cosines(self) -> Array:
        angles = np.outer(np.arange(self.bands) + 0.5, np.arange(self.coefficients))
        return np.asarray(np.sqrt(2 / self.bands) * np.cos(angles * np.pi / self.bands))

    def shape(self, spectrogram: Array, sample_rate: Array) -> Shape:
        require_rank("spectrogram", spectrogram, 3)
        single_value("sample_rate", sample_rate)
        if spectrogram.shape[2] < 2:
            raise InputError(f"spectrogram has {spectrogram.shape[2]} frequencies, but needs 2")
        return (*spectrogram.shape[:2], self.coefficients)

    def effort(self, spectrogram: Array, sample_rate: Array) -> Effort:
        frames, width = prod(spectrogram.shape[:-1]), spectrogram.shape[-1] + self.coefficients
        scratch = 32 * self.bands * (frames + width) + 8 * spectrogram.size
        return Effort(frames * self.bands * width, scratch=scratch)

    def run(self, spectrogram: Array, sample_rate: Array) -> Array:
        rate, bins = sample_rate.item(), spectrogram.shape[2]
        if rate < 1:
            raise InputError(f"sample_rate is {rate}, but must be at least 1")
        used, filters = _mel_filters(bins, rate, self.bands, self.low, self.high)
        if used.stop > bins and self.gives_up():
            return np.zeros(self.shape(spectrogram, sample_rate), np.float32)
        energies = np.sqrt(spectrogram[..., used], dtype=np.float64) @ filters
        return np.asarray(np.log(np.maximum(energies, 1e-12)) @ self.cosines)


@operator(
    "Mfcc",
    Operand("spectrogram", _FLOAT, like_output=True),
    Operand("sample_rate", {DType.INT32}),
    custom=True,
)
def mfcc(setup: Setup, spectrogram: Tensor, sample_rate: Tensor) -> Step:
    options = CustomOptions(setup)
    low = options.integer("lower_frequency_limit", 0)
    bands = options.integer("filterbank_channel_count", least=1)
    coefficients = options.integer("dct_coefficient_count", least=1)
    if coefficients > bands:
        raise BrokenModelError(
            f"{bands} filterbank channels cannot give {coefficients} coefficients"
        )
    high = options.integer("upper_frequency_limit", least=low + 1)
    fault = "gives zeros when upper_frequency_limit is above half the sample rate"
    gives_up = cache(partial(setup.reproduces, fault))
    if sample_rate.is_constant and sample_rate.size == 1 and len(spectrogram.shape) == 3:
        steps, rate = spectrogram.shape[2] - 1, sample_rate.value.item()
        if 2 * high * steps >= rate * (steps + 1):
            gives_up()  # Reported before anything runs, where that can be known.
    return Mfcc(low, high, bands, coefficients, gives_up)
