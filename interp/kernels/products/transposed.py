"""Transposed convolutions: each input position adds to a window of the output."""

from math import prod
from typing import Any, ClassVar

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

    def shape(self, output_shape: Array, weights: Array, input: Array, bias: Array | None) -> Shape:
        self.check_ranks(input, weights)
        require_shape("output_shape", output_shape, input.ndim)
        wanted = tuple(output_shape.tolist())
        space, (channels, *_, depth) = wanted[1:-1], self.channels_first(weights).shape
        if depth != input.shape[-1]:
            raise InputError(f"the weights take {depth} channels, not {input.shape[-1]}")
        if min(space) < 0 or self.reverse_geometry(space, weights).output != input.shape[1:-1]:
            raise InputError(
                f"an output of {list(space)} does not fit an input of {list(input.shape[1:-1])} "
                f"with strides {list(self.window.stride)} and {self.window.padding} padding"
            )
        self.check_channels(channels, bias)
        if (shape := (len(input), *space, channels)) != wanted:
            raise InputError(f"output_shape is {list(wanted)}, but the operands give {list(shape)}")
        return shape

    def effort(self, output_shape: Array, weights: Array, input: Array, *_: object) -> Effort:
        output = tuple(output_shape.tolist())
        padded = self.reverse_geometry(output[1:-1], weights).padded_bytes(output)
        return Effort(prod(input.shape[:-1]) * weights.size, scratch=padded)

    def pack(self, weights: Array) -> Array:
        """[*window, input channels, output channels]"""
        ordered = np.moveaxis(self.channels_first(weights), 0, -1)
        summed = tuple(range(ordered.ndim - 1))
        return np.ascontiguousarray(self.arithmetic.widen_weights(ordered, summed))

    def run(self, output_shape: Array, weights: Array, input: Array, bias: Array | None) -> Array:
        space = tuple(output_shape[1:-1].tolist())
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


class TransposedConvolution(Scattering):
    """Weights are [output channels, height, width, input channels]."""


class TransposedConvolution3D(Scattering):
    """Weights are [depth, height, width, output channels, input channels]."""

    row_axes: ClassVar[int] = 4

    def channels_first(self, weights: Array) -> Array:
        return weights.transpose(3, 0, 1, 2, 4)


class TransposedConvolutionWithBias(Scattering):
    """MediaPipe's form, which has no operand for the output's shape."""

    last_extent: Shape  # The outputs from the last input position on, as the file declares them.

    def _usual_operands(self, input: Array, weights: Array, bias: Array | None) -> Any:
        self.check_ranks(input, weights)
        usual = self.window.stride if self.window.padding == "SAME" else weights.shape[1:3]
        space = self.window.spread(input.shape[1:3], self.last_extent or usual)
        return np.array([len(input), *space, len(weights)], object), weights, input, bias

    def shape(self, *operands: Any, **_: Any) -> Shape:
        return super().shape(*self._usual_operands(*operands))

    def effort(self, *operands: Any, **_: Any) -> Effort:
        return super().effort(*self._usual_operands(*operands))

    def run(self, *operands: Any, **_: Any) -> Array:
        return super().run(*self._usual_operands(*operands))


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
