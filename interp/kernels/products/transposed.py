"""Transposed convolutions: each input position adds to a window of the output."""

from math import prod
from typing import ClassVar

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import require_shape
from interp.kernels.products.convolution import WindowedProduct
from interp.kernels.products.matmul import matmul
from interp.kernels.products.rules import ACTIVATIONS, BIASES, choose_arithmetic
from interp.kernels.products.ties import settle_ties
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step
from interp.kernels.windows import Geometry, Window


class Scattering(WindowedProduct):
    """The geometry is that of the convolution which leads from the output back to the input."""

    def reverse_geometry(self, space: Shape, weights: Array) -> Geometry:
        return self.window.over(space, self.channels_first(weights).shape[1:-1])

    def checked_shape(
        self, space: Shape, input: Array, weights: Array, bias: Array | None
    ) -> Shape:
        channels, *_, depth = self.channels_first(weights).shape
        if depth != input.shape[-1]:
            raise InputError(f"the weights take {depth} channels, not {input.shape[-1]}")
        if min(space) < 0 or self.reverse_geometry(space, weights).output != input.shape[1:-1]:
            raise InputError(
                f"an output of {list(space)} does not fit an input of {list(input.shape[1:-1])} "
                f"with strides {list(self.window.stride)} and {self.window.padding} padding"
            )
        self.check_channels(channels, bias)
        return (len(input), *space, channels)

    def effort_for(self, output: Shape, input: Array, weights: Array) -> Effort:
        padded = self.reverse_geometry(output[1:-1], weights).padded_bytes(output)
        return Effort(prod(input.shape[:-1]) * weights.size, scratch=padded)

    def pack(self, weights: Array) -> Array:
        """[*window, input channels, output channels]"""
        ordered = np.moveaxis(self.channels_first(weights), 0, -1)
        summed = tuple(range(ordered.ndim - 1))
        return np.ascontiguousarray(self.arithmetic.widen_weights(ordered, summed))

    def scatter(self, space: Shape, input: Array, weights: Array, bias: Array | None) -> Array:
        values, matrices, scales = self.widen(input, weights)
        geometry, channels = self.reverse_geometry(space, weights), matrices.shape[-1]
        sums = np.zeros((len(input), *geometry.padded, channels), values.dtype)
        patches = geometry.patches(sums)
        rows = values.reshape(prod(input.shape[:-1]), input.shape[-1])
        for tap in np.ndindex(geometry.window.size if rows.size and channels else 0):
            reached = patches[(..., *tap, slice(None))]
            share = matmul(rows, matrices[tap])
            reached += (settle_ties(rows, share) if self.rounds else share).reshape(reached.shape)
        return self.finish(np.ascontiguousarray(sums[geometry.interior]), bias, scales)


class _ShapedByOperand(Scattering):
    def shape(self, output_shape: Array, weights: Array, input: Array, bias: Array | None) -> Shape:
        self.check_ranks(input, weights)
        require_shape("output_shape", output_shape, input.ndim)
        wanted = tuple(output_shape.tolist())
        shape = self.checked_shape(wanted[1:-1], input, weights, bias)
        if shape != wanted:
            raise InputError(f"output_shape is {list(wanted)}, but the operands give {list(shape)}")
        return shape

    def effort(self, output_shape: Array, weights: Array, input: Array, *_: object) -> Effort:
        return self.effort_for(tuple(output_shape.tolist()), input, weights)

    def run(self, output_shape: Array, weights: Array, input: Array, bias: Array | None) -> Array:
        return self.scatter(tuple(output_shape[1:-1].tolist()), input, weights, bias)


class TransposedConvolution(_ShapedByOperand):
    """Weights are [output channels, height, width, input channels]."""


class TransposedConvolution3D(_ShapedByOperand):
    """Weights are [depth, height, width, output channels, input channels]."""

    row_axes: ClassVar[int] = 4

    def channels_first(self, weights: Array) -> Array:
        return weights.transpose(3, 0, 1, 2, 4)


class TransposedConvolutionWithBias(Scattering):
    """MediaPipe's form, which has no operand for the output's shape."""

    last_extent: Shape  # The outputs from the last input position on, as the file declares them.

    def space(self, input: Array, weights: Array) -> Shape:
        usual = self.window.stride if self.window.padding == "SAME" else weights.shape[1:3]
        return self.window.spread(input.shape[1:3], self.last_extent or usual)

    def shape(self, input: Array, weights: Array, bias: Array | None) -> Shape:
        self.check_ranks(input, weights)
        return self.checked_shape(self.space(input, weights), input, weights, bias)

    def effort(self, input: Array, weights: Array, bias: Array | None) -> Effort:
        return self.effort_for(self.shape(input, weights, bias), input, weights)

    def run(self, input: Array, weights: Array, bias: Array | None) -> Array:
        return self.scatter(self.space(input, weights), input, weights, bias)


_OUTPUT_SHAPE = Operand("output_shape", {DType.INT32}, decides_shape=True)


@operator(
    "TRANSPOSE_CONV",
    _OUTPUT_SHAPE,
    Operand("weights", ACTIVATIONS - {DType.INT16}),
    Operand("input", ACTIVATIONS, like_output=True),
    Operand("bias", BIASES, optional=True),
    version=5,
)
def transpose_conv(
    setup: Setup, output_shape: Tensor, weights: Tensor, input: Tensor, bias: Tensor | None
) -> Step:
    window = Window.from_options(setup, weights.shape[1:3])
    return TransposedConvolution(choose_arithmetic(setup, input, weights, bias, 0), weights, window)


@operator(
    "CONV_3D_TRANSPOSE",
    _OUTPUT_SHAPE,
    Operand("weights", {DType.FLOAT32}),
    Operand("input", {DType.FLOAT32}),
    Operand("bias", {DType.FLOAT32}, optional=True),
)
def conv_3d_transpose(
    setup: Setup, output_shape: Tensor, weights: Tensor, input: Tensor, bias: Tensor | None
) -> Step:
    arithmetic = choose_arithmetic(setup, input, weights, bias, 3)
    window = Window.from_options(setup, weights.shape[:3], "dhw")
    return TransposedConvolution3D(arithmetic, weights, window)


@operator(
    "Convolution2DTransposeBias",
    Operand("input", {DType.FLOAT32}),
    Operand("weights", {DType.FLOAT32}),
    Operand("bias", {DType.FLOAT32}, optional=True),
    custom=True,
)
def transpose_conv_with_bias(
    setup: Setup, input: Tensor, weights: Tensor, bias: Tensor | None
) -> Step:
    window = Window.from_struct(setup, weights.shape[1:3])
    arithmetic = choose_arithmetic(setup, input, weights, bias, 0)
    last_extent: Shape = ()
    if len(input.shape) == len(setup.output.shape) == 4:
        covered = window.spread(input.shape[1:3], (0, 0))
        last_extent = tuple(np.subtract(setup.output.shape[1:3], covered).tolist())
    return TransposedConvolutionWithBias(arithmetic, weights, window, last_extent)
