"""The command group. Each command is `command` in the module of its name, imported on use."""

import importlib
import io
import signal
import sys
import warnings
from typing import Any

import click

from interp import __version__
from interp.cli.interruption import handling_signals
from interp.cli.output import describe_error, discard_further_output, is_closed_pipe, note
from interp.cli.parts import with_part_option
from interp.errors import InterpError

COMMANDS = (
    "run",
    "generate",
    "evaluate",
    "diff",
    "exec",
    "inspect",
    "compare",
    "trace",
    "extract",
    "bench",
    "convert",
)


class Refusal(click.ClickException):
    exit_code = 2


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"interp.cli.{cmd_name}").command
        return with_part_option(command)

    def main(self, *arguments: Any, **keywords: Any) -> Any:
        # On Windows click expands patterns, ~ and %NAME%, but a program's arguments are its own.
        keywords.setdefault("windows_expand_args", sys.argv[1:2] != ["exec"])
        return super().main(*arguments, **keywords)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (InterpError, OSError) as error:
            if isinstance(error, OSError) and is_closed_pipe(error):
                discard_further_output(sys.stdout)
                raise click.exceptions.Exit(1) from None  # The reader has seen enough.
            raise Refusal(describe_error(error)) from None
        except MemoryError:
            raise Refusal("this machine ran out of memory") from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="interp")
@click.pass_context
def main(context: click.Context) -> None:
    """Run, inspect and compare TFLite models.

    \b
    Example:
      interp run models/digits_bilstm.tflite models/digits_sample.npy
    """
    if context.invoked_subcommand == "exec":
        return  # The user's program runs as it would on its own.
    # However a command is asked to end, it removes its drafts and child processes.
    context.with_resource(handling_signals(signal.default_int_handler))
    context.with_resource(warnings.catch_warnings())
    warnings.filterwarnings("ignore", "the invoke stopped part-way")  # No command goes on then.
    warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
