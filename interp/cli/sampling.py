"""The arguments with which `compare`, `trace`, `extract` and `bench` choose a model's inputs."""

from collections.abc import Sequence
from pathlib import Path

import click

from interp.analysis.running import Steps
from interp.cli.inputs import input_steps
from interp.cli.options import Command
from interp.cli.output import note
from interp.errors import InputError
from interp.formats.bundles import holding_file
from interp.formats.loading import load_model
from interp.limits import Limits
from interp.pipeline import Preparation

seed_option = click.option(
    "--seed", type=click.IntRange(0), default=0, metavar="N", help="Seed for random inputs."
)
steps_option = click.option(
    "--steps",
    type=click.IntRange(1),
    metavar="N",
    help="Successive invokes.  [default: one per given sample; 3 if random and with state]",
)


def model_and_inputs(command: Command) -> Command:
    with_inputs = click.argument("files", nargs=-1, metavar="[FILE | NAME=FILE]...")(command)
    return click.argument("model", type=click.Path(path_type=Path))(with_inputs)


def given_inputs(
    model: Path, files: Sequence[str], limits: Limits, preparation: Preparation | None = None
) -> Steps | None:
    """Each sample in the files is a step."""
    return input_steps(load_model(model), files, preparation, limits=limits) if files else None


def note_if_random(inputs: Steps | None, seed: int) -> None:
    if inputs is None:
        note(f"No inputs were given, so they are random (seed {seed}).")


def refuse_overwriting(outputs: Sequence[Path], model: Path, files: Sequence[str]) -> None:
    read = [Path(name) for file in files for name in (file, file.partition("=")[2])]
    read.append(holding_file(model))
    for output in outputs:
        if output.is_file() and any(path.is_file() and output.samefile(path) for path in read):
            raise InputError(f"{str(output)!r} is being read; choose another name for the output")
