"""`interp generate`."""

import sys
from pathlib import Path
from typing import Any

import click

from interp.cli import options
from interp.cli.output import note, print_json, printable
from interp.language import generate
from interp.pipeline.text import read_lines


@click.command("generate")
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("prompt")
@click.option(
    "--tokenizer",
    type=click.Path(path_type=Path),
    help="For a bare .tflite: a tokenizer.json, a SentencePiece model, its folder, or a bundle.",
)
@click.option("--max-tokens", type=click.IntRange(0), metavar="N", help="Stop after N tokens.")
@click.option("--temperature", type=float, metavar="T", help="Sample. The default, 0, is greedy.")
@click.option("--top-k", type=click.IntRange(1), metavar="K", help="Sample the K likeliest tokens.")
@click.option("--top-p", type=float, metavar="P", help="Sample the likeliest that add up to P.")
@click.option("--seed", type=click.IntRange(0), metavar="N", help="Make sampling repeatable.")
@click.option("--no-template", is_flag=True, help="Continue the prompt as it is, not as a chat.")
@options.json_option
@options.backend_option
@options.arithmetic_option("XNNPACK's rounding, as LiteRT-LM has")
@options.threads_option()
@options.limit_options
def command(model: Path, prompt: str, no_template: bool, as_json: bool, **choices: Any) -> None:
    """Reply to a prompt with a language model. A PROMPT of - is read from standard input.

    \b
    Example:
      interp generate smollm2.litertlm "Why is the sky blue?" --max-tokens 100
    """
    if prompt == "-":
        prompt = "".join(read_lines(sys.stdin.buffer.read()))
        prompt = prompt if no_template else prompt.removesuffix("\n")
    reply = generate(model, prompt, template=not no_template, **choices)
    for piece in reply:
        if not as_json:
            click.echo("".join(map(_shown, piece)), nl=False)
    if as_json:
        fields = ("text", "tokens", "prompt_tokens", "stop")
        print_json({name: getattr(reply, name) for name in fields}, indent=None)
        return
    click.echo()
    if reply.stop == "cache full":
        note("the reply is cut short, since the model's cache is full")


def _shown(character: str) -> str:
    """A model must not be able to command the terminal."""
    is_control = character < " " or "\x7f" <= character <= "\x9f"
    return printable(character) if is_control and character not in "\n\t" else character
