"""Prints the results of `interp run` as they come, as text or as one JSON document."""

import json
import sys
from collections import Counter
from dataclasses import replace

import click
import numpy as np

from interp.cli.output import (
    describe_error,
    discard_further_output,
    is_closed_pipe,
    jsonable,
    printable,
)
from interp.cli.remarks import RemarkPrinter
from interp.cli.scene_lines import scene_json, scene_lines
from interp.errors import InputError
from interp.graph import Array
from interp.pipeline import Choice, Event, Failure, Output, Prediction
from interp.pipeline.events import EventFinder, classes_over
from interp.pipeline.reprs import some
from interp.pipeline.vision.scenes import title_of

_VALUES_SHOWN, _CLASSES_SHOWN, _CAPTION_SHOWN = 10, 10, 40


class _Report:
    """With `outlives_reader`, a closed pipe ends the printing but not the run."""

    def __init__(self, threshold: float | None, outlives_reader: bool) -> None:
        self._threshold, self._outlives_reader = threshold, outlives_reader
        self._finder = EventFinder(threshold or 0)
        self.failures = self.samples = 0

    def _print(self, line: str, to_error: bool = False) -> None:
        # Naming the stream each time lets a progress bar stand in for it.
        stream = sys.stderr if to_error else sys.stdout
        try:
            click.echo(line, file=stream)
        except OSError as error:
            if not (self._outlives_reader and is_closed_pipe(error)):
                raise
            discard_further_output(stream)

    def note(self, message: str) -> None:
        self._print(printable(message), to_error=True)

    def add(self, result: Prediction | Failure) -> None:
        if isinstance(result, Failure):
            self.failures += 1
            sample = "" if result.sample is None else f"sample {result.sample}: "
            self._print(f"Error: {sample}{describe_error(result.error)}", to_error=True)
        else:
            self.samples += result.batch

    def _only_events(self, result: Prediction | Failure) -> bool:
        """A detector has applied the threshold to its objects already."""
        if self._threshold is None or (isinstance(result, Prediction) and result.scene):
            return False
        if isinstance(result, Prediction) and not any(
            o.has_scores for o in result.outputs.values()
        ):
            raise InputError("--threshold needs an output with one score for each class")
        return True


class TextReport(_Report):
    def __init__(self, top: int | None, threshold: float | None, outlives_reader: bool) -> None:
        super().__init__(threshold, outlives_reader)
        self._top, self._several, self._events = top or 1, False, -1
        self._remarks = RemarkPrinter(self.note)
        self._tally: Counter[str] = Counter()

    def add(self, result: Prediction | Failure) -> None:
        super().add(result)
        self._several |= result.progress < 1
        if isinstance(result, Prediction):
            self._remarks.add(result.preparation, result.warnings)
        if self._only_events(result):
            self._events = max(self._events, -isinstance(result, Failure))
            self._print_events(self._finder.add(result))
        elif isinstance(result, Prediction):
            self._several |= result.batch > 1
            self._count(result)
            lines = self._brief(result) if self._several else _in_full(result)
            self._print("\n".join(map(printable, lines)))

    def _brief(self, result: Prediction) -> list[str]:
        if result.scene:
            return [_heading(result), *(f"  {line}" for line in _in_full(result))]
        lines = []
        for item in range(result.batch):
            parts = {n: self._gist(o, item, result.batch) for n, o in result.answers.items()}
            named = (f"{name}: " * (len(parts) > 1) + gist for name, gist in parts.items())
            place = replace(result, sample=(result.sample or 0) * result.batch + item)
            lines.append(f"{_heading(place if result.batch > 1 else result)}  {' | '.join(named)}")
        return lines

    def _gist(self, output: Output, item: int, batch: int) -> str:
        if len(output.top) == batch:
            return "top class: " + "; then ".join(map(_choice, output.top[item][: self._top]))
        if output.top:
            return "top classes: " + "; ".join(_choice(row[0]) for row in output.top)
        each = len(output.labels) // batch
        labels = _labels(output.labels[item * each : (item + 1) * each])
        return _summary(output.values[item] if batch > 1 else output.values) + f", {labels}" * bool(
            each
        )

    def _count(self, result: Prediction) -> None:
        ranked = next((output.top for output in result.outputs.values() if output.top), [])
        best = [row[0] for row in ranked]
        self._tally.update(map(title_of, result.scene.detections or () if result.scene else best))

    def _print_events(self, events: list[Event]) -> None:
        for event in events:
            self._events += 1
            self._tally[title_of(event)] += 1
            self._print(printable(_event_line(event)))

    def finish(self, partial: bool) -> None:
        self._print_events(self._finder.finish())
        if withheld := self._remarks.withheld_warnings:
            self.note(f"warning: {withheld} more like those above; --json lists them all")
        if not (self._several or self._events >= 0) or not self.samples:
            return
        summary = _counted(self.samples, "sample")
        if self._events >= 0:
            summary = f"{_counted(self._events, 'event')} in {summary}"
        counts = [f"{name} ({count})" for name, count in self._tally.most_common()]
        summary += f": {some(counts, _CLASSES_SHOWN)}" * bool(counts)
        summary += f"; {self.failures} refused" * bool(self.failures) + " (partial)" * partial
        self._print(printable(summary))


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _caption(text: str | None) -> str:
    if not text:
        return ""
    return f' "{text[:_CAPTION_SHOWN]}{"..." * (len(text) > _CAPTION_SHOWN)}"'


def _heading(result: Prediction) -> str:
    heading = result.source
    if result.sample is not None:
        heading += f" [{result.sample}]"
        if result.start_seconds is not None:
            heading += f" at {result.start_seconds:.2f} s"
        elif result.continues and result.span:
            heading += f" rows {result.span.start + 1}-{result.span.stop}"
    return (heading + _caption(result.caption)).lstrip()


def _event_line(event: Event) -> str:
    first, last = event.samples[0], event.samples[-1]
    where, peak = f"[{first}]" if first == last else f"[{first}-{last}]", ""
    if event.start_seconds is not None:
        where = f"{event.start_seconds:.2f}-{event.end_seconds:.2f} s"
        peak = f", highest at {event.peak_seconds:.2f} s" * (first != last)
    elif event.span and len(event.span) > 1:
        where = f"rows {event.span.start + 1}-{event.span.stop}"
    found = _choice(Choice(event.index, event.label, event.score))
    found = found if event.label else f"class {found}"
    return f"{event.source} {where}{_caption(event.caption)}  {found}{peak}"


def _in_full(result: Prediction) -> list[str]:
    scene = result.scene
    lines = scene_lines(scene) if scene else []
    for name, output in result.outputs.items():
        lines += [] if scene and name in scene.outputs else _describe(name, output)
    return lines


def _labels(labels: list[str | None]) -> str:
    names = [label or "?" for label in labels]
    return f"labels: {', '.join(dict.fromkeys(names) if len(names) > _VALUES_SHOWN else names)}"


def _describe(name: str, output: Output) -> list[str]:
    values = output.values
    kind = "string" if values.dtype.hasobject else values.dtype.name
    heading = f"{name}: {kind}{list(values.shape)}" + ", dequantised" * output.dequantized
    if len(output.top) == 1:
        best, *others = output.top[0]
        lines = [f"top class: {_choice(best)}"]
        lines += [f"then: {'; '.join(map(_choice, others))}"] * bool(others)
    elif output.top:
        lines = [f"[{k}] top class: {_choice(row[0])}" for k, row in enumerate(output.top)]
    else:
        lines = [_summary(values)]
    if output.labels:
        lines.append(_labels(output.labels))
    return [heading, *(f"  {line}" for line in lines)]


def _choice(choice: Choice) -> str:
    if choice.label is None:
        return f"{choice.index} (score {choice.score:.4g})"
    known_as = f"{choice.identifier}, " if choice.identifier else ""
    return f"{choice.label} ({known_as}class {choice.index}, score {choice.score:.4g})"


def _summary(values: Array) -> str:
    if not values.size:
        return "empty"
    first = values.flat[:_VALUES_SHOWN].tolist()
    shown = " ".join(f"{v:.6g}" if isinstance(v, float | complex) else _literal(v) for v in first)
    if values.size <= _VALUES_SHOWN:
        return shown
    if values.dtype.kind not in "biuf":
        return f"{shown} ..."
    finite = np.where(np.isfinite(values), values.astype(np.float64), np.nan)
    faulty = int(np.isnan(finite).sum())
    if faulty == values.size:
        return f"{shown} ... all NaN or infinite"
    peak = [int(k) for k in np.unravel_index(np.nanargmax(finite), values.shape)]
    return (
        f"min {np.nanmin(finite):.6g}, mean {np.nanmean(finite):.6g}, "
        f"max {np.nanmax(finite):.6g} at {peak}" + f", {faulty} NaN or infinite" * bool(faulty)
    )


def _literal(value: object) -> str:
    return repr(jsonable(value)) if isinstance(value, bytes) else str(value)


class JsonReport(_Report):
    """Follows schema/run.schema.json. Each result is printed on a line of its own."""

    def __init__(
        self, model: str, seed: int | None, threshold: float | None, outlives_reader: bool
    ) -> None:
        super().__init__(threshold, outlives_reader)
        self._opening = f'{{"model": {json.dumps(model)}, "seed": {json.dumps(seed)}, "results": ['
        self._separator = ""
        self._events: list[Event] = []

    def add(self, result: Prediction | Failure) -> None:
        super().add(result)
        if self._only_events(result):
            self._events += self._finder.add(result)
            if isinstance(result, Prediction) and not classes_over(result, self._threshold or 0):
                return
        entry: dict[str, object] = {"source": result.source, "sample": result.sample}
        if isinstance(result, Failure):
            entry["error"] = str(result.error)
        else:
            entry |= {
                "start_seconds": result.start_seconds,
                "span": result.span,
                "caption": result.caption,
                "preparation": result.preparation,
                "warnings": result.warnings,
                **scene_json(result.scene),
                "outputs": {name: _as_json(output) for name, output in result.outputs.items()},
            }
        if not self._separator:
            self._print(self._opening)
        self._print(self._separator + json.dumps(jsonable(entry), allow_nan=False))
        self._separator = ","

    def finish(self, partial: bool) -> None:
        if not self._separator:
            self._print(self._opening)
        ending: dict[str, object] = {"partial": partial}
        if self._threshold is not None:
            ending["events"] = self._events + self._finder.finish()
        self._print("], " + json.dumps(jsonable(ending), allow_nan=False)[1:])


def _choice_json(choice: Choice) -> dict[str, object]:
    entry: dict[str, object] = {"index": choice.index, "label": choice.label, "score": choice.score}
    return entry | {"identifier": choice.identifier} if choice.identifier else entry


def _as_json(output: Output) -> dict[str, object]:
    values = output.values
    return {
        "dtype": "string" if values.dtype.hasobject else values.dtype.name,
        "shape": values.shape,
        "dequantized": output.dequantized,
        "top": [list(map(_choice_json, row)) for row in output.top],
        "labels": output.labels,
        "values": values,
    }
