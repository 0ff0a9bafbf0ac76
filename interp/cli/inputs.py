"""Turns `FILE | NAME=FILE ...` arguments into a model's inputs."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from interp.cli.output import note
from interp.cli.predictions import remark_lines
from interp.errors import InputError
from interp.graph import Array, Model
from interp.graph.interface import Interface
from interp.limits import Limits
from interp.pipeline import Preparation
from interp.pipeline.feeding import Feeder
from interp.pipeline.values import Remarks


def split_arguments(
    interface: Interface, arguments: Sequence[str]
) -> tuple[list[str], dict[str, Any]]:
    """The plain files, and what was given to inputs by name: a file, a number or a JSON list."""
    files: list[str] = []
    named: dict[str, Any] = {}
    for argument in arguments:
        if "=" not in argument or os.path.exists(argument):
            files.append(argument)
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
    return text


def input_steps(
    model: Model,
    arguments: Sequence[str],
    signature: str | None = None,
    limits: Limits | None = None,
) -> list[list[Array]]:
    """For each sample in the files, an array for each input, in the subgraph's order and type."""
    limits = limits or Limits()
    feeder = Feeder(model, signature, Preparation(), limits)
    remarks, steps, size = Remarks(warnings=feeder.warnings), [], 0
    for job in feeder.jobs(*split_arguments(feeder.interface, arguments)):
        for sample in feeder.samples(job):
            values = sample.prepared(remarks)
            by_index = {feeder.interface.inputs[name]: value for name, value in values.items()}
            steps.append([by_index[index] for index in feeder.subgraph.inputs])
            size += sum(value.nbytes for value in values.values())
            limits.check("memory", size, "the size of the inputs")
    for remark in dict.fromkeys(remark_lines(remarks.notes, remarks.warnings)):
        note(remark)
    return steps
