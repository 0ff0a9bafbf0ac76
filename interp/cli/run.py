"""`interp run`."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from interp.cli import options
from interp.cli.inputs import refuse_overwriting, split_arguments
from interp.cli.interruption import Interruption
from interp.cli.output import note
from interp.cli.progress import progress_bar
from interp.cli.run_reports import JsonReport, TextReport
from interp.cli.scene_lines import Drawings, draw_option
from interp.graph.interface import interface_of
from interp.interpreter import Interpreter
from interp.pipeline import run_files
from interp.pipeline.samples import sample_inputs
from interp.pipeline.saving import saving

_ENGINE = ("backend", "arithmetic", "num_threads", "limits", "checkpoint_folder")


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, metavar="[FILE | NAME=FILE]...")
@click.option("-o", "--output", metavar="OUT.npz|OUT.csv", help="Save the results.")
@options.json_option
@options.signature_option
@options.labels_option
@click.option("--locale", metavar="CODE", help="Of the class names that are packed in the model.")
@click.option("--top", type=click.IntRange(0), metavar="N", help="How many classes to show.")
@click.option(
    "--threshold",
    type=float,
    metavar="SCORE",
    help="Report only the objects, or the events with their times, that score this much.",
)
@draw_option
@options.preparation_options()
@options.stream_option
@options.feed_option
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For random inputs.")
@options.engine_options()
def command(
    model: str,
    files: tuple[str, ...],
    output: str | None,
    as_json: bool,
    draw: str | None,
    seed: int,
    **choices: Any,
) -> None:
    """Run a model on pictures, sound, tables, text or arrays.

    The files fill the model's inputs in order, again and again if there are more of them.
    A folder stands for its files, and - for standard input.
    NAME=FILE or NAME=NUMBER gives one input the same value each time. With no file, the inputs
    are seeded random values.

    \b
    Examples:
      interp run models/digits_bilstm.tflite models/digits_sample.npy
      interp run mobilenet.tflite photos --labels labels.txt -o results.csv
      interp run keywords.tflite meeting.wav --hop 0.1s --threshold 0.9
    """
    engine = {name: choices.pop(name) for name in _ENGINE}
    interpreter = Interpreter(model, **engine)
    graph, signature = interpreter.session.model, choices["signature"]
    interface = interface_of(graph, signature)
    sources, named = split_arguments(interface, files)
    refuse_overwriting([Path(output)] if output else [], Path(model), [*files, choices["labels"]])
    drawings = Drawings(draw, [*sources, *named.values()]) if draw else None
    if signature is None and len(graph.signatures) > 1:
        note(f"running the first subgraph; --signature chooses among {list(graph.signatures)}")
    if not files and interface.inputs:
        if choices["preparation"].mean or choices["preparation"].std:
            raise click.UsageError("--mean and --std apply to input files, and none was given")
        note(f"no input was given, so the inputs are random values (seed {seed})")
        values = sample_inputs(graph, seed, interface.subgraph, limits=engine["limits"])
        named = dict(zip(interface.inputs, values, strict=True))
    results = run_files(interpreter, sources, named, **choices)
    shown = choices["threshold"], bool(output or draw)
    report = (
        JsonReport(model, None if files else seed, *shown)
        if as_json
        else TextReport(choices["top"], *shown)
    )
    partial, interruption = True, Interruption()
    try:
        with ExitStack() as stack:
            stack.enter_context(interruption.watching())
            collection = stack.enter_context(saving(output)) if output else None
            stack.callback(lambda: report.finish(partial))
            advance = stack.enter_context(progress_bar())
            for result in interruption.until_stopped(results):
                report.add(result)
                if drawings:
                    drawings.add(result)
                if collection:
                    collection.add(result)
                advance(result.progress)
            partial = False
    except KeyboardInterrupt:
        report.note(f"interrupted after {report.samples} sample(s), so the results are partial")
        sys.exit(1)
    sys.exit(2 if report.failures else 0)
