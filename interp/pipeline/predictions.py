"""A model's outputs as real numbers, with names for their classes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from interp.errors import InterpError
from interp.graph import Array, Tensor
from interp.pipeline.labels import miscounted
from interp.pipeline.reprs import html_table, html_text, sample_name, short
from interp.pipeline.vision.scenes import Scene, name_of

_SHOWN_BY_DEFAULT = 5


@dataclass(frozen=True)
class Choice:
    index: int
    label: str | None
    score: float
    identifier: str | None = field(default=None, repr=False)
    """The model's own name for the class, where the label is a translation of it."""


@dataclass(frozen=True, eq=False, repr=False)
class Output:
    values: Array
    dequantized: bool
    top: list[list[Choice]]
    """If the values score classes: for each item of the batch, its best classes in order."""

    labels: list[str | None]
    """If the values are class numbers: the label of each."""

    classes: Labels | None = field(default=None, repr=False)
    is_state: bool = field(default=False, repr=False)
    """Whether it is fed back as an input."""

    def __repr__(self) -> str:
        return f"<Output {self.gist}>"

    def html(self) -> str:
        if len(self.top) != 1:
            return f"<p>{html_text(self.gist)}</p>"
        rows = ([c.index, c.label or "", short(c.score)] for c in self.top[0])
        return html_table([">class", "label", ">score"], rows)

    _repr_html_ = html

    @property
    def gist(self) -> str:
        """Its type and shape, with its best class or, if they are few, its values."""
        text = f"{self.values.dtype.name}{list(self.values.shape)}"
        if len(self.top) == 1:
            best = self.top[0][0]
            return f"{text}: class {short(best.label or best.index)}, score {short(best.score)}"
        is_few = 0 < self.values.size <= _SHOWN_BY_DEFAULT
        return f"{text}: {' '.join(map(short, self.values.ravel().tolist()))}" if is_few else text

    @property
    def has_scores(self) -> bool:
        return not self.labels and _score_rows(self.values, fewest=1) is not None

    def reaching(self, threshold: float) -> list[tuple[int, Choice]]:
        """The classes that score at least `threshold`, each with its place in the batch."""
        if self.labels or (rows := _score_rows(self.values, fewest=1)) is None:
            return []
        places = np.argwhere(rows >= threshold).tolist()
        return [(item, _choice(rows[item], k, self.classes)) for item, k in places]


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    source: str
    """The files that it came from."""

    sample: int | None
    """Its place among their samples, from 0; None if they hold just one."""

    start_seconds: float | None
    preparation: list[str]
    warnings: list[str]
    outputs: dict[str, Output]
    progress: float
    """How much of all the work is done, from 0 to 1."""

    span: range | None = None
    """The table's rows or the sound's samples that it is made of, from 0."""

    scene: Scene | None = None
    """What a detector or a segmenter found."""

    end_seconds: float | None = None

    caption: str | None = None
    """The time in its first row of a table, or its sentence."""

    continues: bool = False
    """Whether it is a window on a recording."""

    batch: int = 1
    """How many samples were run together, along the first axis of every output."""

    def __repr__(self) -> str:
        shown = list(self.outputs.items())[:_SHOWN_BY_DEFAULT]
        gists = [f"{short(name)} {output.gist}" for name, output in shown]
        gists += ["..."] * (len(self.outputs) > len(shown))
        return f"<Prediction {self._place}{self.scene.gist if self.scene else ', '.join(gists)}>"

    def _repr_html_(self) -> str:
        parts = [f"<p>{html_text(text)}</p>" for text in self.warnings]
        if self.scene:
            return "".join([*parts, f"<p><b>{html_text(self.source)}</b></p>", self.scene.html()])
        for name, output in self.outputs.items():
            parts += [f"<p><b>{html_text(self._place + name)}</b></p>", output.html()]
        return "".join(parts)

    @property
    def _place(self) -> str:
        place = sample_name(self.source, self.sample)
        return place and f"{place}: "

    @property
    def answers(self) -> dict[str, Output]:
        """The outputs that are not merely state."""
        answers = {name: output for name, output in self.outputs.items() if not output.is_state}
        return answers or self.outputs


@dataclass(frozen=True, eq=False)
class Failure:
    """A file or a sample that could not be run. The others go on."""

    source: str
    sample: int | None
    error: InterpError
    progress: float

    def __post_init__(self) -> None:
        # Their frames would keep the sample's arrays alive in a list of results.
        self.error.__traceback__ = self.error.__context__ = None


@dataclass(frozen=True)
class Labels:
    names: Sequence[str]
    for_values: bool = False
    identifiers: Sequence[str] = ()

    def name(self, index: float) -> str | None:
        return name_of(self.names, int(index)) if float(index).is_integer() else None


def assign_labels(
    names: Sequence[str], outputs: Mapping[str, Array], numbered: Sequence[str]
) -> dict[str, Labels]:
    """Find the outputs that a user's labels are for. `numbered` outputs hold class numbers."""
    for candidate in (names, [name for name in names if name]):
        scored = [key for key, values in outputs.items() if len(candidate) in values.shape[1:]]
        scored = scored or [key for key, v in outputs.items() if v.shape == (len(candidate),)]
        if scored:
            return dict.fromkeys(scored, Labels(candidate))
    if not numbered:
        shapes = {key: list(values.shape) for key, values in outputs.items()}
        raise miscounted(names, f"no output has that many classes: {shapes}")
    return dict.fromkeys(numbered, Labels(names, for_values=True))


def describe_output(
    stored: Array, real: Array, tensor: Tensor, labels: Labels | None, top: int | None, raw: bool
) -> Output:
    values = stored if raw else real
    names: list[str | None] = []
    choices: list[list[Choice]] = []
    if labels and labels.for_values:
        if real.dtype.kind in "iuf":
            names = [labels.name(index) for index in real.reshape(-1).tolist()]
    elif (rows := _score_rows(real)) is not None:
        step = float(tensor.quantization.scales.max()) if tensor.quantization else 0
        if labels and len(labels.names) != rows.shape[1]:
            labels = None
        if np.isnan(rows).any():
            pass  # No class is the best.
        elif labels or top or _are_probabilities(rows, step):
            count = _SHOWN_BY_DEFAULT if top is None else top
            choices = [_best(row, labels, count) for row in values.reshape(rows.shape) if count]
    return Output(values, values.dtype != stored.dtype, choices, names, labels)


def _score_rows(values: Array, fewest: int = 2) -> Array | None:
    """The values as [batch, classes], if they have no other axis."""
    if values.dtype.kind not in "iuf" or not values.ndim or not values.size:
        return None
    rows = values.reshape(len(values) if values.ndim > 1 else 1, -1)
    return rows if fewest <= rows.shape[1] == max(values.shape[1:], default=values.size) else None


def _are_probabilities(rows: Array, step: float) -> bool:
    if rows.dtype.kind != "f" or not ((rows >= 0) & (rows <= 1)).all():
        return False
    # Quantised probabilities each lose up to half a step.
    tolerance = min(0.01 + step * rows.shape[1] / 2, 0.5)
    return bool((np.abs(rows.sum(axis=1, dtype=np.float64) - 1) <= tolerance).all())


def _best(scores: Array, labels: Labels | None, count: int) -> list[Choice]:
    order = np.argsort(-scores.astype(np.float64), kind="stable")[:count].tolist()
    return [_choice(scores, index, labels) for index in order]


def _choice(scores: Array, index: int, labels: Labels | None) -> Choice:
    identifier = labels.identifiers[index] if labels and index < len(labels.identifiers) else None
    return Choice(index, labels.name(index) if labels else None, scores[index].item(), identifier)
