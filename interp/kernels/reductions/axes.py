"""Operators that combine the elements along some axes."""

from abc import abstractmethod
from collections.abc import Collection
from enum import Enum, auto
from functools import lru_cache
from math import prod

import numpy as np

from interp.arithmetic.affine import Affine, Rescale, single
from interp.arithmetic.fixed_point import quantize_multiplier, round_half_away, wrap32
from interp.arithmetic.profiles import Runtime
from interp.arithmetic.requantize import Requantizer, Rounding
from interp.errors import BrokenModelError, InputError
from interp.frozen import frozen
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import FLOATS, NUMBERS, normalize_axis, one_axis
from interp.kernels.elementwise.steps import is_quantized, widened
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step

_SEARCHED = Operand("input", NUMBERS | {DType.BOOL})
_AXES = Operand("axes", {DType.INT32, DType.INT64}, decides_shape=True)
_AXIS = Operand("axis", {DType.INT32, DType.INT64}, decides_shape=True)


def extremes(dtype: np.dtype[np.generic]) -> tuple[float, float]:
    """The least and greatest finite values."""
    if dtype.kind == "f":
        return -float(np.finfo(dtype.name).max), float(np.finfo(dtype.name).max)
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype.name).min, np.iinfo(dtype.name).max)


@lru_cache(maxsize=1024)
def _reduced(shape: Shape, listed: Shape, keep_dims: bool) -> tuple[Shape, int, Shape]:
    """The axes, the count of values in each result, and the output's shape."""
    axes = sorted({normalize_axis(axis, len(shape)) for axis in listed if shape})
    left = (1 if a in axes else n for a, n in enumerate(shape) if keep_dims or a not in axes)
    return tuple(axes), prod(shape[axis] for axis in axes), tuple(left)


class Reduction(Step):
    keep_dims: bool

    def axes(self, shape: Shape, axes: Array) -> Shape:
        """In order and without repeats. A scalar has nothing to reduce, whatever is asked."""
        return self._layout(shape, axes)[0]

    def shape(self, input: Array, axes: Array) -> Shape:
        return self._layout(input.shape, axes)[2]

    def _layout(self, shape: Shape, axes: Array) -> tuple[Shape, int, Shape]:
        return _reduced(shape, tuple(axes.ravel().tolist()), self.keep_dims)

    def effort(self, input: Array, axes: Array) -> Effort:
        return Effort(input.size)

    def run(self, input: Array, axes: Array) -> Array:
        reduced, count, shape = self._layout(input.shape, axes)
        return np.asarray(self.reduce(input, reduced, count)).reshape(shape)

    @abstractmethod
    def reduce(self, input: Array, axes: Shape, count: int) -> Array: ...


class Reduce(Reduction):
    """On values as they are stored. Max and min pass over NaN, unless there is nothing else."""

    name: str  # sum, mean, product, max or min

    def reduce(self, input: Array, axes: Shape, count: int) -> Array:
        values = widened(input)
        if self.name in ("max", "min"):
            combine, end = (np.fmax, 0) if self.name == "max" else (np.fmin, 1)
            if not count:
                return np.asarray(combine.reduce(values, axes, initial=extremes(input.dtype)[end]))
            return np.asarray(combine.reduce(values, axes))
        if self.name == "product":
            return np.asarray(values.prod(axes, values.dtype))
        if self.name == "sum":
            return np.asarray(values.sum(axes, values.dtype))
        if values.dtype.kind == "f":
            return np.asarray(values.sum(axes) / values.dtype.type(count))
        sums = values.sum(axes, np.int64)
        return np.asarray((sums - np.fmod(sums, max(count, 1))) // max(count, 1))


class SumScaling(Enum):
    FIXED_POINT = auto()
    TO_EVEN = auto()  # sum * factor + offset in float32, with the zero point in the offset.
    AWAY = auto()  # Likewise, but with ties away from zero and the zero point added afterwards.


@frozen  # Equal steps share their multipliers.
class QuantizedSum(Reduction):
    """An int32 sum of the stored values, rescaled. A mean has its division in the multiplier."""

    input: Affine
    output: Affine
    is_mean: bool
    scaling: SumScaling

    def fixed_point(self, count: int) -> Rescale:
        return _sum_rescale(self, count)

    def factor_and_offset(self, count: int) -> tuple[float, float]:
        factor = single(self.input.scale / self.output.scale)
        if self.is_mean and count:
            factor = single(factor * single(1 / count))
        shift = single(single(count * self.input.zero_point) * factor)
        return factor, single(self.output.zero_point * (self.scaling is SumScaling.TO_EVEN) - shift)

    def reduce(self, input: Array, axes: Shape, count: int) -> Array:
        sums = np.asarray(input.sum(axes, np.int32))
        if self.scaling is SumScaling.FIXED_POINT:
            return self.output.store(self.fixed_point(count)(sums))
        factor, offset = map(np.float32, self.factor_and_offset(count))
        scaled = sums.astype(np.float32) * factor + offset
        if self.scaling is SumScaling.AWAY:
            return self.output.store(round_half_away(scaled))
        return self.output.store(np.rint(scaled) - self.output.zero_point)


@lru_cache(maxsize=256)
def _sum_rescale(step: QuantizedSum, count: int) -> Rescale:
    multiplier, shift = map(int, quantize_multiplier(step.input.scale / step.output.scale))
    if step.is_mean and count:
        bits = min(count.bit_length() - 1, 32, 31 + shift)
        multiplier, shift = (multiplier << bits) // count, shift - bits
    return Rescale.fixed(multiplier, shift, step.input.zero_point * count)


class QuantizedProduct(Reduction):
    """The running product is rescaled after each factor, by an equal share of the whole."""

    input: Affine
    output: Affine

    def reduce(self, input: Array, axes: Shape, count: int) -> Array:
        leading = np.moveaxis(input, axes, range(len(axes))).astype(np.int64)
        factors = leading.reshape(count, *leading.shape[len(axes) :]) - self.input.zero_point
        if not factors.size:
            return self.output.store(np.full(factors.shape[1:], np.rint(1 / self.output.scale)))
        share = np.asarray(self.input.scale / self.output.scale ** (1 / count))
        rescale = Requantizer(Rounding.WIDE, share, 0, -(2**62), 2**62)
        product = np.asarray(factors[0])
        for factor in factors[1:]:
            product = wrap32(rescale(np.asarray(product * factor)))
        return self.output.store(wrap32(rescale(product)))


def _scaling(setup: Setup, name: str, axes: Tensor) -> SumScaling:
    if setup.runtime is not Runtime.XNNPACK:
        return SumScaling.FIXED_POINT
    if setup.output.dtype.bits == 8 and axes.is_constant and 0 < axes.size <= 6:
        return SumScaling.TO_EVEN
    # What XNNPACK leaves goes to the optimised kernels.
    return SumScaling.AWAY if name == "sum" else SumScaling.FIXED_POINT


def _reduction(op: str, name: str, types: Collection[DType], version: int = 1) -> None:
    @operator(op, Operand("input", types, like_output=True), _AXES, version=version)
    def prepare(setup: Setup, input: Tensor, axes: Tensor) -> Step:
        keep_dims = bool(setup.option("keep_dims"))
        if not is_quantized(input):
            return Reduce(keep_dims, name)
        x, output = Affine.of(input), Affine.of(setup.output)
        if name == "product":
            return QuantizedProduct(keep_dims, x, output)
        if name in ("max", "min"):
            if x != output:
                raise BrokenModelError(f"{input} and {setup.output} must be quantised alike")
            return Reduce(keep_dims, name)
        quantize_multiplier(x.scale / output.scale)  # Refuses impossible scales now.
        return QuantizedSum(keep_dims, x, output, name == "mean", _scaling(setup, name, axes))


_reduction("MEAN", "mean", NUMBERS, version=3)
_reduction("SUM", "sum", NUMBERS | {DType.BOOL}, version=2)
_reduction("REDUCE_PROD", "product", NUMBERS | {DType.BOOL}, version=2)
_reduction("REDUCE_MAX", "max", NUMBERS | {DType.BOOL}, version=3)
_reduction("REDUCE_MIN", "min", NUMBERS | {DType.BOOL}, version=3)
_reduction("REDUCE_ANY", "max", {DType.BOOL})
_reduction("REDUCE_ALL", "min", {DType.BOOL})


class ArgExtreme(Step):
    """The first position of the greatest or least value. NaN is passed over."""

    greatest: bool

    def shape(self, input: Array, axis: Array) -> Shape:
        along = one_axis(axis, input.ndim)
        shape = input.shape[:along] + input.shape[along + 1 :]
        if not input.shape[along] and prod(shape):
            raise InputError(f"input has shape {list(input.shape)}: axis {along} is empty")
        return shape

    def run(self, input: Array, axis: Array) -> Array:
        if not input.size:
            return np.zeros(self.shape(input, axis))
        along, find = one_axis(axis, input.ndim), np.argmax if self.greatest else np.argmin
        if input.dtype.kind == "f" and (missing := np.isnan(input)).any():
            input = np.where(missing, -np.inf if self.greatest else np.inf, input)
        return np.asarray(find(input, along))


@operator("ARG_MAX", _SEARCHED, _AXIS, gives=_AXIS.types, version=3)
@operator("ARG_MIN", _SEARCHED, _AXIS, gives=_AXIS.types, version=3)
def arg_extreme(setup: Setup, input: Tensor, axis: Tensor) -> Step:
    return ArgExtreme(greatest=setup.node.op == "ARG_MAX")


@operator("CUMSUM", Operand("input", FLOATS | {DType.INT32, DType.INT64}, like_output=True), _AXIS)
class CumulativeSum(Step):
    exclusive: bool = False
    reverse: bool = False

    def shape(self, input: Array, axis: Array) -> Shape:
        one_axis(axis, input.ndim)
        return input.shape

    def run(self, input: Array, axis: Array) -> Array:
        along, direction = one_axis(axis, input.ndim), -1 if self.reverse else 1
        terms = np.moveaxis(widened(input), along, 0)[::direction]
        sums = np.zeros_like(terms)
        skip = int(self.exclusive)
        sums[skip:] = np.cumsum(terms[: len(terms) - skip], 0, terms.dtype)
        return np.moveaxis(sums[::direction], 0, along)
