"""Chooses a product's arithmetic from its operands' types and the profile."""

from dataclasses import replace

import numpy as np

from interp.arithmetic.profiles import Runtime
from interp.arithmetic.requantize import Rounding
from interp.errors import BrokenModelError, UnsupportedModelError
from interp.graph import Array, DType, Tensor
from interp.kernels.checks import QUANTIZED, require_type
from interp.kernels.fused_activation import Bounds, real_bounds
from interp.kernels.products.arithmetic import (
    Arithmetic,
    DynamicRangeArithmetic,
    FloatArithmetic,
    IntegerArithmetic,
)
from interp.kernels.products.scales import checked_zero_point, output_requantizer, positive_scale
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


_DENSE = ("FULLY_CONNECTED", "BATCH_MATMUL")

# How each runtime rounds a 32-bit and a 64-bit accumulator, for a node that XNNPACK does not take.
_FIXED_POINT = {DType.INT32: Rounding.TWICE, DType.INT64: Rounding.WIDE}
_FULLY_CONNECTED = {
    Runtime.REFERENCE: {DType.INT32: Rounding.FLOAT64, DType.INT64: Rounding.FLOAT64},
    Runtime.MICRO: _FIXED_POINT,
    Runtime.XNNPACK: {DType.INT32: Rounding.TWICE, DType.INT64: Rounding.FLOAT64},
}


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
    require_type("weights", weights, REALS | SIGNED_WEIGHTS | {DType.UINT8})
    # XNNPACK ignores the model's choice.
    asymmetric |= setup.runtime is Runtime.XNNPACK and weights.dtype in SIGNED_WEIGHTS
    scales = channel_scales(weights, channel_axis)
    return DynamicRangeArithmetic(
        asymmetric, scales, bounds, _overlooked_zero_points(setup, weights)
    )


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
    if output.dtype is DType.INT32 and input.dtype is DType.INT8:
        return _unscaled_arithmetic(setup, input, weights, channel_axis)
    require_type("the output", output, {input.dtype, DType.INT16})
    accumulator = _accumulator(setup, input, weights, bias)
    rounding = _rounding(setup, input, weights, bias, accumulator)
    scales = channel_scales(weights, channel_axis)
    if setup.node.op == "BATCH_MATMUL" and scales.ndim:
        first = setup.runtime is Runtime.MICRO
        used = "only the first" if first else "a scale of 0"
        if setup.reproduces(f"uses {used} where {weights} has a scale for each channel"):
            scales = np.asarray(scales[0] if first else 0, np.float32)
    working = scales if rounding is Rounding.FLOAT32 else scales.astype(np.float64)
    with np.errstate(all="ignore"):
        factors = np.atleast_1d(working) * input.scale / positive_scale(output)
    scale = factors.astype(np.float64).reshape(scales.shape)
    heeded = weights.dtype is DType.UINT8 or (setup.node.op in _DENSE and _is_per_tensor(weights))

    def largest_sum() -> float:
        depth = weights.size // max(weights.shape[channel_axis], 1) if weights.shape else 1
        products = depth * 2.0 ** (input.dtype.bits + weights.dtype.bits)
        offsets = bias.value if bias and bias.is_constant else 0
        return products + float(np.abs(offsets, dtype=np.float64).max(initial=0))

    by_xnnpack = rounding is Rounding.FLOAT32
    requantizer = output_requantizer(setup, rounding, scale, bounds, largest_sum, by_xnnpack)
    if setup.runtime is Runtime.XNNPACK and rounding is Rounding.TWICE:
        requantizer = replace(requantizer, ties_up=_in_vectors(setup, weights, channel_axis))
    return IntegerArithmetic(
        input.dtype,
        checked_zero_point(input),
        checked_zero_point(weights) if heeded else 0,
        accumulator,
        requantizer,
        output.dtype,
        None if heeded else _overlooked_zero_points(setup, weights),
    )


def _unscaled_arithmetic(
    setup: Setup, input: Tensor, weights: Tensor, channel_axis: int
) -> IntegerArithmetic:
    """The output is the accumulator itself."""
    stored = IntegerArithmetic(input.dtype, 0, 0, DType.INT32, None, DType.INT32)
    if not any(map(_is_off_centre, (input, weights))) or setup.reproduces(
        "ignores the zero points when the output is int32"
    ):
        return stored
    centred = replace(stored, input_zero_point=checked_zero_point(input))
    if _is_per_tensor(weights):
        return replace(centred, weight_zero_point=checked_zero_point(weights))
    channel_scales(weights, channel_axis)
    return replace(centred, channel_zero_points=_overlooked_zero_points(setup, weights))


def _accumulator(setup: Setup, input: Tensor, weights: Tensor, bias: Tensor | None) -> DType:
    wide = input.dtype is DType.INT16
    if bias is not None:
        require_type("bias", bias, {DType.INT32, DType.INT64} if wide else {DType.INT32})
    declared = setup.option("quantized_bias_type") if bias is None else bias.dtype
    narrow = declared is DType.INT32 and weights.dtype is not DType.INT16
    return DType.INT64 if wide and not narrow else DType.INT32


def _rounding(
    setup: Setup, input: Tensor, weights: Tensor, bias: Tensor | None, accumulator: DType
) -> Rounding:
    if setup.rounds_once and accumulator is DType.INT32 and input.dtype is not DType.UINT8:
        return Rounding.ONCE
    if setup.runtime is Runtime.XNNPACK and _xnnpack_takes(setup, input, weights, bias):
        return Rounding.FLOAT32
    shuffled = setup.option("weights_format", "DEFAULT") != "DEFAULT"
    usual_weights = weights.dtype is not DType.INT16 and not weights.sparsity and not shuffled
    if setup.node.op == "FULLY_CONNECTED" and usual_weights:
        return _FULLY_CONNECTED[setup.runtime][accumulator]
    return _FIXED_POINT[accumulator]


def _in_vectors(setup: Setup, weights: Tensor, channel_axis: int) -> Array | bool:
    """The channels that the optimised kernels rescale in vector code, where XNNPACK declines."""
    op, is_unsigned = setup.node.op, weights.dtype is DType.UINT8
    if op == "BATCH_MATMUL" or (op == "DEPTHWISE_CONV_2D" and is_unsigned):
        return False
    if op in ("FULLY_CONNECTED", "CONV_2D"):
        shuffled = setup.option("weights_format", "DEFAULT") != "DEFAULT"
        return not (weights.sparsity or shuffled or weights.dtype is DType.INT16)
    channels = weights.shape[channel_axis] if len(weights.shape) == 4 else 0
    if is_unsigned or channels < 8 or channels % 8 == 0:
        return is_unsigned or channels >= 8
    return np.arange(channels) < channels - channels % 8


def _xnnpack_takes(setup: Setup, input: Tensor, weights: Tensor, bias: Tensor | None) -> bool:
    op, quantization = setup.node.op, weights.quantization
    if input.dtype is DType.INT16 or setup.output.dtype is not input.dtype or not quantization:
        return False
    if weights.dtype is not DType.UINT8 and quantization.zero_points.any():
        return False
    if op == "BATCH_MATMUL":
        return quantization.per_tensor
    others = [tensor for tensor in setup.inputs.values() if tensor and tensor is not input]
    if weights.sparsity or not all(tensor.is_constant for tensor in others):
        return False
    if op == "FULLY_CONNECTED" and weights.dtype.bits < 8:
        whole_bytes = sum(weights.shape[-1:]) * weights.dtype.bits % 8 == 0
        return whole_bytes and (weights.dtype is DType.INT4 or not quantization.per_tensor)
    if op == "TRANSPOSE_CONV" and setup.option("padding", "SAME") == "SAME":
        strides = setup.option("stride_h"), setup.option("stride_w")
        if any(taps < stride for taps, stride in zip(weights.shape[1:], strides, strict=False)):
            return False
    if bias is None and op in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return False
    return weights.dtype is input.dtype and not (input.dtype is DType.UINT8 and quantization.axis)


def _is_per_tensor(tensor: Tensor) -> bool:
    return tensor.quantization is None or tensor.quantization.per_tensor


def _is_off_centre(tensor: Tensor) -> bool:
    return tensor.quantization is not None and bool(tensor.quantization.zero_points.any())


def _overlooked_zero_points(setup: Setup, weights: Tensor) -> Array | None:
    """Signed weights are meant to be symmetric, so most official kernels do not look."""
    if weights.dtype is DType.UINT8 or not _is_off_centre(weights):
        return None
    assert weights.quantization is not None
    points, (low, high) = weights.quantization.zero_points.reshape(-1), weights.dtype.range
    if setup.reproduces(f"ignores the zero point of {weights}"):
        return None
    if points.min() < low or points.max() > high:
        raise BrokenModelError(f"{weights} has a zero point outside {low} to {high}")
    return points.astype(np.float32)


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
