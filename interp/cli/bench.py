"""`interp bench`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from interp.analysis.benchmark import Benchmark, Side, bench, format_seconds
from interp.cli import options, sample_options
from interp.cli.output import print_json
from interp.cli.terminal_tables import format_bytes, print_lines, print_section, print_table
from interp.pipeline import Preparation

_NODES_SHOWN = 10


@click.command("bench")
@sample_options.model_and_inputs
@click.option(
    "--against",
    type=click.Choice(["litert", "xnnpack", "optimized", "reference"]),
    help="Also time the official runtime. litert is its default, which is xnnpack.",
)
@click.option(
    "--seconds",
    type=click.FloatRange(0),
    default=2.0,
    show_default=True,
    metavar="S",
    help="How long to spend timing.",
)
@sample_options.seed_option
@options.signature_option
@options.json_option
@options.preparation_options()
@options.engine_options(threads="threads")
def command(
    model: Path,
    files: Sequence[str],
    signature: str | None,
    as_json: bool,
    preparation: Preparation,
    **choices: Any,
) -> None:
    """Time set_tensor + invoke + get_tensor, and show where the time goes.

    \b
    Example:
      interp bench models/digits_bilstm.tflite --against litert
    """
    inputs = sample_options.given_inputs(model, files, preparation, signature, takes_one=True)
    result = bench(model, inputs, signature=signature, **choices)
    if as_json:
        print_json(result)
        return
    print_lines(
        [f"{result.model}: set_tensor + invoke + get_tensor, {result.threads} thread(s)", ""]
    )
    sides = [side for side in (result.ours, result.theirs) if side]
    titles = ["Median", "Middle half", "Load", "Compile", "First invoke", "Peak memory"]
    print_table(["Runtime", *(f">{title}" for title in titles)], map(_side_row, sides))
    print_lines(f"{side.runtime} failed: {side.error}" for side in sides if side.error)
    if result.speedup and result.difference:
        verdict = "agree with" if result.difference.agrees else "DIFFER from"
        print_lines(
            [
                "",
                f"interp runs at {result.speedup:.2f} times the speed.",
                f"Its outputs {verdict} {result.checked_against} ({result.difference}).",
            ]
        )
    _print_profile(result)


def _side_row(side: Side) -> list[str]:
    timing, startup = side.timing, side.startup
    if timing is None or startup is None:
        return [side.runtime, *["-"] * 6]
    phases = (startup.load_seconds, startup.prepare_seconds, startup.first_invoke_seconds)
    return [
        side.runtime,
        format_seconds(timing.median),
        f"{format_seconds(timing.lower_quartile)} to {format_seconds(timing.upper_quartile)}",
        *map(format_seconds, phases),
        format_bytes(startup.peak_bytes) if startup.peak_bytes else "-",
    ]


def _print_profile(result: Benchmark) -> None:
    total = sum(node.seconds for node in result.profile) or 1.0

    def cells(seconds: float) -> list[str]:
        return [format_seconds(seconds), f"{seconds / total:.1%}"]

    counts = Counter(node.op for node in result.profile)
    by_op = {op: sum(node.seconds for node in result.profile if node.op == op) for op in counts}
    print_section(
        ["Operator", ">Nodes", ">Time", ">Share"],
        ([op, counts[op], *cells(by_op[op])] for op in sorted(by_op, key=lambda op: -by_op[op])),
    )
    slowest = sorted(result.profile, key=lambda node: -node.seconds)[:_NODES_SHOWN]
    print_section(
        [">Subgraph", ">Node", "Slowest", ">Time", ">Share"],
        ([node.subgraph, node.position, node.op, *cells(node.seconds)] for node in slowest),
    )
    click.echo()
    reasons = Counter((node.op, node.not_compiled) for node in result.profile if node.not_compiled)
    if not reasons:
        click.echo("Every node was compiled.")
    elif len({reason for _, reason in reasons}) == 1 and reasons.total() == len(result.profile):
        print_lines([f"No node was compiled: {result.profile[0].not_compiled}"])
    else:
        rows = ([op, count, reason] for (op, reason), count in reasons.most_common())
        print_table(["Not compiled", ">Nodes", "Why"], rows)
