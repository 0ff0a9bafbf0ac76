"""Matches files to a model's inputs, and reads them side by side."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from interp.errors import BrokenModelError, InputError, InterpError
from interp.formats.tflite.metadata import TensorMetadata, read_metadata
from interp.graph import Array, DType, Model
from interp.graph.interface import interface_of
from interp.limits import Limits
from interp.pipeline import arrays, pictures, sound, tables
from interp.pipeline.folders import files_in
from interp.pipeline.predictions import Failure
from interp.pipeline.slots import Kind, Preparation, Samples, Slot
from interp.pipeline.values import Remarks, convert
from interp.pipeline.vision.heads import SceneReader

Job = Mapping[str, Any]  # A path, an array or plain values for each input, by its name.

_READERS: dict[str, Callable[[Path, Slot], Samples]] = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".json": arrays.read_json,
    **dict.fromkeys((".bin", ".raw"), arrays.read_raw),
    **dict.fromkeys(tables.SUFFIXES.split(), tables.read_table),
    **dict.fromkeys(pictures.SUFFIXES.split(), pictures.read_picture),
    **dict.fromkeys(sound.SUFFIXES.split(), sound.read_sound),
}
_BUNDLES = (".npz", ".json")  # Files that can hold several inputs, by name.


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def _read(source: Any, slot: Slot) -> Samples:
    if isinstance(source, np.ndarray | np.generic):
        return arrays.from_array(np.asarray(source), slot)
    if not _is_path(source):
        return arrays.from_values(source, slot)
    path = Path(source)
    if path.is_dir():
        raise InputError("it is a folder with no file that can be read, or is given to a NAME")
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError("it is a pipe; name a file")
    suffix = path.suffix.lower()
    if suffix == ".txt" and slot.tensor.dtype is DType.STRING:
        return arrays.read_text(path, slot)
    if suffix not in _READERS:
        raise InputError(
            f"files that end in {suffix!r} cannot be read; save it as one of {' '.join(_READERS)}"
        )
    return _READERS[suffix](path, slot)


@contextmanager
def _naming(source: Any) -> Iterator[None]:
    """Says which file an error is about."""
    try:
        yield
    except InterpError as error:
        if _is_path(source):
            error.add_context(os.fspath(source))
        raise
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from None


@dataclass(frozen=True, eq=False)
class Sample:
    """One value for each input of a model, ready to run."""

    source: str
    """The files that it came from."""

    position: int | None
    """Its place among their samples, from 0; None if they hold just one."""

    first: bool
    """Whether it is the first that could be read from those files. State starts afresh here."""

    span: range | None
    """The table's rows, the sound's samples or the stack's items that it is made of, from 0."""

    start_seconds: float | None

    inputs: dict[str, Array]
    """By the input's name, in the type that the model stores."""

    real: dict[str, Array]
    """The same before they were quantised: what a float model of the same network takes."""

    preparation: list[str]
    warnings: list[str]
    progress: float
    origins: Mapping[str, Samples]


def read_samples(
    model: Model,
    files: Sequence[Any] = (),
    named: Mapping[str, Any] | None = None,
    *,
    preparation: Preparation | None = None,
    signature: str | None = None,
    limits: Limits | None = None,
    stream: bool | None = None,
) -> Iterator[Sample | Failure]:
    """Turn files, folders and arrays into a model's inputs, a sample at a time.

    The files fill, in turn, the inputs that `named` does not. What would spoil every file is
    raised, not yielded.
    """
    feeder = Feeder(model, signature, preparation or Preparation(), limits or Limits(), stream)
    return feeder.samples(files, named or {})


class Feeder:
    def __init__(
        self,
        model: Model,
        signature: str | None,
        preparation: Preparation,
        limits: Limits,
        stream: bool | None = None,
        content: bytes = b"",
    ) -> None:
        self.interface = interface_of(model, signature)
        self.subgraph = model.subgraphs[self.interface.subgraph]
        self.warnings: list[str] = []
        try:
            self.metadata = read_metadata(model) if self.interface.subgraph == 0 else {}
        except BrokenModelError as error:
            self.metadata = {}
            self.warnings.append(f"{error}, so it was not used")
        self.scenes = SceneReader(self.subgraph, self.interface, content, limits)
        self.slots = {
            name: Slot(
                name,
                position,
                self.subgraph.tensors[index],
                self.metadata.get(index, TensorMetadata()),
                preparation,
                limits,
                self._is_batched(index),
                bool(stream),
                self.scenes.fit,
            )
            for position, (name, index) in enumerate(self.interface.inputs.items())
        }

    def _is_batched(self, index: int) -> bool:
        """Whether the one input and every output have an open first dimension that is not time."""
        graph = self.subgraph
        tensors = [graph.tensors[i] for i in (index, *graph.outputs)]
        return (
            len(graph.inputs) == 1
            and len(tensors[0].shape) == len(tensors[0].shape_signature or ()) > 1
            and all((tensor.shape_signature or (0,))[0] < 0 for tensor in tensors)
            and not any(
                node.options.get("time_major") and index in node.inputs for node in graph.nodes
            )
        )

    def samples(self, files: Sequence[Any], named: Mapping[str, Any]) -> Iterator[Sample | Failure]:
        jobs = self._jobs(self._expanded([files] if _is_path(files) else files), named)
        return (
            sample for done, job in enumerate(jobs) for sample in self._of(job, done, len(jobs))
        )

    def _expanded(self, sources: Sequence[Any]) -> list[Any]:
        """Each folder gives way to its files."""
        expanded = []
        for source in sources:
            inside: list[str] = []
            if _is_path(source) and os.path.isdir(source):
                with _naming(source):
                    inside, others = files_in(os.fspath(source), _READERS)
                if inside and others:
                    shown = ", ".join(others[:3] + ["..."] * (len(others) > 3))
                    self.warnings.append(f"passed over {len(others)} other file(s): {shown}")
            expanded += inside or [source]
        return expanded

    def _jobs(self, files: Sequence[Any], named: Mapping[str, Any]) -> list[Job]:
        """The files fill, in turn, the inputs that are not named. Named ones serve every job."""
        shared = {self.interface.input_named(name): source for name, source in named.items()}
        if len(shared) < len(named):
            raise InputError(f"two of {list(named)} name the same input")
        free = [name for name in self.slots if name not in shared]
        if not free and not files:
            return [shared]
        bundles = all(_is_path(f) and Path(f).suffix.lower() in _BUNDLES for f in files)
        if files and len(free) > 1 and bundles and self._holds_several(files[0]):
            return [shared | dict.fromkeys(free, file) for file in files]
        if not free or not files or len(files) % len(free):
            wanted = ", ".join(f"{name!r} {list(self.slots[name].tensor.shape)}" for name in free)
            raise InputError(
                f"the inputs to fill are {wanted or 'none'}, but the number of files is "
                f"{len(files)}; give a file for each in order, NAME=FILE or NAME=NUMBER, "
                "or a .npz that has them all by name"
            )
        starts = range(0, len(files), len(free))
        return [shared | dict(zip(free, files[k : k + len(free)], strict=True)) for k in starts]

    @staticmethod
    def _holds_several(file: Any) -> bool:
        with _naming(file):
            return len(arrays.names_in(Path(file))) > 1

    def _of(self, job: Job, done: int, total: int) -> Iterator[Sample | Failure]:
        source = " ".join(dict.fromkeys(os.fspath(s) for s in job.values() if _is_path(s)))
        try:
            read = self._read_all(job, source)
            slots, first = self._normalising(read), True
            leading = max(read.values(), key=lambda samples: samples.count, default=None)
            count = leading.count if leading else 1
            for index, parts in enumerate(_side_by_side(job, read, count)):
                position = index if count > 1 else None
                progress = (done + (index + 1) / count) / total
                notes, warnings, inputs, real = [], list(self.warnings), {}, {}
                try:
                    for name, array in parts.items():
                        own = Remarks(list(read[name].notes), warnings)
                        with _naming(job[name]):
                            inputs[name], real[name] = convert(array, read[name], slots[name], own)
                        notes += [f"{name}: {', '.join(own.notes)}"] * bool(own.notes)
                except InterpError as error:
                    yield Failure(source, position, error, progress)
                    continue
                place = (leading.span(index), leading.start(index)) if leading else (None, None)
                yield Sample(
                    source, position, first, *place, inputs, real, notes, warnings, progress, read
                )
                first = False
        except InterpError as error:
            yield Failure(source, None, error, (done + 1) / total)

    def _read_all(self, job: Job, source: str) -> dict[str, Samples]:
        read = {}
        for name, slot in self.slots.items():
            with _naming(job[name]):
                read[name] = _read(job[name], slot)
        counts = {name: samples.count for name, samples in read.items()}
        if len(set(counts.values()) - {1}) > 1:
            raise InputError(f"{source}: the inputs' sample counts differ: {counts}")
        return read

    def _normalising(self, read: Mapping[str, Samples]) -> dict[str, Slot]:
        """A given mean and std are for the pictures, sound and tables, or else the first input."""
        chosen = [name for name, samples in read.items() if samples.kind is not Kind.TENSOR]
        return {
            name: slot
            if name in (chosen or list(read)[:1])
            else replace(slot, preparation=replace(slot.preparation, mean=(), std=()))
            for name, slot in self.slots.items()
        }


def _side_by_side(job: Job, read: Mapping[str, Samples], count: int) -> Iterator[dict[str, Array]]:
    """Stacks go side by side, and a file of one sample goes with each of theirs."""
    latest: dict[str, Array] = {}
    for position in range(count):
        for name, samples in read.items():
            if position < samples.count:
                with _naming(job[name]):
                    if (array := next(samples.arrays, None)) is None:
                        raise InputError("it ends sooner than it says; it was cut short")
                latest[name] = array
        yield latest
