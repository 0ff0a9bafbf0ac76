"""`interp diff`."""

from __future__ import annotations

import sys
from typing import Any

import click

from interp.analysis.changes.diffing import ModelDiff, diff
from interp.analysis.schedules import refuse_unused
from interp.cli import options
from interp.cli.inputs import split_arguments
from interp.cli.output import note, print_json
from interp.cli.progress import progress_bar
from interp.cli.sample_options import was_typed
from interp.cli.terminal_tables import format_bytes, print_lines, table_lines
from interp.formats.loading import load_model
from interp.graph.interface import interface_of

_MOST_FLIPS = 10


@click.command()
@click.argument("old")
@click.argument("new")
@click.argument("inputs", nargs=-1, metavar="[FILE | NAME=FILE]...")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    metavar="X",
    help="How far an output's real value may move.  [default: by float rounding]",
)
@options.json_option
@options.signature_option
@options.labels_option
@options.preparation_options()
@options.stream_option
@options.feed_option
@click.option("--seed", type=click.IntRange(0), default=0, metavar="N", help="For random inputs.")
@options.engine_options()
def command(old: str, new: str, inputs: tuple[str, ...], as_json: bool, **choices: Any) -> None:
    """Say what changed between two versions of a model.

    The exit status is 1 if the interface or the results changed, so it can gate a release.
    With no file, the results are those of seeded random inputs.

    \b
    Example:
      interp diff released.tflite candidate.tflite samples/
    """
    if inputs and was_typed("seed"):
        refuse_unused("when inputs are given", seed=choices["seed"])
    files, named = split_arguments(interface_of(load_model(old), choices["signature"]), inputs)
    with progress_bar() as advance:
        result = diff(old, new, files, named=named, progress=advance, **choices)
    if as_json:
        print_json(result)
    else:
        print_lines(_lines(result))
    if result.problem:
        for line in f"Error: not all the results could be compared: {result.problem}".split("\n"):
            note(line)
    sys.exit(1 if result.changed else 2 if result.problem else 0)


def _lines(result: ModelDiff) -> list[str]:
    def section(heading: str, titles: list[str], rows: list[list[object]]) -> list[str]:
        return [heading, *(f"  {line}" for line in table_lines(titles, rows) if rows)]

    def count(nodes: int, version: int | None) -> str:
        return f"{nodes} (version {version})" if nodes else "-"

    sizes = f"{format_bytes(result.old_bytes)} -> {format_bytes(result.new_bytes)}"
    growth = result.new_bytes - result.old_bytes
    inputs = "sample(s)" if result.seed is None else f"random sample(s), seed {result.seed}"
    moved = [output for output in result.outputs if output.changed]
    outcome = "changed" if moved or result.flipped else "the same"
    lines = [
        f"size: {sizes} ({growth:+,} bytes)" if growth else "size: the same",
        f"constants: {result.constants_changed} of {result.constants} changed",
        *section(
            f"operators: {'changed' if result.operators else 'the same'}",
            ["operator", "old nodes", "new nodes"],
            [
                [c.op, count(c.old_nodes, c.old_version), count(c.new_nodes, c.new_version)]
                for c in result.operators
            ],
        ),
        *section(
            f"interface: {'changed' if result.interface else 'the same'}",
            ["where", "what", "old", "new"],
            [[c.where, c.what, c.old or "-", c.new or "-"] for c in result.interface],
        ),
        *section(
            f"results: {outcome} on {result.samples} {inputs}"
            if result.samples
            else "results: not compared",
            ["output", ">samples changed", ">largest difference"],
            [[o.name, o.changed, f"{o.largest:.4g}"] for o in result.outputs if o.largest],
        ),
    ]
    if result.flipped:
        flips = result.predictions[:_MOST_FLIPS]
        lines += section(
            f"predictions: {result.flipped} of {result.samples} changed",
            ["sample", "old", "new"],
            [[f"{c.source}[{c.sample}]".removesuffix("[None]"), c.old, c.new] for c in flips],
        )
        lines += ["  ... --json has more"] * (result.flipped > len(flips))
    ran_at_random = result.samples and result.seed is not None
    if result.constants_changed and ran_at_random and outcome == "the same":
        lines.append("random inputs can miss a change of weights; give real ones to be sure")
    return lines
