"""Times a model beside an official runtime: each in a child process, in alternating rounds."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from interp.analysis import stopwatch
from interp.analysis.differences import Difference, measure
from interp.analysis.peer import Peer, PeerError, require_runtime
from interp.analysis.profiling import NodeTime, profile_session
from interp.analysis.schedules import Inputs, given_or_seeded
from interp.analysis.stopwatch import OURS, Entrance, Startup
from interp.analysis.subject import Analysable, Operators, Subject, open_subject
from interp.errors import InputError
from interp.formats.loading import load_model
from interp.formats.tflite.writer import write_tflite
from interp.graph import Array, Subgraph
from interp.graph.interface import interface_of
from interp.pipeline.samples import sample_inputs

_ROUND_SECONDS = 0.025
_FEWEST_ROUNDS = 3


@dataclass(frozen=True)
class Timing:
    """Seconds for set_tensor + invoke + get_tensor."""

    median: float
    lower_quartile: float
    upper_quartile: float
    best: float
    samples: int

    @property
    def spread(self) -> float:
        return (self.upper_quartile - self.lower_quartile) / self.median


@dataclass(frozen=True)
class Side:
    runtime: str
    timing: Timing | None = None
    startup: Startup | None = None
    error: str | None = None


@dataclass(frozen=True)
class Benchmark:
    model: str
    threads: int
    clock: str
    ours: Side
    theirs: Side | None
    speedup: float | None  # Their median over ours.
    checked_against: str | None  # The official runtime whose first outputs were closest to ours.
    difference: Difference | None
    profile: tuple[NodeTime, ...] = ()


class _ThisProcess(Peer):
    """Registered operators are functions that may not exist in any other."""

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)


class Bench:
    """Keeps the two child processes from one model to the next."""

    def __init__(
        self, against: str | None, threads: int, operators: Operators | None = None, **options: Any
    ) -> None:
        """`options` are those of `Interpreter`."""
        if against == "micro":
            raise InputError("TFLite Micro's speed on a PC says nothing; time another runtime")
        if against:
            require_runtime(against)
        self.against, self.threads, self.options = against, threads, options
        self.limits = options.get("limits")
        blas = ("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
        self.environment = dict.fromkeys(blas, str(threads))
        self.peers = {name: Peer(environment=self.environment) for name in (OURS, against) if name}
        self.operators = operators
        self.peers |= {OURS: _ThisProcess()} if operators else {}
        self.entrance: Entrance | None = None

    def __enter__(self) -> Bench:
        return self

    def __exit__(self, *_: object) -> None:
        for peer in self.peers.values():
            peer.close()

    def start(
        self, peer: Peer, runtime: str, path: Path, inputs: Sequence[Array]
    ) -> tuple[Startup, list[Array]]:
        choices = self.threads, self.options, self.entrance
        operators = self.operators if runtime == OURS else None
        return peer.call(stopwatch.start, runtime, path, inputs, *choices, operators)

    def time(
        self,
        path: Path,
        seconds: float,
        clock: str = "wall",
        inputs: Sequence[Array] | None = None,
        signature: str | None = None,
    ) -> Benchmark:
        model = load_model(path)
        ports = interface_of(model, signature)
        self.entrance = None
        if signature and ports.subgraph:
            self.entrance = Entrance(signature, list(ports.inputs), list(ports.outputs))
        if inputs is None:
            inputs = sample_inputs(model, subgraph=ports.subgraph, limits=self.limits)
        started, errors = {}, {}
        for runtime, peer in self.peers.items():
            try:
                started[runtime] = self.start(peer, runtime, path, inputs)
            except PeerError as error:
                errors[runtime] = str(error)
        samples: dict[str, list[float]] = {runtime: [] for runtime in started}
        rounds, deadline = 0, time.monotonic() + seconds
        while OURS in samples and (rounds < _FEWEST_ROUNDS or time.monotonic() < deadline):
            for runtime in list(samples)[:: -1 if rounds % 2 else 1]:
                try:
                    peer = self.peers[runtime]
                    samples[runtime] += peer.call(stopwatch.time_round, _ROUND_SECONDS, clock)
                except PeerError as error:
                    errors[runtime] = str(error)
                    del samples[runtime]
            rounds += 1
        sides = [
            Side(name, error=errors[name])
            if name in errors
            else Side(name, _timing(samples[name]), started[name][0])
            for name in self.peers
        ]
        ours, theirs = sides[0], sides[1] if self.against else None
        speedup = checked_against = difference = None
        if ours.timing and theirs and theirs.timing:
            speedup = theirs.timing.median / ours.timing.median
            outputs = {name: first for name, (_, first) in started.items()}
            graph = model.subgraphs[ports.subgraph]
            checked_against, difference = self.check(graph, path, inputs, outputs)
        return Benchmark(
            path.stem, self.threads, clock, ours, theirs, speedup, checked_against, difference
        )

    def check(
        self, graph: Subgraph, path: Path, inputs: Sequence[Array], outputs: dict[str, list[Array]]
    ) -> tuple[str, Difference]:
        """The official runtimes round differently, so the reference kernels get a say too."""
        assert self.against

        def differ(theirs: list[Array]) -> Difference:
            pairs = zip(graph.outputs, outputs[OURS], theirs, strict=True)
            return sum((measure(i, graph.tensors[i], a, b) for i, a, b in pairs), Difference())

        found = {self.against: differ(outputs[self.against])}
        if not found[self.against].agrees and self.against != "reference":
            with suppress(PeerError):
                _, exact = self.start(self.peers[self.against], "reference", path, inputs)
                found["reference"] = differ(exact)
        return min(found.items(), key=lambda item: (not item[1].agrees, item[1].relative))

    def time_startup(self, path: Path, repeats: int = 3) -> dict[str, Startup]:
        """The best of several fresh processes: with a `cold` and a `warm` cache, and `theirs`."""
        inputs = sample_inputs(load_model(path), limits=self.limits)
        runtimes = {"cold": OURS, "warm": OURS} | ({"theirs": self.against} if self.against else {})
        found: dict[str, list[Startup]] = {name: [] for name in runtimes}
        for _ in range(repeats):
            with tempfile.TemporaryDirectory() as cache:
                for name, runtime in runtimes.items():
                    with Peer(environment=self.environment | {"INTERP_CACHE_DIR": cache}) as peer:
                        found[name].append(self.start(peer, runtime, path, inputs)[0])
        return {name: min(runs, key=lambda run: run.seconds) for name, runs in found.items()}


def bench(
    model: Analysable,
    inputs: Inputs | None = None,
    *,
    against: str | None = None,
    threads: int | None = None,
    seconds: float = 2.0,
    seed: int | None = None,
    backend: str | None = None,
    **choices: Any,
) -> Benchmark:
    """Time and profile a model, on seeded inputs if none are given."""
    subject = open_subject(model, stream=None, **choices).with_engine(backend, threads)
    ((values,),) = given_or_seeded(subject, inputs, seed)
    runtime, engine = "xnnpack" if against == "litert" else against, subject.engine
    options: dict[str, Any] = {"backend": engine.backend, "arithmetic": subject.arithmetic}
    options |= {"limits": subject.limits, "checkpoint_folder": subject.settings.checkpoint_folder}
    with ExitStack() as closing:
        path = _plain_file(subject, closing)
        runner = Bench(runtime, engine.threads, subject.settings.functions, **options)
        closing.enter_context(runner)
        result = runner.time(path, seconds, inputs=values, signature=subject.signature)
        if result.ours.error:
            raise PeerError(result.ours.error)
        profile = runner.peers[OURS].call(profile_session, subject.interface.subgraph)
    return replace(result, model=Path(subject.name).stem, profile=profile)


def _plain_file(subject: Subject, closing: ExitStack) -> Path:
    """A `.tflite` file that every runtime opens: the user's own, if that is one."""
    if subject.source and subject.source.path:
        with subject.source.path.open("rb") as file:
            if file.read(8)[4:] == b"TFL3":
                return subject.source.path
    path = Path(closing.enter_context(tempfile.TemporaryDirectory()), "model.tflite")
    path.write_bytes(write_tflite(subject.model))
    return path


def _timing(samples: list[float]) -> Timing | None:
    if not samples:
        return None
    median, lower, upper, best = np.quantile(samples, [0.5, 0.25, 0.75, 0]).tolist()
    return Timing(median, lower, upper, best, len(samples))


def format_seconds(seconds: float) -> str:
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("us", 1e-6)
    return f"{float(f'{seconds / size:.3g}'):g} {unit}"
