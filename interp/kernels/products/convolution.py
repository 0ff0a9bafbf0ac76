"""Convolutions: each output position sums a window of the input, times the weights."""

from math import prod
from typing import ClassVar

import numpy as np

from interp.arithmetic.profiles import Runtime
from interp.errors import InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import require_rank
from interp.kernels.products.dense import Dense
from interp.kernels.products.patches import sum_patches
from interp.kernels.products.product import Product
from interp.kernels.products.rules import ACTIVATIONS, BIASES, WEIGHTS, choose_arithmetic
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step
from interp.kernels.windows import Geometry, Window


def convolve(input: Array, weights: Array, geometry: Geometry) -> Array:
    """The definition, which `sum_patches` is tested against. Weights are [channel, *tap, depth]."""
    channels, *taps, depth = weights.shape
    channels_in_a_group = channels // (input.shape[-1] // depth)
    stride, dilation = np.array(geometry.window.stride), np.array(geometry.window.dilation)
    output = np.zeros((len(input), *geometry.output, channels))
    for image, *position, channel in np.ndindex(output.shape):
        first = channel // channels_in_a_group * depth
        for tap in np.ndindex(*taps):
            pixel = stride * position + dilation * tap - geometry.before
            if all(pixel >= 0) and all(pixel < geometry.input):
                values = input[(image, *pixel)][first : first + depth]
                output[(image, *position, channel)] += values @ weights[(channel, *tap)]
    return output


class WindowedProduct(Product):
    """Unless a subclass says otherwise, weights are [output channels, *window, input channels]."""

    window: Window

    row_axes: ClassVar[int] = 3

    def channels_first(self, weights: Array) -> Array:
        return weights

    def geometry(self, input: Array, weights: Array) -> Geometry:
        return self.window.over(input.shape[1:-1], self.channels_first(weights).shape[1:-1])

    def check_ranks(self, input: Array, weights: Array) -> None:
        require_rank("input", input, self.row_axes + 1)
        require_rank("weights", weights, self.row_axes + 1)


class _Gathering(WindowedProduct):
    """Input channels fall into groups, each as wide as the weights, with outputs of their own."""

    def shape(self, input: Array, weights: Array, bias: Array | None) -> Shape:
        self.check_ranks(input, weights)
        channels, *_, depth = self.channels_first(weights).shape
        groups = input.shape[-1] // depth if depth else 0
        if not groups or groups * depth != input.shape[-1] or channels % groups:
            raise InputError(
                f"weights of shape {list(weights.shape)} do not fit {input.shape[-1]} channels"
            )
        self.check_channels(channels, bias)
        return (len(input), *self.geometry(input, weights).output, channels)

    def effort(self, input: Array, weights: Array, bias: Array | None) -> Effort:
        geometry = self.geometry(input, weights)
        multiply_adds = len(input) * prod(geometry.output) * weights.size
        return Effort(multiply_adds, scratch=geometry.padded_bytes(input.shape))

    def pack(self, weights: Array) -> Array:
        """[elements of a patch, output channels]"""
        ordered = self.channels_first(weights)
        matrix = ordered.reshape(len(ordered), prod(ordered.shape[1:])).T
        return np.ascontiguousarray(self.arithmetic.widen_weights(matrix, (0,)))

    def run(self, input: Array, weights: Array, bias: Array | None) -> Array:
        values, matrix, scales = self.widen(input, weights)
        sums = sum_patches(values, matrix, self.geometry(input, weights), self.rounds)
        return self.finish(sums, bias, scales)


class Convolution(_Gathering):
    """Weights are [output channels, height, width, input channels of a group]."""


class DepthwiseConvolution(_Gathering):
    """Weights are [1, height, width, input channels * depth multiplier]."""

    def effort(self, input: Array, weights: Array, bias: Array | None) -> Effort:
        usual = super().effort(input, weights, bias)
        return usual._replace(work=4 * usual.multiply_adds)  # These do not go through BLAS.

    def check_ranks(self, input: Array, weights: Array) -> None:
        super().check_ranks(input, weights)
        if len(weights) != 1:
            raise InputError(f"weights have shape {list(weights.shape)}, which must start with 1")

    def channels_first(self, weights: Array) -> Array:
        return weights.swapaxes(0, 3)


class Convolution3D(_Gathering):
    """Weights are [depth, height, width, input channels, output channels]."""

    row_axes: ClassVar[int] = 4

    def channels_first(self, weights: Array) -> Array:
        return weights.transpose(4, 0, 1, 2, 3)


class PointwiseDense(Dense):
    """A dynamic-range 1 x 1 convolution as XNNPACK runs it: each pixel has its own scale."""

    def shape(self, input: Array, weights: Array, bias: Array | None) -> Shape:
        require_rank("input", input, 4)
        return super().shape(input, weights[:, 0, 0], bias)

    def pack(self, weights: Array) -> Array:
        return super().pack(weights.reshape(len(weights), weights.shape[-1]))

    def run(self, input: Array, weights: Array, bias: Array | None) -> Array:
        return super().run(input, weights[:, 0, 0], bias)


_OPERANDS = (
    Operand("input", ACTIVATIONS, like_output=True),
    Operand("weights", WEIGHTS - {DType.INT16}),
    Operand("bias", BIASES, optional=True),
)


@operator("CONV_2D", *_OPERANDS, version=8)
def conv_2d(setup: Setup, input: Tensor, weights: Tensor, bias: Tensor | None) -> Step:
    # The official kernel quantises activations asymmetrically only if the weights' scales differ.
    varied = weights.quantization is not None and bool(np.ptp(weights.quantization.scales))
    arithmetic = choose_arithmetic(setup, input, weights, bias, 0, asymmetric=varied)
    window = Window.from_options(setup, weights.shape[1:3])
    is_pointwise = weights.shape[1:] == (1, 1, sum(input.shape[-1:])) and window.stride == (1, 1)
    is_stored = weights.dtype is DType.INT8 and weights.is_constant and not weights.sparsity
    is_dynamic = input.dtype is DType.FLOAT32 and is_stored
    if setup.runtime is Runtime.XNNPACK and is_dynamic and is_pointwise:
        return PointwiseDense(arithmetic, weights, keep_dimensions=True)
    return Convolution(arithmetic, weights, window)


@operator("DEPTHWISE_CONV_2D", *_OPERANDS, version=7)
def depthwise_conv_2d(setup: Setup, input: Tensor, weights: Tensor, bias: Tensor | None) -> Step:
    arithmetic = choose_arithmetic(setup, input, weights, bias, 3)
    return DepthwiseConvolution(arithmetic, weights, Window.from_options(setup, weights.shape[1:3]))


@operator(
    "CONV_3D",
    Operand("input", {DType.FLOAT32}),
    Operand("weights", {DType.FLOAT32}),
    Operand("bias", {DType.FLOAT32}, optional=True),
)
def conv_3d(setup: Setup, input: Tensor, weights: Tensor, bias: Tensor | None) -> Step:
    arithmetic = choose_arithmetic(setup, input, weights, bias, 4)
    return Convolution3D(arithmetic, weights, Window.from_options(setup, weights.shape[:3], "dhw"))
