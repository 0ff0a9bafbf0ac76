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
from interp.pipeline.slots import Kind, Preparation, Samples, Slot
from interp.pipeline.values import Remarks, convert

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
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError("it is a folder or a pipe; name the files themselves")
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


@dataclass(frozen=True)
class Sample:
    """One value for each input, as read."""

    position: int
    count: int
    parts: tuple[tuple[Any, Slot, Samples, Array], ...]

    @property
    def start(self) -> float | None:
        """Where its window of sound begins, in seconds."""
        lengths = [samples.seconds for _, _, samples, _ in self.parts if samples.seconds]
        return self.position * lengths[0] if lengths else None

    def prepared(self, remarks: Remarks) -> dict[str, Array]:
        values = {}
        for source, slot, samples, array in self.parts:
            own = Remarks(list(samples.notes), remarks.warnings)
            with _naming(source):
                values[slot.name] = convert(array, samples, slot, own)
            remarks.notes += [f"{slot.name}: {', '.join(own.notes)}"] * bool(own.notes)
        return values


class Feeder:
    def __init__(
        self,
        model: Model,
        signature: str | None,
        preparation: Preparation,
        limits: Limits,
        stream: bool = False,
    ) -> None:
        self.interface = interface_of(model, signature)
        self.subgraph = model.subgraphs[self.interface.subgraph]
        self.warnings: list[str] = []
        try:
            self.metadata = read_metadata(model) if self.interface.subgraph == 0 else {}
        except BrokenModelError as error:
            self.metadata = {}
            self.warnings.append(f"{error}, so it was not used")
        self.slots = {
            name: Slot(
                name,
                position,
                self.subgraph.tensors[index],
                self.metadata.get(index, TensorMetadata()),
                preparation,
                limits,
                self._is_batched(index),
                stream,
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

    def jobs(self, files: Sequence[Any], named: Mapping[str, Any]) -> list[Job]:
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

    @staticmethod
    def describe(job: Job) -> str:
        return " ".join(dict.fromkeys(os.fspath(s) for s in job.values() if _is_path(s)))

    def samples(self, job: Job) -> Iterator[Sample]:
        """Stacks go side by side, and a file of one sample goes with each of theirs."""
        read = {}
        for name, slot in self.slots.items():
            with _naming(job[name]):
                read[name] = _read(job[name], slot)
        counts = {name: samples.count for name, samples in read.items()}
        if len(set(counts.values()) - {1}) > 1:
            raise InputError(f"{self.describe(job)}: the inputs' sample counts differ: {counts}")
        slots, count = self._normalising(read), max(counts.values(), default=1)
        latest: dict[str, Array] = {}
        for position in range(count):
            for name, samples in read.items():
                if position < samples.count:
                    with _naming(job[name]):
                        if (array := next(samples.arrays, None)) is None:
                            raise InputError("it ends sooner than it says; it was cut short")
                    latest[name] = array
            parts = tuple((job[name], slots[name], read[name], latest[name]) for name in read)
            yield Sample(position, count, parts)

    def _normalising(self, read: Mapping[str, Samples]) -> dict[str, Slot]:
        """A given mean and std are for the pictures, sound and tables, or else the first input."""
        chosen = [name for name, samples in read.items() if samples.kind is not Kind.TENSOR]
        return {
            name: slot
            if name in (chosen or list(read)[:1])
            else replace(slot, preparation=replace(slot.preparation, mean=(), std=()))
            for name, slot in self.slots.items()
        }
