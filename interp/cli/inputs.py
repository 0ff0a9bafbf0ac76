"""Turns `FILE | NAME=FILE ...` arguments into a model's inputs."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from interp.cli.output import note
from interp.cli.remarks import RemarkPrinter
from interp.errors import InputError
from interp.graph import Array, Model
from interp.graph.interface import Interface, interface_of
from interp.limits import Limits
from interp.pipeline import Failure, Preparation
from interp.pipeline.feeding import Sample, read_samples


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


def given_samples(
    model: Model,
    arguments: Sequence[str],
    preparation: Preparation | None = None,
    *,
    signature: str | None = None,
    limits: Limits | None = None,
    stream: bool | None = None,
) -> Iterator[Sample]:
    """The samples in the files, with a note of how they were prepared. A bad one is raised."""
    files, named = split_arguments(interface_of(model, signature), arguments)
    remarks = RemarkPrinter(note)
    for sample in read_samples(
        model,
        files,
        named,
        preparation=preparation,
        signature=signature,
        limits=limits,
        stream=stream,
    ):
        if isinstance(sample, Failure):
            raise sample.error
        remarks.add(sample.preparation, sample.warnings)
        yield sample


def input_steps(
    model: Model,
    arguments: Sequence[str],
    preparation: Preparation | None = None,
    *,
    signature: str | None = None,
    limits: Limits | None = None,
) -> list[list[Array]]:
    """For each sample in the files, an array for each input, in the subgraph's order and type."""
    limits, steps, size = limits or Limits(), [], 0
    for sample in given_samples(model, arguments, preparation, signature=signature, limits=limits):
        steps.append(list(sample.inputs.values()))
        size += sum(value.nbytes for value in steps[-1])
        limits.check("memory", size, "the size of the inputs")
    return steps
