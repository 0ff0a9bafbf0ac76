"""Matches files to a model's inputs, and reads them side by side."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from interp.errors import BrokenModelError, InputError, InterpError
from interp.formats.loading import load_model
from interp.formats.tflite.metadata import TensorMetadata, read_metadata, read_packed_file
from interp.graph import Array, Model
from interp.graph.interface import interface_of
from interp.interpreter.constructor import BackendChoice
from interp.pipeline import arrays, sound, tables
from interp.pipeline.folders import files_in
from interp.pipeline.front_end import FrontEnd
from interp.pipeline.independence import rows_are_independent
from interp.pipeline.input_values import Remarks, convert
from interp.pipeline.predictions import Failure
from interp.pipeline.readers import READERS, read_source
from interp.pipeline.reprs import some
from interp.pipeline.sentences import holds_sentences
from interp.pipeline.slots import Kind, Place, Preparation, Samples, Slot
from interp.pipeline.sources import is_one, is_path, name_of, naming, settled, suffix_of
from interp.pipeline.tokens import Role, Tokenizer
from interp.pipeline.vision.heads import SceneReader
from interp.plan.preparing import Settings

Job = Mapping[str, Any]  # A source for each input, by its name.

_BUNDLES = (".npz", ".json")  # Files that can hold several inputs, by name.
_TABLES, _SOUNDS = tables.SUFFIXES.split(), sound.SUFFIXES.split()
_RECORDINGS = (*_TABLES, *_SOUNDS, *_BUNDLES, ".npy")


@dataclass(frozen=True, eq=False)
class Sample:
    """One value for each input of a model, ready to run."""

    source: str  # The files that it came from.
    position: int | None  # Among their samples, from 0; None if they hold just one.
    first: bool  # Whether it is the first that could be read from them, where state starts afresh.
    place: Place
    inputs: dict[str, Array]  # By the input's name, in the type that the model stores.
    real: dict[str, Array]  # Before they were quantised, as a float model would take them.
    preparation: list[str]
    warnings: list[str]
    progress: float
    origins: Mapping[str, Samples]


class Feeder:
    """Turns files, folders and arrays into a model's inputs, a sample at a time.

    A feature model is run with the same `settings` and `engine` as the main one.
    """

    def __init__(
        self,
        model: Model,
        settings: Settings,
        engine: BackendChoice,
        signature: str | None,
        preparation: Preparation,
        stream: bool | None = None,
        seeking_events: bool = False,
    ) -> None:
        self.interface, limits = interface_of(model, signature), settings.limits
        self.subgraph = model.subgraphs[self.interface.subgraph]
        self.preparation, self._limits, self._archive = preparation, limits, model.archive
        self.warnings: list[str] = []
        self._damage = ""
        try:
            self.metadata = read_metadata(model) if self.interface.subgraph == 0 else {}
        except BrokenModelError as error:
            self.metadata, self._damage = {}, str(error)
            self.warnings.append(f"{error}, so it was not used")
        self.scenes = SceneReader(self.subgraph, self.interface, model.archive, limits)
        batched = rows_are_independent(self.subgraph)
        choices = preparation, limits, batched, bool(stream), self.scenes.fit
        tokenizer = cache(lambda described: Tokenizer(described, self.unpack))
        self.slots: dict[str, Slot] = {}
        for position, (name, index) in enumerate(self.interface.inputs.items()):
            metadata = self.metadata.get(index, TensorMetadata())
            role = Role.of(f"{metadata.name} {name}" if len(self.interface.inputs) > 1 else "")
            tokens = (tokenizer(metadata.tokenizer), role) if metadata.tokenizer else None
            self.slots[name] = Slot(
                name, position, self.subgraph.tensors[index], metadata, *choices, tokens
            )
        # A model that remembers what it has heard must hear each frame once.
        has_variables = any(tensor.is_variable for tensor in model.tensors)
        remembers = has_variables or any(graph.variable_handles for graph in model.subgraphs)
        self._overlapping = seeking_events and not remembers
        features = preparation.features
        self._front = FrontEnd(load_model(features), settings, engine) if features else None

    def unpack(self, name: str) -> bytes:
        """A file that is packed in the model."""
        return read_packed_file(self._archive, name, self._limits)

    def samples(
        self, files: Any, named: Mapping[str, Any], optional: Collection[str] = ()
    ) -> Iterator[Sample | Failure]:
        """Files do not fill the `optional` inputs, which samples lack unless they are named."""
        sources = self._expanded([files] if is_one(files) else files)
        shared = {self.interface.input_named(name): settled(item) for name, item in named.items()}
        if len(shared) < len(named):
            raise InputError(f"two of {list(named)} name the same input")
        self._refuse_idle_options([*sources, *shared.values()])
        given = {self.interface.inputs[name]: value for name, value in shared.items()}
        if rate := sound.rate_in_graph(self.subgraph, given):
            for name, slot in self.slots.items():
                self.slots[name] = replace(slot, metadata=replace(slot.metadata, sample_rate=rate))
        free = [name for name in self.slots if name not in shared and name not in optional]
        jobs = [{**shared, **job} for job in self._jobs(sources, free)]
        return (
            sample
            for done, job in enumerate(jobs)
            for sample in self._of(job, optional, done, len(jobs))
        )

    def _expanded(self, sources: Sequence[Any]) -> list[Any]:
        """Each folder gives way to its files."""
        expanded = []
        for source in sources:
            inside: list[str] = []
            if is_path(source) and os.path.isdir(source):
                with naming(source):
                    inside, others = files_in(os.fspath(source), READERS)
                if inside and others:
                    shown = some(others, 3)
                    self.warnings.append(f"passed over {len(others)} other file(s): {shown}")
            expanded += inside or [settled(source)]
        return expanded

    def _refuse_idle_options(self, sources: Sequence[Any]) -> None:
        preparation = self.preparation
        kinds = {".npy" if isinstance(s, np.ndarray | list) else suffix_of(s) for s in sources}
        timed = _RECORDINGS if preparation.hop or preparation.features else _TABLES + _SOUNDS
        for option, served, what in (
            ("columns", _TABLES, "tables"),
            ("decimal", _TABLES, "tables"),
            ("rate", timed, "sound and tables"),
            ("hop", _RECORDINGS, "sound, tables and arrays of rows"),
        ):
            if getattr(preparation, option) and kinds.isdisjoint(served):
                raise InputError(f"--{option} applies to {what}, and no input is one")

    def _jobs(self, files: Sequence[Any], free: list[str]) -> list[Job]:
        """The files fill the free inputs in turn, unless each file fills them all."""
        if not free and not files:
            return [{}]
        if files and len(free) > 1 and self._hold_all_inputs(files, free):
            return [dict.fromkeys(free, file) for file in files]
        if not free or not files or len(files) % len(free):
            wanted = ", ".join(f"{name!r} {list(self.slots[name].tensor.shape)}" for name in free)
            raise InputError(
                f"the inputs to fill are {wanted or 'none'}, but the number of files is "
                f"{len(files)}; give a file for each in order, NAME=FILE or NAME=NUMBER, "
                "or a .npz that has them all by name"
            )
        stems = [Path(name_of(file)).stem for file in files[: len(free)]]
        if stems != free and sorted(stems) == sorted(free):
            raise InputError(f"the inputs are in the order {free}, unlike the files; use NAME=FILE")
        starts = range(0, len(files), len(free))
        return [dict(zip(free, files[k : k + len(free)], strict=True)) for k in starts]

    def _hold_all_inputs(self, files: Sequence[Any], free: Sequence[str]) -> bool:
        if all(self.slots[name].tokens for name in free) and any(
            holds_sentences(file, self.slots[free[0]]) for file in files
        ):
            return True
        for file in files:  # The first that can be read decides. The others fail in their turn.
            if suffix_of(file) in _BUNDLES:
                with suppress(InterpError, OSError):
                    return len(arrays.names_in(Path(file), suffix_of(file) == ".json")) > 1
            elif suffix_of(file) in ("", *READERS):
                return False
        return True

    def _of(
        self, job: Job, optional: Collection[str], done: int, total: int
    ) -> Iterator[Sample | Failure]:
        source = " ".join(filter(None, dict.fromkeys(map(name_of, job.values()))))
        try:
            slots = {name: slot for name, slot in self.slots.items() if name in job}
            recordings = (n for n in slots if not isinstance(job[n], int | float))
            main = next((name for name in recordings if name not in optional), None)
            read = {name: self._read(job[name], slots[name], name == main) for name in slots}
            counts = {name: samples.count for name, samples in read.items()}
            if len(set(counts.values()) - {1}) > 1:
                raise InputError(f"{source}: the inputs' sample counts differ: {counts}")
            slots, first = _normalising(slots, read, optional), True
            nothing = Samples(Kind.TENSOR, 1, iter(()))
            leading = max(read.values(), key=lambda s: (s.count, s.window or 0), default=nothing)
            count = leading.count
            both = zip(_side_by_side(job, read, count), leading.places(), strict=True)
            for index, (parts, place) in enumerate(both):
                position = index if count > 1 else None
                progress = (done + (index + 1) / count) / total
                notes, warnings, inputs, real = [], list(self.warnings), {}, {}
                try:
                    for name, array in parts.items():
                        own = Remarks(list(read[name].notes), warnings)
                        warnings += [text for text in read[name].warnings if text not in warnings]
                        with naming(job[name]):
                            inputs[name], real[name] = convert(array, read[name], slots[name], own)
                        notes += [f"{name}: {', '.join(own.notes)}"] * bool(own.notes)
                except InterpError as error:
                    yield Failure(source, position, error, progress)
                    continue
                yield Sample(
                    source, position, first, place, inputs, real, notes, warnings, progress, read
                )
                first = False
        except InterpError as error:
            yield Failure(source, None, error, (done + 1) / total)

    def _read(self, source: Any, slot: Slot, is_main: bool) -> Samples:
        """The feature model serves the first input that is given a recording."""
        with naming(source):
            if self._front and is_main:
                return self._front.read(source, slot, self._overlapping)
            samples, given = read_source(source, slot), self.preparation
            is_prepared = samples.kind is Kind.TENSOR or given.mean or given.std or given.raw
            if self._damage and not is_prepared:
                raise InputError(
                    f"{self._damage}; say how to scale the input with --mean and --std"
                )
            return samples


def _normalising(
    slots: Mapping[str, Slot], read: Mapping[str, Samples], optional: Collection[str]
) -> dict[str, Slot]:
    """A given mean and std are for the pictures, sound and tables, or else the first input."""
    chosen = [name for name, samples in read.items() if samples.kind is not Kind.TENSOR]
    chosen = chosen or [name for name in read if name not in optional][:1]
    return {
        name: slot
        if name in chosen
        else replace(slot, preparation=replace(slot.preparation, mean=(), std=()))
        for name, slot in slots.items()
    }


def _side_by_side(job: Job, read: Mapping[str, Samples], count: int) -> Iterator[dict[str, Array]]:
    """Stacks go side by side, and a file of one sample goes with each of theirs."""
    latest: dict[str, Array] = {}
    for position in range(count):
        for name, samples in read.items():
            if position < samples.count:
                with naming(job[name]):
                    if (array := next(samples.arrays, None)) is None:
                        raise InputError("it ends sooner than it says; it was cut short")
                latest[name] = array
        yield latest
