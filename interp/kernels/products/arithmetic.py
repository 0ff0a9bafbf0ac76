"""The three kinds of arithmetic in which a sum of products is computed.

Each turns activations and weights into floats that stand for zero with 0.0, so that one BLAS
product serves them all, and then turns the sums into the output.
"""

from functools import cached_property
from math import gcd, prod
from typing import ClassVar, TypeAlias

import numpy as np

from interp.arithmetic.dynamic_range import quantize_rows
from interp.arithmetic.requantize import Requantizer
from interp.frozen import frozen, frozen_by_identity
from interp.graph import Array, DType
from interp.kernels.fused_activation import Bounds, clamp
from interp.kernels.windows import blocks

_EXACT_IN_FLOAT32 = 2**24
_ELEMENTS_IN_CACHE, _LONG_ROW, _FEW_SUMS = 2**14, 2**7, 2**12


@frozen
class FloatArithmetic:
    """clamp(sum(input * weights) + bias), in float32."""

    bounds: Bounds
    channel_zero_points: ClassVar[None] = None

    def widen_weights(self, weights: Array, summed: tuple[int, ...]) -> Array:
        return np.require(weights, np.float32, "A")

    def widen(self, input: Array, weights: Array, row_axes: int) -> tuple[Array, None]:
        return input.astype(np.float32, copy=False), None

    def finish(self, sums: Array, bias: Array | None, scales: Array | None) -> Array:
        if bias is not None and sums.size < _FEW_SUMS:
            sums += bias
        elif bias is not None:
            rows, copies = _long_rows(sums)
            rows += _repeated(bias, copies)
        return clamp(sums, self.bounds)


@frozen_by_identity
class DynamicRangeArithmetic:
    """clamp(sum(steps * weights) * (row scale * weight scale) + bias).

    The steps come from `quantize_rows`; for a convolution, a row is a whole image. The weights'
    bytes are signed, even in old files that call them uint8.
    """

    asymmetric: bool
    weight_scales: Array  # float32: one, or one for each output channel.
    bounds: Bounds
    channel_zero_points: Array | None = None  # Of the weights, which seldom have any.

    def widen_weights(self, weights: Array, summed: tuple[int, ...]) -> Array:
        return _exact_floats(weights.view(np.int8), self.channel_zero_points, summed, 255)

    def widen(self, input: Array, weights: Array, row_axes: int) -> tuple[Array, Array]:
        leading = input.shape[:-row_axes]
        rows = input.reshape(*leading, prod(input.shape[-row_axes:])).astype(np.float32, copy=False)
        steps, scales = quantize_rows(rows, self.asymmetric)
        steps = steps.astype(weights.dtype, copy=False)
        return steps.reshape(input.shape), scales.reshape(leading + (1,) * row_axes)

    def finish(self, sums: Array, bias: Array | None, scales: Array | None) -> Array:
        sums = sums.astype(np.float32, copy=False)
        sums *= scales * self.weight_scales
        if bias is not None:
            sums += bias
        return clamp(sums, self.bounds)


@frozen_by_identity
class IntegerArithmetic:
    """requantizer(sum((input - input_zero_point) * (weights - weight_zero_point)) + bias)."""

    input_type: DType
    input_zero_point: int
    weight_zero_point: int
    accumulator: DType  # int32, which wraps, or int64.
    requantizer: Requantizer | None  # None where the output is the accumulator itself.
    output_type: DType
    channel_zero_points: Array | None = None  # Instead of `weight_zero_point`; seldom needed.

    def widen_weights(self, weights: Array, summed: tuple[int, ...]) -> Array:
        largest_input = max(abs(end - self.input_zero_point) for end in self.input_type.range)
        centred = np.subtract(weights, self.weight_zero_point, dtype=np.float32)
        return _exact_floats(centred, self.channel_zero_points, summed, largest_input)

    def widen(self, input: Array, weights: Array, row_axes: int) -> tuple[Array, None]:
        values = input.astype(weights.dtype)
        if self.input_zero_point:
            values -= self._input_zero
        return values, None

    @cached_property
    def _input_zero(self) -> Array:
        return np.array(self.input_zero_point, np.float32)

    def finish(self, sums: Array, bias: Array | None, scales: Array | None) -> Array:
        if sums.size < _FEW_SUMS:
            return self._requantize(sums, bias, self.requantizer).astype(self.output_type.numpy)
        rows, copies = _long_rows(sums)
        bias = None if bias is None else _repeated(bias, copies)
        requantizer = self.requantizer and self.requantizer.repeated(copies)
        output = np.empty(rows.shape, self.output_type.numpy)
        for block in blocks(rows.shape[:-1], _ELEMENTS_IN_CACHE // rows.shape[-1]):
            output[block] = self._requantize(rows[block], bias, requantizer)
        return output.reshape(sums.shape)

    def _requantize(
        self, sums: Array, bias: Array | None, requantizer: Requantizer | None
    ) -> Array:
        # A float beyond int32 wraps only by way of int64.
        whole = sums.astype(np.int64) if sums.itemsize == 8 else sums
        accumulators = whole.astype(self.accumulator.numpy)
        if bias is not None:
            accumulators += bias
        return requantizer(accumulators) if requantizer else accumulators


Arithmetic: TypeAlias = FloatArithmetic | DynamicRangeArithmetic | IntegerArithmetic


def _long_rows(sums: Array) -> tuple[Array, int]:
    """A view that joins so many rows into one, since NumPy is slow to broadcast over short ones."""
    if not sums.flags.c_contiguous:
        return sums, 1
    channels = sums.shape[-1]
    copies = gcd(sums.size // channels, 1 << (_LONG_ROW // channels).bit_length())
    return sums.reshape(-1, copies * channels), copies


def _repeated(values: Array, copies: int) -> Array:
    return values if copies == 1 or values.size == 1 else values[None].repeat(copies, 0).ravel()


def _exact_floats(
    weights: Array, zero_points: Array | None, summed: tuple[int, ...], largest_input: int
) -> Array:
    """Whole-number weights in the narrowest float type that holds every partial sum exactly."""
    values = weights.astype(np.float32, copy=False)
    if zero_points is not None:  # The channels' axis is the last that is not summed.
        axis = max(set(range(values.ndim)) - {axis % values.ndim for axis in summed})
        values = values - zero_points.reshape(-1, *[1] * (values.ndim - 1 - axis))
    heaviest = np.abs(values).sum(axis=summed, dtype=np.float64).max(initial=0)
    return values if heaviest * largest_input <= _EXACT_IN_FLOAT32 else values.astype(np.float64)
