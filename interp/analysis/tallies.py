"""Runs a model beside the other side's tensors, and sums each tensor's differences."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Protocol

import numpy as np

from interp.analysis.differences import Difference, Sighting, measure
from interp.analysis.running import Runner
from interp.analysis.schedules import Runs
from interp.analysis.subject import Subject
from interp.graph import Array, Subgraph

# From a tensor's index, our value and the other side's, to the value that later nodes get.
Steer = Callable[[int, Array, Sighting | None], Array | None]


class OtherSide(Protocol):
    def sighting(self, run: int, step: int, index: int, ours: Array) -> Sighting | None: ...


def follow(index: int, ours: Array, theirs: Sighting | None) -> Array | None:
    """Feed each node the other side's values, so that what remains is its own difference."""
    return theirs.value if theirs and theirs.value.shape == ours.shape else None


class Tally:
    """Each tensor's difference, summed over runs and steps."""

    def __init__(self, graph: Subgraph, other: OtherSide, tolerance: float) -> None:
        self.graph, self.other, self.tolerance = graph, other, tolerance
        self.by_tensor: dict[int, Difference] = defaultdict(Difference)
        self.in_part: set[int] = set()

    def add(self, run: int, step: int, index: int, ours: Array) -> Sighting | None:
        theirs = self.other.sighting(run, step, index, ours)
        if theirs is not None:
            pair = _clamped(ours), _clamped(theirs.value)
            found = measure(index, self.graph.tensors[index], *pair, self.tolerance)
            self.by_tensor[index] += found.without(theirs.unseen).at(run, step)
            self.in_part |= {index} if theirs.unseen else set()
        return theirs

    def of(self, index: int) -> Difference | None:
        return self.by_tensor.get(index)

    def only(self, indices: Iterable[int]) -> Tally:
        part = Tally(self.graph, self.other, self.tolerance)
        part.by_tensor.update({i: self.by_tensor[i] for i in indices if i in self.by_tensor})
        return part

    def agrees(self, indices: Iterable[int] | None = None) -> bool:
        """On those of the tensors that were seen; by default, all."""
        chosen = self.by_tensor if indices is None else indices
        return all(self.by_tensor[index].agrees for index in chosen if index in self.by_tensor)

    @property
    def is_exact(self) -> bool:
        return self.agrees() and not any(found.real for found in self.by_tensor.values())


def _clamped(value: Array) -> Array:
    """Some official kernels clamp to the largest float, where the others overflow."""
    if value.dtype != np.float32 or not np.isinf(value).any():
        return value
    return np.asarray(value.clip(np.finfo(np.float32).min, np.finfo(np.float32).max))


class Judge:
    """Holds no tensor of its own: each is measured as it is made."""

    def __init__(self, subject: Subject, runs: Runs, other: OtherSide, tolerance: float) -> None:
        self.subject, self.runs, self.other, self.tolerance = subject, runs, other, tolerance

    def tally(self, runner: Runner, steer: Steer | None = None) -> Tally:
        *_, last = self._tallies(runner, steer)
        return last

    def reproduces(self, runner: Runner, steer: Steer | None, repeats: int) -> bool:
        """Whether all that the model computes agrees. It stops at the first invoke that does not.

        The first inputs of each run are given `repeats` times beforehand, unseen.
        """
        inputs = set(self.subject.graph.inputs)
        tallies = self._tallies(runner, steer, repeats)
        return all(tally.agrees(tally.by_tensor.keys() - inputs) for tally in tallies)

    def _tallies(self, runner: Runner, steer: Steer | None, repeats: int = 0) -> Iterator[Tally]:
        """One growing tally, after each invoke."""
        tally = Tally(self.subject.graph, self.other, self.tolerance)

        def visit(run: int, step: int, index: int, ours: Array) -> Array | None:
            theirs = tally.add(run, step, index, ours)
            return steer(index, ours, theirs) if steer else None

        for run, steps in enumerate(self.runs):
            runner.restart()
            for _ in range(repeats):
                runner.walk(steps[0], lambda *_: None)
            for step, inputs in enumerate(steps):
                runner.walk(inputs, partial(visit, run, step))
                yield tally

    def on_backend(self) -> Tally:
        """The outputs, as an ordinary user of `Interpreter` gets them."""
        tally = Tally(self.subject.graph, self.other, self.tolerance)
        invoke = self.subject.on_backend()
        for run, steps in enumerate(self.runs):
            for step, inputs in enumerate(steps):
                for index, value in invoke(inputs, not step).items():
                    tally.add(run, step, index, value)
        return tally
