"""Gets an official runtime's intermediate tensors without changing what it computes.

A runtime reuses or fuses away a tensor unless it is a graph output, and making it one can change
which kernels run. So a run that exposes tensors counts only if the model's own outputs are, bit
for bit, those of the untouched model.
"""

from __future__ import annotations

import pickle
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count
from math import isqrt
from pathlib import Path
from typing import NamedTuple

from interp.analysis.differences import Sighting
from interp.analysis.patching import Patch
from interp.analysis.peer import Peer, PeerCrashError, PeerError
from interp.analysis.peer_worker import Invocation, Record, record_model
from interp.analysis.running import Runner, results_of, whole_file
from interp.analysis.schedules import Runs
from interp.analysis.subject import Subject
from interp.formats.tflite.writer import write_tflite
from interp.graph import Array
from interp.graph.renumbering import with_callees
from interp.plan.nodes import PlanNode

_MOST_TRIALS = 48
_LOADS_TO_REPEAT = 4
_NODES_TRIED_IN_TURN = 64
_GRACE_SECONDS = 5
_SLOWEST_RATE = 2e7  # Multiply-adds a second: a tenth of what the reference kernels manage.


class _Recording(NamedTuple):
    spool: Path
    steps: dict[tuple[int, int], dict[int, Record]]  # By run and step, then by tensor.

    def differing(self, other: _Recording) -> set[int]:
        return {
            index
            for place, records in self.steps.items()
            for index in records.keys() & other.steps[place].keys()
            if records[index].checksum != other.steps[place][index].checksum
        }


def _content_for_peer(subject: Subject) -> bytes:
    """The user's own file, unless it does not hold all that the first subgraph needs."""
    if subject.interface.subgraph:
        return write_tflite(with_callees(subject.graph, subject.model))
    return whole_file(subject.source) or write_tflite(subject.model)


def _size(inputs: Sequence[Array]) -> int:
    return sum(value.size for value in inputs)


def _work_of(runner: Runner, inputs: Sequence[Array]) -> int:
    work = 0

    def add(node: PlanNode, operands: Sequence[Array | None], results: Sequence[Array]) -> None:
        nonlocal work
        effort = node.step.effort(*operands)
        work += effort.multiply_adds + effort.work + 4 * _size(results)

    runner.restart()
    with runner.session.hooked(add):
        runner.walk(inputs, lambda *_: None)
    return work


class OfficialRun:
    """What a runtime gives for some runs. The tensors wait in files in `folder`."""

    def __init__(
        self, runtime: str, subject: Subject, runner: Runner, runs: Runs, folder: Path
    ) -> None:
        self.runtime, self.graph, self.runner, self.runs = runtime, subject.graph, runner, runs
        self.keeps_nothing = subject.stream is False
        self.peer, self.folder, self._numbers = Peer(), folder, count()
        self.model = folder / "model.tflite"
        self.model.write_bytes(_content_for_peer(subject))
        # Some models make a runtime loop for ever, so it gets time in proportion to their work.
        work = _work_of(runner, max((inputs for steps in runs for inputs in steps), key=_size))
        self.peer.seconds = _GRACE_SECONDS + (work + self.model.stat().st_size) / _SLOWEST_RATE
        tensors, ports = self.graph.tensors, {*self.graph.inputs, *self.graph.outputs}
        results = (index for node in runner.nodes.values() for index in results_of(node))
        self.wanted = [
            index
            for index in dict.fromkeys(results)
            if index not in ports and tensors[index].dtype.bits not in (2, 4)  # Python lacks these.
        ]
        self.variables = [i for i in self.wanted if tensors[i].is_variable]
        self._best = _Recording(folder, {})

    def expose(self) -> None:
        """Record the outputs, and as many of the other tensors as can be exposed."""
        with self.peer:
            self._best = untouched = self._record(self.peer)
            exposed: list[int] = []
            # Halve each group that changes the result, down to the tensors that are to blame.
            groups = deque([self.wanted] if self.wanted and self.graph.outputs else [])
            for trial in range(_MOST_TRIALS):
                if not groups:
                    break
                group = groups.popleft()
                recording = self._try(self.peer, exposed + group)
                if recording and not recording.differing(untouched):
                    self._keep(recording)
                    exposed += group
                    continue
                if recording and not trial and self._differs_again(untouched):
                    self._keep(recording)
                    return
                if recording:
                    recording.spool.unlink()
                if len(group) > 1:
                    groups += group[: len(group) // 2], group[len(group) // 2 :]

    def _keep(self, recording: _Recording) -> None:
        self._best.spool.unlink()
        self._best = recording

    def _differs_again(self, untouched: _Recording) -> bool:
        again = self._record(self.peer)
        again.spool.unlink()
        return bool(again.differing(untouched))

    def find_varying(self) -> set[int]:
        """The tensors whose values change from one load of the model to the next."""
        recordings: list[_Recording] = []
        for load in range(_LOADS_TO_REPEAT):
            # With this, glibc fills unset memory, so that reading it shows.
            with Peer(self.peer.seconds, {"MALLOC_PERTURB_": str(63 * load)}) as fresh:
                recording = self._try(fresh, self.wanted)
            if recording is None:
                break
            recording.spool.unlink()
            recordings.append(recording)
            if varying := recording.differing(recordings[0]):
                return varying
        return set()

    def find_failing_node(self) -> int | None:
        """The last node of the shortest start of the model that hangs or crashes the runtime.

        Starts that fail cost a wait, so they are tried from the shortest up, not by halves.
        """
        total = len(self.graph.nodes)
        stride = isqrt(total) if total > _NODES_TRIED_IN_TURN else 1
        with self.peer:
            end = next((n for n in range(stride, total, stride) if self._fails(n)), total)
            ends = range((end - 1) // stride * stride + 1, end)
            return next((n for n in ends if self._fails(n)), end) - 1 if total else None

    def _fails(self, node_count: int) -> bool:
        nodes, tensors = self.graph.nodes[:node_count], self.graph.tensors
        read = {index for node in nodes for index in node.inputs}
        # A delegate would drop the nodes whose results nothing takes.
        ends = [i for n in nodes for i in n.outputs if i not in read and not tensors[i].is_handle]
        try:
            self._record(self.peer, Patch(outputs=ends, node_count=node_count)).spool.unlink()
        except PeerError as error:
            return isinstance(error, PeerCrashError)
        return False

    def _try(self, peer: Peer, exposed: Sequence[int]) -> _Recording | None:
        with suppress(PeerError):
            return self._record(peer, Patch(outputs=[*self.graph.outputs, *exposed]))
        return None

    def _record(self, peer: Peer, patch: Patch | None = None) -> _Recording:
        patch = patch or Patch()
        recording = _Recording(self.folder / f"tensors{next(self._numbers)}", {})
        outputs = self.graph.outputs if patch.outputs is None else patch.outputs
        for run, first, invocations in self._loads():
            arguments = (self.model, patch, invocations, self.variables, peer.seconds)
            answers = peer.call(record_model, self.runtime, *arguments, recording.spool)
            for step, records in enumerate(answers, first):
                recording.steps[run, step] = dict(zip(outputs, records, strict=True))
        return recording

    def _loads(self) -> Iterator[tuple[int, int, list[Invocation]]]:
        """The model is loaded again wherever it starts from a fresh state."""
        for run, steps in enumerate(self.runs):
            invocations = [
                Invocation(inputs, self.runner.cleared_for(inputs) if step else {})
                for step, inputs in enumerate(steps)
            ]
            if self.keeps_nothing and self.runner.keeps_state:
                yield from ((run, step, [each]) for step, each in enumerate(invocations))
            else:
                yield run, 0, invocations

    def sighting(self, run: int, step: int, index: int, ours: Array) -> Sighting | None:
        record = self._best.steps[run, step].get(index)
        if record is None:
            return None
        with self._best.spool.open("rb") as file:
            file.seek(record.offset)
            value: Array = pickle.load(file)
        # TFLite Micro has no shapes but the file's hints.
        is_hinted = self.runtime == "micro" and value.size == ours.size
        return Sighting(value.reshape(ours.shape) if is_hinted else value)
