"""Matrix products."""

from functools import lru_cache
from math import prod

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import require_rank, require_type
from interp.kernels.products.matmul import matmul
from interp.kernels.products.product import Product
from interp.kernels.products.rules import ACTIVATIONS, WEIGHTS, choose_arithmetic
from interp.kernels.products.ties import settle_ties
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step


def dense_product(input: Array, weights: Array) -> Array:
    """The definition, which `Dense` is tested against. Its arithmetic adds the bias and rounds."""
    units, depth = weights.shape
    rows = input.reshape(-1, depth)
    output = np.zeros((len(rows), units))
    for row, unit in np.ndindex(output.shape):
        output[row, unit] = sum(rows[row] * weights[unit])
    return output


class Dense(Product):
    """Weights are [units, depth]. The input, whatever its shape, is read as rows of that depth."""

    keep_dimensions: bool

    def shape(self, input: Array, weights: Array, bias: Array | None) -> Shape:
        require_rank("weights", weights, 2)
        units, depth = weights.shape
        self.check_channels(units, bias)
        fits = input.shape[-1:] == (depth,)
        if not fits and (self.keep_dimensions or not depth or input.size % depth):
            raise InputError(f"input {list(input.shape)} does not consist of rows of {depth}")
        return _layout(input.shape, weights.shape, self.keep_dimensions)[1]

    def effort(self, input: Array, weights: Array, bias: Array | None) -> Effort:
        return Effort(input.size * len(weights))

    def pack(self, weights: Array) -> Array:
        return self.arithmetic.widen_weights(weights, (1,)).T

    def run(self, input: Array, weights: Array, bias: Array | None) -> Array:
        rows_shape, output_shape = _layout(input.shape, weights.shape, self.keep_dimensions)
        rows, matrix, scales = self.widen(input.reshape(rows_shape), weights)
        sums = matmul(rows, matrix)
        sums = settle_ties(rows, sums) if self.rounds and len(rows) > 1 else sums
        return self.finish(sums, bias, scales).reshape(output_shape)


@lru_cache(maxsize=1024)
def _layout(input: Shape, weights: Shape, keep_dimensions: bool) -> tuple[Shape, Shape]:
    """The shapes of the input as rows, and of the output."""
    units, depth = weights
    count = prod(input) // depth if depth else prod(input[:-1])
    # One row stays a vector, since NumPy takes longer to broadcast than to compute.
    rows = (depth,) if count == 1 else (count, depth)
    return rows, (*input[:-1], units) if keep_dimensions else (count, units)


class FullyConnected(Dense):
    """The usual dense layer, which its arithmetic describes completely."""


class BatchMatmul(Product):
    """left @ right over broadcast leading axes. The right operand plays the weights' part."""

    transpose_left: bool
    transpose_right: bool

    def _oriented(self, left: Array, right: Array) -> tuple[Array, Array]:
        return (
            left.swapaxes(-1, -2) if self.transpose_left else left,
            right.swapaxes(-1, -2) if self.transpose_right else right,
        )

    def shape(self, left: Array, right: Array) -> Shape:
        described = f"{list(left.shape)} and {list(right.shape)}"
        if min(left.ndim, right.ndim) < 2:
            raise InputError(f"{described} must each have at least 2 dimensions")
        left, right = self._oriented(left, right)
        rank = max(left.ndim, right.ndim)
        batches = [(1,) * (rank - side.ndim) + side.shape[:-2] for side in (left, right)]
        pairs = list(zip(*batches, strict=True))
        if left.shape[-1] != right.shape[-2] or any(len({*pair} - {1}) > 1 for pair in pairs):
            raise InputError(f"matrices of shapes {described} cannot be multiplied")
        self.check_channels(right.shape[-1], None)
        return (*(b if a == 1 else a for a, b in pairs), left.shape[-2], right.shape[-1])

    def effort(self, left: Array, right: Array) -> Effort:
        return Effort(prod(self.shape(left, right)) * self._oriented(left, right)[0].shape[-1])

    def pack(self, weights: Array) -> Array:
        return self.arithmetic.widen_weights(self._oriented(weights, weights)[1], (-2,))

    def run(self, left: Array, right: Array) -> Array:
        rows, matrices, scales = self.widen(self._oriented(left, right)[0], right)
        sums = matmul(rows, matrices)
        if self.rounds and prod(matrices.shape[:-2]) == 1:
            sums = settle_ties(rows.reshape(*sums.shape[:-1], rows.shape[-1]), sums)
        return self.finish(sums, None, scales)


@operator(
    "BATCH_MATMUL",
    Operand("left", ACTIVATIONS - {DType.UINT8}),
    Operand("right", WEIGHTS - {DType.UINT8}),
    version=5,
)
def batch_matmul(setup: Setup, left: Tensor, right: Tensor) -> Step:
    require_type("the output", setup.output, {left.dtype, DType.INT32})
    transposed = bool(setup.option("adj_x")), bool(setup.option("adj_y"))
    asymmetric = bool(setup.option("asymmetric_quantize_inputs"))
    arithmetic = choose_arithmetic(setup, left, right, None, -1 - transposed[1], asymmetric)
    return BatchMatmul(arithmetic, right, *transposed)
