"""From one type or quantisation to another."""

import numpy as np

from interp.arithmetic.affine import Affine, Rescale
from interp.arithmetic.fixed_point import round_half_away
from interp.arithmetic.profiles import Runtime
from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.graph import Array, DType, Quantization, Shape, Tensor
from interp.kernels.checks import COMPLEX, FLOATS, NUMBERS, QUANTIZED, require_type
from interp.kernels.elementwise.steps import Elementwise, Lookup, rescaled_to, widened
from interp.kernels.elementwise.tabulated import coarsely_rescaled
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step

_PACKED = frozenset({DType.INT4, DType.UINT4, DType.INT2})
_CASTABLE = NUMBERS | COMPLEX | _PACKED | {DType.BOOL}
_STORED = QUANTIZED | _PACKED | {DType.INT32}


class Cast(Elementwise):
    """Floats are truncated and saturate, with NaN as the greatest. Integers wrap around."""

    decodes = True

    target: DType

    def run(self, input: Array) -> Array:
        values = input if self.target in COMPLEX else input.real
        if self.target.numpy.kind not in "iu":
            return np.asarray(values, self.target.numpy)
        low, high = self.target.range
        if values.dtype.kind == "f":
            wide = np.nan_to_num(values.astype(np.float64), nan=np.inf)
            inside = np.clip(wide, low, np.nextafter(high + 1.0, 0)).astype(self.target.numpy)
            return np.where(wide >= high, self.target.numpy.type(high), inside)
        if self.target in _PACKED:
            values = (values.astype(np.int64) - low) % (high - low + 1) + low
        return np.asarray(values).astype(self.target.numpy)


@operator("CAST", Operand("input", _CASTABLE), gives=_CASTABLE, version=10)
def cast(setup: Setup, input: Tensor) -> Step:
    return Cast(setup.output.dtype)


class Conversion(Elementwise):
    quantization: Quantization
    declared: Shape  # Of the tensor that the scales were made for.

    def shape(self, *operands: Array) -> Shape:
        shape, scales, grid = operands[0].shape, self.quantization, self.quantization.grid
        blocks_fit = not shape or shape[-1] % max(scales.block_size, 1) == 0
        if not (scales.per_tensor or (blocks_fit and grid(shape) == grid(self.declared))):
            raise InputError(
                f"input has shape {list(shape)}, but its scales are for {list(self.declared)}"
            )
        return shape


class Quantize(Conversion):
    """round(real / scale) + zero_point, saturating. NaN gives the least value."""

    target: DType
    by_reciprocal: bool  # Multiply by 1 / scale and send ties to even, not away from zero.

    def run(self, input: Array) -> Array:
        scales, zero_points = self.quantization.spread(input.shape)
        reals = widened(input)
        steps = reals * (np.float32(1) / scales) if self.by_reciprocal else reals / scales
        steps = np.fmin(np.fmax(steps, np.float32(-(2**31))), np.float32(2**31))
        whole = np.rint(steps) if self.by_reciprocal else round_half_away(steps)
        return np.asarray(np.clip(whole + zero_points.astype(np.float64), *self.target.range))


@operator(
    "QUANTIZE", Operand("input", QUANTIZED | {DType.FLOAT32, DType.FLOAT16, DType.INT32}), version=6
)
def quantize(setup: Setup, input: Tensor) -> Step:
    output = setup.output
    require_type("the output", output, _STORED)
    if input.dtype not in FLOATS:
        return _requantize(setup, Affine.of(input), Affine.of(output))
    quantization = _quantization(output)
    if quantization.scales.min() < np.finfo(np.float32).tiny:
        raise BrokenModelError(
            f"{output} has scale {quantization.scales.min()}, which must be positive"
        )
    vectorised = output.dtype in QUANTIZED and quantization.per_tensor
    by_reciprocal = setup.runtime is Runtime.XNNPACK and vectorised
    return Quantize(quantization, output.shape, output.dtype, by_reciprocal)


def _requantize(setup: Setup, input: Affine, output: Affine) -> Step:
    if coarse := coarsely_rescaled(setup, input, output, slope=1.0):
        return coarse
    step = rescaled_to(output, Rescale.by(input.scale / output.scale, input.zero_point))
    return Lookup(output.dtype.cast(step.run(input.stored))) if input.dtype.bits == 8 else step


def _quantization(tensor: Tensor) -> Quantization:
    if tensor.quantization is None:
        raise BrokenModelError(f"{tensor} needs a quantisation scale but has none")
    zero_points = tensor.quantization.zero_points
    if not ((zero_points >= -(2**16)) & (zero_points <= 2**16)).all():
        raise BrokenModelError(f"{tensor} has a zero point far outside the range of its type")
    return tensor.quantization


class Dequantize(Conversion):
    decodes = True

    def run(self, input: Array) -> Array:
        scales, zero_points = self.quantization.spread(input.shape)
        return np.asarray((input.astype(np.float32) - zero_points.astype(np.float32)) * scales)


class _Initialize(Cast):
    """Float16 conversion also stores a recurrent operator's first state as float16."""

    def initializes(self) -> bool:
        return True


@operator(
    "DEQUANTIZE",
    Operand("input", _STORED | {DType.FLOAT16, DType.BFLOAT16}),
    gives={DType.FLOAT32, DType.FLOAT16},
    version=10,
)
def dequantize(setup: Setup, input: Tensor) -> Step:
    if input.dtype not in _STORED:
        return (_Initialize if setup.output.is_variable else Cast)(setup.output.dtype)
    return Dequantize(_quantization(input), input.shape)


class FakeQuantize(Elementwise):
    """Rounds to the levels from `low` to `high` that lie `scale` apart."""

    low: np.float32
    high: np.float32
    scale: np.float32

    def run(self, input: Array) -> Array:
        steps = (np.clip(input, self.low, self.high) - self.low) * (np.float32(1) / self.scale)
        return np.asarray(round_half_away(steps) * self.scale + self.low)


@operator("FAKE_QUANT", Operand("input", {DType.FLOAT32}), gives={DType.FLOAT32}, version=2)
def fake_quant(setup: Setup, input: Tensor) -> Step:
    if setup.option("narrow_range"):
        raise UnsupportedModelError("narrow_range is only for weights, which a converter folds")
    low, high = np.float32(setup.option("min")), np.float32(setup.option("max"))
    bits = setup.option("num_bits")
    if not (1 <= bits <= 16 and 0 < high - low < np.inf):
        raise BrokenModelError(f"{bits} bits cannot cover the range from {low} to {high}")
    top = np.float32(2**bits - 1)
    scale = (high - low) / top
    # The range is moved so that zero is one of the levels.
    zero = np.float32(np.clip(round_half_away(-low / scale), 0, top))
    return FakeQuantize(-zero * scale, (top - zero) * scale, scale)
