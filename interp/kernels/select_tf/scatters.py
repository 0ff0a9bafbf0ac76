"""Scatters, segments, scans and searches."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.kernels.checks import normalize_axis, require_rank, require_shape
from interp.kernels.movement.base import integers, margins, require_within, sizes
from interp.kernels.movement.slicing import StridedSlice
from interp.kernels.select_tf.attributes import OnBadIndices
from interp.kernels.select_tf.declaring import (
    NUMPY_CALL,
    Data,
    Floats,
    Indices,
    Job,
    LikeOutput,
    Numbers,
    NumbersLikeOutput,
    Outcome,
    Reals,
    Sizes,
    number,
    select_tf,
)

_WORK_PER_ELEMENT = 400


def _scatter(
    names: str, combine: Callable[[Array, Any, Array], Any], kind: Any = NumbersLikeOutput
) -> None:
    @select_tf(names)
    def kernel(
        tensor: kind, indices: Indices, updates: kind, *, bad_indices_policy: OnBadIndices = ""
    ) -> Outcome:
        places = indices[:, None] if indices.ndim == 1 else indices
        require_shape("updates", updates, *places.shape[:-1], *tensor.shape[places.shape[-1] :])

        def compute() -> Array:
            coordinates, result = tuple(np.moveaxis(places, -1, 0)), tensor.copy()
            for along, size in zip(coordinates, tensor.shape, strict=False):
                require_within("indices", along, size)
            combine(result, coordinates, updates)
            return np.asarray(result)

        return Outcome(tensor.shape, compute, _WORK_PER_ELEMENT * updates.size)


_scatter("TensorScatterUpdate", np.ndarray.__setitem__, LikeOutput)
_scatter("TensorScatterAdd ScatterNdNonAliasingAdd", np.add.at)
_scatter("TensorScatterSub", np.subtract.at)
_scatter("TensorScatterMax", np.maximum.at)
_scatter("TensorScatterMin", np.minimum.at)


@select_tf("TensorStridedSliceUpdate")
def update_slice(
    input: LikeOutput,
    begin: Sizes,
    end: Sizes,
    strides: Sizes,
    value: LikeOutput,
    *,
    masks: StridedSlice,
) -> Outcome:
    def compute() -> Array:
        result = input.copy()
        masks.views(result, begin, end, strides)[0][...] = value
        return result

    return Outcome(input.shape, compute)


@select_tf("StridedSliceGrad")
def slice_gradient(
    shape: Sizes, begin: Sizes, end: Sizes, strides: Sizes, dy: Numbers, *, masks: StridedSlice
) -> Outcome:
    zeros = np.broadcast_to(np.zeros((), dy.dtype), sizes("shape", shape))
    return update_slice(zeros, begin, end, strides, dy, masks=masks)


@select_tf("MirrorPadGrad")
def mirror_pad_gradient(input: Numbers, paddings: Sizes, *, mode: str) -> Outcome:
    pairs = margins("paddings", paddings, input.ndim)
    shape = tuple(size - sum(pair) for size, pair in zip(input.shape, pairs, strict=True))
    style: Any = {"REFLECT": "reflect", "SYMMETRIC": "symmetric"}[mode]

    def compute() -> Array:
        result = np.zeros(prod(shape), input.dtype)
        np.add.at(result, np.pad(np.arange(result.size).reshape(shape), pairs, style), input)
        return result.reshape(shape)

    return Outcome(shape, compute, _WORK_PER_ELEMENT * input.size, 24 * input.size)


@select_tf("Roll")
def roll(input: Data, shift: Indices, axis: Indices) -> Outcome:
    require_shape("shift", shift, *axis.shape)

    def compute() -> Array:
        result = input
        for amount, along in zip(shift.flat, axis.flat, strict=True):
            result = np.roll(result, int(amount), normalize_axis(int(along), input.ndim))
        return result

    return Outcome(input.shape, compute, axis.size * (2 * NUMPY_CALL + 10 * input.size))


def _scan(name: str, function: np.ufunc, kind: Any) -> None:
    @select_tf(name)
    def kernel(
        x: kind, axis: Indices, *, exclusive: bool = False, reverse: bool = False
    ) -> Outcome:
        def compute() -> Array:
            along = normalize_axis(number("axis", axis), x.ndim)
            order = slice(None, None, -1 if reverse else 1)
            totals = function.accumulate(np.moveaxis(x, along, 0)[order], dtype=x.dtype)
            if exclusive:
                totals = np.concatenate([np.full_like(totals[:1], function.identity), totals[:-1]])
            return np.moveaxis(totals[order], 0, along)

        return Outcome(x.shape, compute, _WORK_PER_ELEMENT * x.size)


_scan("Cumprod", np.multiply, Numbers)
_scan("CumulativeLogsumexp", np.logaddexp, Floats)


def _segments(function: np.ufunc, rows: Array, ids: Array, count: int, empty: Any) -> Array:
    """Row i of the result combines the `rows` whose id is i. A negative id drops its row."""
    rows, ids = rows[ids >= 0], ids[ids >= 0]
    require_within("segment_ids", ids, count)
    result = np.full((count, *rows.shape[1:]), empty, rows.dtype)
    result[ids] = rows if function.identity is None else function.identity
    function.at(result, ids, rows)
    return result


def _sorted_segments(
    function: np.ufunc, rows: Array, ids: Array, count: int, power: float
) -> Array:
    """Each result is divided by this power of its segment's size."""
    if (np.diff(ids, prepend=0) < 0).any():
        raise InputError("segment_ids must be in rising order, and none negative")
    result = _segments(function, rows, ids, count, function.identity or 0)
    divisors = np.maximum(np.bincount(ids, minlength=count), 1) ** power
    return (result.T / divisors).T.astype(rows.dtype) if power else result


def _segment_operator(name: str, function: np.ufunc, power: float = 0) -> None:
    @select_tf(f"Segment{name}")
    def in_order(data: Numbers, segment_ids: Sizes) -> Outcome:
        require_shape("segment_ids", segment_ids, len(data))
        count = int(segment_ids.max(initial=-1)) + 1
        return Outcome(
            (count, *data.shape[1:]),
            lambda: _sorted_segments(function, data, segment_ids, count, power),
            _WORK_PER_ELEMENT * data.size,
            32 * count,
        )

    def in_any_order(data: Numbers, segment_ids: Indices, num_segments: Sizes) -> Outcome:
        require_shape("segment_ids", segment_ids, *data.shape[: segment_ids.ndim])
        count, empty = number("num_segments", num_segments), function.identity
        if empty is None:
            extremes = np.finfo(data.dtype) if data.dtype.kind == "f" else np.iinfo(data.dtype)
            empty = extremes.min if function is np.maximum else extremes.max
        return Outcome(
            (count, *data.shape[segment_ids.ndim :]),
            lambda: _segments(function, data, segment_ids, count, empty),
            _WORK_PER_ELEMENT * data.size,
        )

    if not power:
        select_tf(f"UnsortedSegment{name}")(in_any_order)


def _embedding_operator(name: str, power: float) -> None:
    @select_tf(f"SparseSegment{name} SparseSegment{name}WithNumSegments")
    def kernel(
        data: Floats,
        indices: Indices,
        segment_ids: Sizes,
        *num_segments: Sizes,
        sparse_gradient: bool = False,
    ) -> Outcome:
        require_shape("segment_ids", segment_ids, len(indices))
        last = int(segment_ids.max(initial=-1))
        count = number("num_segments", *num_segments) if num_segments else last + 1
        size = indices.size * prod(data.shape[1:])

        def compute() -> Array:
            require_within("indices", indices, len(data))
            return _sorted_segments(np.add, data[indices], segment_ids, count, power)

        return Outcome(
            (count, *data.shape[1:]), compute, _WORK_PER_ELEMENT * size, 16 * size + 32 * count
        )


for _name, _function in {"Sum": np.add, "Prod": np.multiply, "Max": np.maximum}.items():
    _segment_operator(_name, _function)
_segment_operator("Min", np.minimum)
_segment_operator("Mean", np.add, 1)
for _name, _power in {"Sum": 0, "Mean": 1, "SqrtN": 0.5}.items():
    _embedding_operator(_name, _power)


@select_tf("DynamicPartition")
def partition(job: Job, data: Data, partitions: Indices, *, num_partitions: int) -> list[Array]:
    require_shape("partitions", partitions, *data.shape[: partitions.ndim])
    require_within("partitions", partitions, num_partitions)
    job.spend(num_partitions * (NUMPY_CALL + 20 * partitions.size))
    return [data[partitions == part] for part in range(num_partitions)]


@select_tf("DynamicStitch ParallelDynamicStitch")
def stitch(job: Job, *operands: Data) -> Array:
    indices, data = operands[: len(operands) // 2], operands[len(operands) // 2 :]
    if any(each.dtype.kind != "i" for each in indices) or len({each.dtype for each in data}) > 1:
        raise InputError("the indices must be integers, and the data all of one type")
    count = max(int(each.max(initial=-1)) for each in indices) + 1
    nothing = np.array(b"" if data[0].dtype == object else 0, data[0].dtype)
    result = job.full((count, *data[0].shape[indices[0].ndim :]), nothing)
    for places, rows in zip(indices, data, strict=True):
        require_within("indices", places, count)
        require_shape("data", rows, *places.shape, *result.shape[1:])
        result[places] = rows
    return result


def _bound(name: str, side: Any) -> None:
    @select_tf(name)
    def kernel(sorted_inputs: Reals, values: Reals) -> Outcome:
        require_rank("values", values, 2)

        def compute() -> Array:
            rows = zip(sorted_inputs, values, strict=True)
            found = [np.searchsorted(row, wanted, side) for row, wanted in rows]
            return np.array(found, np.int64).reshape(values.shape)

        return Outcome(values.shape, compute, NUMPY_CALL * len(values) + 1_000 * values.size)


_bound("LowerBound", "left")
_bound("UpperBound", "right")


@select_tf("InvertPermutation")
def invert_permutation(x: Indices) -> Outcome:
    def compute() -> Array:
        if not np.array_equal(np.sort(x), np.arange(x.size)):
            raise InputError("x is not a permutation")
        return np.argsort(x)

    return Outcome(x.shape, compute, 2_000 * x.size)


@select_tf("Unique UniqueWithCounts")
def unique(job: Job, x: Data) -> list[Array]:
    require_rank("x", x, 1)
    job.hold(0, x.size)
    seen: dict[Any, int] = {}
    places = np.array([seen.setdefault(value, len(seen)) for value in x.tolist()], np.intp)
    return [np.array([*seen], x.dtype), places, np.bincount(places)][: len(job.dtypes)]


@select_tf("ListDiff")
def difference(job: Job, x: LikeOutput, y: LikeOutput) -> list[Array]:
    require_rank("x", x, 1)
    job.hold(0, x.size + y.size)
    removed = set(y.tolist())
    places = np.flatnonzero([value not in removed for value in x.tolist()])
    return [x[places], places]


@select_tf("LinSpace")
def evenly_spaced(start: Floats, stop: Floats, num: Sizes) -> Outcome:
    count = number("num", num)
    return Outcome(
        (count,), lambda: np.linspace(number("start", start), number("stop", stop), count)
    )


@select_tf("ConcatOffset")
def concatenation_offsets(concat_dim: Indices, *shapes: Indices) -> Outcome:
    def compute() -> list[Array]:
        table, axis = np.stack(shapes), number("concat_dim", concat_dim)
        offsets = np.zeros_like(table)
        offsets[1:, axis] = table[:-1, axis].cumsum()
        return list(offsets)

    return Outcome([shape.shape for shape in shapes], compute)


@select_tf("BroadcastGradientArgs")
def broadcast_axes(s0: Sizes, s1: Sizes) -> Outcome:
    """The axes over which each operand's gradient is summed."""
    given = integers("s0", s0), integers("s1", s1)
    rank = len(np.broadcast_shapes(*given))
    padded = [np.array((1,) * (rank - len(shape)) + shape) for shape in given]
    axes: list[Array] = [np.flatnonzero((shape == 1) & (given[0] != given[1])) for shape in padded]
    return Outcome([each.shape for each in axes], lambda: axes)
