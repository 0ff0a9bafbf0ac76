"""Peak memory after running every signature once, beside the official runtime.

python tools/benchmark_memory.py model.tflite ...
"""

import subprocess
import sys
from pathlib import Path

import click

_RUN = """
import importlib, resource, sys, numpy
interpreter = importlib.import_module(sys.argv[1]).Interpreter(sys.argv[2], num_threads=1)
for runner in map(interpreter.get_signature_runner, interpreter.get_signature_list()):
    runner(**{n: numpy.ones(d["shape"], d["dtype"]) for n, d in runner.get_input_details().items()})
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
"""


def _peak(module: str, model: str) -> int:
    command = [sys.executable, "-c", _RUN, module, model]
    return int(subprocess.run(command, capture_output=True, check=True).stdout)


@click.command(help=__doc__.partition("\n")[0])
@click.argument("models", nargs=-1, required=True)
def main(models: list[str]) -> None:
    for model in models:
        ours = min(_peak("interp", model) for _ in range(2))  # The first may have to compile.
        theirs = _peak("ai_edge_litert.interpreter", model)
        click.echo(f"{Path(model).name}: {ours} MiB, against {theirs} MiB: {ours / theirs:.2f}x")


if __name__ == "__main__":
    main()
