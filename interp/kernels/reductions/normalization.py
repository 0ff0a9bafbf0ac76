"""Operators that scale each row, along the last axis, by a measure of that row."""

from abc import abstractmethod

import numpy as np

from interp.arithmetic.affine import Affine
from interp.arithmetic.fixed_point import multiply_rounding_twice
from interp.arithmetic.transcendental import inverse_sqrt
from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.fused_activation import UNBOUNDED, real_bounds
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step

LEAST_NORM = 1e-6


class RowStep(Step):
    def shape(self, input: Array) -> Shape:
        if not input.ndim:
            raise InputError("input is a scalar, but needs at least 1 dimension")
        return input.shape

    def run(self, input: Array) -> Array:
        return self.rows(input) if input.size else input

    @abstractmethod
    def rows(self, input: Array) -> Array:
        """The result for an input that is not empty."""


class L2Normalize(RowStep):
    def rows(self, input: Array) -> Array:
        norms = np.sqrt(np.square(input).sum(-1, keepdims=True))
        return np.asarray(input / np.maximum(norms, np.float32(LEAST_NORM)))


class QuantizedL2Normalize(RowStep):
    zero_point: int
    output: Affine

    def rows(self, input: Array) -> Array:
        centred = input.astype(np.int64) - self.zero_point
        multiplier, shift = inverse_sqrt(np.square(centred).sum(-1, keepdims=True))
        # The output has seven fraction bits, which uint8 gains before multiplying and int8 after.
        lift = 7 if input.dtype == np.uint8 else 0
        steps = multiply_rounding_twice(centred << lift, multiplier, shift + 7 - lift)
        return self.output.store(steps)


def require_output(output: Affine, scale: float, zero_point: int) -> None:
    """For integer recipes that can give only one quantisation."""
    if abs(output.scale / scale - 1) > 1e-3 or output.zero_point != zero_point:
        raise BrokenModelError(
            f"its {output.dtype} output must have scale {scale} and zero point {zero_point}, "
            f"but has {output.scale} and {output.zero_point}"
        )


@operator(
    "L2_NORMALIZATION",
    Operand("input", {DType.FLOAT32, DType.INT8, DType.UINT8}, like_output=True),
    version=2,
)
def l2_normalization(setup: Setup, input: Tensor) -> Step:
    if real_bounds(setup) != UNBOUNDED:
        raise UnsupportedModelError("a fused activation is not supported by this operator")
    if input.dtype is DType.FLOAT32:
        return L2Normalize()
    output = Affine.of(setup.output)
    require_output(output, 1 / 128, output.dtype.range[0] + 128)
    return QuantizedL2Normalize(Affine.of(input).zero_point, output)


class LocalResponseNormalize(RowStep):
    """x / (bias + alpha * the sum of squares within `radius` channels) ** beta."""

    radius: int
    bias: float
    alpha: float
    beta: float

    def effort(self, input: Array) -> Effort:
        terms = input.size * min(2 * self.radius + 1, 2 * input.shape[-1])
        return Effort(terms, 10 * terms)

    def rows(self, input: Array) -> Array:
        squares = np.square(input)
        sums = squares.copy()
        for distance in range(1, min(self.radius + 1, input.shape[-1])):
            sums[..., distance:] += squares[..., :-distance]
            sums[..., :-distance] += squares[..., distance:]
        return np.asarray(input * (self.bias + self.alpha * sums) ** -self.beta)


@operator("LOCAL_RESPONSE_NORMALIZATION", Operand("input", {DType.FLOAT32}, like_output=True))
def local_response_normalization(setup: Setup, input: Tensor) -> Step:
    if (radius := setup.option("radius")) < 0:
        raise BrokenModelError(f"radius is {radius}, but must not be negative")
    return LocalResponseNormalize(radius, *map(setup.option, ("bias", "alpha", "beta")))
