"""Chooses a product's arithmetic from its operands' types and the profile."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from interp.arithmetic.profiles import Profile
from interp.arithmetic.requantize import Requantizer, Rounding
from interp.errors import BrokenModelError, UnsupportedModelError
from interp.graph import Array, DType, Tensor
from interp.kernels.checks import QUANTIZED, require_type
from interp.kernels.fused_activation import Bounds, quantized_bounds, real_bounds
from interp.kernels.products.arithmetic import (
    Arithmetic,
    DynamicRangeArithmetic,
    FloatArithmetic,
    IntegerArithmetic,
)
from interp.kernels.registry import Setup

REALS = frozenset({DType.FLOAT32, DType.FLOAT16})
SIGNED_WEIGHTS = frozenset({DType.INT8, DType.INT4, DType.INT2})
ACTIVATIONS = REALS | QUANTIZED
WEIGHTS = ACTIVATIONS | SIGNED_WEIGHTS
BIASES = REALS | {DType.INT32, DType.INT64}

_WEIGHTS_FOR = {
    DType.UINT8: frozenset({DType.UINT8}),
    DType.INT8: SIGNED_WEIGHTS,
    DType.INT16: SIGNED_WEIGHTS | {DType.INT16},
}


def _in_float64(input: float, weights: Array, output: float) -> Array:
    return input * weights.astype(np.float64) / output


def _product_in_float32(input: float, weights: Array, output: float) -> Array:
    return np.asarray(np.float32(input) * weights, np.float64) / output


def _in_float32(input: float, weights: Array, output: float) -> Array:
    return np.asarray(np.float32(input) * weights / np.float32(output), np.float64)


class Rule(NamedTuple):
    rounding: Rounding
    scale: Callable[[float, Array, float], Array] = _in_float64


def _rule(setup: Setup, input: Tensor, weights: Tensor, accumulator: DType) -> Rule:
    if setup.profile is Profile.XNNPACK and input.dtype is not DType.INT16:
        return Rule(Rounding.FLOAT32, _in_float32)
    if setup.profile is Profile.REFERENCE and setup.node.op == "FULLY_CONNECTED":
        return Rule(Rounding.FLOAT64)
    return Rule(Rounding.WIDE if accumulator is DType.INT64 else Rounding.TWICE)


def choose_arithmetic(
    setup: Setup,
    input: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    channel_axis: int,
    asymmetric: bool = True,
    bounds: Bounds | None = None,
) -> Arithmetic:
    """`channel_axis` is the weights' axis of output channels."""
    bounds = bounds or real_bounds(setup)
    if input.dtype in QUANTIZED:
        return _integer_arithmetic(setup, input, weights, bias, channel_axis, bounds)
    require_type("the output", setup.output, REALS)
    if bias is not None:
        require_type("bias", bias, REALS)
    if weights.dtype in REALS:
        return FloatArithmetic(bounds)
    require_type("the input of a dynamic-range operator", input, {DType.FLOAT32})
    require_type("weights", weights, REALS | SIGNED_WEIGHTS | {DType.UINT8})
    return DynamicRangeArithmetic(asymmetric, channel_scales(weights, channel_axis), bounds)


def _integer_arithmetic(
    setup: Setup,
    input: Tensor,
    weights: Tensor,
    bias: Tensor | None,
    channel_axis: int,
    bounds: Bounds,
) -> IntegerArithmetic:
    output = setup.output
    require_type("weights", weights, _WEIGHTS_FOR[input.dtype])
    accumulator = _accumulator(setup, input, bias)
    requantizer = None
    if output.dtype is not DType.INT32:
        require_type("the output", output, {input.dtype, DType.INT16})
        if not 0 < output.scale < np.inf:
            raise BrokenModelError(f"{output} has the scale {output.scale}, which is not positive")
        rounding, combine = _rule(setup, input, weights, accumulator)
        with np.errstate(all="ignore"):
            scale = combine(input.scale, channel_scales(weights, channel_axis), output.scale)
            low, high = quantized_bounds(bounds, output)
        requantizer = Requantizer(rounding, scale, _zero_point(output), low, high)
    return IntegerArithmetic(
        input.dtype,
        _zero_point(input),
        _zero_point(weights),
        accumulator,
        requantizer,
        output.dtype,
    )


def _accumulator(setup: Setup, input: Tensor, bias: Tensor | None) -> DType:
    wide = input.dtype is DType.INT16
    if bias is not None:
        require_type("bias", bias, {DType.INT32, DType.INT64} if wide else {DType.INT32})
    declared = setup.option("quantized_bias_type") if bias is None else bias.dtype
    return DType.INT64 if wide and declared is not DType.INT32 else DType.INT32


def channel_scales(weights: Tensor, channel_axis: int) -> Array:
    """The weights' one scale as a scalar, or their scale for each output channel."""
    quantization = weights.quantization
    if quantization is None or quantization.per_tensor:
        return np.asarray(weights.scale, np.float32)
    rank = len(weights.shape)
    varying = quantization.axes or (quantization.axis,)
    if quantization.block_size or not rank or varying != (channel_axis % rank,):
        raise UnsupportedModelError(
            f"the scales of {weights} must vary only by output channel, on axis {channel_axis}"
        )
    return quantization.scales.reshape(-1)


def _zero_point(tensor: Tensor) -> int:
    points = np.unique(tensor.quantization.zero_points if tensor.quantization else 0)
    low, high = tensor.dtype.range
    if points.size != 1 or not low <= points[0] <= high:
        raise BrokenModelError(
            f"{tensor} needs one zero point from {low} to {high}, but has {points[:4].tolist()}"
        )
    return int(points[0])
