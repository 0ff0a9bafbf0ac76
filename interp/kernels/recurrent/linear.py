"""The linear maps in a cell. Each stacks the weights of all gates, to serve them in one product."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeAlias, TypeVar

import numpy as np

from interp.arithmetic.requantize import Requantizer, Rounding
from interp.errors import UnsupportedModelError
from interp.frozen import frozen_by_identity
from interp.graph import Array, DType
from interp.kernels.checks import require_same_type
from interp.kernels.fused_activation import UNBOUNDED, Bounds
from interp.kernels.products.arithmetic import (
    Arithmetic,
    DynamicRangeArithmetic,
    FloatArithmetic,
    IntegerArithmetic,
)
from interp.kernels.products.matmul import matmul
from interp.kernels.products.product import settings_of
from interp.kernels.recurrent.named_operands import REALS, NamedOperand, Operands, positive_scales
from interp.kernels.registry import Setup

Map: TypeAlias = Callable[[Array], Array]
_Layout = TypeVar("_Layout")


@frozen_by_identity
class StackedDense:
    """rows @ weights.T + bias."""

    weights: tuple[NamedOperand, ...]
    biases: tuple[NamedOperand, ...]  # One for each of the weights, or none.
    arithmetic: Arithmetic

    @property
    def shape(self) -> tuple[int, int]:
        """Of the stacked matrix, in which any diagonal among the weights is spelt out."""
        first = self.weights[0].tensor.shape
        return len(self.weights) * first[0], first[-1]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def matrix(self, operands: Operands) -> Array:
        values = (slot.of(operands) for slot in self.weights)
        return np.concatenate([np.diag(value) if value.ndim == 1 else value for value in values])

    def bias(self, operands: Operands) -> Array | None:
        return np.concatenate([slot.of(operands) for slot in self.biases]) if self.biases else None

    def layout(self, key: Hashable, make: Callable[[], _Layout]) -> _Layout:
        """A form of the stacked constants, which is kept with the first."""
        first, *others = (slot.tensor for slot in self.weights)
        return first.layout((key, *((t.data, t.shape, t.sparsity) for t in others)), make)

    def bind(self, operands: Operands) -> Map:
        arithmetic, bias = self.arithmetic, self.bias(operands)

        def widen() -> Array:
            return arithmetic.widen_weights(self.matrix(operands), (1,)).T

        is_constant = all(slot.tensor.is_constant for slot in self.weights)
        weights = self.layout(settings_of(arithmetic), widen) if is_constant else widen()

        def apply(rows: Array) -> Array:
            values, scales = arithmetic.widen(rows, weights, 1)
            return arithmetic.finish(matmul(values, weights), bias, scales)

        return apply


@frozen_by_identity
class Diagonal:
    """Each unit hears only itself. The rows are never quantised."""

    weights: tuple[NamedOperand, ...]

    @property
    def size(self) -> int:
        return sum(slot.tensor.size for slot in self.weights)

    def bind(self, operands: Operands) -> Map:
        weights = np.concatenate([slot.real(operands) for slot in self.weights])
        return lambda rows: np.tile(rows, len(self.weights)) * weights


def real_dense(
    setup: Setup,
    weights: Sequence[NamedOperand],
    biases: Sequence[NamedOperand] = (),
    bounds: Bounds = UNBOUNDED,
) -> StackedDense:
    """For float rows, which are quantised as they come if the weights are."""
    require_same_type(*(slot.tensor for slot in weights))
    if weights[0].tensor.dtype in REALS:
        return StackedDense(tuple(weights), tuple(biases), FloatArithmetic(bounds))
    asymmetric = bool(setup.option("asymmetric_quantize_inputs"))
    scales = np.concatenate([_row_scales(slot) for slot in weights])
    return StackedDense(
        tuple(weights), tuple(biases), DynamicRangeArithmetic(asymmetric, scales, bounds)
    )


def _row_scales(weights: NamedOperand) -> Array:
    tensor, quantization = weights.tensor, weights.tensor.quantization
    scales = positive_scales(weights.name, tensor)
    assert quantization is not None
    if scales.size > 1 and quantization.grid(tensor.shape) != (tensor.shape[0], 1):
        raise UnsupportedModelError(f"{weights.name} must have one scale, or one for each row")
    return np.broadcast_to(scales.ravel(), tensor.shape[:1])


def integer_dense(
    weights: Sequence[NamedOperand],
    biases: Sequence[NamedOperand],
    factors: Sequence[float],
    input_type: DType,
    input_zero_point: int,
    bounds: tuple[int, int],
    *,
    zero_point: int = 0,
    weight_zero_point: int = 0,
    rounding: Rounding = Rounding.TWICE,
) -> StackedDense:
    """Gives int32 within `bounds`. Each of the weights has its own rescaling factor."""
    scales = np.repeat(np.array(factors, np.float64), weights[0].tensor.shape[0])
    arithmetic = IntegerArithmetic(
        input_type,
        input_zero_point,
        weight_zero_point,
        DType.INT64 if rounding is Rounding.WIDE else DType.INT32,
        Requantizer(rounding, scales, zero_point, *bounds),
        DType.INT32,
    )
    return StackedDense(tuple(weights), tuple(biases), arithmetic)
