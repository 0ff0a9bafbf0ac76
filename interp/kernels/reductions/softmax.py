"""Softmax and its logarithm. Quantised forms look up exp by the distance below the row's top."""

from functools import cache
from math import floor, ldexp

import numpy as np

from interp.arithmetic import function_tables
from interp.arithmetic.affine import Affine, Rescale
from interp.arithmetic.fixed_point import (
    INT32_MAX,
    INT32_MIN,
    high_multiply,
    quantize_multiplier,
    round_half_away,
    shift_right_rounding,
)
from interp.arithmetic.profiles import Runtime
from interp.arithmetic.transcendental import bit_length, exp_of_negative, logarithm, reciprocal
from interp.errors import BrokenModelError
from interp.graph import Array, DType, Tensor
from interp.kernels.checks import FLOATS, QUANTIZED, require_same_type, require_type
from interp.kernels.elementwise.steps import widened
from interp.kernels.reductions.normalization import RowStep, require_output
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step

SUM_BITS = 12  # The integer bits of a fixed-point sum of exponentials.
_EXPONENT_BITS = 5


def _distances(input: Array) -> Array:
    return np.asarray(input.max(-1, keepdims=True).astype(np.int32) - input)


class Softmax(RowStep):
    beta: float
    logarithmic: bool = False

    def rows(self, input: Array) -> Array:
        values = widened(input)
        exponents = (values - values.max(-1, keepdims=True)) * self.beta
        powers = np.exp(exponents)
        sums = powers.sum(-1, keepdims=True)
        return np.asarray(exponents - np.log(sums) if self.logarithmic else powers / sums)


class FixedPointSoftmax(RowStep):
    """The output's range is spread over the probabilities from 0 to 1."""

    powers: Array  # Q0.31
    output: DType

    def rows(self, input: Array) -> Array:
        powers = self.powers.take(_distances(input))
        inverse, bits = reciprocal(_fixed_point_sums(powers), SUM_BITS)
        steps = shift_right_rounding(high_multiply(powers, inverse), bits + 31 - self.output.bits)
        low, high = self.output.range
        return np.asarray(np.minimum(steps + low, high))


def _fixed_point_sums(powers: Array) -> Array:
    sums = shift_right_rounding(powers, SUM_BITS).sum(-1, keepdims=True)
    return np.asarray(np.minimum(sums, INT32_MAX))


def _exponents(input: Affine, beta: float) -> tuple[Array, Rescale]:
    """-distance * scale * beta in Q5.26 for the distances at which it fits, and the way back."""
    factor = min(beta * input.scale * 2 ** (31 - _EXPONENT_BITS), INT32_MAX)
    multiplier, shift = map(int, quantize_multiplier(max(factor, 1) / 4))
    shift += 2
    farthest = min(floor(ldexp(2**_EXPONENT_BITS - 1, 31 - _EXPONENT_BITS - shift)), 255)
    exponents = Rescale.fixed(multiplier, shift)(-np.arange(farthest + 1))
    return exponents, Rescale.by(ldexp(1, 31 - shift) / multiplier)


def _powers(exponents: Array) -> Array:
    return np.pad(exp_of_negative(exponents, _EXPONENT_BITS), (0, 256 - len(exponents)))


class FloatTableSoftmax(RowStep):
    """The optimised kernel: float32 powers, summed in order."""

    powers: Array
    output: Affine

    def rows(self, input: Array) -> Array:
        powers = self.powers.take(_distances(input))
        sums = np.cumsum(powers, -1)[..., -1:]
        steps = powers * (1 / (sums * np.float32(self.output.scale)))
        if self.output.dtype is DType.UINT8:
            return np.asarray(np.minimum(np.floor(steps + np.float32(0.5)), 255))
        return self.output.store(round_half_away(steps))


def _float_powers(input: Affine, beta: float) -> Array:
    return function_tables.exp(np.float32(-input.scale * beta) * np.arange(256, dtype=np.float32))


class Int16Softmax(RowStep):
    """exp over [-10, 0] and 1 / (1 + x) over [0, 1] are interpolated between Q0.15 knots."""

    to_exponent: Rescale
    exp_knots: Array
    reciprocal_knots: Array

    def powers(self, distances: Array) -> Array:
        positions = np.clip(self.to_exponent(-distances) + 32767, -32768, 32767)
        return function_tables.interpolate(self.exp_knots, positions)

    def rows(self, input: Array) -> Array:
        powers = self.powers(_distances(input))
        sums = np.minimum(powers.sum(-1, keepdims=True), INT32_MAX)
        bits = bit_length(sums)
        mantissas = ((sums << (31 - bits)) + 2**13) >> 14
        positions = np.clip(mantissas - 3 * 2**15, -32768, 32767)
        inverse = function_tables.interpolate(self.reciprocal_knots, positions)
        return np.asarray(np.clip(shift_right_rounding(powers * inverse, bits - 1), 0, 32767))


@cache
def _int16_knots(real: type) -> tuple[Array, Array]:
    def over(function: function_tables.RealFunction, span: float, zero_point: int) -> Array:
        return function_tables.knots(
            function, Affine(DType.INT16, span / 65535, zero_point), 2 / 65535, real
        )

    return over(function_tables.exp, 10, 32767), over(lambda x: 1 / (1 + x), 1, -32768)


@operator("SOFTMAX", Operand("input", FLOATS | QUANTIZED), version=4)
def softmax(setup: Setup, input: Tensor) -> Step:
    beta = setup.option("beta", 0.0)
    if input.dtype in FLOATS:
        require_same_type(input, setup.output)
        return Softmax(beta)
    require_type("the output", setup.output, {input.dtype, DType.INT16})
    if not 0 <= beta < np.inf:
        raise BrokenModelError(f"beta is {beta}, but quantised inputs need 0 or more")
    x, output = Affine.of(input), Affine.of(setup.output)
    if input.dtype is DType.INT16:
        require_output(output, 2**-15, 0)
        to_exponent = Rescale.by(x.scale * beta / (10 / 65535)).rounding_once(setup.rounds_once)
        sampled_in = np.float32 if setup.runtime is Runtime.MICRO else np.float64
        return Int16Softmax(to_exponent, *_int16_knots(sampled_in))
    if output.dtype is DType.INT8:
        require_output(output, 2**-8, -128)
    if setup.runtime is Runtime.XNNPACK:
        return FloatTableSoftmax(_float_powers(x, beta), output)
    return FixedPointSoftmax(_powers(_exponents(x, beta)[0]), output.dtype)


class FixedPointLogSoftmax(RowStep):
    exponents: Array
    powers: Array
    to_distance: Rescale
    output: Affine

    def rows(self, input: Array) -> Array:
        distances = _distances(input)
        sums = _fixed_point_sums(self.powers.take(distances))
        logs = logarithm(sums, SUM_BITS, _EXPONENT_BITS)
        differences = self.exponents.take(distances, mode="clip") - logs
        steps = shift_right_rounding(differences, 31 - _EXPONENT_BITS - 4)
        reach = np.minimum(len(self.exponents), -self.to_distance(logs + INT32_MIN))
        return self.output.store(np.where(distances < reach, steps, -255))


class FloatTableLogSoftmax(RowStep):
    powers: Array
    scale: np.float32
    output: Affine

    def rows(self, input: Array) -> Array:
        sums = np.cumsum(self.powers.take(_distances(input)), -1)[..., -1:]
        stored, unit = input.astype(np.float32), np.float32(self.output.scale)
        log = function_tables.correctly_rounded(np.log)
        logs = self.scale * stored.max(-1, keepdims=True) + log(sums)
        return self.output.store(np.rint(self.scale / unit * stored - logs / unit))


@operator(
    "LOG_SOFTMAX", Operand("input", FLOATS | {DType.INT8, DType.UINT8}, like_output=True), version=2
)
def log_softmax(setup: Setup, input: Tensor) -> Step:
    if input.dtype in FLOATS:
        return Softmax(1.0, logarithmic=True)
    x, output = Affine.of(input), Affine.of(setup.output)
    require_output(output, 1 / 16, output.dtype.range[1])
    if setup.runtime is Runtime.XNNPACK:
        return FloatTableLogSoftmax(_float_powers(x, 1.0), np.float32(x.scale), output)
    exponents, to_distance = _exponents(x, 1.0)
    return FixedPointLogSoftmax(exponents, _powers(exponents), to_distance, output)
