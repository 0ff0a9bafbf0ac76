"""Finds the operator where `interp` and another runtime part, and whether rounding explains it."""

from __future__ import annotations

import hashlib
import os
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from interp.analysis.differences import DEFAULT_TOLERANCE, Difference, measure
from interp.analysis.dumps import Dump
from interp.analysis.exposure import OfficialRun
from interp.analysis.findings import Comparison, NodeComparison, TensorComparison, summarize
from interp.analysis.peer import Peer, PeerCrashError, PeerError, require_runtime
from interp.analysis.peer_worker import RUNTIMES, as_held
from interp.analysis.running import (
    Frame,
    Inputs,
    ModelFile,
    Runner,
    Steps,
    display_name,
    open_source,
    results_of,
)
from interp.arithmetic.profiles import Runtime
from interp.errors import InputError, UnsupportedModelError
from interp.formats.loading import Source
from interp.graph import Subgraph
from interp.interpreter import Interpreter
from interp.limits import Limits

_NAMES_SHOWN = 5


def compare(
    model: ModelFile,
    inputs: Inputs | None = None,
    *,
    against: str | os.PathLike[str] = "reference",
    arithmetic: str | None = None,
    backend: str = "auto",
    threads: int | None = None,
    samples: int = 3,
    steps: int | None = None,
    seed: int = 0,
    tolerance: float = DEFAULT_TOLERANCE,
    limits: Limits | None = None,
) -> Comparison:
    """Compare every operator with an official runtime, or with the dump at a path.

    Without `inputs` there are `samples` seeded runs, each of `steps` invokes from a fresh state.
    """
    if samples < 1 or not tolerance >= 0:
        raise InputError("samples must be at least 1, and tolerance at least 0")
    source = open_source(model)
    runner = Runner(source.parse(), arithmetic, limits)
    with Peer() as peer:
        other: OfficialRun | Dump
        if isinstance(against, str) and against in RUNTIMES:
            require_runtime(against)
            other = OfficialRun(peer, against, source, runner.model)
            seeds = range(seed, seed + (samples if inputs is None else 1))
            runs = [runner.schedule(inputs, steps, each) for each in seeds]
        else:
            other = _open_dump(Path(against), runner)
            runs = [_inputs_for(other, runner, inputs, steps)]
        blank = Comparison(
            display_name(source),
            str(against),
            arithmetic or "reference",
            len(runs),
            len(runs[0]),
            tolerance,
        )
        try:
            comparer = _Comparer(source, runner, other, runs, tolerance)
            found = comparer.fill(blank, backend, threads)
        except PeerCrashError as crash:
            summary = (f"{against} gave no result: {crash}.",)
            return replace(blank, verdict="crashed", summary=summary)
        except PeerError as refusal:
            refusal.add_context(f"the {against} runtime refused the model")
            raise
    return replace(found, summary=tuple(summarize(found)))


def _open_dump(path: Path, runner: Runner) -> Dump:
    if not path.exists():
        raise InputError(
            f"{str(path)!r} is neither a runtime ({', '.join(RUNTIMES)}) nor a dump that exists"
        )
    return Dump(path, runner.graph, runner.executor.limits)


def _inputs_for(dump: Dump, runner: Runner, inputs: Inputs | None, steps: int | None) -> Steps:
    count = len(dump.steps)
    if steps not in (None, count):
        raise InputError(f"the dump has {count} step(s), but {steps} were asked for")
    return dump.inputs() if inputs is None else runner.schedule(inputs, count, 0)


class _Tally:
    """Each tensor's difference, summed over samples and steps."""

    def __init__(self, graph: Subgraph, tolerance: float) -> None:
        self.graph, self.tolerance = graph, tolerance
        self.by_tensor: dict[int, Difference] = defaultdict(Difference)

    def add(self, sample: int, ours: Sequence[Frame], theirs: Sequence[Frame]) -> bool:
        """Whether these frames are identical."""
        identical = True
        for step, (mine, other) in enumerate(zip(ours, theirs, strict=True)):
            for index in mine.keys() & other.keys():
                tensor = self.graph.tensors[index]
                found = measure(index, tensor, mine[index], other[index], self.tolerance)
                self.by_tensor[index] += found.at(sample, step)
                identical &= found.agrees and not found.real
        return identical

    def over(self, indices: Sequence[int]) -> Difference | None:
        seen = [self.by_tensor[index] for index in indices if index in self.by_tensor]
        return sum(seen, Difference()) if seen else None

    def each(self, indices: Sequence[int]) -> tuple[TensorComparison, ...]:
        tensors = self.graph.tensors
        return tuple(TensorComparison(i, tensors[i].name, self.over([i])) for i in indices)


class _Comparer:
    def __init__(
        self,
        source: Source,
        runner: Runner,
        other: OfficialRun | Dump,
        runs: list[Steps],
        tolerance: float,
    ) -> None:
        self.source, self.runner, self.other = source, runner, other
        self.graph, self.runs, self.tolerance = runner.graph, runs, tolerance

    def tally(self) -> _Tally:
        return _Tally(self.graph, self.tolerance)

    def samples(self) -> Iterator[tuple[int, Steps, list[Frame], list[Frame]]]:
        for sample, steps in enumerate(self.runs):
            self.runner.restart()
            began = time.monotonic()
            ours = [self.runner.invoke(inputs) for inputs in steps]
            if isinstance(self.other, OfficialRun):
                self.other.allow_for(time.monotonic() - began)
            yield sample, steps, ours, self.other.frames(steps, ours)

    def guided(self, runner: Runner, steps: Steps, theirs: list[Frame]) -> list[Frame]:
        """What each node gives when it is fed the other side's values."""
        runner.restart()
        return [
            runner.invoke(
                [guide.get(i, value) for i, value in zip(self.graph.inputs, inputs, strict=True)],
                guide,
            )
            for inputs, guide in zip(steps, theirs, strict=True)
        ]

    def on_backend(self, backend: str, threads: int | None, steps: Steps) -> list[Frame]:
        """The outputs as an ordinary user of `Interpreter` gets them."""
        path, settings = self.source.path, self.runner.executor.settings
        interpreter = Interpreter(
            path,
            None if path else self.source.content,
            num_threads=threads,
            backend=backend,
            arithmetic=settings.profile.runtime.value,
            limits=settings.limits,
        )
        frames = []
        for inputs in steps:
            interpreter.run(*inputs)
            frames.append({i: as_held(interpreter.get_tensor(i)) for i in self.graph.outputs})
        return frames

    def fill(self, blank: Comparison, backend: str, threads: int | None) -> Comparison:
        total, own, outputs = self.tally(), self.tally(), self.tally()
        for sample, steps, ours, theirs in self.samples():
            identical = total.add(sample, ours, theirs)
            own.add(sample, ours if identical else self.guided(self.runner, steps, theirs), theirs)
            finals = ours if backend == "numpy" else self.on_backend(backend, threads, steps)
            outputs.add(sample, finals, theirs)
        if total.by_tensor.keys() <= set(self.graph.inputs) - set(self.graph.outputs):
            raise InputError("the other side has no tensor that the model computes")
        results = {
            position: indices
            for position, node in sorted(self.runner.nodes.items())
            if (indices := results_of(node))
        }
        blamed = [p for p, indices in results.items() if not _agrees(own.over(indices))]
        profiles = self.other_profiles(blank.against) if blamed else {}
        producers = {i: p for p, node in self.runner.nodes.items() for i in node.outputs}
        nodes = tuple(
            NodeComparison(
                position,
                self.graph.nodes[position].op,
                self.graph.tensors[indices[0]].name,
                total.over(indices),
                own.over(indices),
                self.unseen_before(position, producers, own) if position in blamed else (),
                tuple(
                    name
                    for name, tally in profiles.items()
                    if position in blamed and _agrees(tally.over(indices))
                ),
            )
            for position, indices in results.items()
        )
        computed = [index for indices in results.values() for index in indices]
        explanations = (name for name, tally in profiles.items() if _agrees(tally.over(computed)))
        differences = (*total.by_tensor.values(), *outputs.by_tensor.values())
        return replace(
            blank,
            verdict="agree" if all(map(_agrees, differences)) and not blamed else "differ",
            blamed=tuple(blamed),
            explained_by=next(explanations, None),
            inputs=total.each(self.graph.inputs),
            outputs=outputs.each(self.graph.outputs),
            nodes=nodes,
            notes=tuple(self.notes(sum(node.total is None for node in nodes))),
        )

    def other_profiles(self, against: str) -> dict[str, _Tally]:
        """The own differences under each other arithmetic, the other side's namesake first."""
        model, settings, runners = self.runner.model, self.runner.executor.settings, {}
        for profile in sorted(Runtime, key=lambda profile: profile.value != against):
            if profile is not settings.profile.runtime:
                with suppress(UnsupportedModelError), warnings.catch_warnings():
                    warnings.simplefilter("ignore")  # They are about arithmetic not asked for.
                    runners[profile.value] = Runner(model, profile.value, settings.limits)
        tallies = {name: self.tally() for name in runners}
        for sample, steps, _, theirs in self.samples():
            for name, runner in runners.items():
                tallies[name].add(sample, self.guided(runner, steps, theirs), theirs)
        return tallies

    def unseen_before(
        self, position: int, producers: dict[int, int], tally: _Tally
    ) -> tuple[int, ...]:
        """The nodes that feed this one through tensors that the other side did not show."""
        found: set[int] = set()
        pending = [position]
        while pending:
            for index in self.graph.nodes[pending.pop()].inputs:
                producer = producers.get(index)
                if producer is not None and index not in tally.by_tensor and producer not in found:
                    found.add(producer)
                    pending.append(producer)
        return tuple(sorted(p for p in found if results_of(self.runner.nodes[p])))

    def notes(self, hidden: int) -> Iterator[str]:
        if not isinstance(self.other, Dump):
            if hidden:
                yield f"Not compared: {hidden} node(s) that it cannot expose truthfully."
            return
        if hidden:
            yield f"Not compared: {hidden} node(s) that the dump lacks."
        if ignored := self.other.ignored:
            shown = ", ".join(ignored[:_NAMES_SHOWN] + ["..."] * (len(ignored) > _NAMES_SHOWN))
            yield f"Ignored {len(ignored)} file(s) that name no tensor: {shown}."
        if self.other.model_digest not in (None, hashlib.sha256(self.source.content).hexdigest()):
            yield "The trace was made from a different model file."


def _agrees(difference: Difference | None) -> bool:
    return difference is None or difference.agrees
