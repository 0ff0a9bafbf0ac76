"""Running counts for one model, in memory that does not grow with the data."""

from __future__ import annotations

import heapq
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from interp.analysis.evaluation.class_names import ClassNames
from interp.analysis.evaluation.figures import ClassFigures, ErrorMeasures, Figures, Mistake
from interp.errors import InputError
from interp.graph import Array

# A score for each class; the class itself; or, for two classes, one number for the second.
Form = Literal["scores", "class", "probability", "logit"]
Place = tuple[str, int | None]  # A source, and a sample in it.

_ALWAYS_LISTED = 30  # A model with more classes has only those listed that turn up.
_MOST_POINTS = 1000


class _Worst:
    def __init__(self, count: int) -> None:
        self._count, self._seen = count, 0
        self._heap: list[tuple[float, int, Mistake]] = []

    def add(self, badness: float, mistake: Mistake) -> None:
        self._seen += 1
        heapq.heappush(self._heap, (badness, -self._seen, mistake))
        if len(self._heap) > self._count:
            heapq.heappop(self._heap)

    def listed(self) -> tuple[Mistake, ...]:
        return tuple(mistake for _, _, mistake in sorted(self._heap, reverse=True))


@dataclass(frozen=True)
class Verdicts:
    """The true and the chosen class of each row of one sample's output."""

    truth: Array
    chosen: Array


class ClassTally:
    def __init__(self, names: ClassNames, form: Form, top: Sequence[int], worst: int) -> None:
        self.names, self._form, self._top = names, form, top
        self._classes = len(names.names)
        self._pairs: Counter[tuple[int, int]] = Counter()
        self._ranks: Counter[int] = Counter()
        self._worst = _Worst(worst)

    def add(self, place: Place, values: Array, truth: Array) -> Verdicts:
        """`values` and `truth` have a row for each thing that was classified."""
        if self._form == "class":
            chosen, scores = values[:, 0].astype(np.int64), None
        else:
            scores = self._scores(values.astype(np.float64))
            chosen, self._classes = scores.argmax(axis=1), scores.shape[1]
        true = self._class_numbers(truth, chosen)
        pairs, counts = np.unique(true * 2**32 + chosen % 2**32, return_counts=True)
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            self._pairs[pair >> 32, (pair + 2**31) % 2**32 - 2**31] += count
        rows, margins = np.arange(len(true)), np.zeros(len(true))
        if scores is not None:
            own = scores[rows, true, None]
            # Of equal scores, the first class is chosen, so it also ranks first.
            ties = (scores == own) & (np.arange(self._classes) < true[:, None])
            self._ranks.update(((scores > own) | ties).sum(axis=1).tolist())
            margins = scores[rows, chosen] - own[:, 0]
        if (wrong := np.flatnonzero(true != chosen)).size:
            row = wrong[margins[wrong].argmax()]
            score = None if scores is None else float(scores[row, chosen[row]])
            titles = (self.names.title(int(numbers[row])) for numbers in (true, chosen))
            self._worst.add(margins[row], Mistake(*place, next(titles), next(titles), score))
        return Verdicts(true, chosen)

    def _scores(self, values: Array) -> Array:
        if self._form == "logit":
            values = (1 + np.tanh(values / 2)) / 2
        if self._form == "scores":
            return np.nan_to_num(values, posinf=1e300, neginf=-1e300)
        return np.hstack([1 - values, values])

    def _class_numbers(self, truth: Array, chosen: Array) -> Array:
        if truth.shape[1] > 1:
            if ((truth == truth.max(axis=1, keepdims=True)).sum(axis=1) != 1).any():
                raise InputError("a row of the truth does not mark exactly one class")
            return np.asarray(truth.argmax(axis=1))
        if truth.dtype.kind == "O":
            found = zip(map(self.names.require, truth[:, 0]), chosen.tolist(), strict=True)
            truth = np.array([[choice if choice in any_ else any_[0]] for any_, choice in found])
        true, most = truth[:, 0], self._classes or 2**31
        if (faulty := ~((true >= 0) & (true < most) & (true == np.floor(true)))).any():
            classes = f"the model's classes are 0 to {most - 1}" if self._classes else "it must be"
            raise InputError(
                f"the truth is {true[faulty][0]:g}, but {classes}"
                + " a class number" * (not self._classes)
                + "; if yours count from 1, subtract 1" * int(true[faulty][0] == most)
            )
        return np.asarray(true, np.int64)

    def figures(self, model: str) -> Figures:
        total = self._pairs.total()
        listed = {index for pair in self._pairs for index in pair}
        order = sorted(listed | set(range(self._classes * (self._classes <= _ALWAYS_LISTED))))
        confusion = tuple(tuple(self._pairs[true, chosen] for chosen in order) for true in order)
        times_chosen = [sum(column) for column in zip(*confusion, strict=True)]
        classes = tuple(
            ClassFigures(
                index,
                self.names.title(index),
                sum(row),
                row[k] / times_chosen[k] if times_chosen[k] else None,
                row[k] / sum(row) if any(row) else None,
            )
            for k, (index, row) in enumerate(zip(order, confusion, strict=True))
        )
        top_k = {
            k: sum(count for rank, count in self._ranks.items() if rank < k) / total
            for k in self._top
            if self._ranks
        }
        accuracy = sum(self._pairs[index, index] for index in order) / total
        mistakes = self._worst.listed()
        return Figures(
            model, "classification", total, accuracy, top_k, classes, confusion, None, mistakes
        )


class ErrorTally:
    def __init__(self, columns: int, worst: int) -> None:
        self._worst = _Worst(worst)
        self._samples = self._rows = 0
        self._absolute = self._signed = self._largest = 0.0
        self._squared, self._mean, self._spread = np.zeros((3, columns))
        self._points: list[tuple[float, float]] = []
        self._stride = 1

    def add(self, place: Place, values: Array, truth: Array) -> None:
        if not np.isfinite(truth).all():
            raise InputError("the truth is NaN or infinite")
        values, truth = (a.astype(np.float64).reshape(-1, len(self._mean)) for a in (values, truth))
        errors = values - truth
        self._keep_points(truth.ravel(), values.ravel())
        self._samples += 1
        self._absolute += float(np.abs(errors).sum())
        self._signed += float(errors.sum())
        self._squared += (errors**2).sum(axis=0)
        # Welford's update, which keeps the variance of large values that differ little.
        self._rows += len(truth)
        before = truth - self._mean
        self._mean += before.sum(axis=0) / self._rows
        self._spread += (before * (truth - self._mean)).sum(axis=0)
        at = np.abs(errors).argmax()
        self._largest = max(self._largest, size := abs(float(errors.flat[at])))
        if size:
            self._worst.add(size, Mistake(*place, truth.item(at), values.item(at), None))

    def _keep_points(self, truth: Array, values: Array) -> None:
        """Every nth value, with n growing as they fill the list."""
        seen = self._rows * len(self._mean)
        while seen + truth.size > self._stride * _MOST_POINTS:
            step = next(n for n in (3, 5, 7, 11, 13, 17) if len(self._mean) % n or n == 17)
            self._points, self._stride = self._points[::step], self._stride * step
        kept = slice(-seen % self._stride, None, self._stride)
        self._points += zip(truth[kept].tolist(), values[kept].tolist(), strict=True)

    def figures(self, model: str) -> Figures:
        count, varies = self._rows * len(self._mean), self._spread > 0
        explained = 1 - self._squared[varies] / self._spread[varies]
        errors = ErrorMeasures(
            self._absolute / count,
            math.sqrt(self._squared.sum() / count),
            self._largest,
            self._signed / count,
            float(explained.mean()) if explained.size else None,
            tuple(self._points),
        )
        mistakes = self._worst.listed()
        return Figures(model, "regression", self._samples, None, {}, (), (), errors, mistakes)
