"""`interp trace`."""

from collections.abc import Sequence
from pathlib import Path

import click

from interp.analysis.firmware import firmware_test
from interp.analysis.tracing import trace
from interp.cli import sampling
from interp.cli.options import arithmetic_option, limit_options
from interp.cli.tables import print_lines
from interp.errors import InputError
from interp.formats.c_arrays import C_SUFFIXES
from interp.formats.files import atomic_write
from interp.limits import Limits


@click.command("trace")
@sampling.model_and_inputs
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="A folder, a .npz, or a .cc for a firmware test.",
)
@click.option("--raw", is_flag=True, help="Write little-endian .bin files instead of .npy.")
@click.option("--print-tensors", is_flag=True, help="The firmware test prints every tensor.")
@sampling.steps_option
@sampling.seed_option
@arithmetic_option()
@limit_options
def command(
    model: Path,
    files: Sequence[str],
    output: Path,
    raw: bool,
    print_tensors: bool,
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
    if output.suffix.lower() in C_SUFFIXES:
        if output.suffix.lower() == ".c" or raw or arithmetic not in (None, "micro"):
            raise InputError("a firmware test is C++ (.cc) in the micro arithmetic, and not --raw")
        text = firmware_test(
            model, inputs, steps=steps, seed=seed, print_tensors=print_tensors, limits=limits
        )
        with atomic_write(output) as file:
            file.write(text.encode())
        sampling.note_if_random(inputs, seed)
        print_lines([f"Wrote a test for TFLite Micro to {output}"])
        return
    if print_tensors:
        raise InputError("--print-tensors is for a firmware test; give -o a name that ends in .cc")
    taken = trace(model, inputs, arithmetic=arithmetic, steps=steps, seed=seed, limits=limits)
    count = taken.save(output, raw)
    sampling.note_if_random(inputs, seed)
    print_lines([f"Wrote {count} tensors from {len(taken.steps)} step(s) to {output}"])
