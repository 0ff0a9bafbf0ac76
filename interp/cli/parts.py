"""`--part`, which every command with a MODEL has."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import click

from interp.formats.bundles import locate


@cache
def with_part_option(command: click.Command) -> click.Command:
    """`--part NAME` makes the MODEL argument MODEL/NAME."""
    run = command.callback
    if run is None or not any(parameter.name == "model" for parameter in command.params):
        return command

    def run_part(model: str | Path, part: str | None, **arguments: Any) -> Any:
        if part and os.path.exists(model):
            if locate(model) is None:
                raise click.BadParameter(f"{str(model)!r} is not a bundle", param_hint="--part")
            model = type(model)(f"{model}/{part}")
        return run(model=model, **arguments)

    described = "Which model to take from a .task or .litertlm file; inspect lists them."
    command.params.append(click.Option(["--part"], metavar="NAME", help=described))
    command.callback = run_part
    return command
