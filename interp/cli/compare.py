"""`interp compare`."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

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
from interp.analysis.schedules import refuse_unused
from interp.cli import options, sample_options
from interp.cli.comparison_tables import tabulate
from interp.cli.inputs import refuse_overwriting
from interp.cli.output import print_json
from interp.cli.report import render_report
from interp.cli.terminal_tables import print_lines, print_table, shorten
from interp.errors import InterpError
from interp.formats.files import atomic_write
from interp.formats.loading import Source
from interp.pipeline import Preparation

_ROWS_SHOWN = 40


@click.command("compare")
@sample_options.model_and_inputs
@click.option(
    "--against",
    default="reference",
    show_default=True,
    metavar="WHAT",
    help=f"{', '.join(RUNTIMES)}, "
    "a dump (a folder, a .npz or a serial log), or the float original (.tflite).",
)
@click.option(
    "--samples",
    type=click.IntRange(1),
    metavar="N",
    help="Runs on random inputs.  [default: 3]",
)
@sample_options.steps_option
@sample_options.seed_option
@options.signature_option
@options.stream_option
@options.feed_option
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    metavar="SHARE",
    help="For floats, as a share of each tensor's largest value. Integers must be equal.  "
    f"[default: {DEFAULT_TOLERANCE}]",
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
@options.json_option
@options.preparation_options()
@options.engine_options(threads="threads")
def command(
    model: Path,
    files: Sequence[str],
    against: str,
    feed: dict[str, str],
    tolerance: float | None,
    min_snr: float,
    show_all: bool,
    html: Path | None,
    as_json: bool,
    preparation: Preparation,
    **choices: Any,
) -> None:
    """Find the operator where two runtimes part, and why.

    Exit status: 0 if they agree, or only drift by amplified rounding; 1 if they differ, or the
    other one crashed; 2 if refused.

    \b
    Example:
      interp compare models/digits_bilstm.tflite --against xnnpack --html report.html
    """
    refuse_overwriting([html] if html else [], model, [*files, against])
    if as_json:
        refuse_unused("to --json, which lists every node", all=show_all or None)
    inputs = sample_options.given_inputs(model, files, preparation, choices["signature"], feed)
    result: Comparison | QuantizationReport
    if _is_model(against):
        backend = choices.pop("backend")
        refuse_unused(
            "against another model, which is judged by --min-snr on the NumPy kernels",
            tolerance=tolerance,
            backend=backend if sample_options.was_typed("backend") else None,
            threads=choices.pop("threads"),
        )
        result = compare_quantized(model, against, inputs, min_snr=min_snr, **choices)
    else:
        typed = min_snr if sample_options.was_typed("min_snr") else None
        refuse_unused("against a runtime or a dump, only against another model", min_snr=typed)
        result = compare(model, inputs, against=against, tolerance=tolerance, **choices)
    if against in RUNTIMES or isinstance(result, QuantizationReport):
        sample_options.note_if_random(files, choices["seed"])
    if html:
        with atomic_write(html) as page:
            page.write(render_report(result).encode(errors="replace"))
    if as_json:
        print_json(result)
    else:
        _print(result, show_all)
    raise SystemExit(0 if result.agrees else 1)


def _is_model(against: str) -> bool:
    """C source may hold a model or a dump, so the name is not enough."""
    if against.lower().endswith((".tflite", ".lite")):
        return True
    with suppress(InterpError):
        if against not in RUNTIMES and Path(against).is_file():
            source = Source.from_path(against)
            return source.is_openvino or source.content[4:8] == b"TFL3"
    return False


def _print(result: Comparison | QuantizationReport, show_all: bool) -> None:
    table = tabulate(result)
    print_lines([table.title, table.subtitle, ""])
    rows = table.rows
    if len(rows) > _ROWS_SHOWN and not show_all:
        rows = [row for row in rows if row.stands_out][:_ROWS_SHOWN]
    if rows:
        cells = ([*(cell.text for cell in row.cells), shorten(row.name)] for row in rows)
        print_table([*table.titles, "Tensor"], cells)
    if len(rows) < len(table.rows):
        print_lines([f"({len(rows)} of {len(table.rows)} nodes shown; --all lists them all)"])
    print_lines([""] * bool(table.rows) + table.findings)
