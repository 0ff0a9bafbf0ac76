"""`interp trace`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from interp.analysis.firmware import firmware_test
from interp.analysis.schedules import refuse_unused
from interp.analysis.tracing import trace
from interp.cli import options, sample_options
from interp.cli.inputs import refuse_overwriting
from interp.cli.terminal_tables import print_lines
from interp.errors import InputError
from interp.formats.c_arrays import C_SUFFIXES
from interp.formats.files import atomic_write
from interp.pipeline import Preparation


@click.command("trace")
@sample_options.model_and_inputs
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    help="A folder, a .npz, or a .cc for a firmware test.",
)
@click.option("--raw", is_flag=True, help="Write little-endian .bin files instead of .npy.")
@click.option("--raw-inputs", is_flag=True, help="Do not quantise the inputs, as `run --raw`.")
@click.option("--print-tensors", is_flag=True, help="The firmware test prints every tensor.")
@sample_options.steps_option
@sample_options.seed_option
@options.signature_option
@options.stream_option
@options.feed_option
@options.preparation_options(without=["raw"])
@options.arithmetic_option()
@options.checkpoint_option
@options.limit_options
def command(
    model: Path,
    files: Sequence[str],
    output: Path,
    raw: bool,
    raw_inputs: bool,
    print_tensors: bool,
    signature: str | None,
    feed: dict[str, str],
    preparation: Preparation,
    **choices: Any,
) -> None:
    """Save every tensor of a run, as golden data that `compare` reads back.

    \b
    Example:
      interp trace models/digits_bilstm.tflite models/digits_sample.npy -o golden
    """
    refuse_overwriting([output], model, files)
    preparation = replace(preparation, raw=raw_inputs)
    inputs = sample_options.given_inputs(model, files, preparation, signature, feed)
    if output.suffix.lower() in C_SUFFIXES:
        if output.suffix.lower() == ".c" or raw or choices.pop("arithmetic") not in (None, "micro"):
            raise InputError("a firmware test is C++ (.cc) in the micro arithmetic, and not --raw")
        refuse_unused("to a firmware test, which runs the first subgraph", signature=signature)
        refuse_unused("to a firmware test", checkpoint_folder=choices.pop("checkpoint_folder"))
        text = firmware_test(model, inputs, print_tensors=print_tensors, **choices)
        with atomic_write(output) as file:
            file.write(text.encode())
        sample_options.note_if_random(files, choices["seed"])
        print_lines([f"Wrote a test for TFLite Micro to {output}"])
        return
    if print_tensors:
        raise InputError("--print-tensors is for a firmware test; give -o a name that ends in .cc")
    taken = trace(model, inputs, signature=signature, **choices)
    count = taken.save(output, raw)
    sample_options.note_if_random(files, choices["seed"])
    print_lines([f"Wrote {count} tensors from {len(taken.steps)} step(s) to {output}"])
