"""Prints the results of `interp run` as they come, as text or as one JSON document."""

import json
import sys

import click
import numpy as np

from interp.cli.output import jsonable, note, printable
from interp.cli.scenes import scene_json, scene_lines
from interp.graph import Array
from interp.pipeline import Choice, Failure, Output, Prediction

_VALUES_SHOWN = 10


def _print(line: str) -> None:
    # Naming the stream each time lets a progress bar stand in for it.
    click.echo(line, file=sys.stdout)


def remark_lines(preparation: list[str], warnings: list[str]) -> list[str]:
    return [f"prepared {text}" for text in preparation] + [f"warning: {text}" for text in warnings]


class TextReport:
    def __init__(self) -> None:
        self._several = False
        self._said: list[str] = []

    def add(self, result: Prediction | Failure) -> None:
        self._several |= result.progress < 1
        if isinstance(result, Failure):
            return
        if self._several:
            sample = "" if result.sample is None else f" [{result.sample}]"
            start = f" at {result.start_seconds:.2f} s" if result.start_seconds is not None else ""
            _print(printable(f"{result.source}{sample}{start if sample else ''}"))
        remarks = remark_lines(result.preparation, result.warnings)
        for remark in remarks:
            if remark not in self._said:
                note(remark)
        self._said = remarks
        lines, read = (
            (scene_lines(result.scene), result.scene.outputs) if result.scene else ([], ())
        )
        for name, output in result.outputs.items():
            lines += [] if name in read else _describe(name, output)
        _print("\n".join(printable("  " * self._several + line) for line in lines))

    def finish(self) -> None:
        pass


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
        many = len(output.labels) > _VALUES_SHOWN
        names = [label or "?" for label in output.labels]
        lines.append(f"labels: {', '.join(dict.fromkeys(names) if many else names)}")
    return [heading, *(f"  {line}" for line in lines)]


def _choice(choice: Choice) -> str:
    if choice.label is None:
        return f"{choice.index} (score {choice.score:.4g})"
    return f"{choice.label} (class {choice.index}, score {choice.score:.4g})"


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


class JsonReport:
    """Follows schema/run.schema.json. Each result is printed on a line of its own."""

    def __init__(self, model: str, seed: int | None) -> None:
        self._opening = f'{{"model": {json.dumps(model)}, "seed": {json.dumps(seed)}, "results": ['
        self._separator = ""

    def add(self, result: Prediction | Failure) -> None:
        entry: dict[str, object] = {"source": result.source, "sample": result.sample}
        if isinstance(result, Failure):
            entry["error"] = str(result.error)
        else:
            entry |= {
                "start_seconds": result.start_seconds,
                "preparation": result.preparation,
                "warnings": result.warnings,
                **scene_json(result.scene),
                "outputs": {name: _as_json(output) for name, output in result.outputs.items()},
            }
        if not self._separator:
            _print(self._opening)
        _print(self._separator + json.dumps(jsonable(entry), allow_nan=False))
        self._separator = ","

    def finish(self) -> None:
        if self._separator:
            _print("]}")


def _as_json(output: Output) -> dict[str, object]:
    values = output.values
    return {
        "dtype": "string" if values.dtype.hasobject else values.dtype.name,
        "shape": values.shape,
        "dequantized": output.dequantized,
        "top": output.top,
        "labels": output.labels,
        "values": values,
    }
