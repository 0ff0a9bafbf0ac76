"""Runs an interpreter over files, a sample at a time."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from interp.errors import BrokenModelError, InterpError
from interp.formats.tflite.metadata import read_packed_file
from interp.graph import Array
from interp.interpreter import Interpreter
from interp.pipeline.feeding import Feeder, Sample
from interp.pipeline.predictions import (
    Failure,
    Labels,
    Output,
    Prediction,
    assign_labels,
    describe_output,
)
from interp.pipeline.slots import Preparation
from interp.pipeline.text import parse_labels
from interp.pipeline.values import dequantised
from interp.pipeline.vision.scenes import Scene


def run_files(
    interpreter: Interpreter,
    files: Sequence[Any] = (),
    named: Mapping[str, Any] | None = None,
    *,
    preparation: Preparation | None = None,
    signature: str | None = None,
    labels: str | os.PathLike[str] | Sequence[str] | None = None,
    top: int | None = None,
    stream: bool | None = None,
    threshold: float | None = None,
) -> Iterator[Prediction | Failure]:
    """Give a result for each sample in `files`, which are paths or arrays, as it is ready.

    The files fill, in turn, the inputs that `named` does not. The model's state is reset before
    each sample, unless `stream` is set. What would spoil every file is raised, not yielded.
    """
    run = _Run(interpreter, preparation or Preparation(), signature, labels, top, stream, threshold)
    return map(run.result, run.feeder.samples(files, named or {}))


class _Run:
    def __init__(
        self,
        interpreter: Interpreter,
        preparation: Preparation,
        signature: str | None,
        labels: str | os.PathLike[str] | Sequence[str] | None,
        top: int | None,
        stream: bool | None,
        threshold: float | None,
    ) -> None:
        self.threshold = threshold
        self.interpreter, self.session = interpreter, interpreter._session
        self.top, self.stream, self.raw = top, stream, preparation.raw
        limits = self.session.options.limits
        self.feeder = Feeder(
            self.session.model, signature, preparation, limits, stream, self.session.model.archive
        )
        self.interface = self.feeder.interface
        self.entry = self.session.entries[self.interface.subgraph]
        self.session.executor.program(self.interface.subgraph)
        self.given_labels = (
            _read_labels(labels) if isinstance(labels, str | os.PathLike) else labels
        )
        self.labels = self._packed_labels() if labels is None else None

    def _packed_labels(self) -> dict[str, Labels]:
        def check_size(size: int) -> None:
            self.session.options.limits.check("metadata", size, "the size of the model's labels")

        if self.feeder.scenes.packed_names:
            return dict.fromkeys(self.interface.outputs, Labels(self.feeder.scenes.packed_names))
        labels = {}
        for name, index in self.interface.outputs.items():
            if (metadata := self.feeder.metadata.get(index)) and metadata.label_file:
                content = self.session.model.archive
                try:
                    packed = read_packed_file(content, metadata.label_file, check_size)
                except BrokenModelError as error:
                    self.feeder.warnings.append(f"{error}, so the classes have no names")
                else:
                    names = parse_labels(packed.decode(errors="replace").encode())
                    labels[name] = Labels(names, metadata.labels_are_values)
        return labels

    def result(self, sample: Sample | Failure) -> Prediction | Failure:
        if isinstance(sample, Failure):
            return sample
        try:
            stored = self._invoke(sample.inputs, sample.source)
        except InterpError as error:
            return Failure(sample.source, sample.position, error, sample.progress)
        scene = self._scene(sample, stored)
        return Prediction(
            sample.source,
            sample.position,
            sample.start_seconds,
            sample.preparation,
            sample.warnings,
            self._described(stored, scene),
            sample.progress,
            sample.span,
            scene,
        )

    def _scene(self, sample: Sample, stored: Mapping[str, Array]) -> Scene | None:
        tensors = self.feeder.subgraph.tensors
        real = {
            name: dequantised(stored[name], tensors[i])
            for name, i in self.interface.outputs.items()
        }
        framings = {name: read.framing for name, read in sample.origins.items() if read.framing}
        packed = (labels.names for labels in (self.labels or {}).values())
        names = self.given_labels or next(packed, ())
        return self.feeder.scenes.read(sample.inputs, framings, real, names, self.threshold)

    def _invoke(self, values: Mapping[str, Array], source: str) -> dict[str, Array]:
        inputs = {self.interface.inputs[name]: value for name, value in values.items()}
        with self.session.lock:
            if not self.stream:
                self.interpreter.reset_state()
            elif any(self.entry.input_shapes[i] != value.shape for i, value in inputs.items()):
                # A resize would clear the state, but spares one that was just restored.
                self.interpreter.set_state(self.interpreter.get_state())
            try:
                return self.session.run(self.entry, inputs, self.interface.outputs)
            except InterpError as error:
                if source:
                    error.add_context(source)
                raise

    def _described(self, stored: Mapping[str, Array], scene: Scene | None) -> dict[str, Output]:
        if self.labels is None:
            numbered = [name for name in stored if self._holds_class_numbers(name)]
            if scene:
                self.labels = dict.fromkeys(numbered, Labels(scene.names, for_values=True))
            else:
                self.labels = assign_labels(self.given_labels or (), stored, numbered)
        tensors = self.entry.subgraph.tensors
        return {
            name: describe_output(
                stored[name], tensors[i], self.labels.get(name), self.top, self.raw
            )
            for name, i in self.interface.outputs.items()
        }

    def _holds_class_numbers(self, name: str) -> bool:
        index, graph = self.interface.outputs[name], self.entry.subgraph
        tensor, metadata = graph.tensors[index], self.feeder.metadata.get(index)
        detected = (n.outputs[1:2] for n in graph.nodes if n.op == "TFLite_Detection_PostProcess")
        return (
            (metadata is not None and metadata.labels_are_values)
            or (tensor.dtype.numpy.kind in "iu" and not tensor.quantization)
            or (index,) in detected
        )


def _read_labels(path: str | os.PathLike[str]) -> list[str]:
    try:
        return parse_labels(Path(path).read_bytes())
    except InterpError as error:
        error.add_context(os.fspath(path))
        raise
