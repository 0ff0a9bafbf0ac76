"""Decides how an array's shape goes with an input's: as one sample, a stack of them, or windows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from math import prod

import numpy as np

from interp.errors import InputError
from interp.graph import Array, Shape
from interp.pipeline.slots import Samples, Slot

Take = Callable[[int], Array]  # Gives the next so many elements.

_LARGEST_WHOLE_BATCH = 2**18  # Elements. A larger batch is run a sample at a time.
_MOST_CHANNELS = 16  # A table with more columns may have a whole series in each row.


@dataclass(frozen=True)
class Cut:
    """The elements, in their order, make `count` arrays of `shape`."""

    count: int
    shape: Shape
    window: int = 0  # The rows in each, if they are windows on a recording.
    hop: int = 0  # The rows from one window's start to the next.

    def arrays(self, take: Take) -> Iterator[Array]:
        size = prod(self.shape)
        step = size // self.window * self.hop if self.window else size
        values = take(size)
        yield values.reshape(self.shape)
        for _ in range(self.count - 1):
            for skipped in range(size, step, size):
                take(min(size, step - skipped))
            values = np.concatenate([values[step:], take(step)]) if step < size else take(size)
            yield values.reshape(self.shape)

    def notes(self, given: Shape) -> list[str]:
        if self.count != 1:
            apart = f", {self.hop} apart" * (self.hop != self.window)
            return [f"{list(given)} taken as {self.count} samples of {list(self.shape)}{apart}"]
        return [] if given in (self.shape, ()) else [f"{list(given)} taken as {list(self.shape)}"]

    def place(self, samples: Samples, rows: int, unit: str, rate: float | None) -> None:
        """Record where each sample lies among the rows, and report the rows that none has."""
        samples.window = self.window or rows // self.count
        hop, samples.rate = self.hop or samples.window, rate
        # Single rows are separate cases, unless they are known to be steps in time.
        samples.hop = hop if samples.window > 1 or hop > 1 or rate else None
        if left := rows - (self.count - 1) * hop - samples.window:
            samples.warnings.append(
                f"the last {left} of {rows} {unit} fill no window of {samples.window}, "
                "and were left out"
            )


def taking(blocks: Iterator[Array]) -> Take:
    """Draws on flat blocks of any size."""
    rest: Array = np.empty(0, np.uint8)

    def take(count: int) -> Array:
        nonlocal rest
        pieces, size = [rest] if len(rest) else [], len(rest)
        while size < count:
            if (block := next(blocks, None)) is None:
                raise InputError("it ends sooner than it did at first; it was cut short")
            pieces.append(block)
            size += len(block)
        joined = np.concatenate(pieces) if len(pieces) > 1 else (pieces or [rest])[0]
        rest = joined[count:]
        return joined[:count]

    return take


def align(given: Shape, wanted: Shape) -> Shape | None:
    """`given` as it fits `wanted` once axes of size 1 are added or dropped, if it does."""

    @cache
    def leading(have: int, want: int) -> Shape | None:
        # From the right, so that an open batch axis is the one to be given a size of 1.
        if not have and not want:
            return ()
        size, needed = given[have - 1] if have else None, wanted[want - 1] if want else None
        rest = leading(have - 1, want - 1) if have and needed in (size, -1) else None
        if rest is not None:
            return (*rest, given[have - 1])
        if needed in (1, -1) and (rest := leading(have, want - 1)) is not None:
            return (*rest, 1)
        return leading(have - 1, want) if size == 1 else None

    return leading(len(given), len(wanted))


def one_sample(given: Shape, slot: Slot) -> Shape | None:
    """The shape in which an array is one value of the input, perhaps a flattened one."""
    declared = slot.tensor.shape
    if (aligned := align(given, slot.wanted)) is not None:
        return aligned
    return declared if align(given, (prod(declared),)) else None


def cut_array(given: Shape, slot: Slot) -> Cut | None:
    shape = one_sample(given, slot)
    if shape is None and slot.preparation.resize:
        shape = align(given, (-1,) * len(slot.wanted))
        if len(given) > len(slot.wanted):
            return Cut(given[0], given[1:]) if len(given) == len(slot.wanted) + 1 else None
    if shape is not None:
        if slot.batched and shape[0] > 1 and (slot.stream or prod(shape) > _LARGEST_WHOLE_BATCH):
            return Cut(shape[0], (1, *shape[1:]))
        return Cut(1, shape)
    if given and (shape := one_sample(given[1:], slot)) is not None:
        return Cut(given[0], shape)
    return None


def cut_rows(rows: int, columns: int, slot: Slot) -> Cut | None:
    """A table's rows are samples, or the time steps of one or more windows."""
    declared, preparation = slot.tensor.shape, slot.preparation
    hop = preparation.hop_in_rows(preparation.rate) if preparation.hop else None
    if slot.batched and len(declared) == 2 and columns == slot.wanted[1]:
        return _windows(rows, 1, hop, (1, columns))
    if not hop and (cut := cut_array((rows, columns), slot)):
        is_signal = len(slot.wanted) > 2 and slot.wanted[-2:] == (-1, 1)
        channels_for_time = is_signal and cut.count > 1 and columns <= _MOST_CHANNELS
        return None if channels_for_time else cut
    if -1 in slot.wanted[slot.batched or len(declared) > 2 :] or preparation.resize:
        if hop:
            raise InputError(f"--hop needs windows of one length, but {slot.name!r} takes any")
        return None
    steps, extra = divmod(prod(declared), columns)
    # A flat input holds any number of columns that divides it, so the user must have chosen.
    flat = (hop or preparation.columns) and align((steps * columns,), declared)
    if extra or not steps or not (steps == 1 or flat or align((steps, columns), declared)):
        return None
    if rows < steps:
        raise slot.misfit(f"only {rows} rows", f"one window takes {steps}")
    return _windows(rows, steps, hop, declared)


def _windows(rows: int, window: int, hop: int | None, shape: Shape) -> Cut:
    return Cut((rows - window) // (hop or window) + 1, shape, window, hop or window)


def require_cut(cut: Cut | None, slot: Slot, got: str, advice: str = "") -> Cut:
    if cut is None:
        raise slot.misfit(got, advice)
    if not cut.count:
        raise slot.misfit(f"{got}, which holds no samples")
    slot.check_size(cut.shape, slot.tensor.dtype.numpy.itemsize)
    return cut
