"""The arguments with which `compare`, `trace`, `extract` and `bench` choose a model's inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import click
from click.core import ParameterSource

from interp.analysis.schedules import InputFiles, refuse_preparing
from interp.cli.inputs import split_arguments
from interp.cli.options import Command
from interp.cli.output import note
from interp.cli.remarks import RemarkPrinter
from interp.formats.loading import Source
from interp.graph.interface import interface_of
from interp.pipeline import Preparation
from interp.pipeline.feeding import Sample

seed_option = click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="Seed for random inputs.  [default: 0]"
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
    model: Path,
    arguments: Sequence[str],
    preparation: Preparation,
    signature: str | None,
    feed: Mapping[str, str] | None = None,
    takes_one: bool = False,
) -> InputFiles | None:
    """None if there are no files."""
    if not arguments:
        refuse_preparing(preparation, feed)
        return None
    remarks = RemarkPrinter(note)

    def watch(sample: Sample) -> None:
        remarks.add(sample.preparation, sample.warnings)
        if takes_one and sample.progress < 1:
            note("Only the first sample is used.")

    interface = interface_of(Source.from_path(model, mapped=True).parse(), signature)
    return InputFiles(*split_arguments(interface, arguments), preparation, feed or {}, watch)


def was_typed(name: str) -> bool:
    """Whether the user gave an option that has a default."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def note_if_random(files: Sequence[str], seed: int | None) -> None:
    if not files:
        note(f"No inputs were given, so they are random (seed {seed or 0}).")
