"""Operators that gather listed rows or values into the places that their indices name."""

from functools import partial
from math import prod

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType, Shape
from interp.kernels.checks import DATA, INDICES, require_rank, require_shape, single_value
from interp.kernels.registry import Operand, operator
from interp.kernels.step import Effort, Step

_WORK_PER_ELEMENT = 200
_DATA = Operand("data", {DType.FLOAT32, DType.INT32}, like_output=True)


def _combine_rows(function: np.ufunc, rows: Array, ids: Array, count: int) -> Array:
    """Row i of the result combines the `rows` whose id is i, in their order."""
    start = function.identity
    if start is None:
        extremes = np.finfo(rows.dtype) if rows.dtype.kind == "f" else np.iinfo(rows.dtype)
        start = extremes.min if function is np.maximum else extremes.max
    result = np.full((count, *rows.shape[1:]), start, rows.dtype)
    function.at(result, ids, rows)
    return result


def _flat_places(name: str, coordinates: Array, shape: Shape) -> Array:
    """Where each row of `coordinates` lies in a flattened tensor of `shape`."""
    outside = ((coordinates < 0) | (coordinates >= np.array(shape, np.int64))).any(axis=1)
    if outside.any():
        raise InputError(f"{name} {coordinates[outside][0].tolist()} is outside {list(shape)}")
    strides = [prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return np.asarray(coordinates @ np.array(strides, np.int64))


class _Combining(Step):
    def effort(self, data: Array, *others: Array) -> Effort:
        return Effort(work=_WORK_PER_ELEMENT * data.size)


@operator("SEGMENT_SUM", _DATA, Operand("segment_ids", INDICES, decides_shape=True))
class SegmentSum(_Combining):
    def shape(self, data: Array, segment_ids: Array) -> Shape:
        require_rank("segment_ids", segment_ids, 1)
        require_shape("segment_ids", segment_ids, *data.shape[:1])
        if (np.diff(segment_ids.astype(np.int64), prepend=0) < 0).any():
            raise InputError("segment_ids must be in rising order, and none negative")
        return (int(segment_ids.max(initial=-1)) + 1, *data.shape[1:])

    def run(self, data: Array, segment_ids: Array) -> Array:
        return _combine_rows(np.add, data, segment_ids, int(segment_ids.max(initial=-1)) + 1)


class UnsortedSegment(_Combining):
    """Rows with a negative id are left out."""

    function: np.ufunc

    def shape(self, data: Array, segment_ids: Array, num_segments: Array) -> Shape:
        require_shape("segment_ids", segment_ids, *data.shape[: segment_ids.ndim])
        return (int(single_value("num_segments", num_segments)), *data.shape[segment_ids.ndim :])

    def run(self, data: Array, segment_ids: Array, num_segments: Array) -> Array:
        count, ids = int(num_segments.item()), segment_ids.reshape(-1)
        if ids.max(initial=-1) >= count:
            raise InputError(f"segment id {ids.max()} is out of range for {count} segments")
        rows = data.reshape(ids.size, *data.shape[segment_ids.ndim :])
        return _combine_rows(self.function, rows[ids >= 0], ids[ids >= 0], count)


def _unsorted_segment(name: str, function: np.ufunc) -> None:
    ids, count = (
        Operand("segment_ids", INDICES),
        Operand("num_segments", INDICES, decides_shape=True),
    )
    operator(f"UNSORTED_SEGMENT_{name}", _DATA, ids, count)(lambda *_: UnsortedSegment(function))


_unsorted_segment("SUM", np.add)
_unsorted_segment("PROD", np.multiply)
_unsorted_segment("MAX", np.maximum)
_unsorted_segment("MIN", np.minimum)


@operator(
    "SPARSE_TO_DENSE",
    Operand("indices", INDICES),
    Operand("output_shape", INDICES, decides_shape=True),
    Operand("values", DATA, like_output=True),
    Operand("default_value", DATA, like_output=True),
    version=3,
)
class SparseToDense(Step):
    def shape(self, indices: Array, output_shape: Array, values: Array, default: Array) -> Shape:
        require_rank("indices", indices, 0, 1, 2)
        require_shape("output_shape", output_shape, indices.shape[1] if indices.ndim == 2 else 1)
        if values.ndim:
            require_shape("values", values, len(np.atleast_1d(indices)))
        single_value("default_value", default)
        return tuple(output_shape.tolist())

    def run(self, indices: Array, output_shape: Array, values: Array, default: Array) -> Array:
        shape = tuple(output_shape.tolist())
        coordinates = indices if indices.ndim == 2 else indices.reshape(-1, 1)
        dense = np.full(shape, default.reshape(()))
        dense.reshape(-1)[_flat_places("index", coordinates, shape)] = values
        return dense


@operator(
    "EMBEDDING_LOOKUP_SPARSE",
    Operand("ids", {DType.INT32}),
    Operand("indices", {DType.INT32}),
    Operand("dense_shape", {DType.INT32}, decides_shape=True),
    Operand("weights", {DType.FLOAT32}),
    Operand("table", {DType.FLOAT32}, like_output=True),
)
class EmbeddingLookupSparse(Step):
    """Weighted rows of `table`, combined along the last axis of a sparse tensor of ids."""

    combiner: str = "SUM"

    def shape(
        self, ids: Array, indices: Array, dense_shape: Array, weights: Array, table: Array
    ) -> Shape:
        require_rank("ids", ids, 1)
        require_rank("dense_shape", dense_shape, 1)
        require_shape("indices", indices, ids.size, max(dense_shape.size, 1))
        require_shape("weights", weights, ids.size)
        if table.ndim < 2 or not dense_shape.size:
            raise InputError("table needs at least 2 dimensions, and dense_shape at least 1")
        return (*dense_shape[:-1].tolist(), *table.shape[1:])

    def effort(self, ids: Array, *others: Array) -> Effort:
        size = ids.size * prod(others[-1].shape[1:])
        return Effort(size, _WORK_PER_ELEMENT * size, 8 * size)

    def run(
        self, ids: Array, indices: Array, dense_shape: Array, weights: Array, table: Array
    ) -> Array:
        outer = tuple(dense_shape[:-1].tolist())
        rows = table[_flat_places("id", ids[:, None], table.shape[:1])]
        bags = _flat_places("index", indices[:, :-1], outer)
        if not rows.size:
            return np.zeros((*outer, *table.shape[1:]), np.float32)
        total = partial(_combine_rows, np.add, ids=bags, count=prod(outer))
        column = weights.reshape(-1, *[1] * (table.ndim - 1))
        sums = total(rows * column)
        if self.combiner != "SUM":
            norms = total(column) if self.combiner == "MEAN" else np.sqrt(total(column**2))
            used = np.unique(bags)
            sums[used] /= norms[used]
        return sums.reshape((*outer, *table.shape[1:]))
