"""Decides how an array's shape goes with an input's: as one sample, or as a stack of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from math import prod

from interp.graph import Array, Shape
from interp.pipeline.slots import Slot

_LARGEST_WHOLE_BATCH = 2**18  # Elements. A larger batch is run a sample at a time.


@dataclass(frozen=True)
class Cut:
    """The elements, in their order, make `count` arrays of `shape`."""

    count: int
    shape: Shape

    def arrays(self, take: Callable[[int], Array]) -> Iterator[Array]:
        """`take(n)` gives the next n elements."""
        for _ in range(self.count):
            yield take(prod(self.shape)).reshape(self.shape)

    def notes(self, given: Shape) -> list[str]:
        if self.count != 1:
            return [f"{list(given)} taken as {self.count} samples of {list(self.shape)}"]
        return [] if given in (self.shape, ()) else [f"{list(given)} taken as {list(self.shape)}"]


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
    declared = slot.tensor.shape
    if slot.batched and len(declared) == 2 and columns == declared[1]:
        return Cut(rows, (1, columns))
    if cut := cut_array((rows, columns), slot):
        return cut
    steps = prod(declared) // columns
    if steps and rows % steps == 0 and (shape := align((steps, columns), declared)):
        return Cut(rows // steps, shape)
    return None


def require_cut(cut: Cut | None, slot: Slot, got: str, advice: str = "") -> Cut:
    if cut is None:
        raise slot.misfit(got, advice)
    if not cut.count:
        raise slot.misfit(f"{got}, which holds no samples")
    slot.check_size(cut.shape, slot.tensor.dtype.numpy.itemsize)
    return cut
