"""Makes numbered mutants of the project's own models, and tries each in a capped child process."""

from __future__ import annotations

import faulthandler
import importlib
import importlib.util
import os
import re
import resource
import signal
import struct
import sys
import traceback
import warnings
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

from fuzzing.mutations import mutate_bytes, mutate_fields, refill, wild_values
from interp import InterpError, Interpreter, Limits
from interp.analysis.inspection import inspect
from interp.formats.loading import Source, load_model
from interp.formats.tflite.writer import write_tflite
from interp.graph import Array, Model, Subgraph
from interp.pipeline.samples import sample_inputs

SECONDS = 20  # Of processor time, for each backend.
MEMORY = 6 * 2**30  # Of address space.
BACKENDS = ("numpy", "jit") if importlib.util.find_spec("llvmlite") else ("numpy",)
RAN, REFUSED = "ran", "refused"
ROOT = Path(__file__).resolve().parents[2]
_CHECKPOINTS = TemporaryDirectory()


@dataclass(frozen=True)
class Original:
    name: str
    model: Model
    inputs: Sequence[Array]


@dataclass(frozen=True)
class Mutant:
    name: str
    content: bytes
    inputs: Sequence[Array]  # Fitted to whatever inputs the mutant turns out to have.
    arithmetic: str


def from_file(path: Path) -> Original:
    model = load_model(path)
    return Original(path.name, model, sample_inputs(model))


def originals(operators: str = "") -> list[list[Original]]:
    """The comparison cases and the shipped models, in a group for each operator that they use."""
    sys.path.append(str(ROOT))
    cases = importlib.import_module("tests.support.cases").all_cases()
    found = [Original(case.name, case.model, case.steps[0]) for case in cases]
    found += map(from_file, sorted(ROOT.glob("models/*.tflite")))
    groups = defaultdict(list)
    for original in found:
        for op in {node.op for graph in original.model.subgraphs for node in graph.nodes}:
            groups[op].append(original)
    return [groups[op] for op in sorted(groups) if re.match(operators, op)]


def make_mutant(groups: Sequence[Sequence[Original]], seed: int, number: int) -> Mutant:
    rng = Random(f"{seed} {number}")
    original = rng.choice(groups[number % len(groups)])
    kind, content = rng.random(), b""
    while not content:
        # The writer refuses some values that a field is too narrow for.
        with (
            suppress(TypeError, ValueError, OverflowError, struct.error),
            np.errstate(all="ignore"),
        ):
            content = write_tflite(
                mutate_fields(rng, original.model) if kind < 0.75 else original.model
            )
    inputs = [
        wild_values(rng, v) if kind > 0.93 or rng.random() < 0.2 else v for v in original.inputs
    ]
    if 0.75 <= kind <= 0.93:
        content = mutate_bytes(rng, content)
    return Mutant(original.name, content, inputs, rng.choice(["reference", "micro", "xnnpack"]))


def exercise(mutant: Mutant, graph: Subgraph, backend: str) -> list[Array] | None:
    """Use the model as a program would. The first outputs, or None if it is refused."""
    try:
        interpreter = Interpreter(
            model_content=mutant.content,
            backend=backend,
            arithmetic=mutant.arithmetic,
            checkpoint_folder=_CHECKPOINTS.name,
            limits=Limits.strict(),
        )
    except InterpError:
        return None
    outputs = None
    interpreter.get_tensor_details()
    try:
        for index, values in zip(graph.inputs, mutant.inputs, strict=False):
            tensor = graph.tensors[index]
            if (filling := refill(values, tensor.shape, tensor.dtype)) is not None:
                with suppress(InterpError):
                    interpreter.set_tensor(index, filling)
        interpreter.invoke()
        outputs = [np.asarray(interpreter.get_tensor(index)) for index in graph.outputs]
        if sum(value.nbytes for value in outputs) < 2**20:
            interpreter.invoke()
            for index in range(min(len(graph.tensors), 4)):
                with suppress(InterpError):
                    interpreter.get_tensor(index)
    except InterpError as error:
        assert str(error), "a refusal needs a message"
    interpreter.reset_state()
    interpreter.get_output_details()
    return outputs


def _summary(outputs: Sequence[Array], exact: bool) -> list[object]:
    return [
        (v.dtype, v.shape, exact and v.dtype.kind in "iub" and zlib.crc32(v.ravel().data))
        for v in outputs
    ]


def _verdict(mutant: Mutant) -> str:
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        model = Source(mutant.content).parse()
    except InterpError:
        return REFUSED
    inspect(mutant.content)
    # Where there are no floats to round, the backends must agree on every bit.
    exact = all(t.dtype.numpy.kind not in "fc" for graph in model.subgraphs for t in graph.tensors)
    results = []
    for backend in BACKENDS:
        signal.setitimer(signal.ITIMER_PROF, SECONDS)
        outputs = exercise(mutant, model.subgraphs[0], backend)
        results.append(None if outputs is None else _summary(outputs, exact))
        del outputs
    if None in results:
        return REFUSED
    assert results[0] == results[-1], f"the backends differ: {results}"
    return RAN


def _serve(mutant: Mutant, report: int) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY, MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.dup2(report, 2)
    faulthandler.enable(report, all_threads=False)
    faulthandler.register(signal.SIGPROF, report, all_threads=False, chain=True)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(30 * SECONDS)  # For a child that waits without using the processor.
    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", ".* Its wrong result is reproduced")
    os.write(report, _verdict(mutant).encode())


def trial(mutant: Mutant) -> tuple[str, float, int]:
    """RAN, REFUSED or what went wrong; the processor time taken; and the peak bytes resident."""
    reading, writing = os.pipe()
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        try:
            _serve(mutant, writing)
        finally:
            if sys.exc_info()[1]:
                os.write(writing, traceback.format_exc().encode(errors="replace"))
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, errors="replace") as pipe:
        report = pipe.read()
    _, status, usage = os.wait4(child, 0)
    if code := os.waitstatus_to_exitcode(status):
        report += f"over {SECONDS} seconds" if code == -signal.SIGPROF else f"exit status {code}"
    return report, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def warm_up(groups: Sequence[Sequence[Original]]) -> None:
    """Import and compile the most common things once, rather than in every child."""
    for original, *_ in groups[::40]:
        mutant = Mutant("", write_tflite(original.model), original.inputs, "reference")
        for backend in BACKENDS:
            exercise(mutant, original.model.subgraphs[0], backend)
