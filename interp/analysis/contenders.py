"""Runs several models over the same files, a sample at a time."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any, TypeAlias

from interp.analysis.running import ModelFile, display_name, open_source
from interp.analysis.schedules import InputFiles
from interp.errors import InputError
from interp.formats.loading import Source
from interp.graph import Model, Tensor
from interp.graph.interface import interface_of
from interp.interpreter import Interpreter
from interp.pipeline import Failure, Prediction, run_files
from interp.pipeline.reporting import GivenLabels
from interp.pipeline.sources import settled

Results: TypeAlias = Sequence[Prediction | Failure]  # One for each model.


@dataclass(frozen=True)
class Contender:
    name: str
    source: Source
    model: Model
    signature: str | None
    options: Mapping[str, Any]  # Those of `Interpreter`, and `operators` to register.

    @property
    def inputs(self) -> dict[str, Tensor]:
        interface = interface_of(self.model, self.signature)
        tensors = self.model.subgraphs[interface.subgraph].tensors
        return {name: tensors[index] for name, index in interface.inputs.items()}

    @property
    def outputs(self) -> list[str]:
        return list(interface_of(self.model, self.signature).outputs)

    def open(self) -> Interpreter:
        path, options = self.source.path, dict(self.options)
        operators = options.pop("operators", None) or {}
        interpreter = Interpreter(path, None if path else self.source.content, **options)
        for name, function in operators.items():
            interpreter.register_operator(name, function)
        return interpreter


def load_contenders(
    files: Sequence[ModelFile], signature: str | None, options: Mapping[str, Any]
) -> list[Contender]:
    sources = list(map(open_source, files))
    names = list(map(display_name, sources))
    if len(set(names)) < len(names):  # Such as v1/model.tflite and v2/model.tflite.
        spelled = zip(files, ("model", "other model"), strict=True)
        names = [name if isinstance(file, bytes) else os.fspath(file) for file, name in spelled]
    pairs = zip(names, sources, strict=True)
    return [Contender(name, source, source.parse(), signature, options) for name, source in pairs]


def as_list(data: Any) -> list[Any]:
    """A list or a tuple holds several files or arrays, and anything else is one."""
    return list(map(settled, data if isinstance(data, list | tuple) else [data]))


def counterparts(ours: Sequence[str], theirs: Sequence[str]) -> list[tuple[str | None, str | None]]:
    """Pairs equal names, and then the rest in order, since converting again often renames them."""
    spare = iter([name for name in theirs if name not in ours])
    pairs: list[tuple[str | None, str | None]]
    pairs = [(name, name if name in theirs else next(spare, None)) for name in ours]
    return pairs + [(None, name) for name in spare]


def side_by_side(
    contenders: Sequence[Contender],
    given: InputFiles,
    stream: bool | None,
    progress: Callable[[float], object] | None,
    labels: GivenLabels = None,
) -> Iterator[Results]:
    """Each model reads the files for itself, since their sizes and scales may differ."""
    given = replace(given, named={name: settled(source) for name, source in given.named.items()})
    arranged = (_arranged(contenders[0], contender, given) for contender in contenders)
    runs = [
        run_files(
            contender.open(),
            its.files,
            its.named,
            feed=its.feed,
            preparation=its.preparation,
            signature=contender.signature,
            labels=labels,
            stream=stream,
        )
        for contender, its in zip(contenders, arranged, strict=True)
    ]
    scales = {frozenset((t.dtype, t.scaling) for t in each.inputs.values()) for each in contenders}
    for results in zip_longest(*map(_one_by_one, runs, contenders)):
        if len({result and (result.sample,) for result in results}) > 1:
            errors = (r.error for r in results if isinstance(r, Failure) and r.sample is None)
            raise next(errors, InputError("the two models cut the data into different samples"))
        if len(scales) > 1 and not given.preparation.raw and any(map(_took_stored_values, results)):
            raise InputError(
                "the data is already quantised, so it stands for other numbers in each model; "
                "give the real values"
            )
        if progress:
            progress(results[0].progress)
        yield results


def _one_by_one(
    results: Iterator[Prediction | Failure], contender: Contender
) -> Iterator[Prediction | Failure]:
    """Takes batches apart, since one model may run together what another runs singly."""
    shape = next((tensor.shape for tensor in contender.inputs.values()), ())
    for result in results:
        if isinstance(result, Failure):
            yield result
            continue
        sizes = {output.values.shape[:1] for output in result.outputs.values()}
        count = max(shape[0] if len(shape) > 1 and sizes == {shape[:1]} else 1, result.batch)
        yield from (_item(result, k, count) for k in range(count)) if count > 1 else [result]


def _item(batch: Prediction, k: int, count: int) -> Prediction:
    def part(whole: Any) -> Any:
        return whole[len(whole) * k // count : len(whole) * (k + 1) // count]

    outputs = {
        name: replace(each, values=part(each.values), top=part(each.top), labels=part(each.labels))
        for name, each in batch.outputs.items()
    }
    sample, span = (batch.sample or 0) * count + k, batch.span and part(batch.span)
    return replace(batch, outputs=outputs, sample=sample, span=span, batch=1)


def _arranged(first: Contender, contender: Contender, given: InputFiles) -> InputFiles:
    """What was given for the first model's inputs, by the names and in the order of another's."""
    files, named, feed = given.files, given.named, given.feed
    renamed = dict(counterparts(list(first.inputs), list(contender.inputs)))
    interface = interface_of(first.model, first.signature)
    shared = {renamed[interface.input_named(name)] or name: v for name, v in named.items()}
    outputs = dict(counterparts(first.outputs, contender.outputs))
    fed = {outputs.get(k) or k: renamed[interface.input_named(v)] or v for k, v in feed.items()}
    free = [renamed[n] for n in first.inputs if renamed[n] not in (*shared, *fed.values())]
    order = [free.index(name) for name in contender.inputs if name in free]
    if order and len(order) == len(free) and len(files) % len(free) == 0:
        files = [files[start + k] for start in range(0, len(files), len(free)) for k in order]
    return replace(given, files=files, named=shared, feed=fed)


def _took_stored_values(result: Prediction | Failure) -> bool:
    notes = result.preparation if isinstance(result, Prediction) else ()
    return any("already quantised" in text for text in notes)
