"""Options that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, replace
from typing import Any

import click

from interp.arithmetic.profiles import PROFILE_NAMES
from interp.interpreter.constructor import BACKENDS
from interp.limits import Limits
from interp.pipeline import Preparation

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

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


def arithmetic_option(default: str = "the reference rounding, without its faults") -> Decorator:
    return click.option(
        "--arithmetic",
        type=click.Choice(PROFILE_NAMES),
        show_default=default,
        help="The runtime whose integer results to reproduce, faults included.",
    )


def _gathered(name: str, make: Callable[..., Any], settings: Mapping[str, Any]) -> Decorator:
    """Add an option for each key, and pass the command as `name` what `make` makes of them all."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gather(**arguments: Any) -> Any:
            chosen = {key: arguments.pop(key) for key in settings}
            return command(**{name: make(**chosen)}, **arguments)

        for key in reversed(list(settings)):
            click.option(f"--{key.replace('_', '-')}", **settings[key])(gather)
        return gather

    return decorate


def _limits(strict_limits: bool, **given: float | None) -> Limits:
    chosen: dict[str, Any] = {k.removeprefix("max_"): v for k, v in given.items() if v is not None}
    return replace(Limits.strict() if strict_limits else Limits(), **chosen)


_STRICT = {"is_flag": True, "help": "Tight limits, for a model that you do not trust."}
_MAXIMA = {
    f"max_{name}": {
        "type": click.IntRange(0) if isinstance(default, int) else click.FloatRange(0),
        "show_default": default and f"{default:,}",
        "metavar": "N",
        "help": f"The {name.replace('_', ' ')} limit.",
    }
    for name, default in asdict(Limits()).items()
}
limit_options = _gathered("limits", _limits, {"strict_limits": _STRICT, **_MAXIMA})


def threads_option(name: str = "num_threads") -> Decorator:
    described = "Threads for compiled code."
    return click.option("--threads", name, type=click.IntRange(1), metavar="N", help=described)


def engine_options(threads: str = "num_threads") -> Decorator:
    """How a model is run. The command gets them as the keywords of `Interpreter`."""

    def decorate(command: Command) -> Command:
        command = threads_option(threads)(checkpoint_option(limit_options(command)))
        return backend_option(arithmetic_option()(command))

    return decorate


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


def preparation_options(*, without: Collection[str] = ()) -> Decorator:
    """Add --columns, --mean and the rest, and pass the command `preparation`.

    `without` names those that mean something else in this command.
    """
    settings = {name: each for name, each in _PREPARATION.items() if name not in without}
    return _gathered("preparation", Preparation, settings)
