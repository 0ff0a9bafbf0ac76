"""Runs an interpreter over files, a sample at a time."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from interp.errors import InputError, InterpError, error_context
from interp.graph import Array
from interp.interpreter import Interpreter
from interp.pipeline.feedback import Feedback
from interp.pipeline.feeding import Feeder, Sample
from interp.pipeline.plausibility import require_numbers
from interp.pipeline.predictions import Failure, Prediction
from interp.pipeline.reporting import GivenLabels, OutputReader
from interp.pipeline.slots import Preparation
from interp.runtime.session import Session


def run_files(
    interpreter: Interpreter,
    files: Any = (),
    named: Mapping[str, Any] | None = None,
    *,
    preparation: Preparation | None = None,
    signature: str | None = None,
    labels: GivenLabels = None,
    locale: str | None = None,
    top: int | None = None,
    stream: bool | None = None,
    threshold: float | None = None,
    feed: Mapping[str, str] | None = None,
) -> Iterator[Prediction | Failure]:
    """Give a result for each sample in `files` as it is ready.

    They are paths, folders, open files, PIL images or arrays, and fill in turn the inputs that
    `named` and `feed` do not. State that the model keeps on purpose carries through one file;
    `stream`, by default the interpreter's, carries all state through all files, or none.
    What would spoil every file is raised, not yielded.
    """
    session = interpreter.session
    stream = interpreter.stream if stream is None else stream
    if feed and stream is False:
        raise InputError("--feed carries state from sample to sample, which --no-stream forbids")
    seeking_events = threshold is not None and not feed
    choices = signature, preparation or Preparation(), stream, seeking_events
    feeder = Feeder(session.model, session.program.settings, interpreter.engine, *choices)
    reader = OutputReader(feeder, labels, locale, top, threshold)
    feedback = Feedback(feeder, feed or {})
    session.executor.prepared(feeder.interface.subgraph)
    run = _Run(session, feeder, reader, feedback, stream)
    return map(run.result, feeder.samples(files, named or {}, feedback.sources))


@dataclass
class _Run:
    session: Session
    feeder: Feeder
    reader: OutputReader
    feedback: Feedback
    stream: bool | None
    afresh: bool = False  # Whether no sample of the present file has run yet.

    def result(self, sample: Sample | Failure) -> Prediction | Failure:
        if isinstance(sample, Failure):
            return sample
        self.afresh |= sample.first and not self.stream
        try:
            with error_context(sample.source):
                stored = self._invoke(sample.inputs)
        except InterpError as error:
            return Failure(sample.source, sample.position, error, sample.progress)
        outputs, scene = self.reader.read(sample, stored)
        for name in self.feedback.sources.values():
            outputs[name] = replace(outputs[name], is_state=True)
        place = replace(sample.place, continues=True) if self.feedback.sources else sample.place
        return Prediction(
            source=sample.source,
            sample=sample.position,
            preparation=sample.preparation + self.reader.notes,
            warnings=sample.warnings,
            outputs=outputs,
            progress=sample.progress,
            scene=scene,
            batch=self._batch(sample.inputs, stored),
            **vars(place),
        )

    def _invoke(self, values: Mapping[str, Array]) -> dict[str, Array]:
        for name, value in () if self.feeder.preparation.raw else values.items():
            require_numbers(name, value, ", or pass --raw to run it as it is")
        if self.afresh:
            self.feedback.forget()
        ports, stream = self.feeder.interface, False if self.afresh else self.stream
        inputs = {ports.inputs[name]: value for name, value in self.feedback.filled(values).items()}
        bindings = self.session.bindings[ports.subgraph]
        stored = self.session.run(bindings, inputs, ports.outputs, stream)
        self.afresh = False
        self.feedback.remember(stored)
        return stored

    def _batch(self, inputs: Mapping[str, Array], outputs: Mapping[str, Array]) -> int:
        """The size of an open first axis, if the first input and every output share it."""
        slot = next(iter(self.feeder.slots.values()), None)
        if slot is None or slot.wanted[:1] != (-1,) or slot.name not in inputs:
            return 1
        if len(slot.wanted) == 1 and not inputs[slot.name].dtype.hasobject:
            return 1  # A waveform.
        sizes = {values.shape[:1] for values in (inputs[slot.name], *outputs.values())}
        return max((*sizes.pop(), 1)) if len(sizes) == 1 else 1
