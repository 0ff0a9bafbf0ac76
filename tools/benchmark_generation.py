"""Times text generation beside LiteRT-LM. Each run is a fresh process, and the sides take turns.

python tools/benchmark_generation.py model.litertlm --peer-python lm/bin/python
python tools/benchmark_generation.py int8.tflite int4.tflite --tokenizer model.litertlm
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import click

from interp.language.conventions import read_conventions

_REQUEST = "Write a long story about a girl who sails round the world, and tell of every island."
# Each side defines `reply`, which gives one piece for each token. The clock starts before imports.
_OURS = """
import interp
model = interp.LanguageModel(path, tokenizer, num_threads=threads)
def reply(prompt, count):
    return model.generate(prompt, max_tokens=count, template=False)
"""
_THEIRS = """
import litert_lm
engine = litert_lm.Engine(path, litert_lm.Backend.CPU(thread_count=threads), cache_dir=cache)
def reply(prompt, count):
    with engine.create_session(apply_prompt_template=False, max_output_tokens=count) as session:
        session.run_prefill([prompt])
        yield from session.run_decode_async()
"""
_RUN = """
import json, resource, sys
from time import perf_counter
started = perf_counter()
path, tokenizer, cache, threads, short, prompt, length, count = json.loads(sys.argv[1])
{side}
def times(prompt, count):
    return [perf_counter(), *(perf_counter() for _ in reply(prompt, count))]
first = times(short, 1)[1] - started
begun, *pieces = times(prompt, count)
decode = (len(pieces) - 1) / (pieces[-1] - pieces[0])
prefill = length / (pieces[0] - begun)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(json.dumps([decode, prefill, first, peak]))
"""
_COLUMNS = (
    ("decode, tokens/s", max, ".1f"),
    ("prefill, tokens/s", max, ".0f"),
    ("first token, s", min, ".2f"),
    ("peak, MiB", min, ".0f"),
)


def _prompts(tokenizer: Path, most: int) -> tuple[str, str, int]:
    """In the chat template: the request; that with as much before it as fits; and its tokens."""
    conventions, prompt = read_conventions(tokenizer), _REQUEST
    assert conventions is not None
    while len(conventions.prompt_tokens(longer := f"Please. {prompt}", True)) <= most:
        prompt = longer
    length = len(conventions.prompt_tokens(prompt, True))
    return conventions.as_chat(_REQUEST), conventions.as_chat(prompt), length


def _run(python: str, side: str, *arguments: object) -> list[float]:
    command = [python, "-c", _RUN.format(side=side), json.dumps(arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise click.ClickException(done.stderr[-2000:])
    return list(json.loads(done.stdout.splitlines()[-1]))


@click.command(help=__doc__.partition("\n")[0])
@click.argument("models", nargs=-1, required=True)
@click.option("--tokenizer", help="For bare .tflite files.")
@click.option("--peer-python", help="A Python that has litert-lm, which then runs each bundle.")
@click.option("--threads", type=click.IntRange(1), default=1)
@click.option("--prompt-tokens", default=256, show_default=True)
@click.option("--reply-tokens", default=128, show_default=True)
@click.option("--runs", default=4, show_default=True, help="The first also warms the caches.")
def main(
    models: list[str], tokenizer: str | None, peer_python: str | None, runs: int, **sizes: int
) -> None:
    sides = [("interp", sys.executable, _OURS, model) for model in models]
    if peer_python:
        sides += [("LiteRT-LM", peer_python, _THEIRS, m) for m in models if m.endswith(".litertlm")]
    prompts = _prompts(Path(tokenizer or models[0]), sizes["prompt_tokens"])
    counts = sizes["threads"], *prompts, sizes["reply_tokens"]
    with tempfile.TemporaryDirectory() as cache:
        rounds = [
            [
                _run(python, side, model, tokenizer, cache, *counts)
                for _, python, side, model in sides
            ]
            for _ in range(runs)
        ]
    for (name, _, _, model), results in zip(sides, zip(*rounds, strict=True), strict=True):
        figures = zip(_COLUMNS, zip(*results, strict=True), strict=True)
        cells = (f"{title}: {best(found):{style}}" for (title, best, style), found in figures)
        click.echo(f"{name}, {Path(model).name}; {'; '.join(cells)}")


if __name__ == "__main__":
    main()
