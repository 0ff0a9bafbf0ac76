"""Operators that put a border round a tensor, or fold its blocks into the batch."""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod
from typing import Any

import numpy as np

from interp.errors import BrokenModelError, InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import DATA, INTEGERS, QUANTIZED, require_rank, single_value
from interp.kernels.movement.base import Copy, Placing, along, integers, margins, parameter
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step

_INPUT = Operand("input", DATA - {DType.STRING}, like_output=True)
_PADDINGS = Operand("paddings", INTEGERS | {DType.BOOL}, decides_shape=True)
_BORDER = Operand("constant_values", _INPUT.types, optional=True, like_output=True)


def _stored_zero(output: Tensor) -> Array:
    zero = output.zero_point if output.dtype in QUANTIZED else 0
    if zero and not output.dtype.range[0] <= zero <= output.dtype.range[1]:
        raise BrokenModelError(f"the zero point of {output} is {zero}, which it cannot hold")
    return output.dtype.cast(zero)


def _padded(shape: Shape, paddings: Array) -> Shape:
    amounts = margins("paddings", paddings, len(shape))
    return tuple(size + sum(amount) for size, amount in zip(shape, amounts, strict=True))


def _frames(output: Array, paddings: Array) -> list[tuple[Array, int, int]]:
    """For each axis, the output trimmed along earlier axes, and where the input starts and ends.

    A last entry has the input's own place.
    """
    frames = []
    for axis, (before, after) in enumerate(paddings.tolist()):
        stop = output.shape[axis] - after
        frames.append((output, int(before), stop))
        output = along(output, axis, slice(before, stop))
    return [*frames, (output, 0, 0)]


class Pad(Placing):
    zero: Array  # The border, where no operand gives it.

    def shape(self, input: Array, paddings: Array, constant_values: Array | None) -> Shape:
        if constant_values is not None:
            single_value("constant_values", constant_values)
        return _padded(input.shape, paddings)

    def copies(
        self, output: Array, input: Array, paddings: Array, constant_values: Array | None
    ) -> Iterator[Copy]:
        border = self.zero if constant_values is None else constant_values.reshape(())
        *frames, (middle, _, _) = _frames(output, paddings)
        yield middle, input
        for axis, (frame, start, stop) in enumerate(frames):
            if stop - start < frame.shape[axis]:
                yield along(frame, axis, slice(start)), border
                yield along(frame, axis, slice(stop, None)), border


@operator("PAD", _INPUT, _PADDINGS, _BORDER, version=6)
@operator("PADV2", _INPUT, _PADDINGS, _BORDER, version=6)
def pad(setup: Setup, input: Tensor, paddings: Tensor, constant_values: Tensor | None) -> Step:
    return Pad(_stored_zero(setup.output))


class MirrorPad(Placing):
    skipped: int  # 1 where the edge itself is not repeated.

    def shape(self, input: Array, paddings: Array) -> Shape:
        shape = _padded(input.shape, paddings)
        for size, amounts in zip(input.shape, paddings.tolist(), strict=True):
            if max(amounts) > max(size - self.skipped, 0):
                raise InputError(f"an axis of size {size} is too short to mirror {max(amounts)}")
        return shape

    def copies(self, output: Array, input: Array, paddings: Array) -> Iterator[Copy]:
        *frames, (middle, _, _) = _frames(output, paddings)
        yield middle, input
        for axis, (frame, start, stop) in reversed(list(enumerate(frames))):
            for side, edge in ((frame, start), (np.flip(frame, axis), frame.shape[axis] - stop)):
                inside = along(side, axis, slice(edge + self.skipped, 2 * edge + self.skipped))
                yield along(side, axis, slice(edge)), np.flip(inside, axis)


@operator("MIRROR_PAD", _INPUT, _PADDINGS, version=3)
def mirror_pad(setup: Setup, input: Tensor, paddings: Tensor) -> Step:
    return MirrorPad(int(setup.option("mode", "REFLECT") == "REFLECT"))


def _block_sizes(input: Array, block_shape: Array) -> Shape:
    require_rank("input", input, 3, 4)
    block = integers("block_shape", block_shape, input.ndim - 2)
    if min(block) < 1:
        raise InputError(f"block_shape is {list(block)}, but must be positive")
    return block


def _rectangles(start: int, length: int, block: int) -> Iterator[tuple[slice, slice, slice]]:
    """Cut a span of an axis that is laid out as rows of `block` into at most three rectangles.

    Gives each one's part of the span, its rows and its columns.
    """
    done = 0
    while done < length:
        row, column = divmod(start + done, block)
        rows = max((length - done) // block, 1) if column == 0 else 1
        columns = min(block - column, length - done)
        part = slice(done, done + rows * columns)
        yield part, slice(row, row + rows), slice(column, column + columns)
        done = part.stop


def _matching_parts(
    space: Array, batches: Array, block: Sequence[int], starts: Sequence[int]
) -> Iterator[tuple[Array, Array]]:
    """Views of the unfolded and the folded tensor that hold the same elements."""
    count = len(block)
    folded = batches.reshape(*block, len(space), *batches.shape[1:])
    interleaved = [axis for k in range(count) for axis in (count + 1 + k, k)]
    grid = folded.transpose(count, *interleaved, -1)
    for parts in product(*map(_rectangles, starts, space.shape[1:-1], block)):
        spans: list[Any] = [slice(None), *(part[0] for part in parts)]
        cells: list[Any] = [slice(None), *(edge for part in parts for edge in part[1:])]
        place = grid[tuple(cells)]
        yield space[tuple(spans)].reshape(place.shape), place


class SpaceToBatch(Placing):
    zero: Array

    def shape(self, input: Array, block_shape: Array, paddings: Array) -> Shape:
        block = _block_sizes(input, block_shape)
        padded = _padded(input.shape[1:-1], paddings)
        rows, left_over = zip(*map(divmod, padded, block), strict=True)
        if any(left_over):
            raise InputError(f"{list(padded)} does not divide into blocks of {list(block)}")
        return (len(input) * prod(block), *rows, input.shape[-1])

    def copies(
        self, output: Array, input: Array, block_shape: Array, paddings: Array
    ) -> Iterator[Copy]:
        if paddings.any():
            yield output, self.zero
        starts = paddings[:, 0].tolist()
        for space, batches in _matching_parts(input, output, block_shape.tolist(), starts):
            yield batches, space


@operator("SPACE_TO_BATCH_ND", _INPUT, parameter("block_shape"), parameter("paddings"), version=4)
def space_to_batch(setup: Setup, input: Tensor, block_shape: Tensor, paddings: Tensor) -> Step:
    return SpaceToBatch(_stored_zero(setup.output))


@operator("BATCH_TO_SPACE_ND", _INPUT, parameter("block_shape"), parameter("crops"), version=4)
class BatchToSpace(Placing):
    def shape(self, input: Array, block_shape: Array, crops: Array) -> Shape:
        block = _block_sizes(input, block_shape)
        if len(input) % prod(block):
            raise InputError(f"a batch of {len(input)} does not fill blocks of {list(block)}")
        axes = zip(input.shape[1:-1], block, margins("crops", crops, len(block)), strict=True)
        kept = [size * side - sum(cropped) for size, side, cropped in axes]
        if min(kept) < 0:
            raise InputError(f"crops {crops.tolist()} remove more than there is")
        return (len(input) // prod(block), *kept, input.shape[-1])

    def copies(
        self, output: Array, input: Array, block_shape: Array, crops: Array
    ) -> Iterator[Copy]:
        return _matching_parts(output, input, block_shape.tolist(), crops[:, 0].tolist())
