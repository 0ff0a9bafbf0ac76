"""Holds each sample's results against its truth, and gives the evaluation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

import numpy as np

from interp.analysis.contenders import Results
from interp.analysis.evaluation import truths
from interp.analysis.evaluation.class_names import ClassNames
from interp.analysis.evaluation.figures import Figures, Flip, Task
from interp.analysis.evaluation.plots import figures_html, flips_html
from interp.analysis.evaluation.running_counts import ClassTally, ErrorTally, Place, Verdicts
from interp.analysis.evaluation.scoring import NumberReader, ScoredOutput
from interp.errors import InputError
from interp.graph import Array
from interp.pipeline import Failure, Prediction
from interp.pipeline.reprs import sample_name
from interp.pipeline.sources import naming

_USUAL_TOP = (3, 5)
_MOST_LISTED, _MOST_NOTES = 1000, 20


@dataclass(frozen=True, repr=False)
class Evaluation(Figures):
    against: Figures | None
    drop: float | None  # The other model's accuracy less this one's.
    lost: int  # Samples that only the other model gets right.
    gained: int  # Samples that only this one gets right.
    flipped: tuple[Flip, ...]  # The first thousand.
    failed: int  # Files and samples that could not be run, which no figure includes.
    failures: tuple[str, ...]  # The first thousand.
    preparation: tuple[str, ...]  # Of the first sample.
    notes: tuple[str, ...]
    partial: bool  # Whether it was stopped before the data's end.

    def __repr__(self) -> str:
        others = f" against {self.against.headline}" if self.against else ""
        failed = f", {self.failed} failed" * bool(self.failed)
        return f"<Evaluation: {self.headline}{others}, {self.samples} samples{failed}>"

    def html(self) -> str:
        notes = [*self.notes, *self.failures[:_MOST_NOTES]]
        flips = flips_html(self.flipped, self, self.against) if self.against else ""
        return figures_html(self, self.against, notes) + flips

    _repr_html_ = html


class Scorer:
    def __init__(
        self, output: ScoredOutput, names: ClassNames, task: Task, top: int | None, worst: int
    ) -> None:
        self.output, self.names = output, names
        ranks = [top] if top else [k for k in _USUAL_TOP if k < output.width]
        self.tally = (
            ClassTally(names, output.form, ranks, worst)
            if task == "classification"
            else ErrorTally(output.width, worst)
        )

    def truths_needed(self, values: Array, width: int) -> int:
        return len(values) if isinstance(self.tally, ClassTally) else values.size // width


class Scoreboard:
    """What is kept about the samples, beside each model's tally."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._failures: list[str] = []
        self._flipped: list[Flip] = []
        self._failed = self._lost = self._gained = 0
        self._partial = False

    def note(self, text: str) -> None:
        if text not in self.notes and len(self.notes) < _MOST_NOTES:
            self.notes.append(text)

    def _fail(self, message: str) -> None:
        self._failed += 1
        self._failures += [message] * (len(self._failures) < _MOST_LISTED)

    def _good(self, results: Results) -> list[Prediction] | None:
        if failure := next((result for result in results if isinstance(result, Failure)), None):
            sample = "" if failure.sample is None else f"sample {failure.sample}: "
            self._fail(f"{sample}{failure.error}")
            return None
        return [result for result in results if isinstance(result, Prediction)]

    def first_good(self, stream: Iterator[Results]) -> list[Prediction]:
        for results in stream:
            if good := self._good(results):
                return good
        raise InputError(self._nothing_ran())

    def _nothing_ran(self) -> str:
        others = f" (and {self._failed - 1} more failed)" * (self._failed > 1)
        return self._failures[0] + others if self._failed else "the data holds no sample"

    def score(
        self,
        stream: Iterator[Results],
        scorers: Sequence[Scorer],
        answers: truths.Truths,
        numbers: NumberReader,
        should_stop: Callable[[], bool],
    ) -> None:
        width, needed, skipped, scored = answers.opening.shape[1], 1, self._failed, 0
        for results in stream:
            if scored and should_stop():
                self._partial = True
                self.notes.insert(0, "it was interrupted, so the figures are partial")
                break
            if not (good := self._good(results)):
                skipped += 1
                continue
            place = good[0].source, good[0].sample
            with naming(where := sample_name(*place)):
                values = [s.output.rows(result) for s, result in zip(scorers, good, strict=True)]
                needed = scorers[0].truths_needed(values[0], width)
                if scorers[-1].truths_needed(values[-1], width) != needed:
                    raise InputError("the two models give different numbers of results")
                if skipped and isinstance(answers, truths.InOrder):
                    answers.take(None, skipped * needed)
                truth, skipped = answers.take(good[0], needed), 0
                if any(np.isnan(each).any() for each in values):
                    self._fail(f"{where}: the output holds NaN")
                    continue
                if width > 1 or isinstance(scorers[0].tally, ErrorTally):
                    truth = numbers(truth)
                verdicts = [
                    s.tally.add(place, v, truth) for s, v in zip(scorers, values, strict=True)
                ]
            scored += 1
            if len(verdicts) > 1 and verdicts[0] and verdicts[1]:
                self._compare(place, scorers, verdicts[0], verdicts[1])
            for warning in chain.from_iterable(result.warnings for result in good):
                self.note(warning)
        if not scored:
            raise InputError(self._nothing_ran())
        if isinstance(answers, truths.InOrder) and not self._partial:
            # A file that could not be read may have held any number of samples.
            with naming(self._nothing_ran() if self._failed else ""):
                answers.take(None, skipped * needed)
                answers.check_spent()
        if isinstance(answers, truths.InColumn) and answers.mixed:
            rule = "that of its last row" if answers.takes_last else "that of most of its rows"
            self.note(f"the truth changes within {answers.mixed} window(s); each has {rule}")

    def _compare(
        self, place: Place, scorers: Sequence[Scorer], own: Verdicts, other: Verdicts
    ) -> None:
        right, also = own.truth == own.chosen, other.truth == other.chosen
        self._lost += int((also & ~right).sum())
        self._gained += int((right & ~also).sum())
        room = _MOST_LISTED - len(self._flipped)
        for row in np.flatnonzero((right != also) | (~right & (own.chosen != other.chosen)))[:room]:
            truth, chosen = (scorers[0].names.title(int(a[row])) for a in (own.truth, own.chosen))
            if chosen != (theirs := scorers[1].names.title(int(other.chosen[row]))):
                self._flipped.append(Flip(*place, truth, chosen, theirs))

    def evaluation(self, figures: Sequence[Figures], preparation: Sequence[str]) -> Evaluation:
        own, other = figures[0], figures[1] if len(figures) > 1 else None
        has_drop = other is not None and own.accuracy is not None
        return Evaluation(
            **vars(own),
            against=other,
            drop=(self._lost - self._gained) / own.samples if has_drop else None,
            lost=self._lost,
            gained=self._gained,
            flipped=tuple(self._flipped),
            failed=self._failed,
            failures=tuple(self._failures),
            preparation=tuple(preparation),
            notes=tuple(self.notes),
            partial=self._partial,
        )
