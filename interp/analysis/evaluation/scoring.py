"""Decides how one model's output is held against the truth, and keeps its tally."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from interp.analysis.contenders import Contender, Results
from interp.analysis.evaluation.class_names import ClassNames
from interp.analysis.evaluation.figures import Task
from interp.analysis.evaluation.running_counts import Form
from interp.errors import InputError
from interp.graph import Array
from interp.graph.interface import interface_of
from interp.pipeline import Prediction
from interp.pipeline.labels import miscounted, read_labels
from interp.pipeline.numerals import MARKS, parse_number, possible_marks
from interp.pipeline.reporting import GivenLabels
from interp.pipeline.vision.heads import output_origins


@dataclass(frozen=True)
class ScoredOutput:
    """The output that is evaluated, seen as rows of `width` values."""

    name: str
    width: int
    form: Form
    is_classifier: bool  # Whether the model alone shows that.
    names: Sequence[str]

    @classmethod
    def choose(
        cls, contender: Contender, first: Prediction, name: str | None, labels: GivenLabels
    ) -> ScoredOutput:
        if first.scene and first.scene.detections is not None:
            raise InputError("it is a detector, and only classes and numbers can be evaluated")
        model = contender.model
        interface = interface_of(model, contender.signature)
        origins = output_origins(model.subgraphs[interface.subgraph], interface.outputs)
        last_ops = {key: node.op for key, (node, _) in origins.items()}
        name = name or _likeliest(first, last_ops)
        if name not in first.outputs:
            raise InputError(f"it has no output {name!r}; its outputs are {list(first.outputs)}")
        output, last_op = first.outputs[name], last_ops.get(name)
        values = output.values
        if values.dtype.kind not in "biuf" or not values.size:
            raise InputError(f"its output {name!r} holds no real numbers")
        is_class = last_op in ("ARG_MAX", "ARG_MIN") or values.dtype.kind == "b"
        is_planar = values.ndim == 4 and values.shape[2:] == (1, 1)
        width = 1 if is_class or not values.ndim else values.shape[1 if is_planar else -1]
        form: Form = "scores" if width > 1 else "probability" if last_op == "LOGISTIC" else "logit"
        if is_class or (width == 1 and values.dtype.kind in "iu"):
            form = "class"
        count = 0 if form == "class" else max(width, 2)
        if isinstance(labels, str | os.PathLike):
            labels = read_labels(labels, [count])
        packed = output.classes.names if output.classes else ()
        names = packed if labels is None else _fitted(labels, count)
        is_classifier = is_class or last_op in ("SOFTMAX", "LOG_SOFTMAX")
        return cls(name, width, form, is_classifier, names if count in (0, len(names)) else ())

    def rows(self, result: Prediction) -> Array:
        values = result.outputs[self.name].values
        if values.size % self.width:
            raise InputError(f"the output {self.name!r} changed its shape to {list(values.shape)}")
        return values.reshape(-1, self.width)

    def as_shown_by(self, results: Results, notes: list[str]) -> ScoredOutput:
        """One number that LOGISTIC did not give is still a probability if it stays in 0..1."""
        if self.form != "logit":
            return self
        rows = (self.rows(each) for each in results if isinstance(each, Prediction))
        is_logit = any(((values < 0) | (values > 1)).any() for values in rows)
        notes.append(f"an output above {0 if is_logit else 0.5} is taken for the second class")
        return self if is_logit else replace(self, form="probability")

    def task(self, opening: Array) -> Task:
        """What the first rows of the truth, together with the model, show it to be."""
        if self.is_classifier or (self.names and opening.shape[1] == 1):
            return "classification"
        if opening.dtype.kind == "O":
            cells = [cell for cell in opening.flat if cell]
            if 2 * sum(bool(possible_marks(cell)) for cell in cells) < len(cells):
                return "classification"
            rows = (row for row in opening if all(map(possible_marks, row)))
            opening = np.array([[parse_number(c, max(possible_marks(c))) for c in r] for r in rows])
        is_binary = np.isin(opening, (0, 1)).all()
        if opening.ndim > 1 and opening.shape[1] > 1:
            is_class = is_binary and (opening.sum(axis=1) == 1).all()
        else:
            is_class = (opening == np.floor(opening)).all() if self.width > 1 else is_binary
        return "classification" if is_class else "regression"

    def class_names(self, folders: Sequence[str], notes: list[str]) -> ClassNames:
        count = 0 if self.form == "class" else max(self.width, 2)
        is_named = not all(name.isdecimal() for name in folders)
        if self.names or not is_named or len(folders) != count:
            return ClassNames(self.names)
        notes.append(
            "the model names no classes, so the folders are taken in alphabetical order, as "
            "Keras and PyTorch number them; --labels gives another order"
        )
        return ClassNames(folders)


def _likeliest(first: Prediction, last_ops: dict[str, str]) -> str:
    named = [name for name, output in first.outputs.items() if output.classes]
    scores = [name for name, op in last_ops.items() if op == "SOFTMAX"]
    for candidates in (list(first.answers), named, scores):
        if len(candidates) == 1:
            return candidates[0]
    raise InputError(f"choose one of its outputs {list(first.outputs)} with --output-name")


def _fitted(labels: Sequence[str], count: int) -> Sequence[str]:
    for names in (labels, [name for name in labels if name]):
        if count in (0, len(names)):
            return [str(name) for name in names]
    raise miscounted(labels, f"the model has {count} classes")


class NumberReader:
    """Reads a table's truths as numbers, all with the decimal mark that the first rows show."""

    def __init__(self, opening: Array, decimal: str | None) -> None:
        self._marks = {decimal} if decimal else set(MARKS)
        for cell in opening.flat if opening.dtype.kind == "O" else ():
            self._marks = self._marks & possible_marks(cell) or self._marks

    def __call__(self, truth: Array) -> Array:
        if truth.dtype.kind != "O":
            return truth
        return np.array([[self._number(cell) for cell in row] for row in truth], np.float64)

    def _number(self, cell: str) -> float:
        if not (marks := self._marks & possible_marks(cell)):
            fault = "has another decimal mark" if possible_marks(cell) else "is not a number"
            raise InputError(f"the truth {cell[:40]!r} {fault}")
        if len(marks) > 1 and "," in cell:
            raise InputError(
                f"the truth {cell!r} could be a fraction or thousands; "
                "give the decimal mark with --decimal . or --decimal ,"
            )
        return parse_number(cell, max(marks))
