"""Arithmetic on two or more tensors."""

from collections.abc import Callable, Collection
from math import frexp

import numpy as np

from interp.arithmetic.affine import Affine, Rescale, power_of_two, single
from interp.arithmetic.fixed_point import high_multiply, quantize_multiplier, shift_right_rounding
from interp.arithmetic.profiles import Runtime
from interp.arithmetic.requantize import Requantizer, Rounding
from interp.arithmetic.transcendental import WORD16, bit_length, reciprocal
from interp.errors import InputError, UnsupportedModelError
from interp.graph import Array, DType, Tensor
from interp.kernels.checks import COMPLEX, FLOATS, INTEGERS, NUMBERS, require_same_type
from interp.kernels.elementwise.steps import (
    Function,
    OnStored,
    Rescaled,
    SameShapeFunction,
    is_quantized,
)
from interp.kernels.fused_activation import UNBOUNDED, real_bounds
from interp.kernels.products.scales import output_requantizer
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step

Quantized = Callable[[Setup, str, Affine, Affine, Affine], Step]


def _requantizer(setup: Setup, scale: float, rounding: Rounding = Rounding.TWICE) -> Requantizer:
    # Only XNNPACK rounds in another way, and it rounds the bounds in its own way too.
    xnnpack, bounds = rounding is not Rounding.TWICE, real_bounds(setup)
    rounding = Rounding.ONCE if _goes_to_cmsis(setup) else rounding
    largest = 4.0**setup.output.dtype.bits if setup.node.op in ("MUL", "PRELU") else 1
    return output_requantizer(setup, rounding, np.asarray(scale), bounds, lambda: largest, xnnpack)


def _goes_to_cmsis(setup: Setup) -> bool:
    is_signed = setup.output.dtype is not DType.UINT8
    return setup.rounds_once and setup.node.op in ("ADD", "MUL") and is_signed


def _goes_to_xnnpack(setup: Setup, least: float, *ratios: float) -> bool:
    fits = all(least <= ratio < 256 for ratio in ratios)
    return setup.runtime is Runtime.XNNPACK and setup.output.dtype.bits == 8 and fits


def _sum(setup: Setup, name: str, x: Affine, y: Affine, output: Affine) -> Step:
    """ADD and SUB."""
    ratios = [single(term.scale / output.scale) for term in (x, y)]
    if _goes_to_xnnpack(setup, 2**-10, *ratios):
        bits = 21 - frexp(max(ratios))[1]
        terms = tuple(
            Rescale(term.zero_point, round(ratio * 2**bits))
            for term, ratio in zip((x, y), ratios, strict=True)
        )
        return Rescaled(name, terms, _requantizer(setup, 2.0**-bits, Rounding.ONCE))
    if drops := _power_of_two_drops(setup, x, y, output):
        terms = tuple(Rescale(0, 2, 2**30, drop) for drop in drops)
        return Rescaled(name, terms, _requantizer(setup, 1.0))
    lift = 20 if x.dtype.bits == 8 else 15
    terms, unit = _common_scale(x, y, lift)
    terms = tuple(term.rounding_once(_goes_to_cmsis(setup)) for term in terms)
    return Rescaled(name, terms, _requantizer(setup, unit / output.scale))


def _power_of_two_drops(setup: Setup, x: Affine, y: Affine, output: Affine) -> list[int] | None:
    """Old int16 models, whose scales are powers of two, only shift one operand down."""
    exponents = [power_of_two(tensor.scale) for tensor in (x, y, output)]
    known = [exponent for exponent in exponents if exponent is not None]
    wanted = setup.option("pot_scale_int16", False) and setup.runtime is not Runtime.MICRO
    if not wanted or x.dtype.bits != 16 or len(known) < 3 or max(known[:2]) != known[2]:
        return None
    return [min(known[2] - exponent, 31) for exponent in known[:2]]


def _common_scale(x: Affine, y: Affine, lift: int) -> tuple[tuple[Rescale, ...], float]:
    """How to bring both operands to one fine scale, and that scale."""
    widest = 2 * max(x.scale, y.scale)
    terms = tuple(Rescale.by(term.scale / widest, term.zero_point, lift) for term in (x, y))
    return terms, widest / 2**lift


def _squared_difference(setup: Setup, name: str, x: Affine, y: Affine, output: Affine) -> Step:
    terms, unit = _common_scale(x, y, 7 if x.dtype.bits == 8 else 0)
    return Rescaled(name, terms, _requantizer(setup, unit * unit / output.scale))


class NarrowingProduct(OnStored):
    """Q0.15 times Q0.15 to seven fraction bits, whatever the scales say."""

    requantizer: Requantizer

    def compute(self, *operands: Array) -> Array:
        return self.requantizer(shift_right_rounding(WORD16.multiply(*operands), 8))


def _product(setup: Setup, name: str, x: Affine, y: Affine, output: Affine) -> Step:
    terms = (Rescale(x.zero_point), Rescale(y.zero_point))
    if output.dtype is not x.dtype:
        return NarrowingProduct(_requantizer(setup, 1.0))
    ratio = single(single(x.scale * y.scale) / output.scale)
    if _goes_to_xnnpack(setup, 2**-16, ratio):
        return Rescaled(name, terms, _requantizer(setup, ratio, Rounding.FLOAT32))
    return Rescaled(name, terms, _requantizer(setup, x.scale * y.scale / output.scale))


class QuantizedDivide(OnStored):
    """The numerator, shifted up as far as it goes, times the fixed-point reciprocal."""

    zero_points: tuple[int, int]
    requantizer: Requantizer

    def run(self, *operands: Array) -> Array:
        if (operands[1] == self.zero_points[1]).any():
            raise InputError(f"the divisor y holds its zero point, {self.zero_points[1]}")
        return super().run(*operands)

    def compute(self, *operands: Array) -> Array:
        x, y = (o.astype(np.int64) - z for o, z in zip(operands, self.zero_points, strict=True))
        x, result = np.where(y < 0, -x, x), self.requantizer
        inverse, inverse_bits = reciprocal(np.maximum(np.abs(y), 1), 31)
        headroom = 31 - bit_length(np.where(x < 0, ~x, x))
        multiplier, shift = quantize_multiplier(result.scale)
        quotient = high_multiply(high_multiply(x << headroom, inverse), multiplier)
        steps = shift_right_rounding(quotient, np.clip(inverse_bits + headroom - shift, 0, 62))
        return np.asarray(np.clip(steps + result.zero_point, result.low, result.high))


def _quotient(setup: Setup, name: str, x: Affine, y: Affine, output: Affine) -> Step:
    ratio = x.scale / (y.scale * output.scale)
    return QuantizedDivide((x.zero_point, y.zero_point), _requantizer(setup, ratio))


class QuantizedPrelu(OnStored):
    zero_points: tuple[int, int]
    positive: Requantizer
    negative: Requantizer

    def compute(self, *operands: Array) -> Array:
        x, slope = (o.astype(np.int64) - z for o, z in zip(operands, self.zero_points, strict=True))
        return np.where(x >= 0, self.positive(x), self.negative(x * slope))


@operator("PRELU", Operand("input", NUMBERS), Operand("alpha", NUMBERS))
def prelu(setup: Setup, input: Tensor, alpha: Tensor) -> Step:
    # An int16 input may have int8 slopes.
    mixed = is_quantized(input) and (input.dtype, alpha.dtype) == (DType.INT16, DType.INT8)
    require_same_type(input, setup.output, None if mixed else alpha)
    if not is_quantized(input):
        return Function("prelu")
    x, slope, output = map(Affine.of, (input, alpha, setup.output))
    positive, negative = x.scale / output.scale, x.scale * slope.scale / output.scale
    zero_points = (x.zero_point, slope.zero_point)
    return QuantizedPrelu(zero_points, _requantizer(setup, positive), _requantizer(setup, negative))


def _binary(
    op: str,
    name: str,
    types: Collection[DType],
    quantized: Quantized | None = None,
    kind: type[Function] = Function,
    version: int = 1,
) -> None:
    """Without a `quantized` form, the function applies to stored integers as they are."""

    @operator(op, Operand("x", types), Operand("y", types), version=version)
    def prepare(setup: Setup, x: Tensor, y: Tensor) -> Step:
        output = setup.output
        narrows = quantized is _product and x.dtype is DType.INT16 and output.dtype.bits == 8
        require_same_type(x, y, None if narrows and is_quantized(output) else output)
        if quantized and any(map(is_quantized, (x, y, output))):
            return quantized(setup, name, Affine.of(x), Affine.of(y), Affine.of(output))
        low, high = bounds = real_bounds(setup)
        if bounds != UNBOUNDED and x.dtype in COMPLEX:
            raise UnsupportedModelError("complex numbers cannot have a fused activation")
        return kind(name, (0, high) if x.dtype.numpy.kind == "u" and low == -1 else bounds)


_binary("ADD", "add", NUMBERS, _sum, version=6)
_binary("SUB", "subtract", NUMBERS, _sum, version=5)
_binary("MUL", "multiply", NUMBERS | COMPLEX, _product, version=8)
_binary("DIV", "divide", NUMBERS, _quotient, version=2)
_binary("SQUARED_DIFFERENCE", "squared_difference", NUMBERS, _squared_difference, version=2)
_binary("POW", "power", FLOATS | {DType.INT32})
_binary("FLOOR_DIV", "floor_divide", NUMBERS, version=3)
_binary("FLOOR_MOD", "floor_mod", NUMBERS, version=2)
_binary("MAXIMUM", "maximum", NUMBERS, version=4)
_binary("MINIMUM", "minimum", NUMBERS, version=4)
_binary("ATAN2", "atan2", FLOATS)
_binary("BITWISE_XOR", "xor", INTEGERS)
_binary("RIGHT_SHIFT", "shift_right", INTEGERS)
_binary("LOGICAL_AND", "and", {DType.BOOL})
_binary("LOGICAL_OR", "or", {DType.BOOL})
_binary("STABLEHLO_ADD", "add", NUMBERS | {DType.BOOL}, kind=SameShapeFunction)
_binary("STABLEHLO_MULTIPLY", "multiply", NUMBERS | {DType.BOOL}, kind=SameShapeFunction)
_binary("STABLEHLO_MAXIMUM", "maximum", NUMBERS | {DType.BOOL}, kind=SameShapeFunction)
_binary("STABLEHLO_MINIMUM", "minimum", NUMBERS | {DType.BOOL}, kind=SameShapeFunction)
_binary("STABLEHLO_AND", "and", INTEGERS | {DType.BOOL}, kind=SameShapeFunction)
_binary("STABLEHLO_SHIFT_LEFT", "shift_left", INTEGERS, kind=SameShapeFunction)


_SUMMED = FLOATS | {DType.INT32, DType.INT64}


@operator("ADD_N", Operand("first", _SUMMED), Operand("others", _SUMMED, variadic=True))
def add_n(setup: Setup, first: Tensor, *others: Tensor) -> Step:
    require_same_type(first, setup.output, *others)
    return SameShapeFunction("add_all")
