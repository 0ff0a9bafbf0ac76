"""Holds `inspect --for` against the runtimes themselves.

    python -m tools.check_micro [--for litert] [--measure] [--convert] [MODEL]...

Without MODELS it tries the tests' one-operator cases, and each float case again in other types.
It prints each verdict that the runtime contradicts, and each arena that is too small or too large.
With --measure it first writes what is measured of the tables in interp/devices.
With --convert it tries what `interp convert` makes of each model instead.
"""

import argparse
import contextlib
import csv
import faulthandler
import importlib
import os
import pickle
import re
import signal
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from interp import InterpError, Interpreter
from interp.analysis import convert, inspect
from interp.analysis.peer import Peer, PeerError
from interp.devices import DEVICES
from interp.devices.arena import arena_of
from interp.devices.litert import gaps
from interp.devices.micro import micro_kernels
from interp.devices.objections import Use
from interp.formats.loading import Source
from interp.formats.tflite.writer import write_tflite
from interp.graph import Array, DType, Model, Tensor
from interp.graph.builder import quantization
from interp.pipeline.samples import sample_inputs
from interp.rewrites.targeting import with_twins

TABLE = Path(__file__).resolve().parents[1] / "interp/devices/micro_kernels.csv"
OTHER_TYPES = (DType.INT8, DType.UINT8, DType.INT16, DType.INT32, DType.INT64, DType.BOOL)
GAPS = TABLE.with_name("litert_gaps.txt")
SECONDS, MOST_ALIKE, LARGEST = 20, 12, 20_000
PEER = Peer(SECONDS)
Trial = tuple[str, bytes, Sequence[Array], Sequence[Array] | None]


def forked(function: Callable[..., Any], *arguments: Any) -> tuple[Any, str]:
    """What a function gives in a process of its own, or None; and what it printed."""
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as log:
        if not (child := os.fork()):
            os.dup2(log.fileno(), 2)
            faulthandler.disable()  # Micro may crash in too small an arena.
            signal.alarm(SECONDS)
            try:
                os.write(answer.fileno(), pickle.dumps(function(*arguments)))
            except (ValueError, RuntimeError) as refusal:
                os.write(2, str(refusal).encode())
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        answer.seek(0)
        log.seek(0)
        return pickle.loads(answer.read() or pickle.dumps(None)), log.read().decode(
            errors="replace"
        )


def arena_used(content: bytes, size: int = 2**28) -> int | None:
    """TFLite Micro's own figure; None if it cannot start in an arena of `size`."""
    from tflite_micro.python.tflite_micro import runtime

    def start() -> None:
        runtime.Interpreter.from_bytes(content, arena_size=size).print_allocations()

    total = re.search(r"allocation total (\d+)", forked(start)[1])
    return int(total[1]) if total else None


def retyped(model: Model, dtype: DType) -> Model:
    def changed(tensor: Tensor) -> Tensor:
        if tensor.dtype is not DType.FLOAT32:
            return tensor
        scale = quantization(0.05) if dtype.bits <= 16 and dtype is not DType.BOOL else None
        other = replace(tensor, dtype=dtype, quantization=scale)
        return other.holding(np.abs(tensor.value) + 1) if tensor.is_constant else other

    (graph,) = model.subgraphs
    return Model((replace(graph, tensors=tuple(map(changed, graph.tensors))),))


def case_trials(target: str) -> Iterator[Trial]:
    seen = Counter[tuple[object, ...]]()
    others = OTHER_TYPES if target == "micro" else (*OTHER_TYPES, DType.FLOAT16, DType.FLOAT64)
    for case in importlib.import_module("tests.support.cases").all_cases():
        graph, *callees = (original := with_twins(case.model)).subgraphs
        if callees or len(graph.nodes) != 1 or case.state:
            continue
        form = (graph.nodes[0].op, *(tensor.dtype for tensor in graph.tensors))
        seen[form] += 1
        if seen[form] > MOST_ALIKE or max(tensor.size for tensor in graph.tensors) > LARGEST:
            continue
        variants = [(case.name, original)]
        if DType.FLOAT32 in form and seen[form] == 1 and form[0] != "DENSIFY":
            variants += [(f"{case.name} as {t}", retyped(original, t)) for t in others]
        for name, model in variants:
            main = model.subgraphs[0]
            types = (main.tensors[index].dtype for index in main.inputs)
            inputs = [dtype.cast(x) for dtype, x in zip(types, case.steps[0], strict=True)]
            tensors = list(main.tensors)
            if (outputs := ours(write_tflite(model), inputs, target)) is not None:
                for index, value in zip(main.outputs, outputs, strict=True):
                    tensors[index] = replace(tensors[index], shape=value.shape)
                shaped = Model((replace(main, tensors=tuple(tensors)),))
                yield name, write_tflite(shaped), inputs, outputs


def file_trials(paths: Sequence[Path], target: str) -> Iterator[Trial]:
    for path in paths:
        source = Source.from_path(path)
        inputs = sample_inputs(source.parse())
        yield path.name, source.content, inputs, ours(source.content, inputs, target)


def ours(content: bytes, inputs: Sequence[Array], target: str) -> list[Array] | None:
    profile = DEVICES[target].arithmetic.value
    with contextlib.suppress(InterpError):
        model = Interpreter(model_content=content, backend="numpy", arithmetic=profile)
        return list(model.run(*inputs).values())
    return None


def close(expected: Array, found: Array) -> bool:
    """Loosely: rounding is `check_profiles`'s concern."""
    if expected.size != found.size or expected.dtype.kind == "O":
        return expected.size == found.size
    wanted, got = (np.nan_to_num(x.ravel().real.astype(float)) for x in (expected, found))
    steps = 1 if expected.dtype.kind in "iu" else 0
    return bool(np.abs(wanted - got).max(initial=0) <= 0.03 * np.abs(wanted).max(initial=0) + steps)


def attempt(trial: Trial, target: str) -> tuple[bool, str]:
    """Whether the runtime gets the right results; and if not, what happened."""
    _, content, inputs, expected = trial
    runtime = "micro" if target == "micro" else "optimized"
    try:
        (outputs,) = PEER.run(runtime, content, [inputs])
    except PeerError as error:
        return False, f"it fails: {' '.join(str(error).split())[-200:]}"
    return all(map(close, expected or (), outputs)), "its results are wrong"


def contradiction(trial: Trial, target: str) -> str | None:
    content, (runs, failure) = trial[1], attempt(trial, target)
    verdict = inspect(content, target=target).verdict
    assert verdict
    if runs and not verdict.runs:
        return f"it runs, but: {verdict.blockers[0].reason}"
    if verdict.runs and not runs:
        return failure
    if verdict.firmware:
        # The figure that Micro prints is no measure, as it leaves out the room for planning.
        total = verdict.firmware.arena.total
        if not arena_used(content, total):
            return f"it does not start in its arena, {verdict.firmware.arena}"
        if (less := min(total * 20 // 23, total - 4096)) > 0 and arena_used(content, less):
            return f"its arena is given as {verdict.firmware.arena}, but it starts in {less}"
    return None


def converted(trials: Sequence[Trial], target: str) -> Iterator[Trial]:
    for name, content, inputs, expected in trials:
        try:
            result = convert(content, target)
        except InterpError as error:
            if "would" in str(error):  # A rewrite went wrong, and was caught.
                print(f"{name}: {error}", flush=True)
            continue
        if result.is_rewritten:
            yield name, result.content, inputs, expected


def measure_gaps(trials: Sequence[Trial]) -> None:
    """The forms of which the runtime refuses every trial."""
    refused: dict[str, bool] = {}
    for trial in trials:
        (graph,) = Source(trial[1]).parse().subgraphs
        form = f"{graph.nodes[0].op} {Use(graph.nodes[0], graph.tensors).types}"
        if not graph.nodes[0].is_custom and refused.get(form, True):
            runs, failure = attempt(trial, "litert")
            refused[form] = not runs and "fails" in failure and "set tensor" not in failure
    GAPS.write_text("".join(f"{form}\n" for form in sorted(refused) if refused[form]))
    gaps.cache_clear()


def measure_bytes(trials: Sequence[Trial]) -> None:
    """What each further copy of a node adds to the arena, beyond what `arena_of` explains."""
    copies, found, measured = 8, dict[str, int](), set()
    for _, content, _, _ in trials:
        (graph,) = (model := Source(content).parse()).subgraphs
        (node,) = graph.nodes
        if (
            form := (node.op, graph.tensors[0].dtype)
        ) in measured or node.op not in micro_kernels():
            continue
        results, first = [graph.tensors[index] for index in node.outputs], len(graph.tensors)
        figures = []
        for count in (copies, 2 * copies):
            tensors = (*graph.tensors, *results * count)
            numbers = np.arange(first, len(tensors)).reshape(count, -1).tolist()
            more = (replace(node, outputs=tuple(outputs)) for outputs in numbers)
            many = replace(model, subgraphs=(replace(graph, tensors=tensors, nodes=(node, *more)),))
            if used := arena_used(write_tflite(many)):
                figures.append(used - arena_of(many).persistent)
        if len(figures) == 2:
            measured.add(form)
            each = micro_kernels()[node.op].bytes - (figures[0] - figures[1]) // copies
            found[node.op] = max(found.get(node.op, 0), each)
    rows = list(csv.reader(TABLE.read_text().splitlines()))
    for row in rows[1:]:
        row[2] = str(found.get(row[0], row[2]))
    TABLE.write_text("".join(",".join(row) + "\n" for row in rows))
    micro_kernels.cache_clear()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--for", dest="target", choices=DEVICES, default="micro")
    parser.add_argument("--measure", action="store_true")
    parser.add_argument("--convert", action="store_true")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    target = given.target
    trials = list(file_trials(given.models, target) if given.models else case_trials(target))
    if given.measure:
        (measure_bytes if target == "micro" else measure_gaps)(trials)
    if given.convert:
        trials = list(converted(trials, target))
    found = 0
    for trial in trials:
        if text := contradiction(trial, target):
            print(f"{trial[0]}: {text}", flush=True)
            found += 1
    print(f"{len(trials) - found} of {len(trials)} agree")
    return bool(found)


if __name__ == "__main__":
    with PEER:
        raise SystemExit(main())
