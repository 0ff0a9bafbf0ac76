"""Chooses a product's arithmetic from its operands' types and the profile."""

import numpy as np

from interp.arithmetic.profiles import Profile
from interp.arithmetic.requantize import Requantizer, Rounding
from interp.errors import UnsupportedModelError
from interp.graph import Array, DType, Tensor
from interp.kernels.checks import QUANTIZED, require_type, warn_of_fault
from interp.kernels.fused_activation import Bounds, real_bounds
from interp.kernels.products.arithmetic import (
    Arithmetic,
    DynamicRangeArithmetic,
    FloatArithmetic,
    IntegerArithmetic,
)
from interp.kernels.products.scales import checked_zero_point, positive_scale, stored_bounds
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
    Profile.REFERENCE: {DType.INT32: Rounding.FLOAT64, DType.INT64: Rounding.FLOAT64},
    Profile.MICRO: _FIXED_POINT,
    Profile.XNNPACK: {DType.INT32: Rounding.TWICE, DType.INT64: Rounding.FLOAT64},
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
    asymmetric |= setup.profile is Profile.XNNPACK and weights.dtype in SIGNED_WEIGHTS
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
    if output.dtype is DType.INT32 and input.dtype is DType.INT8:
        # The official kernel multiplies the stored values, whatever their zero points.
        return IntegerArithmetic(input.dtype, 0, 0, DType.INT32, None, output.dtype)
    require_type("the output", output, {input.dtype, DType.INT16})
    accumulator = _accumulator(setup, input, weights, bias)
    rounding = _rounding(setup, input, weights, bias, accumulator)
    scales = channel_scales(weights, channel_axis)
    if setup.node.op == "BATCH_MATMUL" and scales.ndim:
        scales = _scale_as_misread(setup.profile, weights, scales)
    working = scales if rounding is Rounding.FLOAT32 else scales.astype(np.float64)
    with np.errstate(all="ignore"):
        factors = np.atleast_1d(working) * input.scale / positive_scale(output)
    scale = factors.astype(np.float64).reshape(scales.shape)
    return IntegerArithmetic(
        input.dtype,
        checked_zero_point(input),
        _weight_zero_point(setup, weights),
        accumulator,
        output_requantizer(rounding, scale, output, bounds),
        output.dtype,
    )


def _scale_as_misread(profile: Profile, weights: Tensor, scales: Array) -> Array:
    """No runtime has an integer BATCH_MATMUL for per-channel scales, yet each runs one."""
    first = profile is Profile.MICRO
    warn_of_fault(
        f"BATCH_MATMUL has a scale for each channel of {weights}, but the {profile.value} runtime "
        f"uses {'only the first' if first else 'a scale of 0'}",
        "quantise this operand per tensor, or convert the node to FULLY_CONNECTED",
    )
    return np.asarray(scales[0] if first else 0, np.float32)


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
    if setup.profile is Profile.XNNPACK and _xnnpack_takes(setup, input, weights, bias):
        return Rounding.FLOAT32
    shuffled = setup.option("weights_format", "DEFAULT") != "DEFAULT"
    usual_weights = weights.dtype is not DType.INT16 and not weights.sparsity and not shuffled
    if setup.node.op == "FULLY_CONNECTED" and usual_weights:
        return _FULLY_CONNECTED[setup.profile][accumulator]
    return _FIXED_POINT[accumulator]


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


def _weight_zero_point(setup: Setup, weights: Tensor) -> int:
    """Signed weights are meant to be symmetric; only per-tensor matrix products look."""
    per_tensor = weights.quantization is None or weights.quantization.per_tensor
    honoured = weights.dtype is DType.UINT8 or (setup.node.op in _DENSE and per_tensor)
    return checked_zero_point(weights) if honoured else 0


def output_requantizer(
    rounding: Rounding, scale: Array, output: Tensor, bounds: Bounds
) -> Requantizer:
    low, high = stored_bounds(bounds, output, xnnpack=rounding is Rounding.FLOAT32)
    return Requantizer(rounding, scale, checked_zero_point(output), low, high)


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
