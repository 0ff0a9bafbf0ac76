"""Operators that read a tensor at indices that come from data."""

from math import prod

import numpy as np

from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import (
    DATA,
    INDICES,
    normalize_axis,
    require_rank,
    require_shape,
    require_type,
)
from interp.kernels.movement.base import MOVED, along, require_within
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step

_PARAMS, _INDICES = Operand("params", DATA, like_output=True), Operand("indices", INDICES)


@operator("GATHER", _PARAMS, _INDICES, version=8)
class Gather(Step):
    only_moves = True

    axis: int = 0
    batch_dims: int = 0

    def axes(self, params_rank: int, indices_rank: int) -> tuple[int, int]:
        """The axis, and the number of batch axes, counted from the front."""
        batch_dims = self.batch_dims + (indices_rank if self.batch_dims < 0 else 0)
        return normalize_axis(self.axis, params_rank), batch_dims

    def shape(self, params: Array, indices: Array) -> Shape:
        axis, batch_dims = self.axes(params.ndim, indices.ndim)
        if not 0 <= batch_dims <= min(axis, indices.ndim):
            raise InputError(
                f"batch_dims {self.batch_dims} does not suit axis {axis} "
                f"and indices of {indices.ndim} dimensions"
            )
        if params.shape[:batch_dims] != indices.shape[:batch_dims]:
            raise InputError(f"params and indices must agree in their first {batch_dims} axes")
        return (*params.shape[:axis], *indices.shape[batch_dims:], *params.shape[axis + 1 :])

    def run(self, params: Array, indices: Array) -> Array:
        axis, batch_dims = self.axes(params.ndim, indices.ndim)
        require_within("indices", indices, params.shape[axis])
        if batch_dims == 0 and params.size:
            return along(params, axis, indices)
        shape = self.shape(params, indices)
        if 0 in shape:
            return np.empty(shape)
        batches = prod(params.shape[:batch_dims])
        table = params.reshape(batches, prod(params.shape[batch_dims:axis]), params.shape[axis], -1)
        chosen: Array = table[np.arange(batches)[:, None], :, indices.reshape(batches, -1)]
        return chosen.swapaxes(1, 2).reshape(shape)


def indexed_shape(shape: Shape, indices: Array) -> Shape:
    """What indexing `shape` gives, where the last axis of `indices` holds coordinates."""
    if indices.ndim == 0 or indices.shape[-1] > len(shape):
        raise InputError(f"indices of shape {list(indices.shape)} cannot index {list(shape)}")
    return (*indices.shape[:-1], *shape[indices.shape[-1] :])


def coordinates(shape: Shape, indices: Array) -> tuple[Array, ...]:
    """`indices`, checked, as a NumPy index for `shape` with a unit axis in front."""
    columns = tuple(np.moveaxis(indices, -1, 0))
    for column, size in zip(columns, shape, strict=False):
        require_within("indices", column, size)
    return (np.broadcast_to(0, indices.shape[:-1]), *columns)


@operator("GATHER_ND", _PARAMS, _INDICES, version=6)
class GatherNd(Step):
    only_moves = True

    def shape(self, params: Array, indices: Array) -> Shape:
        return indexed_shape(params.shape, indices)

    def run(self, params: Array, indices: Array) -> Array:
        return np.asarray(params[None][coordinates(params.shape, indices)], params.dtype)


class EmbeddingLookup(Step):
    only_moves = True

    scales: Array | None  # [rows or 1, blocks in a row], where the rows are dequantised.
    signed: bool = False  # Old converters stored int8 rows under the type uint8.

    def shape(self, lookup: Array, value: Array) -> Shape:
        require_rank("lookup", lookup, 1)
        if value.ndim < 2:
            raise InputError(f"value has shape {list(value.shape)}, but needs rows and columns")
        if self.scales is not None:
            rows, blocks = self.scales.shape
            if rows not in (1, len(value)) or value.shape[1] % blocks:
                raise InputError(f"{self.scales.size} scales do not suit {list(value.shape)}")
        return (len(lookup), *value.shape[1:])

    def run(self, lookup: Array, value: Array) -> Array:
        require_within("lookup", lookup, len(value))
        rows: Array = value[lookup]
        if self.scales is None or rows.size == 0:
            return rows
        scales = self.scales if len(self.scales) == 1 else self.scales[lookup]
        stored = rows.view(np.int8) if self.signed else rows
        blocks = stored.reshape(len(rows), scales.shape[1], -1)
        return np.asarray(blocks * scales[..., None]).reshape(rows.shape)


@operator("EMBEDDING_LOOKUP", Operand("lookup", INDICES), Operand("value", DATA), version=6)
def embedding_lookup(setup: Setup, lookup: Tensor, value: Tensor) -> Step:
    if value.dtype is setup.output.dtype:
        return EmbeddingLookup(None)
    require_type("the output", setup.output, {DType.FLOAT32, DType.FLOAT16})
    require_type("value", value, {DType.INT8, DType.UINT8, DType.INT4, DType.INT2})
    quantization = value.quantization
    if quantization is None or quantization.zero_points.any() or not quantization.scales.size:
        raise BrokenModelError(f"{value} needs scales, and zero points of 0")
    scales = quantization.scales.reshape(1, -1)
    if not quantization.per_tensor:
        rows, *inner = quantization.grid(value.shape)
        if prod(inner[1:]) > 1:
            raise UnsupportedModelError(f"{value} must be quantised by row or in blocks")
        scales = scales.reshape(rows, -1)
        if rows < value.shape[0]:
            scales = np.repeat(scales, value.shape[0] // rows, axis=0)
    return EmbeddingLookup(scales, value.dtype is DType.UINT8)


@operator("REVERSE_SEQUENCE", MOVED, Operand("seq_lengths", INDICES))
class ReverseSequence(Step):
    seq_dim: int = 0
    batch_dim: int = 0

    def shape(self, input: Array, seq_lengths: Array) -> Shape:
        batch_axis = normalize_axis(self.batch_dim, input.ndim, "batch_dim")
        if normalize_axis(self.seq_dim, input.ndim, "seq_dim") == batch_axis:
            raise BrokenModelError(f"seq_dim and batch_dim are both axis {batch_axis}")
        require_shape("seq_lengths", seq_lengths, input.shape[batch_axis])
        return input.shape

    def run(self, input: Array, seq_lengths: Array) -> Array:
        axes = (self.batch_dim, self.seq_dim)
        sequences = np.moveaxis(input, axes, (0, 1))
        batches, length = sequences.shape[:2]
        require_within("seq_lengths", seq_lengths, length + 1)
        if input.size == 0:
            return input
        times, lengths = np.arange(length), seq_lengths[:, None]
        sources = np.where(times < lengths, lengths - 1 - times, times)
        return np.moveaxis(sequences[np.arange(batches)[:, None], sources], (0, 1), axes)
