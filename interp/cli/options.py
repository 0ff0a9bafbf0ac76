"""Options that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import click

from interp.arithmetic.profiles import PROFILE_NAMES
from interp.interpreter.constructor import BACKENDS
from interp.limits import Limits
from interp.pipeline import Preparation

Command = Callable[..., Any]

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")
backend_option = click.option(
    "--backend",
    type=click.Choice(BACKENDS),
    default="auto",
    show_default=True,
    help="auto compiles the model if llvmlite is installed.",
)
checkpoint_option = click.option(
    "--checkpoint-folder",
    type=click.Path(exists=True, file_okay=False),
    help="The only folder in which the model may save and restore itself.",
)


def arithmetic_option(
    default: str = "the reference rounding, without its faults",
) -> Callable[[Command], Command]:
    return click.option(
        "--arithmetic",
        type=click.Choice(PROFILE_NAMES),
        show_default=default,
        help="The runtime whose integer results to reproduce, faults included.",
    )


@dataclass(frozen=True)
class Engine:
    """How the user asked for models to be run."""

    backend: str
    arithmetic: str | None
    threads: int | None
    limits: Limits
    checkpoint_folder: str | None

    @property
    def keywords(self) -> dict[str, Any]:
        """The same choices, as arguments of `Interpreter`."""
        return {
            "backend": self.backend,
            "arithmetic": self.arithmetic,
            "num_threads": self.threads,
            "limits": self.limits,
            "checkpoint_folder": self.checkpoint_folder,
        }


def limit_options(command: Command) -> Command:
    """Add --strict-limits and a --max-NAME for each field, and pass the command `limits`."""

    @functools.wraps(command)
    def with_limits(strict_limits: bool, **arguments: Any) -> Any:
        given = {field.name: arguments.pop(f"max_{field.name}") for field in fields(Limits)}
        chosen = {name: value for name, value in given.items() if value is not None}
        limits = replace(Limits.strict() if strict_limits else Limits(), **chosen)
        return command(limits=limits, **arguments)

    for name, default in reversed(asdict(Limits()).items()):
        click.option(
            f"--max-{name.replace('_', '-')}",
            type=click.IntRange(0) if isinstance(default, int) else click.FloatRange(0),
            show_default=default and f"{default:,}",
            metavar="N",
            help=f"The {name.replace('_', ' ')} limit.",
        )(with_limits)
    return click.option(
        "--strict-limits", is_flag=True, help="Tight limits, for a model that you do not trust."
    )(with_limits)


def engine_options(command: Command) -> Command:
    """Add an option for each field of `Engine`, and pass the command `engine`."""

    @backend_option
    @arithmetic_option()
    @click.option(
        "--threads", type=click.IntRange(1), metavar="N", help="Threads for compiled code."
    )
    @checkpoint_option
    @limit_options
    @functools.wraps(command)
    def with_engine(**arguments: Any) -> Any:
        chosen = {field.name: arguments.pop(field.name) for field in fields(Engine)}
        return command(engine=Engine(**chosen), **arguments)

    return with_engine


stream_option = click.option(
    "--stream/--no-stream",
    default=None,
    help="Carry all of the model's state from sample to sample and file to file, or none of it.  "
    "[default: only what the model keeps on purpose, through one file]",
)
signature_option = click.option("--signature", metavar="KEY", help="The signature to run.")
labels_option = click.option("--labels", metavar="FILE", help="Class names, one a line.")


def _pairs(_: click.Context, __: click.Parameter, feed: tuple[str, ...]) -> dict[str, str]:
    pairs = {output: name for output, _, name in (text.partition("=") for text in feed)}
    if len(pairs) < len(feed) or not all(pairs.values()):
        raise click.BadParameter("give OUTPUT=INPUT, once for each output")
    return pairs


feed_option = click.option(
    "--feed",
    multiple=True,
    callback=_pairs,
    metavar="OUTPUT=INPUT",
    help="Feed an output back as the next sample's input.",
)


def _numbers(_: click.Context, __: click.Parameter, text: str | None) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(","))) if text else ()
    except ValueError:
        raise click.BadParameter("give a number, or several separated by commas") from None


def _names(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(",")) if text else ()


# The settings of an option for each field of `Preparation`.
_PREPARATION: dict[str, dict[str, Any]] = {
    "mean": {"callback": _numbers, "metavar": "X[,X...]", "help": "Subtract this from inputs."},
    "std": {"callback": _numbers, "metavar": "X[,X...]", "help": "Then divide them by this."},
    "rate": {
        "type": click.FloatRange(0, min_open=True),
        "metavar": "HZ",
        "help": "Resample sound to this rate; or a table's rows in a second.",
    },
    "hop": {
        "metavar": "N|Ns",
        "help": "Slide the window by N samples or rows, or by seconds as in 0.5s.",
    },
    "features": {"metavar": "FRONT.tflite", "help": "Run this feature model on the input first."},
    "features_hop": {"metavar": "N|Ns", "help": "Slide the feature model's window by this."},
    "columns": {"callback": _names, "metavar": "A[,B...]", "help": "Columns to take from tables."},
    "decimal": {"type": click.Choice([".", ","]), "help": "The decimal mark in tables."},
    "resize": {"is_flag": True, "help": "Resize the model's inputs to fit the files."},
    "raw": {"is_flag": True, "help": "Neither quantise inputs nor dequantise outputs."},
}


def preparation_options(*, without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Add --columns, --mean and the rest, and pass the command `preparation`.

    `without` names those that mean something else in this command.
    """
    names = [name for name in _PREPARATION if name not in without]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_preparation(**arguments: Any) -> Any:
            chosen = {name: arguments.pop(name) for name in names}
            return command(preparation=Preparation(**chosen), **arguments)

        for name in reversed(names):
            click.option(f"--{name.replace('_', '-')}", **_PREPARATION[name])(with_preparation)
        return with_preparation

    return decorate
