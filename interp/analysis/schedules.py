"""What an analysis feeds a model: the user's files or arrays, or else seeded values."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice, repeat
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from interp.analysis.running import Steps
from interp.analysis.subject import Subject
from interp.errors import InputError
from interp.graph import Array, DType
from interp.pipeline import Failure, Preparation
from interp.pipeline.feedback import Feedback
from interp.pipeline.feeding import Feeder, Sample
from interp.pipeline.samples import sample_inputs
from interp.runtime.arguments import checked_value


@dataclass(frozen=True)
class InputFiles:
    """Inputs as `run_files` takes them. `watch` is told of each sample as it is read."""

    files: Any = ()
    named: Mapping[str, Any] = field(default_factory=dict)
    preparation: Preparation = field(default_factory=Preparation)
    feed: Mapping[str, str] = field(default_factory=dict)
    watch: Callable[[Sample], object] | None = None


# Else a path or several; an array; a list with an array for each input; or one for each step.
Inputs: TypeAlias = InputFiles | str | os.PathLike[str] | Array | Sequence[Any]
Runs: TypeAlias = Iterable[Steps]  # Each starts from a fresh state. They can be gone through again.

_DEFAULT_SAMPLES = 3
_STEPS_WITH_STATE = 3


class Feed(NamedTuple):
    """The inputs of one invoke."""

    stored: list[Array]
    real: list[Array]  # Before they were quantised.
    is_first: bool  # Of its file, so that the state starts afresh.


@dataclass(frozen=True)
class SeededRuns:
    """Made again each time that they are needed, since a language model's inputs are large."""

    subject: Subject
    seeds: range
    steps: int

    def __iter__(self) -> Iterator[Steps]:
        model, limits = self.subject.model, self.subject.limits
        subgraph = self.subject.interface.subgraph
        for seed in self.seeds:
            yield [
                sample_inputs(model, (seed, step), subgraph, limits=limits)
                for step in range(self.steps)
            ]


def seeded_runs(
    subject: Subject, keeps_state: bool, samples: int | None, steps: int | None, seed: int | None
) -> SeededRuns:
    _require_counts(samples=samples, steps=steps)
    if (seed := seed or 0) < 0:
        raise InputError(f"seed is {seed}, but must be at least 0")
    count = steps or (_STEPS_WITH_STATE if keeps_state else 1)
    return SeededRuns(subject, range(seed, seed + (samples or _DEFAULT_SAMPLES)), count)


def refuse_unused(because: str, **options: object) -> None:
    """An option that would be ignored misleads the user about what was checked."""
    if given := [f"--{k.replace('_', '-')}" for k, value in options.items() if value is not None]:
        verb = "does" if len(given) == 1 else "do"
        raise InputError(f"{' and '.join(given)} {verb} not apply {because}")


def refuse_preparing(preparation: Preparation, feed: Mapping[str, str] | None) -> None:
    """For random inputs, which are not read from anything."""
    chosen = {k: v for k, v in vars(preparation).items() if v != getattr(Preparation(), k)}
    refuse_unused("without input files", feed=feed or None, **chosen)


def _require_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise InputError(f"{name} is {count}, but must be at least 1")


def each_feed(
    subject: Subject, inputs: Inputs, steps: int | None, takes_real: bool = False
) -> Iterator[Feed]:
    """The first `steps` samples, or one sample that many times.

    With `takes_real`, floats for a quantised input are quantised, as those in a file are.
    """
    _require_counts(steps=steps)
    count = 0
    for count, feed in enumerate(islice(_feeds(subject, inputs, takes_real), steps), 1):
        yield feed._replace(is_first=count == 1 or (feed.is_first and not subject.stream))
    if steps and count == 1:
        yield from repeat(feed._replace(is_first=False), steps - 1)
    elif count < (steps or 1):
        raise InputError(f"{steps or 1} step(s) are needed, but the inputs make only {count}")


def given_feeds(subject: Subject, inputs: Inputs, steps: int | None) -> list[Feed]:
    """Those of `each_feed`, all at once."""
    feeds, size = [], 0
    for feed in each_feed(subject, inputs, steps):
        size += sum(value.nbytes for value in feed.stored)
        subject.limits.check("memory", size, "the size of the inputs")
        feeds.append(feed._replace(real=[]))
    return feeds


def _feeds(subject: Subject, inputs: Inputs, takes_real: bool) -> Iterator[Feed]:
    if isinstance(inputs, InputFiles):
        yield from _from_files(subject, inputs)
        return
    tensors = [subject.graph.tensors[index] for index in subject.graph.inputs]
    items = [inputs] if isinstance(inputs, str | os.PathLike | np.ndarray) else list(inputs)
    first = items[0] if items else None
    takes_text = any(tensor.dtype is DType.STRING for tensor in tensors)
    if isinstance(first, os.PathLike) or (isinstance(first, str) and not takes_text):
        yield from _from_files(subject, InputFiles(items))
        return
    steps: list[Any] = items if isinstance(first, list | tuple) else [items]
    for step, values in enumerate(steps):
        if len(values) != len(tensors):
            raise InputError(f"the model takes {len(tensors)} inputs, not {len(values)}")
        pairs = list(zip(tensors, values, strict=True))
        if takes_real and any(
            tensor.dtype.numpy.kind in "iu" and np.asarray(value).dtype.kind == "f"
            for tensor, value in pairs
        ):
            feeds = _from_files(subject, InputFiles(list(map(np.asarray, values))))
            yield from (feed._replace(is_first=feed.is_first and not step) for feed in feeds)
        else:
            stored = [checked_value(tensor, value, True) for tensor, value in pairs]
            real = [t.dequantize(value) for t, value in zip(tensors, stored, strict=True)]
            yield Feed(stored, real, not step)


def _from_files(subject: Subject, given: InputFiles) -> Iterator[Feed]:
    """What is fed back comes from a run of our own, so that both sides get the same."""
    ports, tensors = subject.interface, subject.graph.tensors
    if subject.stream is False:
        refuse_unused("with --no-stream, since it carries state", feed=given.feed or None)
    feeder = Feeder(
        subject.model,
        subject.settings,
        subject.engine,
        subject.signature,
        given.preparation,
        subject.stream,
    )
    feedback = Feedback(feeder, given.feed)
    invoke = subject.with_engine("numpy", 1).on_backend() if given.feed else None
    for sample in feeder.samples(given.files, given.named, feedback.sources):
        if isinstance(sample, Failure):
            raise sample.error
        if given.watch:
            given.watch(sample)
        if is_first := sample.first and not subject.stream:
            feedback.forget()
        values = feedback.filled(sample.inputs)
        real = sample.real | {
            n: tensors[ports.inputs[n]].dequantize(values[n]) for n in feedback.sources
        }
        feed = Feed([values[n] for n in ports.inputs], [real[n] for n in ports.inputs], is_first)
        yield feed
        if invoke:
            outputs = invoke(feed.stored, is_first)
            feedback.remember({name: outputs[index] for name, index in ports.outputs.items()})


def given_or_seeded(
    subject: Subject,
    inputs: Inputs | None,
    seed: int | None,
    steps: int | None = 1,
    keeps_state: bool = False,
    samples: int | None = 1,
) -> Runs:
    """The runs that the inputs make, or else so many seeded `samples`."""
    if inputs is None:
        return seeded_runs(subject, keeps_state, samples, steps, seed)
    refuse_unused("when inputs are given", seed=seed)
    runs: list[Steps] = []
    for feed in given_feeds(subject, inputs, steps):
        runs += [[]] if feed.is_first else []
        runs[-1].append(feed.stored)
    return runs
