"""What the file declares about a tensor."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import replace
from math import prod
from typing import TypeVar

import numpy as np

from interp.errors import BrokenModelError
from interp.frozen import frozen_by_identity
from interp.graph import storage
from interp.graph.constant import Constant
from interp.graph.dtypes import Array, DType, Shape
from interp.graph.memory import read_only, with_slack
from interp.graph.sparsity import Sparsity

_NAME_SHOWN, _SIZES_SHOWN = 200, 20
_Layout = TypeVar("_Layout")


@frozen_by_identity
class Quantization:
    """real = scale * (stored - zero_point), with one pair for the tensor or one along `axis`.

    With a `block_size`, each run of that many elements along the last axis has its own pair.
    Newer files also give a `block_shape`, which ends in that size and may span other axes too.
    With `axes`, the pairs vary along all of those axes.
    """

    scales: Array  # float32
    zero_points: Array  # Signed integers, as many as scales.
    axis: int = 0
    block_size: int = 0
    axes: tuple[int, ...] = ()
    block_shape: Shape = ()
    axis_was_mended: bool = False  # The file names an axis that the scales do not fit.

    @property
    def per_tensor(self) -> bool:
        return self.scales.size == 1

    def spread(self, shape: Shape) -> tuple[Array, Array]:
        """The scales and zero points, shaped to broadcast against a tensor of `shape`."""
        if self.per_tensor:
            return self.scales.reshape(()), self.zero_points.reshape(())
        pairs = [values.reshape(self.grid(shape)) for values in (self.scales, self.zero_points)]
        for axis, size in enumerate(self.block(shape) if self.block_size else ()):
            pairs = [np.repeat(values, size, axis) if size > 1 else values for values in pairs]
        return pairs[0], pairs[1]

    def block(self, shape: Shape) -> Shape:
        """The extent of one block along each axis of a tensor of `shape`."""
        return self.block_shape or (*[1] * (len(shape) - 1), self.block_size)

    def grid(self, shape: Shape) -> Shape:
        """How many pairs lie along each axis of a tensor of `shape`."""
        if self.block_size and shape:
            return tuple(size // n for size, n in zip(shape, self.block(shape), strict=True))
        varying = self.axes or (self.axis,)
        return tuple(size if axis in varying else 1 for axis, size in enumerate(shape))


@frozen_by_identity
class Tensor:
    name: str
    dtype: DType
    shape: Shape  # Only a hint for computed tensors: plans hold their real shapes.
    quantization: Quantization | None = None
    data: Constant | None = None
    is_variable: bool = False
    shape_signature: Shape | None = None
    sparsity: Sparsity | None = None

    def __str__(self) -> str:
        return f"{self.name[:_NAME_SHOWN]!r} {self.dtype}{list(self.shape[:_SIZES_SHOWN])}"

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def is_constant(self) -> bool:
        return self.data is not None

    @property
    def is_handle(self) -> bool:
        """Whether it stands for a resource or a list, and so holds no values."""
        return self.dtype in (DType.RESOURCE, DType.VARIANT)

    @property
    def has_stored_rows(self) -> bool:
        """Whether a matrix is constant, and each row lies in whole bytes of its own."""
        is_dense = self.is_constant and self.sparsity is None
        return is_dense and self.shape[1] * self.dtype.bits % 8 == 0

    @property
    def sparse_capacity(self) -> int:
        """How many elements the stored bytes can hold, if they are numbers."""
        return (
            8 * self.data.size // self.dtype.bits
            if self.data is not None and self.dtype.bits
            else 0
        )

    @property
    def value(self) -> Array:
        """A constant's elements, dense and read-only. They are decoded anew each time."""
        assert self.data is not None, "only constants have a value"
        stored = self.data.read()
        if self.sparsity is None:
            value = storage.decode(stored, self.dtype, self.shape)
        else:
            positions = self.sparsity.positions(self.shape, self.sparse_capacity)
            value = np.zeros(self.shape, self.dtype.numpy)
            value.reshape(-1)[positions] = storage.decode(stored, self.dtype, positions.shape)
        value.flags.writeable = False
        return value

    @property
    def elements(self) -> Array:
        """`value`, kept for a backend to read in place. Where it needs no decoding, no copy."""
        return self.layout("elements", lambda: read_only(with_slack(self.value)))

    def layout(self, key: Hashable, make: Callable[[], _Layout]) -> _Layout:
        """`make()`, kept with the constant. `key` is all else that the result depends on."""
        assert self.data is not None, "only constants have layouts"
        reading = self.dtype, self.shape, self.sparsity, self.quantization
        return self.data.layout((reading, key), make)

    def release(self, recover: Callable[[], Array]) -> None:
        """Let go of the stored bytes, now that `recover` can get the elements from a layout."""
        dtype, data = self.dtype, self.data
        if data and not self.sparsity and 8 * data.size == self.size * dtype.bits:
            data.release(lambda: storage.encode(recover(), dtype))

    @property
    def scaling(self) -> tuple[tuple[float, ...], tuple[int, ...]]:
        """Its scales and zero points as plain numbers, which can be compared; if it has any."""
        if (held := self.quantization) is None:
            return (), ()
        return tuple(held.scales.tolist()), tuple(held.zero_points.tolist())

    @property
    def scale(self) -> float:
        """The tensor's one scale, for operators that need it to have exactly one."""
        return float(self._per_tensor().scales.flat[0])

    @property
    def zero_point(self) -> int:
        """The tensor's one zero point; 0 if it is not quantised."""
        return int(self._per_tensor().zero_points.flat[0]) if self.quantization else 0

    def _per_tensor(self) -> Quantization:
        if self.quantization is None or not self.quantization.per_tensor:
            count = self.quantization.scales.size if self.quantization else 0
            raise BrokenModelError(f"tensor {self} needs one quantisation scale but has {count}")
        return self.quantization

    def holding(self, value: Array) -> Tensor:
        """This tensor as a constant."""
        data = Constant(storage.encode(value, self.dtype))
        return replace(self, shape=value.shape, data=data, sparsity=None, is_variable=False)

    def dequantize(self, stored: Array) -> Array:
        """The real numbers that `stored` stands for."""
        if self.quantization is None or self.dtype.numpy.kind not in "iu":
            return stored
        scales, zero_points = self.quantization.spread(stored.shape)
        return np.asarray(
            (stored.astype(np.int64) - zero_points) * scales.astype(np.float64), np.float32
        )
