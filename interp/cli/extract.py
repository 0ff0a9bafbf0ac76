"""`interp extract`."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from interp.analysis.extraction import companion_paths, extract
from interp.cli import options, sample_options
from interp.cli.inputs import refuse_overwriting
from interp.cli.terminal_tables import print_lines
from interp.pipeline import Preparation


@click.command("extract")
@sample_options.model_and_inputs
@click.option("--nodes", required=True, metavar="A[:B]", help="Node A, or A to B inclusive.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    metavar="NAME.tflite",
    help="NAME.inputs.npz and NAME.expected.npz are written beside it.",
)
@sample_options.seed_option
@options.signature_option
@options.preparation_options()
@options.arithmetic_option()
@options.checkpoint_option
@options.limit_options
def command(
    model: Path,
    files: Sequence[str],
    nodes: str,
    output: Path,
    signature: str | None,
    preparation: Preparation,
    **choices: Any,
) -> None:
    """Write some nodes as a model of their own, with inputs and expected outputs.

    \b
    Example:
      interp extract models/digits_bilstm.tflite --nodes 0 -o lstm.tflite
    """
    chosen = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", nodes.strip())
    if chosen is None:
        raise click.BadParameter(f"{nodes!r} is not like 3 or 3:7", param_hint="--nodes")
    first, last = int(chosen[1]), int(chosen[2] or chosen[1])
    refuse_overwriting(companion_paths(output), model, files)
    inputs = sample_options.given_inputs(model, files, preparation, signature, takes_one=True)
    piece = extract(model, first, last, inputs, signature=signature, **choices)
    written = piece.save(output)
    sample_options.note_if_random(files, choices["seed"])
    if added := [str(position) for position in piece.nodes if position < first]:
        print_lines([f"Took along node(s) {', '.join(added)}, which make weights or state."])
    print_lines(f"Wrote {path}" for path in written)
