"""Operators that rank, find or classify the elements of one tensor."""

import numpy as np

from interp.errors import BrokenModelError, InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import INDICES, NUMBERS, require_rank, require_type, single_value
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step

_SORTING_BYTES = 24  # For each element: its key, its index and the merge buffer.
_WORK_PER_COMPARISON = 50
_WORTH_PARTITIONING = 256


class _Sorting(Step):
    def effort(self, input: Array, *others: Array) -> Effort:
        comparisons = input.size * (input.shape[-1] if input.ndim else 0).bit_length()
        return Effort(work=_WORK_PER_COMPARISON * comparisons, scratch=_SORTING_BYTES * input.size)


class TopK(_Sorting):
    """The k greatest along the last axis, in falling order. Of equals, the earlier comes first."""

    def shape(self, input: Array, k: Array) -> list[Shape]:
        count = int(single_value("k", k))
        if input.ndim == 0 or not 0 <= count <= input.shape[-1]:
            raise InputError(f"cannot take the top {count} of shape {list(input.shape)}")
        return [(*input.shape[:-1], count)] * 2

    def run(self, input: Array, k: Array) -> list[Array]:
        keys = -input if input.dtype.kind == "f" else ~input  # Neither can overflow.
        indices = least_first(keys, int(k.item()))
        return [np.take_along_axis(input, indices, -1), indices]


def least_first(keys: Array, count: int) -> Array:
    """The first `count` of a stable argsort along the last axis."""
    width = keys.shape[-1]
    if width >= _WORTH_PARTITIONING and 0 < count <= width // 4 and keys.itemsize > 2:
        rows = keys.reshape(-1, width)
        bound = np.partition(rows, count - 1)[:, count - 1 : count]
        row, column = np.divmod(np.flatnonzero(~(rows > bound)), width)
        order = np.lexsort((rows[row, column], row))
        starts = np.searchsorted(row, np.arange(len(rows)))
        chosen: Array = column[order[starts[:, None] + np.arange(count)]]
        return chosen.reshape(*keys.shape[:-1], count)
    return np.argsort(keys, kind="stable")[..., :count]


@operator(
    "TOPK_V2",
    Operand("input", NUMBERS, like_output=True),
    Operand("k", INDICES, decides_shape=True),
    outputs=2,
    version=3,
)
def top_k(setup: Setup, input: Tensor, k: Tensor) -> Step:
    require_type("the indices output", setup.outputs[1], INDICES)
    return TopK()


class Unique(_Sorting):
    """The distinct values in order of first appearance, and where each element is among them."""

    def shape(self, input: Array) -> list[Shape | None]:
        require_rank("input", input, 1)
        return [None, input.shape]

    def run(self, input: Array) -> list[Array]:
        _, first, sorted_place = np.unique(input, return_index=True, return_inverse=True)
        order = np.argsort(first)
        return [input[first[order]], np.argsort(order)[sorted_place]]


@operator("UNIQUE", Operand("input", NUMBERS, like_output=True), outputs=2)
def unique(setup: Setup, input: Tensor) -> Step:
    require_type("the indices output", setup.outputs[1], INDICES)
    return Unique()


@operator(
    "WHERE",
    Operand("condition", NUMBERS | {DType.BOOL}, decides_shape=True),
    gives={DType.INT32, DType.INT64},
    version=2,
)
class Where(Step):
    """The coordinates of the elements that are not zero."""

    def shape(self, condition: Array) -> Shape:
        return (int(np.count_nonzero(condition)), condition.ndim)

    def run(self, condition: Array) -> Array:
        if not condition.ndim:
            return np.argwhere(condition)
        # Several times quicker than `argwhere`, which counts along every axis at each element.
        places = condition.astype(bool, copy=False).ravel().nonzero()[0]
        if condition.ndim == 1:
            return places[:, None]
        return np.stack(np.unravel_index(places, condition.shape), axis=1)


class Bucketize(Step):
    boundaries: Array

    def shape(self, input: Array) -> Shape:
        return input.shape

    def run(self, input: Array) -> Array:
        # Integers are compared as float32, as C compares them with a float.
        values = input if input.dtype.kind == "f" else input.astype(np.float32)
        return np.asarray(np.searchsorted(self.boundaries, values, side="right"))


@operator("BUCKETIZE", Operand("input", NUMBERS), gives={DType.INT32})
def bucketize(setup: Setup, input: Tensor) -> Step:
    boundaries = np.array(setup.option("boundaries", ()), np.float32)
    if (np.diff(boundaries) < 0).any():
        raise BrokenModelError(f"boundaries {boundaries} are not in rising order")
    return Bucketize(boundaries)
