"""What every convolution and dense layer does around its own pattern of sums."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import fields
from enum import Enum
from functools import cached_property
from typing import Any, ClassVar

from interp.errors import InputError
from interp.graph import Array, Tensor
from interp.kernels.products.arithmetic import (
    Arithmetic,
    DynamicRangeArithmetic,
    FloatArithmetic,
    IntegerArithmetic,
)
from interp.kernels.step import Step


def settings_of(*things: Any) -> Hashable:
    """The dataclasses' types and plain fields: with the weights, all that decides their packing."""
    values = (getattr(thing, field.name) for thing in things for field in fields(thing))
    plain = (value if isinstance(value, int | float | Enum) else value is None for value in values)
    return (*map(type, things), *plain)


class Product(Step):
    packs_weights = True

    arithmetic: Arithmetic
    weights: Tensor

    row_axes: ClassVar[int] = 1
    """How many of the input's last axes share a dynamic-range scale."""

    @cached_property
    def rounds(self) -> bool:
        """Whether the order of summing matters."""
        return isinstance(self.arithmetic, FloatArithmetic)

    @abstractmethod
    def pack(self, weights: Array) -> Array:
        """The weights, widened by the arithmetic, in the order that the sums read them."""

    @cached_property
    def _packed_constant(self) -> Array | None:
        weights, key = self.weights, settings_of(self, self.arithmetic)
        return weights.layout(key, lambda: self.pack(weights.value)) if weights.data else None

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
