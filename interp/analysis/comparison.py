"""Finds the operator where `interp` and another runtime part, and why."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from interp.analysis.blame import compare_nodes, downstream
from interp.analysis.causes import drift, firmware_mistakes, rounding, runtimes
from interp.analysis.differences import DEFAULT_TOLERANCE
from interp.analysis.dumps.container import DumpFiles
from interp.analysis.dumps.reading import Dump
from interp.analysis.exposure import OfficialRun
from interp.analysis.findings import Cause, Comparison, NodeComparison, TensorComparison, summarize
from interp.analysis.peer import PeerCrashError, PeerError, require_runtime
from interp.analysis.peer_worker import RUNTIMES
from interp.analysis.running import Runner, Steps, results_of
from interp.analysis.schedules import Inputs, given_feeds, given_or_seeded, refuse_unused
from interp.analysis.subject import Analysable, Subject, open_subject
from interp.analysis.tallies import Judge, Tally, follow
from interp.arithmetic.profiles import Profile
from interp.errors import InputError
from interp.graph.interface import interface_of


def compare(
    model: Analysable,
    inputs: Inputs | None = None,
    *,
    against: str | os.PathLike[str] = "reference",
    backend: str | None = None,
    threads: int | None = None,
    samples: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    tolerance: float | None = None,
    **choices: Any,
) -> Comparison:
    """Compare every operator with an official runtime, or with the dump at a path.

    Without `inputs` there are `samples` seeded runs, each of `steps` invokes from a fresh state.
    """
    subject = open_subject(model, **choices).with_engine(backend, threads)
    if backend == "numpy":
        refuse_unused("to the numpy backend", threads=threads)
    if inputs is not None:
        refuse_unused("when inputs are given", samples=samples, seed=seed)
    with ExitStack() as closing:
        other: Dump | OfficialRun
        if isinstance(against, str) and against in RUNTIMES:
            require_runtime(against)
            runner = subject.runner()
            runs = given_or_seeded(subject, inputs, seed, steps, runner.keeps_state, samples)
            folder = Path(closing.enter_context(tempfile.TemporaryDirectory(prefix="interp-")))
            other = OfficialRun(against, subject, runner, runs, folder)
        else:
            refuse_unused("to a dump, which has its own inputs", samples=samples, seed=seed)
            files = _open_files(Path(against), subject, closing)
            subject = _as_it_was_traced(subject, files)
            runner, other = subject.runner(), Dump(files, subject.graph, subject.interface)
            runs = _inputs_for(other, subject, inputs, steps)
        judge = Judge(subject, runs, other, _checked_tolerance(subject, tolerance))
        result = _Inquiry(judge, runner, other, os.fspath(against)).result()
    return replace(result, summary=tuple(summarize(result)))


def _checked_tolerance(subject: Subject, tolerance: float | None) -> float:
    if all(tensor.dtype.numpy.kind not in "fc" for tensor in subject.graph.tensors):
        refuse_unused("to a model without floats: integers must be equal", tolerance=tolerance)
    if tolerance is not None and not tolerance >= 0:
        raise InputError(f"tolerance is {tolerance}, but must be at least 0")
    return DEFAULT_TOLERANCE if tolerance is None else tolerance


def _open_files(path: Path, subject: Subject, closing: ExitStack) -> DumpFiles:
    if not path.exists():
        raise InputError(
            f"{str(path)!r} is neither a runtime ({', '.join(RUNTIMES)}) nor a dump that exists"
        )
    return DumpFiles(path, subject.limits, closing)


def _as_it_was_traced(subject: Subject, files: DumpFiles) -> Subject:
    """A trace supplies the choices that the user leaves open."""
    manifest = files.manifest
    if manifest.version is None:
        return subject
    traced = interface_of(subject.model, manifest.signature).subgraph
    if subject.signature is None:
        subject = replace(subject, signature=manifest.signature)
    elif subject.interface.subgraph != traced:
        which = repr(manifest.signature) if manifest.signature else "the first subgraph"
        raise files.refusal(f"it is a trace of {which}, not of {subject.signature!r}")
    if subject.stream is None:
        subject = replace(subject, stream=manifest.stream)
    if manifest.version == 1 and subject.arithmetic is None:  # There was always a profile then.
        subject = subject.with_profile(Profile.named("reference"))
    return subject


def _inputs_for(
    dump: Dump,
    subject: Subject,
    inputs: Inputs | None,
    steps: int | None,
) -> list[Steps]:
    count = sum(map(len, dump.runs))
    if steps not in (None, count):
        raise InputError(f"the dump has {count} step(s), but {steps} were asked for")
    if inputs is None:
        return dump.inputs()
    feeds = given_feeds(subject, inputs, count)
    if dump.files.manifest.version is None:
        dump.start_afresh_at([step for step, feed in enumerate(feeds) if feed.is_first])
    stored = (feed.stored for feed in feeds)
    return [[next(stored) for _ in run] for run in dump.runs]


class _Inquiry:
    def __init__(self, judge: Judge, runner: Runner, other: Dump | OfficialRun, against: str):
        self.judge, self.runner, self.other, self.against = judge, runner, other, against
        self.subject, self.graph = judge.subject, judge.subject.graph

    def result(self) -> Comparison:
        lengths = [len(steps) for steps in self.judge.runs]
        blank = Comparison(
            self.subject.name,
            self.against,
            self.subject.rounding,
            self.subject.signature,
            len(lengths),
            max(lengths),
            self.judge.tolerance,
        )
        if isinstance(self.other, OfficialRun):
            try:
                self.other.expose()
            except PeerCrashError as crash:
                cause = runtimes.failure(self.other, crash)
                return replace(blank, verdict="crashed", causes=(cause,))
            except PeerError as refusal:
                advice = f"\n--against chooses among {', '.join(RUNTIMES)}"
                refusal.add_context(f"the {self.against} runtime refused the model", advice)
                raise
        return self._filled(blank)

    @property
    def results(self) -> dict[int, list[int]]:
        ran = sorted(self.runner.nodes.items())
        return {position: indices for position, node in ran if (indices := results_of(node))}

    def _filled(self, blank: Comparison) -> Comparison:
        judge, graph = self.judge, self.graph
        total = judge.tally(self.runner)
        if total.by_tensor.keys() <= set(graph.inputs) - set(graph.outputs):
            raise InputError("the other side has no tensor that the model computes")
        own = total if total.is_exact else judge.tally(self.runner, follow)
        outputs = total.only(graph.outputs)
        if self.subject.engine.backend != "numpy":
            outputs = judge.on_backend()
        nodes = compare_nodes(self.results, total, own)
        result = replace(
            blank,
            inputs=self._each(graph.inputs, total),
            outputs=self._each(graph.outputs, outputs),
            nodes=nodes,
        )
        if not (total.agrees() and own.agrees() and outputs.agrees()):
            result = self._explained(replace(result, verdict="differ"), total, own, outputs)
        blamed = [node for node in result.nodes if node.is_blamed and not result.agrees]
        # With nothing seen between its two ends, the whole model is all that can be blamed.
        positions = [
            n.position for n in blamed if len(n.includes) + 1 < len(nodes) or not n.includes
        ]
        return replace(result, blamed=tuple(positions), notes=tuple(self._notes(result.nodes)))

    def _each(self, indices: Sequence[int], tally: Tally) -> tuple[TensorComparison, ...]:
        return tuple(TensorComparison(i, self.graph.tensors[i].name, tally.of(i)) for i in indices)

    def _explained(
        self, result: Comparison, total: Tally, own: Tally, outputs: Tally
    ) -> Comparison:
        judge, got_same_inputs = self.judge, total.agrees(self.graph.inputs)
        if not got_same_inputs:
            result = _caused_by(result, firmware_mistakes.shifted_input(judge, total, self.against))
        if any(node.is_blamed for node in result.nodes):
            result = self._with_arithmetic(result, own)
        if result.explained_by:
            return result
        if got_same_inputs and (
            drifted := drift.amplified_rounding(judge, self.runner, result.nodes, total, outputs)
        ):
            nodes = tuple(replace(n, explained_by=("drift",) * n.is_blamed) for n in result.nodes)
            return replace(result, verdict="agree", nodes=nodes, causes=(drifted,))
        if not any(node.is_blamed for node in result.nodes):
            return result
        if isinstance(self.other, Dump):
            return self._with_firmware(result, self.other)
        return self._with_runtime(result, self.other, total, own)

    def _with_arithmetic(self, result: Comparison, own: Tally) -> Comparison:
        attempts = rounding.try_profiles(self.judge, self.against, own)
        nodes = tuple(self._with_profiles(node, attempts) for node in result.nodes)
        causes = *result.causes, *rounding.causes(self.subject, self.against, nodes, attempts)
        profile = rounding.explaining_profile(attempts)
        return replace(result, nodes=nodes, causes=causes, explained_by=profile)

    def _with_firmware(self, result: Comparison, dump: Dump) -> Comparison:
        # A mistake that gives the whole dump leaves nothing else to explain.
        if mistake := firmware_mistakes.reproduce_mistake(self.judge, self.runner, self.against):
            return replace(result, causes=(mistake,))
        if result.causes or dump.files.manifest.version:
            return result
        return _caused_by(result, firmware_mistakes.suspect_state(self.runner, result.nodes))

    def _with_runtime(
        self, result: Comparison, official: OfficialRun, total: Tally, own: Tally
    ) -> Comparison:
        if varies := runtimes.unrepeatable(official, self.results):
            later = downstream(self.graph, varies.nodes) - set(varies.nodes)
            nodes = compare_nodes(self.results, total, own, later)
            return replace(result, nodes=nodes, causes=(varies,))
        if result.causes:
            return result
        outvoted = runtimes.outvoted(self.judge, official, result.nodes, self.results)
        return _caused_by(result, outvoted)

    def _with_profiles(
        self, node: NodeComparison, attempts: dict[str, rounding.Attempt]
    ) -> NodeComparison:
        if not node.is_blamed:
            return node
        indices = results_of(self.runner.nodes[node.position])
        names = (name for name, attempt in attempts.items() if attempt.own.agrees(indices))
        return replace(node, explained_by=tuple(names))

    def _notes(self, nodes: Sequence[NodeComparison]) -> Iterator[str]:
        is_dump = isinstance(self.other, Dump)
        if hidden := sum(node.total is None for node in nodes):
            why = "the dump lacks" if is_dump else "it cannot expose truthfully"
            yield f"Not compared: {hidden} node(s) that {why}."
        if unjudged := sum(node.total is not None and node.own is None for node in nodes):
            yield f"Not judged on their own: {unjudged} node(s) whose inputs cannot be followed."
        if isinstance(self.other, Dump):
            yield from self.other.notes()
            digests = {self.other.files.manifest.model_sha256, self.subject.sha256}
            if len(digests - {None}) > 1:
                yield "The trace was made from a different model file."


def _caused_by(result: Comparison, cause: Cause | None) -> Comparison:
    return replace(result, causes=(cause,)) if cause else result
