"""`interp trace`."""

from collections.abc import Sequence
from pathlib import Path

import click

from interp.analysis.tracing import trace
from interp.cli import sampling
from interp.cli.options import arithmetic_option, limit_options
from interp.cli.tables import print_lines
from interp.limits import Limits


@click.command("trace")
@sampling.model_and_inputs
@click.option(
    "-o", "--output", required=True, type=click.Path(path_type=Path), help="A folder or a .npz."
)
@click.option("--raw", is_flag=True, help="Write little-endian .bin files instead of .npy.")
@sampling.steps_option
@sampling.seed_option
@arithmetic_option()
@limit_options
def command(
    model: Path,
    files: Sequence[str],
    output: Path,
    raw: bool,
    steps: int | None,
    seed: int,
    arithmetic: str | None,
    limits: Limits,
) -> None:
    """Save every tensor of a run, as golden data that `compare` reads back.

    \b
    Example:
      interp trace models/digits_bilstm.tflite models/digits_sample.npy -o golden
    """
    sampling.refuse_overwriting([output], model, files)
    inputs = sampling.given_inputs(model, files, limits)
    taken = trace(model, inputs, arithmetic=arithmetic, steps=steps, seed=seed, limits=limits)
    count = taken.save(output, raw)
    sampling.note_if_random(inputs, seed)
    print_lines([f"Wrote {count} tensors from {len(taken.steps)} step(s) to {output}"])
