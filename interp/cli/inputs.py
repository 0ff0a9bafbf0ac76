"""Turns `FILE | NAME=FILE ...` arguments into a model's inputs."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from interp.errors import InputError
from interp.graph.interface import Interface


def split_arguments(
    interface: Interface, arguments: Sequence[str]
) -> tuple[list[Any], dict[str, Any]]:
    """The plain files, and what was given to inputs by name: a file, a number or a JSON list."""
    files: list[Any] = []
    named: dict[str, Any] = {}
    for argument in arguments:
        if "=" not in argument or os.path.exists(argument):
            files.append(_path_or_stream(argument))
            continue
        known = [n for n in (*interface.inputs, *interface.aliases) if argument.startswith(f"{n}=")]
        spelled = max(known, key=len, default=argument.partition("=")[0])
        name, source = interface.input_named(spelled), argument[len(spelled) + 1 :]
        if name in named:
            raise InputError(f"input {name!r} is named twice; list many files without a name")
        named[name] = _value_or_path(source)
    return files, named


def _value_or_path(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        if not os.path.exists(text) and isinstance(value := json.loads(text), int | float | list):
            return value
    return _path_or_stream(text)


def _path_or_stream(text: str) -> Any:
    return sys.stdin.buffer if text == "-" else text
