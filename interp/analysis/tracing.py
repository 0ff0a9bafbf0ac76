"""Records every tensor of a run, and saves them as a dump that `compare` reads back."""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import shutil
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from interp.analysis.dumps import FORMAT, INNER_FOLDER, MANIFEST, VERSION
from interp.analysis.running import Frame, Inputs, ModelFile, Runner, holds_values, open_source
from interp.errors import InputError
from interp.formats.files import atomic_write
from interp.graph import Array, DType, Model, Tensor, storage
from interp.limits import Limits
from interp.runtime.prepared import PreparedNode

_NAME_LENGTH = 60

Inner = dict[str, Array]


def safe_name(index: int, name: str) -> str:
    """A name for a tensor that is unique, and is a plain file name on every system."""
    return f"{index:04}_{re.sub('[^A-Za-z0-9]+', '_', name)[:_NAME_LENGTH].strip('_')}"


@dataclass(frozen=True)
class TraceStep:
    tensors: Frame  # The inputs, what each node gave, and the state afterwards.
    inner: Inner  # Recurrent gates and states, and the tensors of subgraphs that were called.


@dataclass(frozen=True)
class Trace:
    steps: tuple[TraceStep, ...]
    arithmetic: str
    model_sha256: str
    _model: Model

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
        graph = self._model.subgraphs[0]
        producers = {i: p for p, node in enumerate(graph.nodes) for i in node.outputs}
        for number, step in enumerate(self.steps):
            folder = f"step{number}/" if len(self.steps) > 1 else ""
            entries: list[tuple[str, int | None, Tensor, Array]] = [
                (safe_name(index, graph.tensors[index].name), index, graph.tensors[index], value)
                for index, value in sorted(step.tensors.items())
            ]
            entries += [
                (f"{INNER_FOLDER}/{name}", None, Tensor(name, DType.of(value.dtype), ()), value)
                for name, value in step.inner.items()
            ]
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
            "steps": len(self.steps),
            "tensors": listed,
        }
        yield MANIFEST, json.dumps(manifest, indent=1).encode()


def trace(
    model: ModelFile,
    inputs: Inputs | None = None,
    *,
    arithmetic: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    limits: Limits | None = None,
) -> Trace:
    """Run the model from a fresh state, on seeded inputs if none are given."""
    source = open_source(model)
    runner = Runner(source.parse(), arithmetic, limits)
    recorder = _Recorder(runner)
    taken = tuple(recorder.invoke(values) for values in runner.schedule(inputs, steps, seed))
    digest = hashlib.sha256(source.content).hexdigest()
    return Trace(taken, arithmetic or "reference", digest, runner.model)


class _Recorder:
    def __init__(self, runner: Runner) -> None:
        self.runner, self.size = runner, 0
        self.pending: list[tuple[str, Array]] = []
        self.series: dict[str, list[Array]] = defaultdict(list)
        runner.executor.observer = self.after_node
        runner.executor.record = lambda name, value: self.pending.append((name, value))

    def count(self, values: Iterable[Array]) -> None:
        self.size += sum(value.nbytes for value in values)
        self.runner.executor.check_memory(self.size, "the size of the trace")

    def after_node(
        self, node: PreparedNode, _: Sequence[Array | None], results: Sequence[Array]
    ) -> None:
        folder = f"subgraph{node.subgraph}/" if node.subgraph else ""
        found = {f"{folder}node{node.position}/{name}": value for name, value in self.pending}
        self.pending.clear()
        for index, tensor, value in zip(node.outputs, node.setup.outputs, results, strict=True):
            if node.subgraph and holds_values(tensor):
                found[folder + safe_name(index, tensor.name)] = value
        self.count(found.values())
        for name, value in found.items():
            self.series[name].append(value.copy())

    def invoke(self, inputs: Sequence[Array]) -> TraceStep:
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
        return TraceStep(frame, inner)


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
