"""`interp exec`."""

from __future__ import annotations

import os
import runpy
import sys
from importlib.util import find_spec
from typing import Any

import click

from interp import compat
from interp.cli.options import arithmetic_option, backend_option, checkpoint_option, limit_options


class _ShimmedPath(str):
    """An entry of `sys.path` that installs the shim wherever it is unpickled.

    `multiprocessing` sends `sys.path` to a spawned child before that imports the program again.
    """

    options: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _shimmed, (str(self), self.options)


def _shimmed(folder: str, options: dict[str, Any]) -> str:
    compat.install(**options)
    entry = _ShimmedPath(folder)
    entry.options = options
    return entry


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("-m", "as_module", is_flag=True, help="SCRIPT is a module's name, as for python -m.")
@click.argument("script")
@click.argument("args", nargs=-1, type=click.UNPROCESSED)
@backend_option
@arithmetic_option("xnnpack's rounding, unless the program names a resolver")
@checkpoint_option
@limit_options
def command(as_module: bool, script: str, args: tuple[str, ...], **options: Any) -> None:
    """Run a Python program that was written for the official runtime, unmodified.

    Its imports of tflite_runtime, ai_edge_litert and tensorflow.lite get interp. Everything after
    SCRIPT goes to the program, and the exit status is the program's.

    \b
    Example:
      interp exec label_image.py --image cat.jpg
    """
    folder = os.getcwd() if as_module else os.path.dirname(os.path.realpath(script))
    sys.path.insert(0, _shimmed(folder, options))
    sys.argv = [script, *args]
    package = script.partition(".")[0]
    if not (package and find_spec(package) if as_module else os.path.exists(script)):
        raise click.BadParameter(f"{script!r} does not exist", param_hint="SCRIPT")
    try:
        if as_module:
            runpy.run_module(script, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(script, run_name="__main__")
    except Exception as error:  # noqa: BLE001
        # The fault is the program's, so it is reported as Python would report it.
        sys.excepthook(type(error), error, error.__traceback__)
        sys.exit(1)
