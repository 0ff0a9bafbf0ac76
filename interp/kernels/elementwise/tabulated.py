"""Functions of one quantised tensor, as tables. Each follows the integer recipe of its runtime."""

import math
from collections.abc import Callable

import numpy as np

from interp.arithmetic import transcendental
from interp.arithmetic.affine import Affine, Rescale, power_of_two, single
from interp.arithmetic.fixed_point import (
    multiply_rounding_twice,
    quantize_multiplier,
    shift_right_rounding,
)
from interp.arithmetic.function_tables import (
    RealFunction,
    correctly_rounded,
    exp,
    tabulate,
    tabulate_to_even,
)
from interp.arithmetic.profiles import Runtime
from interp.arithmetic.sigmoid_table import scale_input, table_logistic, table_tanh
from interp.arithmetic.transcendental import WORD16, Word
from interp.errors import BrokenModelError
from interp.graph import Array, DType
from interp.kernels.elementwise.functions import GELU_CUBIC, GELU_SLOPE
from interp.kernels.elementwise.steps import Lookup
from interp.kernels.fused_activation import Bounds, quantized_bounds
from interp.kernels.registry import Setup

# How the 8-bit functions that XNNPACK takes are sampled.
_SAMPLING = {
    Runtime.REFERENCE: tabulate,
    Runtime.MICRO: tabulate,
    Runtime.XNNPACK: tabulate_to_even,
}
_tanh = correctly_rounded(np.tanh)


def _rescaled(steps: Array, input: Affine, output: Affine) -> Array:
    return Rescale.by(input.scale / output.scale)(steps)


def clamped(bounds: Bounds, setup: Setup, input: Affine, output: Affine) -> Lookup:
    unscaled = setup.runtime is Runtime.MICRO and setup.node.op == "RELU6" and input != output
    if unscaled and setup.reproduces("takes the output to be quantised like the input"):
        limits = quantized_bounds(bounds, setup.inputs["input"] or setup.output)
        return Lookup(np.clip(input.stored, *limits).astype(output.dtype.numpy))
    stored = output.store(_rescaled(input.centred, input, output))
    return Lookup(np.clip(stored, *quantized_bounds(bounds, setup.output)))


def absolute(setup: Setup, input: Affine, output: Affine) -> Lookup:
    return Lookup(output.store(_rescaled(np.abs(input.centred), input, output)))


def coarsely_rescaled(setup: Setup, input: Affine, output: Affine, slope: float) -> Lookup | None:
    """XNNPACK's leaky ReLU and requantisation, where it takes them: factors in steps of 1/256."""
    positive = single(input.scale / output.scale)
    negative = single(positive * slope)
    fits = all(2**-8 <= abs(factor) <= 128 for factor in (positive, negative))
    bytes_alike = input.dtype is output.dtype and input.dtype.bits == 8
    if setup.runtime is not Runtime.XNNPACK or not bytes_alike or not fits:
        return None
    factors = np.where(input.centred > 0, round(256 * positive), round(256 * negative))
    return Lookup(output.store((input.centred * factors + 128) >> 8))


def leaky_relu(setup: Setup, input: Affine, output: Affine) -> Lookup:
    slope = setup.option("alpha", 0.0)
    if coarse := coarsely_rescaled(setup, input, output, slope):
        return coarse
    leak = Rescale.by(input.scale * abs(slope) / output.scale)(input.centred)
    above = _rescaled(input.centred, input, output)
    return Lookup(output.store(np.where(input.centred >= 0, above, -leak if slope < 0 else leak)))


def square_root(setup: Setup, input: Affine, output: Affine) -> Lookup:
    steps = np.trunc(np.sqrt(input.reals) / np.float32(output.scale))
    return Lookup(output.store(steps), least=input.zero_point)


def inverse_square_root(setup: Setup, input: Affine, output: Affine) -> Lookup:
    if input.dtype is DType.INT16 and setup.runtime is not Runtime.MICRO:
        greatest = np.float32(32767 * output.scale)
        table = tabulate(lambda x: np.where(x > 0, 1 / np.sqrt(x), greatest), input, output)
        return Lookup(table, least=input.zero_point)
    multiplier, shift = transcendental.inverse_sqrt(input.centred)
    roots = multiply_rounding_twice(1, multiplier, shift + 20)
    multiplier, shift = quantize_multiplier(1 / (math.sqrt(input.scale) * output.scale))
    steps = multiply_rounding_twice(roots, multiplier, shift - 20)
    return Lookup(output.store(np.where(input.centred, steps, 2**16)), least=input.zero_point)


def exponential(setup: Setup, input: Affine, output: Affine) -> Lookup:
    return Lookup(tabulate(exp, input, output))


def logarithm(setup: Setup, input: Affine, output: Affine) -> Lookup:
    least = np.float32((output.dtype.range[0] - output.zero_point) * output.scale)
    log = correctly_rounded(np.log)
    return Lookup(tabulate(lambda x: np.where(x > 0, log(x), least), input, output))


def elu(setup: Setup, input: Affine, output: Affine) -> Lookup:
    expm1 = correctly_rounded(np.expm1)
    sample = _SAMPLING[setup.runtime] if input.dtype is DType.INT8 else tabulate
    return Lookup(sample(lambda x: np.where(x < 0, expm1(x), x), input, output))


def gelu(setup: Setup, input: Affine, output: Affine) -> Lookup:
    erfc = correctly_rounded(np.vectorize(math.erfc))

    def exact(x: Array) -> Array:
        return np.asarray(0.5 * x * erfc(x * -math.sqrt(0.5)))

    def approximate(x: Array) -> Array:
        return np.asarray(0.5 * x * (1 + _tanh(GELU_SLOPE * (x + GELU_CUBIC * x * x * x))))

    return Lookup(tabulate(approximate if setup.option("approximate") else exact, input, output))


def logistic(setup: Setup, input: Affine, output: Affine) -> Lookup:
    if input.dtype is DType.INT16:
        return _sigmoid16(setup, table_logistic, transcendental.logistic, (-12,), input, output)
    return _sigmoid8(setup, lambda x: 1 / (1 + exp(-x)), transcendental.logistic, 8, input, output)


def tanh(setup: Setup, input: Affine, output: Affine) -> Lookup:
    if input.dtype is DType.INT16:
        return _sigmoid16(setup, table_tanh, transcendental.tanh, (-12, -11), input, output)
    return _sigmoid8(setup, _tanh, transcendental.tanh, 7, input, output)


def _sigmoid8(
    setup: Setup,
    real: RealFunction,
    fixed: Callable[[Array, int], Array],
    fraction_bits: int,
    input: Affine,
    output: Affine,
) -> Lookup:
    usual = power_of_two(output.scale) == -fraction_bits
    usual &= output.zero_point == 128 - 2**fraction_bits
    if (
        setup.runtime is not Runtime.MICRO
        or input.dtype is not DType.INT8
        or not (usual or setup.reproduces("ignores the output's scale and zero point"))
    ):
        return Lookup(_SAMPLING[setup.runtime](real, input, output))
    # TFLite Micro works in Q4.27.
    multiplier, shift = map(int, quantize_multiplier(input.scale))
    radius, x = math.floor(math.ldexp(15, -shift)), input.centred
    fraction = fixed(Rescale.fixed(multiplier, shift + 27)(x), 4)
    stored = shift_right_rounding(fraction, 31 - fraction_bits) + 128 - 2**fraction_bits
    stored = np.where(x <= -radius, -128, np.where(x >= radius, 127, stored))
    return Lookup(np.clip(stored, -128, 127).astype(np.int8))


def _sigmoid16(
    setup: Setup,
    interpolated: RealFunction,
    fixed: Callable[[Array, int, Word], Array],
    exponents: tuple[int, ...],
    input: Affine,
    output: Affine,
) -> Lookup:
    """An input scale near 2 to one of the `exponents` is taken to be exactly that."""
    if power_of_two(output.scale) != -15 or input.zero_point or output.zero_point:
        raise BrokenModelError(
            "with int16 its output scale must be 1/32768 and its zero points 0, but they are "
            f"{output.scale}, {input.zero_point} and {output.zero_point}"
        )
    exponent, factor, shift = power_of_two(input.scale), input.scale * 3 * 4096, 0
    if exponent is not None and exponent in exponents:
        if setup.runtime is Runtime.XNNPACK:
            in_q12 = WORD16.lift(input.stored, exponent + 12)
            return Lookup(fixed(in_q12, 3, WORD16).astype(np.int16))
        factor = 3 << (exponent + 12)
    else:
        while factor <= 32767 / 2 and shift <= 30:
            factor, shift = 2 * factor, shift + 1
    scaled = scale_input(input.stored, int(min(factor, 65535)), shift)
    return Lookup(interpolated(scaled).astype(np.int16))


def hard_swish(setup: Setup, input: Affine, output: Affine) -> Lookup:
    """x * relu6(x + 3) / 6, in 16-bit fixed point."""
    x, fine_scale = input.centred << 7, input.scale / 128
    multiplier, shift = _multiplier16(single(fine_scale / (3 / 32768)))
    gate = WORD16.multiply(WORD16.lift(x, max(shift - 1, 0)), multiplier)
    gate = WORD16.lift(gate, 1) if shift > 0 else shift_right_rounding(gate, -shift)
    multiplier, shift = _multiplier16(single(fine_scale / output.scale))
    if shift > 0:
        raise BrokenModelError(
            f"its input scale {input.scale} must be below 128 times its output's, {output.scale}"
        )
    product = np.trunc(((gate + 2**15) >> 1) * WORD16.multiply(x, multiplier) / 2**15)
    return Lookup(output.store(shift_right_rounding(product, -shift)))


def _multiplier16(real: float) -> tuple[int, int]:
    multiplier, shift = map(int, quantize_multiplier(real))
    return min((multiplier + 2**15) >> 16, 32767), shift
