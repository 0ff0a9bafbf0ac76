"""Collects results into a CSV file, a row for each sample."""

from __future__ import annotations

import csv
import io
import pickle
import re
from collections.abc import Callable, Iterator
from typing import IO

import numpy as np

from interp.errors import InputError
from interp.pipeline.predictions import Failure, Output, Prediction
from interp.pipeline.vision.scenes import Scene, title_of

_MOST_VALUES = 4096  # Of one output. A spreadsheet has 16,384 columns.
_CONTROLS = re.compile(r"[\0-\x1f\x7f-\x9f]")
_FORMULA = re.compile(r"\s*[-+=@\uff0b\uff0d\uff1d\uff20]")
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")

Cells = dict[str, object]


def _safe(text: str) -> str:
    """Text that a spreadsheet shows rather than computes, also if it splits at semicolons."""
    text = re.sub(r";(?=\s*[-+=@])", ";'", _CONTROLS.sub(" ", text))
    return "'" + text if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else text


def _cell(value: object) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return _safe(value) if isinstance(value, str) else str(value)


class Sheet:
    """Rows wait in a temporary file, because the headings are known only at the end."""

    def __init__(self, scratch: Callable[[], IO[bytes]]) -> None:
        self._file, self._count = scratch(), 0
        self._headings: dict[str, None] = {}
        self._ascii, self.is_empty = True, True

    def add(self, result: Prediction | Failure) -> None:
        for row in _rows(result):
            self._append(row)
        self.is_empty &= isinstance(result, Failure)

    def _append(self, row: Cells) -> None:
        cells = {heading: _cell(value) for heading, value in row.items() if value is not None}
        self._headings |= dict.fromkeys(cells)
        self._ascii &= all(map(str.isascii, (*cells, *cells.values())))
        pickle.dump(cells, self._file)
        self._count += 1

    def write(self, file: IO[bytes], partial: bool) -> None:
        if partial:
            self._append({"error": "partial: the run stopped here"})
        # Excel takes UTF-8 for a legacy code page unless there is a byte-order mark.
        encoding = "utf-8" if self._ascii else "utf-8-sig"
        text = io.TextIOWrapper(file, encoding, "backslashreplace", newline="")
        headings, writer = sorted(self._headings, key="error".__eq__), csv.writer(text)
        writer.writerow(map(_safe, headings))
        self._file.seek(0)
        for cells in (pickle.load(self._file) for _ in range(self._count)):
            writer.writerow(cells.get(heading, "") for heading in headings)
        text.detach()


def _rows(result: Prediction | Failure) -> Iterator[Cells]:
    if isinstance(result, Failure):
        yield {"source": result.source, "sample": result.sample, "error": str(result.error)}
        return
    scene = result.scene
    for item in range(result.batch):
        row: Cells = {"source": result.source, "sample": (result.sample or 0) * result.batch + item}
        if result.start_seconds is not None:
            row |= {"start_seconds": result.start_seconds, "end_seconds": result.end_seconds}
        elif result.continues and result.span:
            row |= {"first_row": result.span.start + 1, "last_row": result.span.stop}
        row["caption"] = result.caption
        row |= _scene_cells(scene) if scene else {}
        shown = {n: o for n, o in result.answers.items() if not scene or n not in scene.outputs}
        for name, output in shown.items():
            row |= _output_cells(name, output, item, result.batch, len(shown) > 1)
        yield row


def _scene_cells(scene: Scene) -> Cells:
    cells: Cells = {}
    if scene.detections is not None:
        found = (
            f"{title_of(each)} {each.score:.3g} [{' '.join(f'{x:.4g}' for x in each.box)}]"
            for each in scene.detections
        )
        cells |= {"objects": len(scene.detections), "found": ", ".join(found)}
    return cells | {f"share[{title_of(region)}]": region.share for region in scene.regions or ()}


def _output_cells(name: str, output: Output, item: int, batch: int, prefixed: bool) -> Cells:
    cells: Cells = {}
    prefix, values = f"{name}." * prefixed, output.values.reshape(batch, -1)[item]
    if len(output.top) == batch:
        best = output.top[item][0]
        cells |= {"class": best.index, "label": best.label, "score": values[best.index]}
    elif output.labels:
        labels = np.array(output.labels, object).reshape(batch, -1)[item]
        cells["label"] = ", ".join(dict.fromkeys(label or "?" for label in labels))
    cells = {prefix + heading: value for heading, value in cells.items()}
    if values.size > _MOST_VALUES:
        if cells or prefixed:
            return cells or {name: f"{values.size} values, which only a .npz can hold"}
        raise InputError(
            f"output {name!r} has {values.size} values, too many for a row; save it as .npz"
        )
    names = output.classes.names if output.classes and output.top else ()
    distinct = len(set(names)) == values.size and all(names)
    keys = names if distinct else range(values.size)
    return cells | {f"{name}[{key}]": value for key, value in zip(keys, values, strict=True)}
