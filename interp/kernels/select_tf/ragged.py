"""Ragged and sparse tensors, and counting.

A ragged tensor is its values and, for each ragged axis, the *splits* where its rows start and the
last ends. A sparse one is the coordinates of its values, the values, and its dense shape.
"""

from collections.abc import Sequence
from itertools import chain, pairwise
from math import prod
from typing import Any, Literal

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.kernels.checks import require_rank, require_shape
from interp.kernels.movement.base import integers, require_within, sizes
from interp.kernels.select_tf.declaring import (
    Data,
    Indices,
    Job,
    LikeOutput,
    NumbersLikeOutput,
    Outcome,
    Reals,
    Sizes,
    number,
    select_tf,
)


def splits_of(lengths: Any) -> Array:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def row_lengths(splits: Array, count: int) -> Array:
    """The rows must hold `count` values in all."""
    if splits.dtype.kind not in "iu":
        raise InputError(f"the row splits are {splits.dtype}, but must be integers")
    lengths = np.diff(splits) if splits.ndim == 1 and splits.size else None
    if lengths is None or splits[0] != 0 or splits[-1] != count or (lengths < 0).any():
        raise InputError(f"the row splits must rise from 0 to {count}")
    return lengths


def rows_of(values: Array, splits: Array) -> list[list[Any]]:
    row_lengths(splits, len(values))
    listed, edges = values.tolist(), splits.tolist()
    return [listed[start:end] for start, end in pairwise(edges)]


def ragged_rows(rows: Sequence[Sequence[Any]], dtype: Any = object) -> list[Array]:
    """Values and splits."""
    values = np.fromiter(chain.from_iterable(rows), dtype)
    return [values, splits_of([len(row) for row in rows])]


def sparse_rows(rows: Sequence[Sequence[Any]], dtype: Any = object) -> list[Array]:
    values, splits = ragged_rows(rows, dtype)
    lengths = np.diff(splits)
    shape = np.array([len(rows), lengths.max(initial=0)])
    return [np.column_stack(_places(lengths)), values, shape]


def _places(lengths: Array) -> tuple[Array, Array]:
    """Each value's row, and its position in that."""
    rows = np.repeat(np.arange(len(lengths)), np.asarray(lengths, np.intp))
    return rows, np.arange(len(rows)) - splits_of(lengths)[rows]


def _coordinates(job: Job, levels: Sequence[Array]) -> tuple[Array, list[int]]:
    """Of each value, given each level's row lengths; and the dense shape that holds them."""
    coordinates = np.arange(len(levels[0]))[:, None]
    for lengths in levels:
        require_shape("a level's rows", lengths, len(coordinates))
        job.hold(16 * (len(levels) + 2) * int(lengths.sum()))
        rows, within = _places(lengths)
        coordinates = np.column_stack([coordinates[rows], within])
    return coordinates, [len(levels[0]), *(int(lengths.max(initial=0)) for lengths in levels)]


def _levels(splits: Sequence[Array], values: Array) -> list[Array]:
    counts = [*(inner.size - 1 for inner in splits[1:]), len(values)]
    return [row_lengths(*level) for level in zip(splits, counts, strict=True)]


@select_tf("RaggedTensorToTensor")
def ragged_to_dense(
    job: Job,
    shape: Indices,
    values: LikeOutput,
    default_value: LikeOutput,
    *row_partition_tensors: Indices,
    row_partition_types: tuple[Literal["FIRST_DIM_SIZE", "VALUE_ROWIDS", "ROW_SPLITS"], ...],
) -> Array:
    levels, count = [], 0
    for kind, partition in zip(row_partition_types, row_partition_tensors, strict=True):
        if kind == "FIRST_DIM_SIZE":
            count = number("the first dimension", partition)
        elif kind == "ROW_SPLITS":
            levels.append(row_lengths(partition, count := int(partition[-1])))
        else:
            job.hold(32 * count)
            require_within("value_rowids", partition, count)
            if (np.diff(partition) < 0).any():
                raise InputError("value_rowids must be in rising order")
            levels.append(np.bincount(partition.astype(np.intp), minlength=count))
            count = len(partition)
    coordinates, natural = _coordinates(job, levels)
    require_shape("values", values, len(coordinates), *values.shape[1:])
    natural += values.shape[1:]
    stated = integers("shape", shape, len(natural)) if shape.ndim else natural
    wanted = [size if size >= 0 else own for size, own in zip(stated, natural, strict=True)]
    dense = job.full(tuple(wanted), default_value)
    fits = (coordinates < wanted[: len(levels) + 1]).all(axis=1)
    inner = [slice(min(pair)) for pair in zip(wanted, natural, strict=True)][len(levels) + 1 :]
    dense[(*coordinates[fits].T, *inner)] = values[(fits, *inner)]
    return dense


@select_tf("RaggedTensorToSparse")
def ragged_to_sparse(job: Job, *splits_and_values: Data) -> list[Array]:
    *splits, values = splits_and_values
    inner = [
        np.full(prod(values.shape[:axis]), values.shape[axis]) for axis in range(1, values.ndim)
    ]
    coordinates, shape = _coordinates(job, _levels(splits, values) + inner)
    return [coordinates, values.ravel(), np.array([*shape[: len(splits) + 1], *values.shape[1:]])]


@select_tf("RaggedGather")
def ragged_gather(job: Job, *operands: Data) -> list[Array]:
    *splits, values, indices = operands
    levels, shape = _levels(splits, values), indices.shape
    require_within("indices", indices, len(levels[0]))
    gathered = [np.arange(prod(shape[:axis]) + 1) * shape[axis] for axis in range(1, len(shape))]
    chosen = indices.ravel()
    for starts, lengths in zip(splits, levels, strict=True):
        job.hold((48 + values[:1].nbytes) * int(lengths[chosen].sum()))
        gathered.append(splits_of(lengths[chosen]))
        rows, within = _places(lengths[chosen])
        chosen = starts[chosen][rows] + within
    return [*gathered[len(gathered) + 1 - len(job.dtypes) :], values[chosen]]


@select_tf("RaggedRange")
def ragged_range(job: Job, starts: Reals, limits: Reals, deltas: Reals) -> list[Array]:
    starts, limits, deltas = (x.ravel() for x in np.broadcast_arrays(starts, limits, deltas))
    if not deltas.all():
        raise InputError("deltas must not hold a zero")
    lengths = np.maximum(np.ceil((limits - starts) / deltas), 0)
    job.hold(48 * int(lengths.sum()))
    rows, within = _places(lengths.astype(np.int64))
    values = starts[rows] + within.astype(starts.dtype) * deltas[rows]
    return [splits_of(lengths.astype(np.int64)), values]


def _counted(
    shape: tuple[int, ...], rows: Any, values: Array, weights: Array, binary: bool
) -> Outcome:
    """Adds up the weights of each value, in each row. Values past the last bin are left out."""
    if weights.size:
        require_shape("weights", weights, *values.shape)

    def compute() -> Array:
        if (values < 0).any():
            raise InputError(f"it counts the value {values.min()}, but none may be negative")
        bins, counted = np.zeros((prod(shape[:-1]), shape[-1]), weights.dtype), values < shape[-1]
        places = np.broadcast_to(rows(), values.shape)[counted], values[counted]
        np.add.at(bins, places, weights[counted] if weights.size and not binary else 1)
        return (np.minimum(bins, 1) if binary else bins).reshape(shape)

    return Outcome(shape, compute, 400 * values.size, 40 * values.size)


@select_tf("Bincount")
def count_all(arr: Indices, size: Sizes, weights: Reals) -> Outcome:
    return _counted((number("size", size),), lambda: 0, arr, weights, False)


@select_tf("DenseBincount")
def count_dense(
    input: Indices, size: Sizes, weights: Reals, *, binary_output: bool = False
) -> Outcome:
    require_rank("input", input, 0, 1, 2)
    shape = (*input.shape[:-1], number("size", size))
    rows = (lambda: np.arange(len(input))[:, None]) if input.ndim == 2 else lambda: 0
    return _counted(shape, rows, input, weights, binary_output)


@select_tf("RaggedBincount")
def count_ragged(
    splits: Indices, values: Indices, size: Sizes, weights: Reals, *, binary_output: bool = False
) -> Outcome:
    shape = (splits.size - 1, number("size", size))
    return _counted(
        shape, lambda: _places(row_lengths(splits, values.size))[0], values, weights, binary_output
    )


@select_tf("SparseBincount")
def count_sparse(
    indices: Indices,
    values: Indices,
    dense_shape: Sizes,
    size: Sizes,
    weights: Reals,
    *,
    binary_output: bool = False,
) -> Outcome:
    rows = sizes("dense_shape", dense_shape)[:-1][:1]

    def row_of_each() -> Any:
        _require_inside(indices, dense_shape, values)
        return indices[:, 0] if rows else 0

    return _counted((*rows, number("size", size)), row_of_each, values, weights, binary_output)


def _require_inside(indices: Array, dense_shape: Array, values: Array) -> None:
    require_shape("indices", indices, len(values), dense_shape.size)
    for coordinates, size in zip(indices.T, sizes("dense_shape", dense_shape), strict=True):
        require_within("indices", coordinates, size)


@select_tf("SparseFillEmptyRows")
def fill_empty_rows(
    job: Job, indices: Indices, values: Data, dense_shape: Indices, default_value: Data
) -> list[Array]:
    _require_inside(indices, dense_shape, values)
    job.hold((64 + 16 * dense_shape.size) * int(dense_shape[0]))
    empty = np.bincount(indices[:, 0].astype(np.intp), minlength=dense_shape[0]) == 0
    added = np.pad(np.flatnonzero(empty)[:, None], [(0, 0), (0, dense_shape.size - 1)])
    places = np.concatenate([indices, added])
    order = np.argsort(places[:, 0], kind="stable")
    filled = np.concatenate([values, np.full(len(added), default_value)])
    return [places[order], filled[order], empty, np.argsort(order)[: len(values)]]


@select_tf("SparseReorder")
def reorder(job: Job, indices: Indices, values: Data, dense_shape: Indices) -> list[Array]:
    _require_inside(indices, dense_shape, values)
    job.spend(2_000 * indices.size)
    order = np.lexsort(indices.T[::-1])
    return [indices[order], values[order]]


@select_tf("SparseReshape")
def sparse_reshape(job: Job, indices: Indices, shape: Indices, new_shape: Indices) -> list[Array]:
    old = sizes("shape", shape)
    new = np.broadcast_to(False, old).reshape(integers("new_shape", new_shape)).shape
    job.hold(16 * len(indices) * len(new))
    if not len(indices):
        return [np.zeros((0, len(new)), np.int64), np.array(new, np.int64)]
    places = np.unravel_index(np.ravel_multi_index(tuple(indices.T), old), new)
    return [np.column_stack(places), np.array(new)]


@select_tf("SparseTensorDenseMatMul")
def sparse_product(
    a_indices: Indices,
    a_values: NumbersLikeOutput,
    a_shape: Sizes,
    b: NumbersLikeOutput,
    *,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
) -> Outcome:
    rows, inner = sizes("a_shape", a_shape, 2)[:: -1 if adjoint_a else 1]
    right = b.T if adjoint_b else b
    require_shape("b", right, inner, right.shape[-1])

    def compute() -> Array:
        _require_inside(a_indices, a_shape, a_values)
        row, column = a_indices.T[:: -1 if adjoint_a else 1]
        factors = a_values.conj() if adjoint_a else a_values
        result = np.zeros((rows, right.shape[1]), b.dtype)
        np.add.at(result, row, factors[:, None] * (right.conj() if adjoint_b else right)[column])
        return result

    size = a_values.size * right.shape[1]
    return Outcome((rows, right.shape[1]), compute, 400 * size, 32 * size)
