"""FULLY_CONNECTED, with the rarer ways in which it stores weights and quantises activations."""

from math import inf
from typing import Any

import numpy as np

from interp.arithmetic.profiles import Runtime
from interp.arithmetic.requantize import Requantizer, Rounding
from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.formats.tflite.flexbuffer import read_options
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import require_rank, require_type
from interp.kernels.fused_activation import UNBOUNDED, real_bounds
from interp.kernels.products.arithmetic import DynamicRangeArithmetic, FloatArithmetic
from interp.kernels.products.dense import Dense, FullyConnected
from interp.kernels.products.rules import (
    ACTIVATIONS,
    BIASES,
    REALS,
    WEIGHTS,
    channel_scales,
    choose_arithmetic,
)
from interp.kernels.products.scales import checked_zero_point, output_requantizer, positive_scale
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step

_CURVES = {"TANH": np.tanh, "SIGN_BIT": np.signbit}

# What each `quant_spec` adds to the stored weights.
_WEIGHT_OFFSETS = {"int2_fp32_int4_e8m0_drq": 0.0, "cint2_fp32_int4_e8m0_drq": 0.5}
_ACTIVATION_BLOCK = 32


class CurvedDense(Dense):
    """A dynamic-range layer whose fused activation is not a clamp."""

    curve: str

    def finish(self, sums: Array, bias: Array | None, scales: Array | None) -> Array:
        return np.asarray(_CURVES[self.curve](super().finish(sums, bias, scales)))


class ShuffledDense(Dense):
    """Weights are stored signed, in tiles of 4 units by 16. The second output is scratch space."""

    def shape(self, input: Array, weights: Array, bias: Array | None) -> Any:
        shape = super().shape(input, weights, bias)
        if len(weights) % 4 or weights.shape[1] % 16:
            raise InputError(f"weights of {list(weights.shape)} are not whole tiles of [4, 16]")
        return [shape, input.shape]

    def pack(self, weights: Array) -> Array:
        units, depth = weights.shape
        tiles = (weights ^ 0x80).reshape(units // 4, depth // 16, 4, 16)
        return super().pack(tiles.swapaxes(1, 2).reshape(units, depth))

    def run(self, input: Array, weights: Array, bias: Array | None) -> Any:
        return [super().run(input, weights, bias), input ^ 0x80]


class BlockwiseDense(Dense):
    """Each block of weights has its own scale, so the weights are multiplied as real numbers."""

    def shape(self, input: Array, weights: Array, bias: Array | None) -> Shape:
        if weights.shape != self.weights.shape:
            raise InputError(f"the scales of {self.weights} do not fit {list(weights.shape)}")
        return super().shape(input, weights, bias)

    def pack(self, weights: Array) -> Array:
        return self.weights.dequantize(weights).T


class IntegerBlockwiseDense(BlockwiseDense):
    """The real result, in float64, is quantised to the output."""

    input: Tensor
    bias_scales: Array
    output_scale: float
    requantizer: Requantizer

    def pack(self, weights: Array) -> Array:
        assert self.weights.quantization is not None
        scales, zero_points = self.weights.quantization.spread(weights.shape)
        return np.asarray((weights.astype(np.int64) - zero_points) * scales.astype(np.float64)).T

    def shape(self, input: Array, weights: Array, bias: Array | None) -> Shape:
        if bias is not None and self.bias_scales.size not in (1, bias.size):
            raise InputError(f"bias has {self.bias_scales.size} scales for {bias.size} values")
        return super().shape(input, weights, bias)

    def widen(self, input: Array, weights: Array) -> tuple[Array, Array, Array | None]:
        return super().widen(input.astype(np.int16) - self.input.zero_point, weights)

    def finish(self, sums: Array, bias: Array | None, scales: Array | None) -> Array:
        real = sums * self.input.scale + (0 if bias is None else bias.ravel() * self.bias_scales)
        return self.requantizer(real / self.output_scale)


class MicroscaledDense(BlockwiseDense):
    """Activations are rounded to int4 in blocks, each with a power of two for its scale."""

    weight_offset: float
    largest_step: float  # The most that a block's largest magnitude may be, in steps.

    def pack(self, weights: Array) -> Array:
        return (weights + np.float32(self.weight_offset)).T * channel_scales(self.weights, 0)

    def widen(self, input: Array, weights: Array) -> tuple[Array, Array, Array | None]:
        blocks = input.reshape(-1, _ACTIVATION_BLOCK)
        least = np.abs(blocks).max(axis=1, keepdims=True) / np.float32(self.largest_step)
        fraction, exponent = np.frexp(least)
        scales = np.ldexp(np.float32(1), np.maximum(exponent - (fraction == 0.5), -127))
        rounded = np.rint(blocks / scales).clip(-8, 7) * scales
        return super().widen(rounded.reshape(input.shape), weights)


@operator(
    "FULLY_CONNECTED",
    Operand("input", ACTIVATIONS),
    Operand("weights", WEIGHTS | {DType.UINT4}),
    Operand("bias", BIASES, optional=True),
    gives=ACTIVATIONS,
    outputs=range(1, 3),
    version=17,
)
def fully_connected(setup: Setup, input: Tensor, weights: Tensor, bias: Tensor | None) -> Step:
    keep = bool(setup.option("keep_num_dims"))
    shuffled = setup.option("weights_format", "DEFAULT") != "DEFAULT"
    if len(setup.outputs) != 1 + shuffled:
        raise BrokenModelError(f"it has {len(setup.outputs)} outputs, but needs {1 + shuffled}")
    if shuffled:
        require_type("the input of a layer with shuffled weights", input, {DType.UINT8})
        return ShuffledDense(choose_arithmetic(setup, input, weights, bias, 0), weights, keep)
    if setup.option("quant_spec"):
        return _microscaled(setup, input, weights, bias, keep)
    asymmetric = bool(setup.option("asymmetric_quantize_inputs"))
    if weights.quantization and weights.quantization.block_size:
        # The older form, which gives no block shape, ignores the option.
        asymmetric |= not weights.quantization.block_shape or setup.runtime is Runtime.XNNPACK
        return _blockwise(setup, input, weights, bias, keep, asymmetric)
    curve = setup.option("fused_activation_function")
    if curve in _CURVES and input.dtype in REALS:
        arithmetic = choose_arithmetic(setup, input, weights, bias, 0, asymmetric, UNBOUNDED)
        return CurvedDense(arithmetic, weights, keep, curve)
    arithmetic = choose_arithmetic(setup, input, weights, bias, 0, asymmetric)
    return FullyConnected(arithmetic, weights, keep)


def _blockwise(
    setup: Setup, input: Tensor, weights: Tensor, bias: Tensor | None, keep: bool, asymmetric: bool
) -> Step:
    output, bounds, unit = setup.output, real_bounds(setup), np.ones((), np.float32)
    require_type("blockwise weights", weights, WEIGHTS - REALS | {DType.UINT4})
    if input.dtype in REALS:
        _require_types(REALS, output=output, bias=bias)
        return BlockwiseDense(DynamicRangeArithmetic(asymmetric, unit, bounds), weights, keep)
    _require_types({DType.INT8}, input=input, output=output)
    _require_types({DType.INT32}, bias=bias)
    positive_scale(input)
    checked_zero_point(input)
    return IntegerBlockwiseDense(
        FloatArithmetic(UNBOUNDED),
        weights,
        keep,
        input,
        (unit if bias is None else channel_scales(bias, 0)).astype(np.float64),
        positive_scale(output),
        output_requantizer(setup, Rounding.FLOAT64, unit.astype(np.float64), bounds),
    )


def _microscaled(
    setup: Setup, input: Tensor, weights: Tensor, bias: Tensor | None, keep: bool
) -> Step:
    spec = read_options(setup.option("quant_spec"))
    name, dilation = spec.get("spec"), spec.get("act_dilation")
    if not isinstance(name, str) or name not in _WEIGHT_OFFSETS:
        known = " and ".join(_WEIGHT_OFFSETS)
        raise UnsupportedModelError(f"quant_spec names {name!r:.60}, but only {known} are known")
    if not isinstance(dilation, int | float) or not 0 <= dilation < inf:
        raise BrokenModelError(f"act_dilation is {dilation!r:.60}, but must be a number from 0 up")
    _require_types({DType.FLOAT32}, input=input, output=setup.output, bias=bias)
    require_type(f"weights under {name}", weights, {DType.INT2})
    require_rank("weights", weights, 2)
    channel_scales(weights, 0)
    if weights.shape[1] % _ACTIVATION_BLOCK:
        raise BrokenModelError(f"{weights} is not whole blocks of {_ACTIVATION_BLOCK} columns")
    arithmetic = FloatArithmetic(real_bounds(setup))
    return MicroscaledDense(arithmetic, weights, keep, _WEIGHT_OFFSETS[name], 7 + dilation)


def _require_types(allowed: frozenset[DType] | set[DType], **tensors: Tensor | None) -> None:
    for name, tensor in tensors.items():
        if tensor is not None:
            require_type(name, tensor, allowed)
