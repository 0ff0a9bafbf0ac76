"""Printing: text from a model or a user stays text, and JSON is strict."""

import errno
import json
import math
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import fields, is_dataclass
from enum import Enum
from pathlib import PurePath
from typing import Any, TextIO

import click
import numpy as np


def printable(text: object) -> str:
    """`text` on one line, with anything that a terminal would act on spelled as an escape."""
    return "".join(
        character if character.isprintable() else ascii(character)[1:-1] for character in str(text)
    )


def describe_error(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return printable(f"{error.filename}: {error.strerror}")
    return "\n".join(map(printable, str(error).split("\n")))


def note(message: str) -> None:
    """Tell the user something on standard error, away from the results."""
    click.echo(printable(message), file=sys.stderr)


def is_closed_pipe(error: OSError) -> bool:
    """Whether writing to a standard stream failed because its reader has gone."""
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
    return isinstance(error, BrokenPipeError) or on_windows


def discard_further_output(stream: TextIO) -> None:
    """Also what is in its buffer, which Python would fail to flush at exit."""
    with suppress(OSError), open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def jsonable(value: Any) -> Any:
    """`value` in JSON's types. NaN and the infinities, which JSON lacks, become strings."""
    if isinstance(value, np.ndarray | np.generic):
        return jsonable(value.tolist())
    if isinstance(value, Enum):
        return value.value if isinstance(value.value, str) else str(value)
    if is_dataclass(value):
        return {field.name: jsonable(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, Mapping):
        return {str(key): jsonable(item) for key, item in value.items()}
    if isinstance(value, range):
        return [value.start, value.stop]
    if isinstance(value, list | tuple):
        return [jsonable(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, complex):
        return jsonable([value.real, value.imag])
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value) if isinstance(value, PurePath) else value


def print_json(value: Any, indent: int | None = 2) -> None:
    click.echo(json.dumps(jsonable(value), indent=indent, allow_nan=False))
