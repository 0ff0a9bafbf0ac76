"""`interp compare`."""

from collections.abc import Sequence
from pathlib import Path

import click

from interp.analysis.comparison import compare
from interp.analysis.differences import DEFAULT_TOLERANCE
from interp.analysis.findings import Comparison
from interp.analysis.peer_worker import RUNTIMES
from interp.analysis.quantization_noise import (
    DEFAULT_MIN_SNR,
    QuantizationReport,
    compare_quantized,
)
from interp.cli import sampling
from interp.cli.comparison_tables import tabulate
from interp.cli.options import Engine, engine_options, json_option
from interp.cli.output import print_json
from interp.cli.report import render_report
from interp.cli.tables import print_lines, print_table, shorten
from interp.formats.files import atomic_write

_ROWS_SHOWN = 40


@click.command("compare")
@sampling.model_and_inputs
@click.option(
    "--against",
    default="reference",
    show_default=True,
    metavar="WHAT",
    help=f"{', '.join(RUNTIMES)}, a dump (folder or .npz), or the float original (.tflite).",
)
@click.option(
    "--samples",
    type=click.IntRange(1),
    default=3,
    show_default=True,
    metavar="N",
    help="Runs on random inputs.",
)
@sampling.steps_option
@sampling.seed_option
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=DEFAULT_TOLERANCE,
    show_default=True,
    metavar="SHARE",
    help="For floats, as a share of each tensor's largest value. Integers must be equal.",
)
@click.option(
    "--min-snr",
    default=DEFAULT_MIN_SNR,
    show_default=True,
    metavar="DB",
    help="Against a .tflite file: the signal-to-noise ratio that the outputs must reach.",
)
@click.option("--all", "show_all", is_flag=True, help="List every node, however many there are.")
@click.option("--html", type=click.Path(path_type=Path), help="Also write a report to this page.")
@json_option
@engine_options
def command(
    model: Path,
    files: Sequence[str],
    against: str,
    samples: int,
    steps: int | None,
    seed: int,
    tolerance: float,
    min_snr: float,
    show_all: bool,
    html: Path | None,
    as_json: bool,
    engine: Engine,
) -> None:
    """Find the operator where two runtimes part, and why.

    Exit status: 0 if they agree, 1 if they differ or the other one crashed, 2 if refused.

    \b
    Example:
      interp compare models/digits_bilstm.tflite --against xnnpack --html report.html
    """
    sampling.refuse_overwriting([html] if html else [], model, [*files, against])
    inputs = sampling.given_inputs(model, files, engine.limits)
    result: Comparison | QuantizationReport
    if against.lower().endswith((".tflite", ".lite")):
        result = compare_quantized(
            model,
            against,
            inputs,
            arithmetic=engine.arithmetic,
            samples=samples,
            steps=steps,
            seed=seed,
            min_snr=min_snr,
            limits=engine.limits,
        )
    else:
        result = compare(
            model,
            inputs,
            against=against,
            arithmetic=engine.arithmetic,
            backend=engine.backend,
            threads=engine.threads,
            samples=samples,
            steps=steps,
            seed=seed,
            tolerance=tolerance,
            limits=engine.limits,
        )
    if against in RUNTIMES or isinstance(result, QuantizationReport):
        sampling.note_if_random(inputs, seed)
    if html:
        with atomic_write(html) as page:
            page.write(render_report(result).encode(errors="replace"))
    if as_json:
        print_json(result)
    else:
        _print(result, show_all)
    raise SystemExit(0 if result.agrees else 1)


def _print(result: Comparison | QuantizationReport, show_all: bool) -> None:
    table = tabulate(result)
    print_lines([table.title, table.subtitle, ""])
    rows = table.rows
    if len(rows) > _ROWS_SHOWN and not show_all:
        rows = [row for row in rows if row.stands_out][:_ROWS_SHOWN]
    if rows:
        cells = ([*(cell.text for cell in row.cells), shorten(row.name)] for row in rows)
        print_table([*table.titles, "Output"], cells)
    if len(rows) < len(table.rows):
        print_lines([f"({len(rows)} of {len(table.rows)} nodes shown; --all lists them all)"])
    print_lines([""] * bool(table.rows) + table.findings)
