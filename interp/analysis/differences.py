"""How far two values of one tensor are apart."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from interp.graph import Array, Tensor

DEFAULT_TOLERANCE = 2e-4
_SMALLEST_DECADE = -8
_MASKED = 1e30  # Attention masks add such values, which would make any other difference look small.

Stored = int | float | str


class Sighting(NamedTuple):
    """The other side's value of a tensor."""

    value: Array
    unseen: int = 0  # So many of its last elements were not shown, and are filled in with ours.


@dataclass(frozen=True)
class Element:
    """One place where the two sides differ. The `real` values are dequantised."""

    tensor: int
    position: tuple[int, ...]
    ours: Stored
    theirs: Stored
    ours_real: float | None
    theirs_real: float | None
    sample: int = 0
    step: int = 0


@dataclass(frozen=True)
class Difference:
    """Floats agree within a share of the largest value; everything else must be equal."""

    elements: int = 0
    differing: int = 0  # Elements that do not agree.
    steps: int | None = None  # The largest difference of stored integers.
    real: float = 0.0  # The largest difference in real units.
    relative: float = 0.0  # `real` as a share of the other side's largest magnitude.
    first: Element | None = None
    # (edge, count) for ours minus theirs: an element counts at the next edge away from zero.
    # Edges are powers of two in steps, or for floats powers of ten in `relative` terms.
    histogram: tuple[tuple[float, int], ...] = ()

    @property
    def agrees(self) -> bool:
        return not self.differing

    def __add__(self, later: Difference) -> Difference:
        counts = Counter(dict(self.histogram)) + Counter(dict(later.histogram))
        return Difference(
            self.elements + later.elements,
            self.differing + later.differing,
            max((n for n in (self.steps, later.steps) if n is not None), default=None),
            max(self.real, later.real),
            max(self.relative, later.relative),
            self.first or later.first,
            tuple(sorted(counts.items())),
        )

    def at(self, sample: int, step: int) -> Difference:
        return replace(self, first=self.first and replace(self.first, sample=sample, step=step))

    def without(self, equal: int) -> Difference:
        """Leave out so many of the elements that are equal."""
        counts = Counter(dict(self.histogram)) - Counter({0.0: equal})
        return replace(
            self, elements=self.elements - equal, histogram=tuple(sorted(counts.items()))
        )

    def __str__(self) -> str:
        if self.steps:
            return f"{self.steps} step{'s' * (self.steps != 1)}"
        if self.relative:
            return f"{self.relative:.1e} of max"
        return "equal" if self.agrees else "unequal"


def measure(
    index: int, tensor: Tensor, ours: Array, theirs: Array, tolerance: float = DEFAULT_TOLERANCE
) -> Difference:
    if ours.shape != theirs.shape:
        shapes = f"shape {list(ours.shape)}", f"shape {list(theirs.shape)}"
        size = max(ours.size, theirs.size, 1)
        return Difference(size, size, first=Element(index, (), *shapes, None, None))
    kind = ours.dtype.kind
    unequal = np.asarray(ours != theirs)
    if kind in "fc":
        unequal = np.asarray(unequal & ~(np.isnan(ours) & np.isnan(theirs)))
    if not unequal.any():
        steps = 0 if kind in "iub" else None
        return Difference(ours.size, steps=steps, histogram=((0.0, ours.size),) * bool(ours.size))
    if kind == "O":
        first = _first(index, tensor, ours, theirs, unequal)
        return Difference(ours.size, int(unequal.sum()), first=first)
    with np.errstate(all="ignore"):
        return _measure_numbers(index, tensor, ours, theirs, unequal, tolerance)


def _measure_numbers(
    index: int, tensor: Tensor, ours: Array, theirs: Array, unequal: Array, tolerance: float
) -> Difference:
    ours_real, theirs_real = (real_values(tensor, value) for value in (ours, theirs))
    largest = _largest(theirs_real) or _largest(ours_real) or 1.0
    # A NaN on one side only is as far off as can be.
    gaps = np.nan_to_num(np.abs(ours_real - theirs_real)[unequal], nan=np.inf, posinf=np.inf)
    mine, other = ours[unequal], theirs[unequal]
    shares = gaps / np.fmax(largest, np.nan_to_num(np.abs(theirs_real[unequal])))
    if ours.dtype.kind in "fc":
        wrong, steps = np.zeros(ours.shape, bool), None
        wrong[unequal] = shares > tolerance
        edges = 10.0 ** np.ceil(np.log10(shares)).clip(_SMALLEST_DECADE, 0)
    else:
        # Unsigned subtraction is exact for every integer type, where floats would lose bits.
        high, low = np.maximum(mine, other), np.minimum(mine, other)
        apart = high.astype(np.uint64) - low.astype(np.uint64)
        wrong, steps = unequal, int(apart.max())
        edges = 2.0 ** np.ceil(np.log2(apart))
    signed, counts = np.unique(np.where(mine < other, -edges, edges), return_counts=True)
    histogram = [*zip(signed.tolist(), counts.tolist(), strict=True), (0.0, ours.size - mine.size)]
    return Difference(
        ours.size,
        int(wrong.sum()),
        steps,
        float(gaps.max()),
        float(shares.max()),
        _first(index, tensor, ours, theirs, wrong) if wrong.any() else None,
        tuple(sorted((edge, count) for edge, count in histogram if count)),
    )


def largest_gap(old: Array, new: Array) -> float:
    """Between the values as they are. Infinite for another shape, other text or a new NaN."""
    if old.shape != new.shape:
        return np.inf
    if "O" in (old.dtype.kind, new.dtype.kind):
        return 0 if old.tolist() == new.tolist() else np.inf
    differs = (old != new) & ~(np.isnan(old) & np.isnan(new))
    gaps = np.abs(old[differs].astype(np.complex128) - new[differs])
    # Integers too large for a float still differ by 1.
    least = float(differs.any() and {old.dtype.kind, new.dtype.kind} <= {"i", "u"})
    return float(np.nan_to_num(gaps, nan=np.inf, posinf=np.inf).max(initial=least))


def _largest(values: Array) -> float:
    magnitudes = np.abs(values)
    return float(magnitudes.max(initial=0, where=magnitudes < _MASKED))


def real_values(tensor: Tensor, stored: Array) -> Array:
    return np.asarray(tensor.dequantize(stored), complex if stored.dtype.kind == "c" else float)


def _first(index: int, tensor: Tensor, ours: Array, theirs: Array, wrong: Array) -> Element:
    position = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    if ours.dtype.kind in "Oc":
        return Element(index, position, str(ours[position]), str(theirs[position]), None, None)
    number = float if ours.dtype.kind == "f" else int
    mine, other = (float(real_values(tensor, value)[position]) for value in (ours, theirs))
    return Element(index, position, number(ours[position]), number(theirs[position]), mine, other)
