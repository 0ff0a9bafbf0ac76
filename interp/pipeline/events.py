"""Turns the scores of successive windows into events."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from interp.pipeline.predictions import Choice, Failure, Prediction

# The classes that keyword models have for when nothing is said.
_NOTHING = re.compile(r"(\d+ )?_*(silence|unknown|background([ _]noise)?|none)_*", re.IGNORECASE)


@dataclass(frozen=True)
class Event:
    """A class that stayed at or over the threshold through successive windows of one file."""

    source: str
    output: str
    index: int
    label: str | None
    score: float
    """The highest that it reached."""

    samples: range
    span: range | None
    """The rows or the sound's samples that those windows cover, from 0."""

    start_seconds: float | None
    end_seconds: float | None
    peak_seconds: float | None
    """Where the window with the highest score begins."""

    caption: str | None
    """The time in the table's first row of it, or the sentence."""


def classes_over(prediction: Prediction, threshold: float) -> list[tuple[str, int, Choice]]:
    """Each output's name, place in the batch and class, for the scores that reach the threshold."""
    named = {name: output for name, output in prediction.answers.items() if output.classes}
    return [
        (name, item, choice)
        for name, output in (named or prediction.answers).items()
        for item, choice in output.reaching(threshold)
        if not _NOTHING.fullmatch(choice.label or "")
    ]


class EventFinder:
    """Takes results as they come, and gives each event once it has ended."""

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._open: dict[tuple[str, int, int], Event] = {}

    def add(self, result: Prediction | Failure) -> list[Event]:
        if isinstance(result, Failure):
            return self.finish()
        # Only windows on a recording follow one another. Pictures and sentences stand alone.
        ended = [] if result.sample and result.continues else self.finish()
        earlier, self._open = self._open, {}
        for name, item, choice in classes_over(result, self._threshold):
            position = (result.sample or 0) + item
            event = Event(
                result.source,
                name,
                choice.index,
                choice.label,
                choice.score,
                range(position, position + 1),
                result.span,
                result.start_seconds,
                result.end_seconds,
                result.start_seconds,
                result.caption,
            )
            key = name, item, choice.index
            self._open[key] = _joined(earlier.pop(key), event) if key in earlier else event
        return ended + list(earlier.values())

    def finish(self) -> list[Event]:
        ended, self._open = list(self._open.values()), {}
        return ended


def _joined(event: Event, later: Event) -> Event:
    peak = later if later.score > event.score else event
    return replace(
        event,
        score=peak.score,
        peak_seconds=peak.peak_seconds,
        samples=range(event.samples.start, later.samples.stop),
        span=event.span and later.span and range(event.span.start, later.span.stop),
        end_seconds=later.end_seconds,
    )


def find_events(
    results: Iterable[Prediction | Failure], threshold: float
) -> Iterator[Event | Failure]:
    """The events in what `run_files` yields, each as it ends. Failures are passed on."""
    finder = EventFinder(threshold)
    for result in results:
        yield from finder.add(result)
        if isinstance(result, Failure):
            yield result
    yield from finder.finish()
