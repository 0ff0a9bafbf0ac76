"""MediaPipe's max pooling that remembers where each maximum was, and its inverse.

A position is a tap's number in the window, counted row by row and held as a float.
"""

from math import prod
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import require_rank, require_same_type, require_shape
from interp.kernels.fused_activation import UNBOUNDED
from interp.kernels.images.pooling import Pool
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step
from interp.kernels.windows import Geometry, Window


class ArgmaxPool(Pool):
    def shape(self, input: Array) -> Any:
        return [super().shape(input)] * 2

    def effort(self, input: Array) -> Effort:
        taps, work, padded = super().effort(input)
        return Effort(taps, work, padded + 4 * taps)

    def run(self, input: Array) -> list[Array]:
        height, width = self.window.size
        # Of equal maxima, the official runtime takes the first going down the columns.
        by_column = self.patches(input, -np.inf).swapaxes(3, 4)
        taps = by_column.reshape(*by_column.shape[:3], height * width, input.shape[3])
        column, row = np.divmod(taps.argmax(axis=3), height)
        return [taps.max(axis=3), row * width + column]


class MaxUnpool(Step):
    window: Window

    def geometry(self, input: Array) -> Geometry:
        size, stride = self.window.size, self.window.stride
        last = stride if self.window.padding == "SAME" else size
        return self.window.over(self.window.spread(input.shape[1:3], last))

    def shape(self, input: Array, positions: Array) -> Shape:
        require_rank("input", input, 4)
        require_shape("positions", positions, *input.shape)
        if 0 in input.shape[1:3]:
            raise InputError(f"input has shape {list(input.shape)}, which holds no pixel")
        return (len(input), *self.geometry(input).input, input.shape[3])

    def effort(self, input: Array, positions: Array) -> Effort:
        return Effort(scratch=self.geometry(input).padded_bytes(input.shape))

    def run(self, input: Array, positions: Array) -> Array:
        geometry, taps = self.geometry(input), prod(self.window.size)
        outside = ~((positions >= 0) & (positions.astype(np.float64) < taps))
        if outside.any():
            raise InputError(f"position {positions[outside][0]} is outside a window of {taps}")
        row, column = np.divmod(positions.astype(np.int64), self.window.size[1])
        *pixel, channel = np.ix_(*map(np.arange, input.shape))
        padded = np.zeros((len(input), *geometry.padded, input.shape[3]), input.dtype)
        geometry.patches(padded)[(*pixel, row, column, channel)] = input
        return padded[geometry.interior]


_INPUT = Operand("input", {DType.FLOAT32}, like_output=True)


@operator("MaxPoolingWithArgmax2D", _INPUT, outputs=2, custom=True)
def max_pooling_with_argmax(setup: Setup, input: Tensor) -> Step:
    require_same_type(input, *setup.outputs)
    return ArgmaxPool(Window.from_struct(setup), UNBOUNDED)


@operator("MaxUnpooling2D", _INPUT, Operand("positions", {DType.FLOAT32}), custom=True)
def max_unpooling(setup: Setup, input: Tensor, positions: Tensor) -> Step:
    return MaxUnpool(Window.from_struct(setup))
