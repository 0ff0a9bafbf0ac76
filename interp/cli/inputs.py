"""Turns `FILE | NAME=FILE ...` arguments into a model's inputs."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from interp.errors import InputError
from interp.formats.bundles import holding_file
from interp.graph.interface import Interface
from interp.pipeline.folders import files_in
from interp.pipeline.readers import READERS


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


def refuse_overwriting(outputs: Sequence[Path], model: Path, files: Sequence[str | None]) -> None:
    named = [name for file in filter(None, files) for name in (file, file.partition("=")[2])]
    for output in filter(Path.is_file, outputs):
        inside = (
            file for name in filter(os.path.isdir, named) for file in files_in(name, READERS)[0]
        )
        read = filter(os.path.isfile, [str(holding_file(model)), *named, *inside])
        if any(map(output.samefile, read)):
            raise InputError(f"{str(output)!r} would overwrite an input; choose another name")
