"""`interp run`."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from interp.analysis.samples import sample_inputs
from interp.cli.inputs import split_arguments
from interp.cli.options import Engine, engine_options, json_option
from interp.cli.output import describe_error, note
from interp.cli.predictions import JsonReport, TextReport
from interp.graph.interface import interface_of
from interp.pipeline import Failure, Preparation, run_files
from interp.pipeline.saving import saving


def _numbers(_: click.Context, __: click.Parameter, text: str | None) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(","))) if text else ()
    except ValueError:
        raise click.BadParameter("give a number, or several separated by commas") from None


def _names(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",")) if text else ()


@click.command()
@click.argument("model")
@click.argument("files", nargs=-1, metavar="[FILE | NAME=FILE]...")
@click.option("-o", "--output", metavar="OUT.npz", help="Save the outputs.")
@json_option
@click.option("--signature", metavar="KEY", help="The signature to run.")
@click.option("--labels", metavar="FILE", help="Class names, one a line.")
@click.option("--top", type=click.IntRange(0), metavar="N", help="How many classes to show.")
@click.option("--mean", callback=_numbers, metavar="X[,X...]", help="Subtract this from inputs.")
@click.option("--std", callback=_numbers, metavar="X[,X...]", help="Then divide them by this.")
@click.option("--rate", type=click.IntRange(1), metavar="HZ", help="Resample sound to this rate.")
@click.option("--columns", callback=_names, metavar="A[,B...]", help="Columns to take from tables.")
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark in tables.")
@click.option("--resize", is_flag=True, help="Resize the model's inputs to fit the files.")
@click.option("--raw", is_flag=True, help="Neither quantise inputs nor dequantise outputs.")
@click.option("--stream", is_flag=True, help="Keep the model's state from sample to sample.")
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
    stream: bool,
    seed: int,
    engine: Engine,
    **preparation: Any,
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
        preparation=Preparation(**preparation),
        signature=signature,
        labels=labels,
        top=top,
        stream=stream,
    )
    report = JsonReport(model, None if files else seed) if as_json else TextReport()
    failed = False
    with ExitStack() as stack:
        stack.callback(report.finish)
        collection = stack.enter_context(saving(output)) if output else None
        advance = stack.enter_context(_progress_bar())
        for result in results:
            if isinstance(result, Failure):
                failed = True
                sample = "" if result.sample is None else f"sample {result.sample}: "
                click.echo(f"Error: {sample}{describe_error(result.error)}", file=sys.stderr)
            if collection:
                collection.add(result)
            report.add(result)
            advance(result.progress)
    sys.exit(2 if failed else 0)


def _check_output(output: str, inputs: list[Any]) -> None:
    if not output.lower().endswith(".npz"):
        raise click.BadParameter("its name must end in .npz", param_hint="--output")
    present = [path for path in inputs if isinstance(path, str) and os.path.exists(path)]
    if os.path.exists(output) and any(os.path.samefile(output, path) for path in present):
        raise click.BadParameter("it would overwrite an input", param_hint="--output")


@contextmanager
def _progress_bar() -> Iterator[Callable[[float], None]]:
    """Shown on a terminal, from the moment that there is more to come."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import Progress

    # Results may go above the bar only if they were going to the terminal anyway.
    bar = Progress(
        console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    task = bar.add_task("running", total=1)

    def advance(done: float) -> None:
        bar.update(task, completed=done)
        if done < 1:
            bar.start()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
