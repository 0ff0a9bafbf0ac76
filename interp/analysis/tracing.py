"""Records every tensor of a run, and saves them as a dump that `compare` reads back."""

from __future__ import annotations

import io
import json
import os
import re
import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from interp.analysis.dumps.container import FORMAT, INNER_FOLDER, MANIFEST, VERSION
from interp.analysis.running import Frame, Runner
from interp.analysis.schedules import Inputs, given_or_seeded
from interp.analysis.subject import Analysable, open_subject
from interp.errors import InputError
from interp.formats.files import atomic_write
from interp.graph import Array, DType, Quantization, Subgraph, Tensor, storage
from interp.graph.builder import quantization
from interp.pipeline.reprs import Viewable
from interp.plan.nodes import PlanNode

_NAME_LENGTH = 60
_GATE_SCALE = quantization(2**-15)
_STATE_OPERANDS = {"hidden": "output_state", "cell": "cell_state"}

Inner = dict[str, Array]


def safe_name(index: int, name: str) -> str:
    """A name for a tensor that is unique, and is a plain file name on every system."""
    return f"{index:04}_{re.sub('[^A-Za-z0-9]+', '_', name)[:_NAME_LENGTH].strip('_')}"


@dataclass(frozen=True, repr=False)
class TraceStep(Viewable):
    tensors: Frame  # The inputs, what each node gave, and the state afterwards.
    inner: Inner  # Recurrent gates and states, and the tensors of subgraphs that were called.
    is_fresh: bool  # Whether all state was reset before it, as at the start of a file.


@dataclass(frozen=True, repr=False)
class Trace(Viewable):
    steps: tuple[TraceStep, ...]
    arithmetic: str
    signature: str | None
    stream: bool | None
    model_sha256: str | None  # None for an open interpreter, which does not keep its file.
    inner_scales: dict[str, Quantization]  # Of those inner values that are quantised.
    _graph: Subgraph = field(repr=False)

    def save(self, path: str | os.PathLike[str], raw: bool = False) -> int:
        """Write a `.npz`, or else a folder, and give the number of tensors in it."""
        listed: list[dict[str, Any]] = []
        files = self._files(raw, listed)
        if Path(path).suffix.lower() == ".npz":
            write_archive(Path(path), files)
        else:
            _write_folder(Path(path), files)
        return len(listed)

    def _files(self, raw: bool, listed: list[dict[str, Any]]) -> Iterator[tuple[str, bytes]]:
        graph = self._graph
        producers = {i: p for p, node in enumerate(graph.nodes) for i in node.outputs}
        for number, step in enumerate(self.steps):
            folder = f"step{number}/" if len(self.steps) > 1 else ""
            entries: list[tuple[str, int | None, Tensor, Array]] = [
                (safe_name(index, graph.tensors[index].name), index, graph.tensors[index], value)
                for index, value in sorted(step.tensors.items())
            ]
            for name, value in step.inner.items():
                scales = self.inner_scales.get(name.partition("/call")[0])
                inner = Tensor(name, DType.of(value.dtype), (), scales)
                entries.append((f"{INNER_FOLDER}/{name}", None, inner, value))
            for stem, index, tensor, value in entries:
                # A .npy file could hold strings only by pickling them.
                as_raw = raw or tensor.dtype is DType.STRING
                file = f"{folder}{stem}.{'bin' if as_raw else 'npy'}"
                yield file, storage.encode(value, tensor.dtype).tobytes() if as_raw else npy(value)
                scaled = tensor.quantization and tensor.quantization.per_tensor
                listed.append(
                    {
                        "file": file,
                        "step": number,
                        "index": index,
                        "name": tensor.name,
                        "node": None if index is None else producers.get(index),
                        "dtype": str(tensor.dtype),
                        "shape": value.shape,
                        "scale": tensor.scale if scaled else None,
                        "zero_point": tensor.zero_point if scaled else None,
                    }
                )
        manifest = {
            "format": FORMAT,
            "version": VERSION,
            "model_sha256": self.model_sha256,
            "arithmetic": self.arithmetic,
            "signature": self.signature,
            "stream": self.stream,
            "steps": len(self.steps),
            "fresh_steps": [number for number, step in enumerate(self.steps) if step.is_fresh],
            "tensors": listed,
        }
        yield MANIFEST, json.dumps(manifest, indent=1).encode()


def trace(
    model: Analysable,
    inputs: Inputs | None = None,
    *,
    steps: int | None = None,
    seed: int | None = None,
    **choices: Any,
) -> Trace:
    """Run the model from a fresh state, on seeded inputs if none are given."""
    subject = open_subject(model, **choices)
    runner = subject.runner()
    recorder = _Recorder(runner)
    runs = given_or_seeded(subject, inputs, seed, steps, runner.keeps_state)
    return Trace(
        tuple(recorder.invoke(values, not k) for run in runs for k, values in enumerate(run)),
        subject.rounding,
        subject.signature,
        subject.stream,
        subject.sha256,
        recorder.scales,
        subject.graph,
    )


class _Recorder:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.size = runner, 0
        self.pending: list[tuple[str, Array]] = []
        self.series: dict[str, list[Array]] = defaultdict(list)
        self.scales: dict[str, Quantization] = {}

    def count(self, values: Iterable[Array]) -> None:
        self.size += sum(value.nbytes for value in values)
        self.runner.executor.check_memory(self.size, "the size of the trace")

    def after_node(
        self, node: PlanNode, _: Sequence[Array | None], results: Sequence[Array]
    ) -> None:
        is_called = node.subgraph != self.runner.subgraph
        folder = f"subgraph{node.subgraph}/" if is_called else ""
        found = [
            (f"{folder}node{node.position}/{name}", value, _signal_scale(node, name, value))
            for name, value in self.pending
        ]
        self.pending.clear()
        for index, tensor, value in zip(node.outputs, node.setup.outputs, results, strict=True):
            if is_called and not tensor.is_handle:
                found.append((folder + safe_name(index, tensor.name), value, tensor.quantization))
        self.count(value for _, value, _ in found)
        for name, value, scale in found:
            self.series[name].append(value.copy())
            self.scales |= {name: scale} if scale else {}

    def invoke(self, inputs: Sequence[Array], is_fresh: bool) -> TraceStep:
        if is_fresh:
            self.runner.restart()
        with self.runner.session.hooked(self.after_node, lambda *named: self.pending.append(named)):
            frame = self.runner.invoke(inputs)
        frame = self.runner.folded(inputs) | frame
        self.count(frame.values())
        inner: Inner = {}
        for name, values in self.series.items():
            if not name.startswith("subgraph"):
                inner[name] = values[0]
            elif len({value.shape for value in values}) == 1:
                inner[name] = np.stack(values)
            else:
                inner |= {f"{name}/call{call}": value for call, value in enumerate(values)}
        self.series.clear()
        return TraceStep(frame, inner, is_fresh)


def _signal_scale(node: PlanNode, name: str, value: Array) -> Quantization | None:
    """An integer LSTM's states are scaled as their tensors are, and its gates alike everywhere."""
    signal = name.rpartition("/")[2]
    if value.dtype.kind not in "iu":
        return None
    if signal not in _STATE_OPERANDS:
        return _GATE_SCALE
    state = node.setup.inputs.get(_STATE_OPERANDS[signal])
    return state.quantization if state else None


def npy(value: Array) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, value.astype(bytes) if value.dtype.kind == "O" else value.copy("C"))
    return buffer.getvalue()


def write_archive(path: Path, files: Iterable[tuple[str, bytes]]) -> None:
    with atomic_write(path) as stream, zipfile.ZipFile(stream, "w") as archive:
        for name, content in files:
            archive.writestr(zipfile.ZipInfo(name), content)  # No date, so that bytes repeat.


def _write_folder(path: Path, files: Iterable[tuple[str, bytes]]) -> None:
    target = path.resolve()
    if target.exists() and not _is_replaceable(target):
        raise InputError(f"{str(path)!r} exists and holds more than a trace; choose a new folder")
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".trace-", dir=target.parent) as scratch:
        draft = Path(scratch, "new")
        for name, content in files:
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(content)
        # The folder itself stays, since it may be someone's working directory.
        target.mkdir(exist_ok=True)
        for old in list(target.iterdir()):
            shutil.move(old, Path(scratch, f"old-{old.name}"))
        for new in list(draft.iterdir()):
            shutil.move(new, target / new.name)


def _is_replaceable(folder: Path) -> bool:
    """Whether it is a folder with nothing in it that an earlier trace did not put there."""
    if not folder.is_dir():
        return False
    present = (p.relative_to(folder).as_posix() for p in folder.rglob("*") if not p.is_dir())
    try:
        listed = json.loads((folder / MANIFEST).read_bytes())["tensors"]
        own = {MANIFEST, *(entry["file"] for entry in listed)}
    except (OSError, ValueError, KeyError, TypeError):
        own = set()
    return all(name in own for name in present)
