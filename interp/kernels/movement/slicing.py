"""Operators that give parts of a tensor."""

from itertools import accumulate, pairwise
from typing import Any

from interp.errors import BrokenModelError, InputError
from interp.graph import Array, Tensor
from interp.kernels.checks import normalize_axis, one_axis, require_same_type
from interp.kernels.movement.base import MOVED, Viewing, along, integers, parameter
from interp.kernels.registry import Setup, operator
from interp.kernels.step import Step


@operator("SLICE", MOVED, parameter("begin"), parameter("size"), version=8)
class Slice(Viewing):
    def views(self, input: Array, begin: Array, size: Array) -> list[Array]:
        starts, counts = integers("begin", begin, input.ndim), integers("size", size, input.ndim)
        key: list[Any] = []
        for start, count, extent in zip(starts, counts, input.shape, strict=True):
            stop = extent if count == -1 else start + count
            if not 0 <= start <= stop <= extent:
                raise InputError(
                    f"begin {list(starts)} and size {list(counts)} reach outside "
                    f"{list(input.shape)}"
                )
            key.append(slice(start, stop))
        return [input[(*key, ...)]]


@operator(
    "STRIDED_SLICE", MOVED, parameter("begin"), parameter("end"), parameter("strides"), version=8
)
class StridedSlice(Viewing):
    """Python's indexing. Bit i of each mask qualifies entry i of begin, end and strides."""

    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0
    offset: bool = False  # `end` counts from `begin`.

    def __post_init__(self) -> None:
        if (ellipses := self.ellipsis_mask) & (ellipses - 1):
            raise BrokenModelError(f"ellipsis_mask is {ellipses}, but may have only one bit set")

    def views(self, input: Array, begin: Array, end: Array, strides: Array) -> list[Array]:
        starts = integers("begin", begin)
        stops, steps = integers("end", end, begin.size), integers("strides", strides, begin.size)
        entries = (1 << begin.size) - 1
        named_axes = (entries & ~(self.ellipsis_mask | self.new_axis_mask)).bit_count()
        if named_axes > input.ndim or begin.size > 16:
            raise InputError(f"begin has {begin.size} entries, too many for {list(input.shape)}")
        key: list[Any] = []
        axis = 0
        for entry, bounds in enumerate(zip(starts, stops, steps, strict=True)):
            bit = 1 << entry
            if self.ellipsis_mask & bit:
                key += [slice(None)] * (input.ndim - named_axes)
                axis += input.ndim - named_axes
            elif self.new_axis_mask & bit:
                key.append(None)
            else:
                key.append(self._index(bit, input.shape[axis], *bounds))
                axis += 1
        return [input[(*key, ...)]]

    def _index(self, bit: int, size: int, start: int, stop: int, step: int) -> int | slice:
        if step == 0:
            raise InputError("strides must not hold 0")
        begin = None if self.begin_mask & bit else start
        first = slice(begin, None, step).indices(size)[0]
        if self.shrink_axis_mask & bit:
            if not 0 <= first < size:
                raise InputError(f"begin holds {start}, which is outside an axis of size {size}")
            return first
        if self.end_mask & bit:
            return slice(begin, None, step)
        if not self.offset:
            return slice(begin, stop, step)
        taken = range(first, first + stop, step)
        if taken and not (0 <= first < size and 0 <= taken[-1] < size):
            raise InputError(f"an offset of {stop} from {start} leaves an axis of size {size}")
        return slice(first, taken.stop if taken.stop >= 0 else None, step) if taken else slice(0)


def _output_count(setup: Setup, input: Tensor, option: str) -> int:
    require_same_type(input, *setup.outputs)
    count = len(setup.outputs)
    if count == 0 or setup.option(option) != count:
        raise BrokenModelError(f"{option} is {setup.option(option)}, but it has {count} outputs")
    return count


def _pieces(input: Array, axis: int, lengths: list[int]) -> list[Array]:
    edges = pairwise(accumulate(lengths, initial=0))
    return [along(input, axis, slice(start, stop)) for start, stop in edges]


class Split(Viewing):
    count: int

    def views(self, axis: Array, input: Array) -> list[Array]:
        position = one_axis(axis, input.ndim)
        length, left_over = divmod(input.shape[position], self.count)
        if left_over:
            raise InputError(
                f"axis {position} of {list(input.shape)} does not split into {self.count} evenly"
            )
        return _pieces(input, position, [length] * self.count)


@operator("SPLIT", parameter("axis"), MOVED, outputs=None, version=5)
def split(setup: Setup, axis: Tensor, input: Tensor) -> Step:
    return Split(_output_count(setup, input, "num_splits"))


class SplitBySizes(Viewing):
    count: int

    def views(self, input: Array, size_splits: Array, axis: Array) -> list[Array]:
        position = one_axis(axis, input.ndim)
        lengths = list(integers("size_splits", size_splits, self.count))
        if -1 in lengths:
            lengths[lengths.index(-1)] = input.shape[position] - sum(lengths) - 1
        if min(lengths) < 0 or sum(lengths) != input.shape[position]:
            raise InputError(
                f"size_splits {size_splits.tolist()} do not make up axis {position} "
                f"of {list(input.shape)}"
            )
        return _pieces(input, position, lengths)


@operator("SPLIT_V", MOVED, parameter("size_splits"), parameter("axis"), outputs=None, version=3)
def split_v(setup: Setup, input: Tensor, size_splits: Tensor, axis: Tensor) -> Step:
    return SplitBySizes(_output_count(setup, input, "num_splits"))


class Unpack(Viewing):
    count: int
    axis: int

    def views(self, input: Array) -> list[Array]:
        axis = normalize_axis(self.axis, input.ndim)
        if input.shape[axis] != self.count:
            raise InputError(f"axis {axis} of {list(input.shape)} must have size {self.count}")
        return [along(input, axis, index) for index in range(self.count)]


@operator("UNPACK", MOVED, outputs=None, version=6)
def unpack(setup: Setup, input: Tensor) -> Step:
    return Unpack(_output_count(setup, input, "num"), setup.option("axis"))
