"""TFLite Micro's Signal operators that turn a frame of sound into features, in fixed point."""

from collections.abc import Callable, Hashable
from math import prod

import numpy as np

from interp.arithmetic.fixed_fft import rfft16
from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import require_rank, require_shape, require_type, single_value
from interp.kernels.custom_options import CustomOptions
from interp.kernels.registry import Kernel, Operand, Setup, operator
from interp.kernels.step import Context, EffectStep, Effort, Step

_I16, _I32, _U32, _U64 = DType.INT16, DType.INT32, DType.UINT32, DType.UINT64
_WORD = 2**32 - 1

# How far log2(1 + x) lies above x, at 128 steps from 0 to 1, with 16 fractional bits.
_STEPS = np.arange(129) / 128
_LOG_BULGE = np.rint(2**16 * (np.log2(1 + _STEPS) - _STEPS)).astype(np.int64)
_LN2 = 45426  # With 16 fractional bits.


def _signal(
    name: str, outputs: list[DType], **operands: DType
) -> Callable[[Callable[[Setup, CustomOptions], Step]], Kernel]:
    def register(prepare: Callable[[Setup, CustomOptions], Step]) -> Kernel:
        def kernel(setup: Setup, *_: Tensor) -> Step:
            for tensor, dtype in zip(setup.outputs, outputs, strict=True):
                require_type("an output", tensor, {dtype})
            return prepare(setup, CustomOptions(setup))

        declared = (Operand(operand, {dtype}) for operand, dtype in operands.items())
        return operator(f"Signal{name}", *declared, outputs=len(outputs), custom=True)(kernel)

    return register


def _shift(options: CustomOptions, name: str) -> int:
    if (bits := options.integer(name)) > 31:
        raise BrokenModelError(f"option {name} is {bits}, but must be at most 31")
    return bits


def bit_length(values: Array) -> Array:
    return np.asarray(np.frexp(values)[1], np.int64)


class WeightedFrames(Step):
    shift: int

    def shape(self, input: Array, weights: Array) -> Shape:
        require_shape("weights", weights, *input.shape[-1:])
        return input.shape

    def run(self, input: Array, weights: Array) -> Array:
        return np.asarray(np.clip(input.astype(np.int32) * weights >> self.shift, *_I16.range))


@_signal("Window", [_I16], input=_I16, weights=_I16)
def window(setup: Setup, options: CustomOptions) -> Step:
    return WeightedFrames(_shift(options, "shift"))


class AutoScale(Step):
    """Shifts the samples left as far as they fit, and says by how many bits."""

    def shape(self, input: Array) -> list[Shape]:
        require_rank("input", input, 1)
        return [input.shape, ()]

    def run(self, input: Array) -> list[Array]:
        peak = int(np.abs(input.astype(np.int32)).max(initial=0))
        bits = max(15 - peak.bit_length(), 0) if peak else 0
        return [input << bits, np.array(bits)]


@_signal("FftAutoScale", [_I16, _I32], input=_I16)
def auto_scale(setup: Setup, options: CustomOptions) -> Step:
    return AutoScale()


class Rfft(Step):
    length: int

    def shape(self, input: Array) -> Shape:
        if not input.ndim or input.shape[-1] > self.length:
            raise InputError(f"shape {list(input.shape)} does not fit an FFT of {self.length}")
        return (*input.shape[:-1], self.length + 2)

    def effort(self, input: Array) -> Effort:
        size = prod(self.shape(input))
        return Effort(work=200 * size * self.length.bit_length(), scratch=200 * size)

    def run(self, input: Array) -> Array:
        if 0 in input.shape:
            return np.zeros(self.shape(input), np.int16)
        rows = input.reshape(-1, input.shape[-1])
        padded = np.pad(rows, [(0, 0), (0, self.length - rows.shape[1])])
        return rfft16(padded).reshape(self.shape(input))


@_signal("Rfft", [_I16], input=_I16)
def rfft(setup: Setup, options: CustomOptions) -> Step:
    length = options.integer("fft_length", least=4)
    if length & (length - 1):
        raise UnsupportedModelError(f"fft_length is {length}, but must be a power of two")
    return Rfft(length)


class Energy(Step):
    """The squared size of each bin from `start` to `end`. The others are zero."""

    start: int
    end: int

    def shape(self, input: Array) -> Shape:
        require_rank("input", input, 1)
        if 2 * self.end > input.size:
            raise InputError(f"end_index {self.end} is past the {input.size // 2} bins")
        return (input.size // 2,)

    def run(self, input: Array) -> Array:
        energy = np.zeros(input.size // 2, np.uint32)
        squares = input[2 * self.start : 2 * self.end].astype(np.int64) ** 2
        energy[self.start : self.end] = squares[0::2] + squares[1::2]
        return energy


@_signal("Energy", [_U32], input=_I16)
def energy(setup: Setup, options: CustomOptions) -> Step:
    return Energy(options.integer("start_index"), options.integer("end_index"))


class FilterBank(Step):
    """A channel is its own band's weighted bins, plus the band below with the other weights."""

    bins: Array  # Of every band in turn.
    weights: Array  # For each of those: the weight within its band, and for the band above.
    bounds: Array  # Where each band starts in `bins`, and where the last ends.

    def shape(self, input: Array, *tables: Array) -> Shape:
        require_rank("input", input, 1)
        if self.bins.max(initial=-1) >= input.size:
            raise InputError(f"the bands reach bin {self.bins.max()} of {input.size}")
        return (self.bounds.size - 2,)

    def effort(self, input: Array, *tables: Array) -> Effort:
        return Effort(self.weights.size)

    def run(self, input: Array, *tables: Array) -> Array:
        totals = np.pad(self.weights * input[self.bins], [(0, 0), (1, 0)]).cumsum(axis=1)
        own, above = np.diff(totals[:, self.bounds])
        return np.asarray(own[1:] + above[:-1]).astype(np.uint64)


_BAND_TABLES = ("weights", "unweights", "frequency_starts", "weight_starts", "widths")


@_signal("FilterBank", [_U64], input=_U32, **dict.fromkeys(_BAND_TABLES, _I16))
def filter_bank(setup: Setup, options: CustomOptions) -> Step:
    tables = [tensor for name, tensor in setup.inputs.items() if tensor and name != "input"]
    if not all(table.is_constant for table in tables):
        raise UnsupportedModelError("the filter bank's tables must be constants")
    weights, unweights, *bands = (table.value.astype(np.int64).ravel() for table in tables)
    count = options.integer("num_channels") + 1
    if weights.size != unweights.size or any(t.size != count or t.min() < 0 for t in bands):
        raise BrokenModelError(f"the filter bank's tables do not describe {count} bands")
    first_bins, first_weights, widths = (band.astype(np.intp) for band in bands)
    if max(widths.sum(), (first_weights + widths).max()) > weights.size:
        raise BrokenModelError(f"the bands need more than the {weights.size} weights")
    bounds = np.cumsum([0, *widths])
    within = np.arange(bounds[-1]) - np.repeat(bounds[:-1], widths)
    both = np.stack([weights, unweights])[:, np.repeat(first_weights, widths) + within]
    return FilterBank(np.repeat(first_bins, widths) + within, both, bounds)


class SquareRoot(Step):
    """The nearest whole root that fits half as many bits as its input needs, shifted right."""

    def shape(self, input: Array, scale_bits: Array) -> Shape:
        single_value("scale_bits", scale_bits)
        return input.shape

    def run(self, input: Array, scale_bits: Array) -> Array:
        values, bits = np.atleast_1d(input), scale_bits.item()
        if not 0 <= bits < 32:
            raise InputError(f"scale_bits is {bits}, but must be from 0 to 31")
        root = np.minimum(np.sqrt(values), _WORD).astype(np.uint64)
        root -= root * root > values  # Float64 may have rounded up.
        root += values - root * root > root
        fitted = np.minimum(root, np.where(values > _WORD, np.uint64(_WORD), np.uint64(2**16 - 1)))
        return np.asarray(fitted >> bits).reshape(input.shape)


@_signal("FilterBankSquareRoot", [_U32], input=_U64, scale_bits=_I32)
def square_root(setup: Setup, options: CustomOptions) -> Step:
    return SquareRoot()


class SpectralSubtraction(EffectStep):
    """Follows each channel's noise from frame to frame. Gives the signal without it, and it."""

    key: Hashable
    channels: int
    smoothing: Array  # The new frame's weights and the estimate's, for even and odd channels.
    weight_bits: int
    noise_bits: int  # Fractional bits of the estimate.
    least_share: int
    clamps: bool

    only_moves = False

    def shape(self, context: Context, input: Array) -> list[Shape]:
        require_shape("input", input, self.channels)
        return [input.shape] * 2

    def run(self, context: Context, input: Array) -> list[Array]:
        signal = input.astype(np.uint64)
        scaled = signal << self.noise_bits & _WORD
        new, old = self.smoothing[:, np.arange(self.channels) % 2]
        estimate = context.resources.get(self.key, 0)
        noise = (scaled * new + estimate * old) >> self.weight_bits & _WORD
        capped = np.minimum(noise, scaled)
        noise = context.resources[self.key] = capped if self.clamps else noise
        floor = signal * self.least_share >> self.weight_bits & _WORD
        return [np.maximum((scaled - capped) >> self.noise_bits, floor), noise]


@_signal("FilterBankSpectralSubtraction", [_U32, _U32], input=_U32)
def spectral_subtraction(setup: Setup, options: CustomOptions) -> Step:
    smoothing = [
        [options.integer(name), options.integer(f"alternate_{name}")]
        for name in ("smoothing", "one_minus_smoothing")
    ]
    return SpectralSubtraction(
        ("noise", *setup.place),
        options.integer("num_channels"),
        np.array(smoothing, np.uint64),
        _shift(options, "spectral_subtraction_bits"),
        _shift(options, "smoothing_bits"),
        options.integer("min_signal_remaining"),
        options.flag("clamping"),
    )


class GainControl(Step):
    """Scales each channel by a gain that falls with its noise, then shrinks small values."""

    shift: int

    def shape(self, input: Array, noise: Array, gains: Array) -> Shape:
        require_rank("input", input, 1)
        require_shape("noise_estimate", noise, input.size)
        require_shape("gain_lut", gains, max(gains.size, 125))
        return input.shape

    def run(self, input: Array, noise: Array, gains: Array) -> Array:
        # The table has gains for 0, 1 and 2, then a parabola for each power of two.
        octave, level = np.maximum(bit_length(noise), 2), noise.astype(np.int64)
        fraction = (level << 11 >> octave & 0x3FF).astype(np.int32)
        base, slope, bend = gains[4 * octave - 6 + np.arange(3)[:, None]].astype(np.int32)
        curve = base + (((bend * fraction >> 5) + (slope << 5)) * fraction + 2**14 >> 15)
        gain = np.where(level <= 2, gains[np.minimum(level, 2)], curve.astype(np.int16))
        ratio = input.astype(np.uint64) * gain.astype(np.uint32) >> self.shift & _WORD
        return np.where(ratio < 2**13, ratio * ratio >> 20, (ratio >> 6) - 64)


@_signal("PCAN", [_U32], input=_U32, noise_estimate=_U32, gain_lut=_I16)
def gain_control(setup: Setup, options: CustomOptions) -> Step:
    return GainControl(_shift(options, "snr_shift"))


class Logarithm(Step):
    scale: int
    shift: int

    def shape(self, input: Array) -> Shape:
        require_rank("input", input, 1)
        return input.shape

    def run(self, input: Array) -> Array:
        logarithms = scaled_logarithm(input.astype(np.int64) << self.shift, self.scale)
        return np.asarray(np.minimum(logarithms, 2**15 - 1))


def scaled_logarithm(words: Array, scale: int) -> Array:
    """`scale` times the natural logarithm of the low 32 bits; 0 for 0."""
    values = np.maximum(words & _WORD, 1)
    octave = bit_length(values) - 1
    fraction = (values << 16 >> octave) - 2**16
    segment, within = np.divmod(fraction, 512)
    bulge = _LOG_BULGE[segment] + (np.diff(_LOG_BULGE)[segment] * within >> 16)
    natural = _LN2 * ((octave << 16) + fraction + bulge) + 2**15 >> 16
    return np.asarray((scale * natural + 2**15 & _WORD) >> 16)


@_signal("FilterBankLog", [_I16], input=_U32)
def logarithm(setup: Setup, options: CustomOptions) -> Step:
    return Logarithm(options.integer("output_scale"), _shift(options, "input_correction_bits"))
