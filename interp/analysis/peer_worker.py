"""The child process in which an official runtime runs, since it can crash.

It reads pickled `(function, arguments, seconds)` from standard input and answers each in turn.
"""

import faulthandler
import importlib.util
import os
import pickle
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from interp.errors import InterpError
from interp.graph import Array

_RESOLVERS = {
    "reference": "BUILTIN_REF",
    "xnnpack": "AUTO",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
}
RUNTIMES = (*_RESOLVERS, "micro")
_MICRO_ARENA_BYTES = 2**28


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


def run_model(
    runtime: str, content: bytes, steps: Sequence[Sequence[Array]], state: Mapping[int, Array]
) -> list[list[Array]]:
    """The outputs of successive invokes, one for each list of inputs."""
    if runtime == "micro":
        return _run_micro(content, steps)
    interpreter = open_litert(runtime, content, num_threads=1)
    results: list[list[Array]] = []
    for inputs in steps:
        for index, value in (*fit_inputs(interpreter, inputs), *(() if results else state.items())):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        results.append([as_held(interpreter.get_tensor(detail["index"])) for detail in outputs])
    return results


def _run_micro(content: bytes, steps: Sequence[Sequence[Array]]) -> list[list[Array]]:
    import tflite
    from tflite_micro.python.tflite_micro import runtime

    output_count = tflite.Model.GetRootAs(content).Subgraphs(0).OutputsLength()
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=_MICRO_ARENA_BYTES)
    results = []
    for inputs in steps:
        for position, value in enumerate(inputs):
            interpreter.set_input(value, position)
        interpreter.invoke()
        results.append([as_held(interpreter.get_output(k)) for k in range(output_count)])
    return results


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
        # This watchdog works while native code holds the GIL, and after the parent has gone.
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            answer = (True, function(*arguments))
        except (InterpError, ValueError, RuntimeError) as refusal:
            answer = (False, str(refusal))
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
