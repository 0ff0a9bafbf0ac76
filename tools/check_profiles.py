"""Checks that each arithmetic profile equals its runtime on all-integer models, on both backends.

python tools/check_profiles.py ../shared/corpus ../shared/bench
"""

import importlib.util
from collections.abc import Sequence
from pathlib import Path

import click

from interp import Interpreter
from interp.analysis.differences import Difference, measure
from interp.analysis.peer import Peer, PeerError
from interp.analysis.peer_worker import as_held
from interp.errors import InterpError
from interp.formats.loading import Source
from interp.graph import Array, Model
from interp.pipeline.samples import sample_inputs

Steps = Sequence[Sequence[Array]]

_BORDER_OPERATORS = {"QUANTIZE", "DEQUANTIZE", "TFLite_Detection_PostProcess"}
_BOX_TOLERANCE = 1e-6  # Decoding boxes takes a float `exp`.


def is_all_integer(model: Model) -> bool:
    """Whether it is quantised, and has floats only at its borders."""
    kinds = {
        (tensor.dtype.numpy.kind == "f", tensor.quantization is not None)
        for graph in model.subgraphs
        for node in graph.nodes
        if node.op not in _BORDER_OPERATORS
        for tensor in (graph.tensors[index] for index in node.outputs)
    }
    return (False, True) in kinds and not any(is_float for is_float, _ in kinds)


def run_steps(
    content: bytes, steps: Steps, backend: str, arithmetic: str | None = "reference"
) -> Steps:
    """The outputs of successive invokes."""
    interpreter = Interpreter(
        model_content=content, backend=backend, arithmetic=arithmetic, stream=True
    )
    indices = [detail["index"] for detail in interpreter.get_output_details()]
    outputs = []
    for inputs in steps:
        interpreter.run(*inputs)
        outputs.append([as_held(interpreter.get_tensor(index)) for index in indices])
    return outputs


def output_difference(model: Model, ours: Steps, theirs: Steps, tolerance: float) -> Difference:
    graph, total = model.subgraphs[0], Difference()
    for step, outputs in enumerate(zip(ours, theirs, strict=True)):
        for index, mine, other in zip(graph.outputs, *outputs, strict=True):
            total += measure(index, graph.tensors[index], mine, other, tolerance).at(0, step)
    return total


def profile_difference(model: Model, ours: Steps, theirs: Steps) -> Difference:
    decodes = any(node.is_custom for node in model.subgraphs[0].nodes)
    return output_difference(model, ours, theirs, _BOX_TOLERANCE * decodes)


def _check(
    peer: Peer, path: Path, profiles: Sequence[str], backends: Sequence[str], n: int
) -> bool:
    source = Source.from_path(path)
    model = source.parse()
    if not is_all_integer(model):
        return True
    steps, agreed, verdicts = [sample_inputs(model, seed) for seed in range(n)], True, []
    for profile in profiles:
        try:
            theirs = peer.run(profile, source.content, steps)
        except PeerError:
            verdicts.append(f"{profile} does not run it")
            continue
        for backend in backends:
            ours = run_steps(source.content, steps, backend, profile)
            difference = profile_difference(model, ours, theirs)
            agreed &= difference.agrees
            verdict = "equal" if difference.agrees else f"DIFFERS by {difference}"
            verdicts.append(f"{profile}/{backend} {verdict}")
    click.echo(f"{path.stem}: {', '.join(verdicts)}")
    return agreed


WITH_A_PEER = ("reference", "micro", "xnnpack")


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--inputs", default=20, show_default=True, type=click.IntRange(1))
@click.option("--profile", multiple=True, type=click.Choice(WITH_A_PEER))
@click.option("--backend", multiple=True, type=click.Choice(["numpy", "jit"]))
def main(
    paths: Sequence[Path], inputs: int, profile: Sequence[str], backend: Sequence[str]
) -> None:
    profiles = profile or WITH_A_PEER
    backends = backend or ["numpy", *["jit"] * bool(importlib.util.find_spec("llvmlite"))]
    agreed = True
    with Peer() as peer:
        for path in paths:
            for file in sorted(path.glob("*.tflite")) if path.is_dir() else [path]:
                try:
                    agreed &= _check(peer, file, profiles, backends, inputs)
                except InterpError as error:
                    click.echo(f"{file.stem}: FAILED: {error}")
                    agreed = False
    raise SystemExit(not agreed)


if __name__ == "__main__":
    main()
