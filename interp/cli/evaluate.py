"""`interp evaluate`."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any, get_args

import click

from interp.analysis.evaluation.evaluating import evaluate
from interp.analysis.evaluation.figures import Task
from interp.analysis.evaluation.scoreboard import Evaluation
from interp.analysis.evaluation.wording import (
    Cells,
    class_table,
    flip_table,
    mistake_table,
    summary_table,
)
from interp.cli import options
from interp.cli.inputs import refuse_overwriting, split_arguments
from interp.cli.interruption import Interruption
from interp.cli.output import note, print_json
from interp.cli.page import framed
from interp.cli.progress import progress_bar
from interp.cli.terminal_tables import print_lines, print_section, print_table
from interp.errors import InputError
from interp.formats.files import atomic_write
from interp.formats.loading import load_model
from interp.graph.interface import interface_of

_MOST_CLASSES, _WIDEST_MATRIX, _MOST_FLIPS, _MOST_FAILURES = 30, 12, 10, 20
_ROUNDING = 1e-12


def _share(_: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = -1
    # A drop of 1 would let everything pass, and is far likelier to mean one point.
    if not 0 <= share <= 1 or (option.name == "max_drop" and share == 1 and "%" not in text):
        raise click.BadParameter("give a fraction such as 0.01, or a percentage such as 1%")
    return share


@click.command()
@click.argument("model")
@click.argument("data", nargs=-1, required=True)
@click.option(
    "--truth",
    metavar="FILE | COLUMN",
    help="An array or a list with each sample's truth, a column of DATA, or FILE:COLUMN.  "
    "[default: the name of each file's folder]",
)
@options.labels_option
@click.option("--against", metavar="OTHER.tflite", help="Evaluate this too, and list what flipped.")
@click.option("--min-accuracy", callback=_share, metavar="SHARE", help="Exit with 1 below this.")
@click.option(
    "--max-drop",
    callback=_share,
    metavar="SHARE",
    help="Exit with 1 if the accuracy is further below OTHER's.",
)
@click.option("--top", type=click.IntRange(1), metavar="K", help="For top-k.  [default: 3 and 5]")
@click.option(
    "--worst", type=click.IntRange(0), default=10, metavar="N", help="How many mistakes to list."
)
@click.option("--task", type=click.Choice(get_args(Task)), help="If the truth does not show it.")
@click.option("--output-name", metavar="NAME", help="The output to evaluate, if there are several.")
@options.json_option
@click.option("--html", metavar="OUT.html", help="Also write a page with plots.")
@options.signature_option
@options.preparation_options()
@options.stream_option
@options.feed_option
@options.engine_options()
def command(
    model: str,
    data: tuple[str, ...],
    min_accuracy: float | None,
    max_drop: float | None,
    as_json: bool,
    html: str | None,
    **choices: Any,
) -> None:
    """Measure a model's accuracy, or its error, on data whose truth is known.

    DATA is whatever `interp run` takes, or a folder that has a folder for each class.

    \b
    Examples:
      interp evaluate model.tflite photos/ --labels labels.txt
      interp evaluate model.tflite log.csv --truth activity --labels labels.txt
      interp evaluate int8.tflite x.npy --truth y.npy --against float.tflite --max-drop 1%
    """
    if max_drop is not None and choices["against"] is None:
        raise click.UsageError("--max-drop needs a model to drop from; name it with --against")
    others = (choices[key] for key in ("truth", "labels", "against"))
    refuse_overwriting([Path(html)] if html else [], Path(model), [*data, *others])
    files, named = split_arguments(interface_of(load_model(model), choices["signature"]), data)
    interruption = Interruption()
    choices["should_stop"] = interruption.is_requested
    with interruption.watching(), progress_bar() as advance:
        result = evaluate(model, files, named=named, progress=advance, **choices)
    if result.accuracy is None and (min_accuracy, max_drop) != (None, None):
        raise InputError("this is a regression, which has no accuracy to set a limit on")
    missed = _missed(result, min_accuracy, max_drop)
    if html:
        with atomic_write(html) as page:
            page.write(framed(result.headline, result.html()).encode())
    for text in result.preparation:
        note(f"prepared {text}")
    for text in result.notes:
        note(f"note: {text}")
    for failure in result.failures[:_MOST_FAILURES]:
        note(f"Error: {failure}")
    if as_json:
        print_json(result)
    else:
        _print(result)
    for line in missed:
        note(line)
    sys.exit(2 if result.failed else 1 if missed or result.partial else 0)


def _missed(result: Evaluation, min_accuracy: float | None, max_drop: float | None) -> list[str]:
    missed = []
    if min_accuracy is not None and (result.accuracy or 0) < min_accuracy - _ROUNDING:
        missed.append(f"the accuracy is below {100 * min_accuracy:g}%")
    if max_drop is not None and (result.drop or 0) > max_drop + _ROUNDING:
        missed.append(f"the accuracy dropped by more than {100 * max_drop:g}%")
    return missed


def _print(result: Evaluation) -> None:
    both = [result, result.against] if result.against else [result]
    print_table(*summary_table(both))
    if result.failed:
        print_lines([f"{result.failed} more could not be run, and are left out"])
    if result.classes:
        _section("", class_table(both), _MOST_CLASSES)
        _section(*_confusion(result), _WIDEST_MATRIX)
    _section("worst mistakes", mistake_table(result), len(result.mistakes))
    if result.against and result.drop is not None:
        change = f"{100 * abs(result.drop):.3g} points {'below' if result.drop > 0 else 'above'}"
        heading = (
            f"{change if result.drop else 'as accurate as'} {result.against.model}: "
            f"{result.lost} flipped to wrong, {result.gained} to right"
        )
        if result.flipped:
            _section(heading, flip_table(result.flipped, result, result.against), _MOST_FLIPS)
        else:
            print_lines(["", heading])


def _confusion(result: Evaluation) -> tuple[str, Cells]:
    names = [each.label for each in result.classes]
    if len(names) <= _WIDEST_MATRIX:
        rows = [[name, *map(str, row)] for name, row in zip(names, result.confusion, strict=True)]
        return "confusion matrix", (["truth \\ predicted", *(f">{name}" for name in names)], rows)
    pairs = [
        (count, names[true], names[chosen])
        for true, row in enumerate(result.confusion)
        for chosen, count in enumerate(row)
        if count and true != chosen
    ]
    pairs.sort(key=lambda pair: -pair[0])
    rows = [[true, chosen, str(count)] for count, true, chosen in pairs]
    return "commonest confusions", (["truth", "predicted", ">samples"], rows)


def _section(heading: str, cells: Cells, most: int) -> None:
    titles, rows = cells
    print_section(titles, rows[:most], heading)
    print_lines(["... --json and --html have more"] * (len(rows) > most))
