"""Runs one or two models over the data, side by side with the truth."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import Any, get_args

import numpy as np

from interp.analysis.contenders import as_list, counterparts, load_contenders, side_by_side
from interp.analysis.evaluation import truths
from interp.analysis.evaluation.figures import Figures, Task
from interp.analysis.evaluation.scoreboard import Evaluation, Scoreboard, Scorer
from interp.analysis.evaluation.scoring import NumberReader, ScoredOutput
from interp.analysis.evaluation.truth_origins import TruthOrigin
from interp.analysis.running import ModelFile
from interp.analysis.schedules import InputFiles
from interp.errors import InputError
from interp.pipeline import Preparation
from interp.pipeline.reporting import GivenLabels
from interp.pipeline.reprs import some
from interp.pipeline.sources import name_of, naming

_OPENING_SAMPLES = 32


def evaluate(
    model: ModelFile,
    data: Any,
    truth: Any = None,
    *,
    labels: GivenLabels = None,
    against: ModelFile | None = None,
    named: Mapping[str, Any] | None = None,
    feed: Mapping[str, str] | None = None,
    preparation: Preparation | None = None,
    signature: str | None = None,
    stream: bool | None = None,
    output_name: str | None = None,
    task: Task | None = None,
    top: int | None = None,
    worst: int = 10,
    progress: Callable[[float], object] | None = None,
    should_stop: Callable[[], bool] = lambda: False,
    **options: Any,
) -> Evaluation:
    """Score a model on `data`: an array, a file, a folder, or a list of them.

    `truth` is an array, a file, "FILE:COLUMN", or the name of a column of the data. Without it,
    each folder names the class of its files. `options` are those of `Interpreter`.
    """
    if task not in (None, *get_args(Task)):
        raise InputError(f"task is {task!r}, but must be one of {', '.join(get_args(Task))}")
    preparation, sources = preparation or Preparation(), as_list(data)
    folders = truths.ClassFolders(sources) if truth is None else None
    origin = TruthOrigin.of(truth, sources)
    if origin.is_in_data:
        preparation = replace(preparation, without_columns=[origin.column or ""])
    models = load_contenders([model] if against is None else [model, against], signature, options)
    sources = folders.folders if folders else sources
    board = Scoreboard()
    if folders and folders.passed_over:
        shown = some(folders.passed_over, 3)
        board.note(f"passed over {len(folders.passed_over)} file(s) in no class folder: {shown}")
    inputs = InputFiles(sources, named or {}, preparation, feed or {})
    results = side_by_side(models, inputs, stream, progress)
    given = set(map(name_of, sources))
    results = filter(lambda each: not origin.is_stray(each[0].source, given), results)
    first = board.first_good(results)

    outputs: list[ScoredOutput] = []
    for contender, result in zip(models, first, strict=True):
        name = output_name
        if outputs:
            name = dict(counterparts(list(first[0].outputs), list(result.outputs)))[outputs[0].name]
        with naming(contender.name):
            outputs.append(ScoredOutput.choose(contender, result, name, labels))
    if len(outputs) > 1 and outputs[0].width == outputs[1].width:
        outputs = [
            replace(o, names=o.names or outputs[0].names or outputs[1].names) for o in outputs
        ]
    names = [o.class_names(folders.classes if folders else (), board.notes) for o in outputs]
    if folders:
        folders.check(names[0])
    answers = folders or origin.open(first[0], names[0], outputs[0].width, sources)
    task = task or ("classification" if folders else outputs[0].task(answers.opening))
    numbers = NumberReader(answers.opening, preparation.decimal)
    if task == "classification" and any(output.form == "logit" for output in outputs):
        opening = list(islice(results, _OPENING_SAMPLES))
        results = chain(opening, results)
        for k, seen in enumerate(zip(first, *opening, strict=True)):
            outputs[k] = outputs[k].as_shown_by(seen, board.notes)
    scorers = [Scorer(*each, task, top, worst) for each in zip(outputs, names, strict=True)]
    if isinstance(answers, truths.InColumn):
        answers.takes_last = task == "regression"
    board.score(chain([first], results), scorers, answers, numbers, should_stop)
    figures = [s.tally.figures(m.name) for s, m in zip(scorers, models, strict=True)]
    if names[0].names and not outputs[0].names:
        _require_folder_order(figures[0])
    return board.evaluation(figures, first[0].preparation)


def _require_folder_order(figures: Figures) -> None:
    """The alphabetical order is a guess, in doubt if a folder goes best with another class.

    Unless that class's own folder clearly does too: the model may merely be poor.
    """
    counts = np.array(figures.confusion)
    right, best = counts.diagonal(), counts.argmax(axis=1)
    is_firm = (counts >= right[:, None]).sum(axis=1) == 1
    for first in np.flatnonzero((counts.max(axis=1) > right) & ~is_firm[best])[:1]:
        second = best[first]
        raise InputError(
            f"the model names no classes, and confuses {figures.classes[first].label!r} with "
            f"{figures.classes[second].label!r} if they are numbered alphabetically; "
            "give the names in its order with --labels"
        )
