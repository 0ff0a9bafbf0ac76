"""Check that the compiled backend, NumPy and the official runtime agree on generated models.

python tools/generate_graphs.py --count 20000 --seed 0
python tools/generate_graphs.py --seed 0 --replay 123 --save findings

Each model is valid, and is put through a few calls of the public API. A smaller --nodes finds the
same faults in models that are easier to read.
"""

import faulthandler
import gc
import sys
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import click
from graphs.verdicts import Trial, judge

from interp.analysis.peer import Peer
from interp.formats.tflite.writer import write_tflite


def describe(trial: Trial) -> None:
    for index, graph in enumerate(trial.model.subgraphs):
        print(f"subgraph {index}: {list(graph.inputs)} -> {list(graph.outputs)}")
        for position, node in enumerate(graph.nodes):
            results = [
                f"{i} {graph.tensors[i].dtype}{list(graph.tensors[i].shape)}" for i in node.outputs
            ]
            options = " ".join(str(value) for value in node.options.values())
            print(f"{position:5} {node.op} {list(node.inputs)} -> {', '.join(results)}  {options}")
    for step, action in enumerate(trial.script):
        print(f"action {step}: {action}")


@click.command(help=__doc__)
@click.option("--count", default=1000, show_default=True)
@click.option("--seed", default=0)
@click.option("--start", default=0, help="The first model's number.")
@click.option("--nodes", default=36, show_default=True, help="The most nodes in signatures.")
@click.option("--replay", type=int, help="Print and run only the model of this number.")
@click.option("--save", type=click.Path(path_type=Path), help="A folder for the models that fail.")
@click.option("--backend", "backends", multiple=True, default=["numpy", "jit"], show_default=True)
@click.option("--official/--no-official", default=find_spec("ai_edge_litert") is not None)
def main(
    count: int,
    seed: int,
    start: int,
    nodes: int,
    replay: int | None,
    save: Path | None,
    backends: tuple[str, ...],
    official: bool,
) -> None:
    faulthandler.enable()
    gc.set_threshold(50_000)
    numbers = range(start, start + count) if replay is None else range(replay, replay + 1)
    followed, failures, total = Counter[str](), dict[str, list[tuple[int, int]]](), 0
    with Peer(seconds=60) as peer:
        for number in numbers:
            trial = Trial.numbered(seed, number, nodes)
            if replay is not None:
                describe(trial)
            verdict, total = (
                judge(trial, peer if official else None, backends),
                total + trial.nodes,
            )
            if not verdict.failure:
                followed[verdict.official] += 1
                continue
            kind, *details = verdict.failure.strip().splitlines()
            failures.setdefault(kind, []).append((trial.nodes, number))
            brief = f"model {number}, of {trial.nodes} nodes: {kind}: {details[-1][:150]}"
            print(brief if replay is None else verdict.failure, flush=True)
            if save:
                save.mkdir(parents=True, exist_ok=True)
                (save / f"{seed}-{number}.tflite").write_bytes(write_tflite(trial.model))
    print(f"{len(numbers)} models, {total} nodes, {time.process_time():.0f} s of processor time")
    for outcome, times in followed.most_common():
        print(f"{times:6} pass; the official runtime: {outcome}")
    for kind, found in failures.items():
        print(f"{len(found):6} FAIL: {kind}; the smallest is --replay {min(found)[1]}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
