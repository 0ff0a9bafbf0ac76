"""An evaluation's tables as text, for the terminal and for HTML alike."""

from __future__ import annotations

from collections.abc import Sequence

from interp.analysis.evaluation.figures import Figures, Flip, percent
from interp.pipeline.reprs import sample_name

# Titles, of which those that start with > align to the right; and rows.
Cells = tuple[list[str], list[list[str]]]


def summary_table(both: Sequence[Figures]) -> Cells:
    titles = ["model", ">samples"]
    if both[0].errors:
        titles += [">mean error", ">RMS error", ">largest", ">bias", ">R squared"]
    else:
        titles += [">accuracy", *(f">top-{k}" for k in both[0].top_k)]
    rows = []
    for each in both:
        if e := each.errors:
            measures = (e.mean_absolute, e.root_mean_square, e.largest, e.bias, e.r_squared)
            cells = list(map(_value, measures))
        else:
            cells = [percent(each.accuracy), *(percent(each.top_k.get(k)) for k in both[0].top_k)]
        rows.append([each.model, str(each.samples), *cells])
    return titles, rows


def class_table(both: Sequence[Figures]) -> Cells:
    """In the model's order if it is short, and otherwise with the lowest recall first."""
    classes = list(both[0].classes)
    if len(classes) > 30:
        classes.sort(key=lambda each: 2 if each.recall is None else each.recall)
    titles = ["class", ">samples", ">precision", ">recall"]
    rows = [[c.label, str(c.samples), percent(c.precision), percent(c.recall)] for c in classes]
    for other in both[1:]:
        titles += [">other precision", ">other recall"]
        by_label, by_index = ({getattr(c, k): c for c in other.classes} for k in ("label", "index"))
        for row, each in zip(rows, classes, strict=True):
            same = by_index.get(each.index)
            same = same if same and same.label == each.label else by_label.get(each.label)
            row += [percent(same.precision), percent(same.recall)] if same else ["-", "-"]
    return titles, rows


def mistake_table(figures: Figures) -> Cells:
    cases = figures.mistakes
    rows = [[sample_name(c.source, c.sample), _value(c.truth), _value(c.predicted)] for c in cases]
    if figures.errors or any(case.score is None for case in cases):
        return ["sample", *(">" * bool(figures.errors) + t for t in ("truth", "predicted"))], rows
    scored = [[*row, _value(case.score)] for row, case in zip(rows, cases, strict=True)]
    return ["sample", "truth", "predicted", ">score"], scored


def flip_table(flips: Sequence[Flip], own: Figures, other: Figures) -> Cells:
    rows = [[sample_name(f.source, f.sample), f.truth, f.predicted, f.against] for f in flips]
    return ["sample", "truth", own.model, other.model], rows


def _value(value: str | float | None) -> str:
    if value is None or isinstance(value, str):
        return value or "-"
    return f"{value:.4g}" if abs(value) < 100 else f"{value:.6g}"
