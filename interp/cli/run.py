"""`interp run`."""

from __future__ import annotations

import os
import sys
from contextlib import ExitStack
from typing import Any

import click

from interp.analysis.samples import sample_inputs
from interp.cli import options
from interp.cli.inputs import split_arguments
from interp.cli.options import Engine, engine_options, json_option
from interp.cli.output import describe_error, note
from interp.cli.predictions import JsonReport, TextReport
from interp.cli.progress import progress_bar
from interp.cli.scenes import Drawings, draw_option
from interp.graph.interface import interface_of
from interp.pipeline import Failure, Preparation, run_files
from interp.pipeline.saving import saving


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, metavar="[FILE | NAME=FILE]...")
@click.option("-o", "--output", metavar="OUT.npz", help="Save the outputs.")
@json_option
@options.signature_option
@options.labels_option
@click.option("--top", type=click.IntRange(0), metavar="N", help="How many classes to show.")
@click.option("--threshold", type=float, metavar="SCORE", help="The least score to report.")
@draw_option
@options.preparation_options()
@options.stream_option
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For random inputs.")
@engine_options
def command(
    model: str,
    files: tuple[str, ...],
    output: str | None,
    as_json: bool,
    signature: str | None,
    labels: str | None,
    top: int | None,
    threshold: float | None,
    draw: str | None,
    stream: bool | None,
    seed: int,
    engine: Engine,
    preparation: Preparation,
) -> None:
    """Run a model on pictures, sound, tables, text or arrays.

    The files fill the model's inputs in order, again and again if there are more of them.
    NAME=FILE or NAME=NUMBER gives one input the same value each time. With no file, the inputs
    are seeded random values.

    \b
    Examples:
      interp run models/digits_bilstm.tflite models/digits_sample.npy
      interp run mobilenet.tflite photos/*.jpg --labels labels.txt -o scores.npz
    """
    interpreter = engine.open(model)
    graph = interpreter._session.model
    interface = interface_of(graph, signature)
    sources, named = split_arguments(interface, files)
    if output:
        _check_output(output, [model, labels, *sources, *named.values()])
    drawings = Drawings(draw, [*sources, *named.values()]) if draw else None
    if signature is None and len(graph.signatures) > 1:
        note(f"running the first subgraph; --signature chooses among {list(graph.signatures)}")
    if not files and interface.inputs:
        note(f"no input was given, so the inputs are random values (seed {seed})")
        values = sample_inputs(graph, seed, interface.subgraph, limits=engine.limits)
        named = dict(zip(interface.inputs, values, strict=True))
    results = run_files(
        interpreter,
        sources,
        named,
        preparation=preparation,
        signature=signature,
        labels=labels,
        top=top,
        stream=stream,
        threshold=threshold,
    )
    report = JsonReport(model, None if files else seed) if as_json else TextReport()
    failed = False
    with ExitStack() as stack:
        stack.callback(report.finish)
        collection = stack.enter_context(saving(output)) if output else None
        advance = stack.enter_context(progress_bar())
        for result in results:
            if isinstance(result, Failure):
                failed = True
                sample = "" if result.sample is None else f"sample {result.sample}: "
                click.echo(f"Error: {sample}{describe_error(result.error)}", file=sys.stderr)
            if collection:
                collection.add(result)
            report.add(result)
            if drawings:
                drawings.add(result)
            advance(result.progress)
    sys.exit(2 if failed else 0)


def _check_output(output: str, inputs: list[Any]) -> None:
    if not output.lower().endswith(".npz"):
        raise click.BadParameter("its name must end in .npz", param_hint="--output")
    present = [path for path in inputs if isinstance(path, str) and os.path.exists(path)]
    if os.path.exists(output) and any(os.path.samefile(output, path) for path in present):
        raise click.BadParameter("it would overwrite an input", param_hint="--output")
