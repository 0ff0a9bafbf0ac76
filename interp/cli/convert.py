"""`interp convert`."""

from pathlib import Path

import click

from interp.cli.output import note
from interp.errors import InputError
from interp.formats.files import atomic_write
from interp.formats.loading import Source
from interp.formats.tflite.writer import write_tflite


@click.command()
@click.argument("network", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    help="The file to write. By default, NETWORK with the suffix .tflite.",
)
def command(network: Path, output: Path | None) -> None:
    """Save an OpenVINO IR network as a TFLite model.

    NETWORK is the .xml file, with its .bin beside it.

    \b
    Example:
      interp convert net.xml -o net.tflite
    """
    source = Source.from_path(network)
    model = source.parse()
    if not source.is_openvino:
        raise InputError(f"{str(network)!r} is a TFLite model already")
    output = output or network.with_suffix(".tflite")
    if output.resolve() in (network.resolve(), network.with_suffix(".bin").resolve()):
        raise InputError(f"{str(output)!r} is part of the network; choose another output file")
    with atomic_write(output) as file:
        file.write(write_tflite(model))
    note(f"wrote {str(output)!r}")
