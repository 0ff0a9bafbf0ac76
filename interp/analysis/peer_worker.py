"""The child process in which an official runtime runs, since it can crash.

It reads pickled `(function, arguments, seconds)` from standard input and answers each in turn.
"""

import faulthandler
import importlib.util
import os
import pickle
import signal
import sys
import warnings
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from interp.analysis.patching import Patch
from interp.errors import InterpError
from interp.graph import Array

_RESOLVERS = {
    "reference": "BUILTIN_REF",
    "xnnpack": "AUTO",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
}
RUNTIMES = (*_RESOLVERS, "micro")
_MICRO_ARENA_BYTES = 2**28
_WAITING_RATIO = 4 if sys.platform == "win32" else 20


def open_litert(runtime: str, content: bytes | None, **options: Any) -> Any:
    from ai_edge_litert import interpreter

    if importlib.util.find_spec("ml_dtypes"):
        importlib.import_module("ml_dtypes")  # The runtime finds bfloat16 there, if it is loaded.
    resolver = interpreter.OpResolverType[_RESOLVERS[runtime]]
    return interpreter.Interpreter(
        model_content=content, experimental_op_resolver_type=resolver, **options
    )


def fit_inputs(interpreter: Any, inputs: Sequence[Array]) -> list[tuple[int, Array]]:
    """Allocate for the inputs' shapes, and pair them with their indices for `set_tensor`."""
    pairs = []
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(detail["index"], value.shape)
        is_bfloat16 = np.dtype(detail["dtype"]).name == "bfloat16"
        pairs.append((detail["index"], value.astype(detail["dtype"]) if is_bfloat16 else value))
    interpreter.allocate_tensors()
    return pairs


def as_held(value: Any) -> Array:
    """A copy of a runtime's tensor, in the type that `interp` holds it in."""
    array = np.array(value, object if isinstance(value, bytes) else None)
    return array.astype(np.float32) if array.dtype.name == "bfloat16" else array


class Invocation(NamedTuple):
    inputs: Sequence[Array]
    state: Mapping[int, Array]  # Variable tensors to set first.


class Record(NamedTuple):
    """Where a tensor lies, pickled, in a file."""

    offset: int
    checksum: int


def run_model(
    runtime: str, content: bytes, steps: Sequence[Sequence[Array]], state: Mapping[int, Array]
) -> list[list[Array]]:
    """The outputs of successive invokes, one for each list of inputs."""
    invocations = [Invocation(inputs, {} if k else state) for k, inputs in enumerate(steps)]
    return [list(outputs) for outputs in _invoke(runtime, content, invocations, ())]


def record_model(
    runtime: str,
    model: Path,
    patch: Patch,
    invocations: Sequence[Invocation],
    variables: Sequence[int],
    seconds: float,
    spool: Path,
) -> list[list[Record]]:
    """Append each invoke's outputs to a file, so that neither process has to hold them all.

    Each invoke may take `seconds`. The `variables` keep their values through a resize.
    """
    records: list[list[Record]] = []
    with spool.open("ab") as file:
        for outputs in _invoke(
            runtime, patch.applied_to(model.read_bytes()), invocations, variables
        ):
            records.append([])
            for value in outputs:
                pickled = pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
                records[-1].append(Record(file.tell(), zlib.crc32(pickled)))
                file.write(pickled)
            _allow(seconds)
    return records


def _invoke(
    runtime: str, content: bytes, invocations: Sequence[Invocation], variables: Sequence[int]
) -> Iterator[Iterator[Array]]:
    if runtime == "micro":
        yield from _invoke_micro(content, invocations)
        return
    interpreter = open_litert(runtime, content, num_threads=1)
    outputs = [detail["index"] for detail in interpreter.get_output_details()]
    kept: dict[int, Array] = {}
    for inputs, state in invocations:
        for index, value in (*fit_inputs(interpreter, inputs), *(kept | dict(state)).items()):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        kept = {index: interpreter.get_tensor(index) for index in variables}
        yield (as_held(interpreter.get_tensor(index)) for index in outputs)


def _invoke_micro(content: bytes, invocations: Sequence[Invocation]) -> Iterator[Iterator[Array]]:
    import tflite
    from tflite_micro.python.tflite_micro import runtime

    graph = tflite.Model.GetRootAs(content).Subgraphs(0)
    # Only inputs can be set, so the state that is to be set joins them.
    ports = [graph.Inputs(k) for k in range(graph.InputsLength())]
    if added := sorted({index for _, state in invocations for index in state}):
        content = Patch(inputs=[*ports, *added]).applied_to(content)
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=_MICRO_ARENA_BYTES)
    for inputs, state in invocations:
        for position, value in enumerate(inputs):
            interpreter.set_input(value, position)
        for index, value in state.items():
            interpreter.set_input(value, len(ports) + added.index(index))
        interpreter.invoke()
        yield (as_held(interpreter.get_output(k)) for k in range(graph.OutputsLength()))


def _allow(seconds: float) -> None:
    """End this process if it takes longer, even in native code or after the parent has gone.

    Processor time is counted where it can be, so that a busy machine does not look like a hang.
    """
    faulthandler.dump_traceback_later(_WAITING_RATIO * seconds, exit=True)
    if sys.platform != "win32":
        signal.setitimer(signal.ITIMER_PROF, seconds)


def serve() -> None:
    # The runtimes print to standard output, so the answers move to a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    while True:
        try:
            function, arguments, seconds = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        _allow(seconds)
        try:
            answer = (True, function(*arguments))
        except (InterpError, ValueError, RuntimeError) as refusal:
            answer = (False, str(refusal))
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
