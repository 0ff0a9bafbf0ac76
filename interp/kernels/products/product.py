"""What every convolution and dense layer does around its own pattern of sums."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from interp.errors import InputError
from interp.graph import Array, Tensor
from interp.kernels.products.arithmetic import (
    Arithmetic,
    DynamicRangeArithmetic,
    IntegerArithmetic,
)
from interp.kernels.step import Step


@dataclass(frozen=True, eq=False)
class Product(Step):
    packs_weights = True

    arithmetic: Arithmetic
    weights: Tensor

    row_axes: ClassVar[int] = 1
    """How many of the input's last axes share a dynamic-range scale."""

    @abstractmethod
    def pack(self, weights: Array) -> Array:
        """The weights, widened by the arithmetic, in the order that the sums read them."""

    @cached_property
    def _packed_constant(self) -> Array | None:
        return self.pack(self.weights.value) if self.weights.is_constant else None

    def widen(self, input: Array, weights: Array) -> tuple[Array, Array, Array | None]:
        """The input and packed weights as floats, and the scales that `finish` needs."""
        packed = self._packed_constant
        if packed is None:
            packed = self.pack(weights)
        values, scales = self.arithmetic.widen(input, packed, self.row_axes)
        return values, packed, scales

    def finish(self, sums: Array, bias: Array | None, scales: Array | None) -> Array:
        return self.arithmetic.finish(
            sums, bias if bias is None or bias.ndim == 1 else bias.ravel(), scales
        )

    def check_channels(self, channels: int, bias: Array | None) -> None:
        if bias is not None and bias.size != channels:
            raise InputError(f"bias has {bias.size} values for {channels} output channels")
        arithmetic, scales = self.arithmetic, 1
        if isinstance(arithmetic, DynamicRangeArithmetic):
            scales = arithmetic.weight_scales.size
        elif isinstance(arithmetic, IntegerArithmetic) and arithmetic.requantizer:
            scales = arithmetic.requantizer.scale.size
        if arithmetic.channel_zero_points is not None:
            scales = max(scales, arithmetic.channel_zero_points.size)
        if scales not in (1, channels):
            raise InputError(f"the weights have {scales} scales for {channels} output channels")
