"""`interp convert`."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from interp.analysis.converting import ConversionReport, GivenShapes, convert
from interp.cli.inputs import refuse_overwriting
from interp.cli.options import limit_options
from interp.cli.output import note
from interp.cli.terminal_tables import format_bytes, print_lines
from interp.cli.verdict_lines import verdict_lines
from interp.devices import DEVICES
from interp.errors import InputError
from interp.limits import Limits


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path, dir_okay=False),
    help="A .tflite file, or a .cc or .h for a C array.  [default: beside MODEL]",
)
@click.option(
    "--for",
    "target",
    type=click.Choice(list(DEVICES), case_sensitive=False),
    help="Rewrite the model so that this runtime runs it.",
)
@click.option(
    "--shape",
    "shapes",
    multiple=True,
    metavar="[NAME=]1,32,3",
    help="An input's shape in the result. Repeat it, with names, for several inputs.",
)
@click.option(
    "--keep-loops", is_flag=True, help="Do not unroll: a smaller file and arena, but with WHILE."
)
@limit_options
def command(
    model: Path,
    output: Path | None,
    target: str | None,
    shapes: Sequence[str],
    keep_loops: bool,
    limits: Limits,
) -> None:
    """Rewrite a model for another runtime, or save it in another form.

    MODEL is a .tflite file, a C array, or an OpenVINO .xml file with its .bin beside it.

    \b
    Example:
      interp convert models/digits_keras.tflite --for micro -o digits.cc
      interp convert net.xml -o net.tflite
    """
    if output is None and not target and model.suffix.lower() == ".tflite":
        raise InputError(f"{str(model)!r} is a TFLite model already; give --for, or -o model.cc")
    folder = model.parent.parent if model.parent.is_file() else model.parent  # Outside a bundle.
    output = output or folder / f"{model.stem}{f'_{target}' if target else ''}.tflite"
    weights = str(model.with_suffix(".bin")) if model.suffix.lower() == ".xml" else None
    refuse_overwriting([output], model, [weights])
    result = convert(model, target, shapes=_parsed(shapes), keep_loops=keep_loops, limits=limits)
    result.save(output)
    print_lines(_report(result))
    note(f"wrote {str(output)!r}")


def _parsed(texts: Sequence[str]) -> GivenShapes | None:
    shapes = {}
    for text in texts:
        name, _, sizes = text.rpartition("=")
        listed = re.split(r"[\s,x]+", sizes.strip("()[], "), flags=re.IGNORECASE)
        if not all(re.fullmatch("[0-9]{1,15}", size) for size in listed):
            raise InputError(
                f"--shape is {text!r}, but must be sizes such as 1,32,3 or NAME=1,32,3"
            )
        if name in shapes or (len(texts) > 1 and not name):
            raise InputError("with several --shape options, each must name another input")
        shapes[name] = [int(size) for size in listed]
    return shapes.get("", shapes or None)


def _report(result: ConversionReport) -> Iterator[str]:
    if result.is_rewritten:
        before, after = result.nodes_before, result.nodes
        size = format_bytes(len(result.content))
        yield f"{sum(before.values())} nodes became {sum(after.values())}, in {size}."
        for title, ops in (("Gone", before.keys() - after), ("New", after.keys() - before)):
            yield from [f"  {title}: {', '.join(sorted(ops))}"] * bool(ops)
        yield from (f"  Input {k!r}: {list(shape)}" for k, shape in result.input_shapes.items())
        for key in result.dropped_signatures:
            yield f"  Signature {key!r} is left out: Micro cannot call it, nor start with it"
        yield (
            "The largest difference from the original, on random inputs:"
            if result.differences
            else "The original refuses random inputs, so check the result with `interp diff`."
        )
        for name, difference in result.differences.items():
            yield f"  {name!r}: {f'{difference:.2g}' if difference else 'none'}"
        if result.widened:
            yield "  The original rounded activations to 8 bits as it ran; the result does not."
    elif result.verdict:
        yield "The model needs no change."
    if result.verdict:
        yield from verdict_lines(result.verdict)
    yield from (f"Warning: {warning}" for warning in result.warnings)
