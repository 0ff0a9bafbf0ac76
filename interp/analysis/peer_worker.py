"""The child process in which an official runtime runs, since it can crash.

It reads pickled `(function, arguments)` pairs from standard input and answers each in turn.
"""

import os
import pickle
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from interp.graph import Array

_RESOLVERS = {
    "reference": "BUILTIN_REF",
    "xnnpack": "AUTO",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
}
RUNTIMES = (*_RESOLVERS, "micro")


def open_litert(runtime: str, content: bytes, **options: Any) -> Any:
    from ai_edge_litert import interpreter

    resolver = interpreter.OpResolverType[_RESOLVERS[runtime]]
    return interpreter.Interpreter(
        model_content=content, experimental_op_resolver_type=resolver, **options
    )


def run_model(
    runtime: str, content: bytes, steps: Sequence[Sequence[Array]], state: Mapping[int, Array]
) -> list[list[Array]]:
    """The outputs of successive invokes, one for each list of inputs."""
    if runtime == "micro":
        return _run_micro(content, steps)
    interpreter = open_litert(runtime, content, num_threads=1)
    results: list[list[Array]] = []
    for inputs in steps:
        indices = [detail["index"] for detail in interpreter.get_input_details()]
        for index, value in zip(indices, inputs, strict=True):
            interpreter.resize_tensor_input(index, value.shape)
        interpreter.allocate_tensors()
        for index, value in (
            *zip(indices, inputs, strict=True),
            *(() if results else state.items()),
        ):
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        outputs = interpreter.get_output_details()
        results.append([np.asarray(interpreter.get_tensor(detail["index"])) for detail in outputs])
    return results


def _run_micro(content: bytes, steps: Sequence[Sequence[Array]]) -> list[list[Array]]:
    import tflite
    from tflite_micro.python.tflite_micro import runtime

    output_count = tflite.Model.GetRootAs(content).Subgraphs(0).OutputsLength()
    interpreter = runtime.Interpreter.from_bytes(content, arena_size=2**27)
    results = []
    for inputs in steps:
        for position, value in enumerate(inputs):
            interpreter.set_input(value, position)
        interpreter.invoke()
        results.append([np.array(interpreter.get_output(k)) for k in range(output_count)])
    return results


def serve() -> None:
    # The runtimes print to standard output, so the answers move to a descriptor of their own.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    warnings.simplefilter("ignore")
    while True:
        try:
            function, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            answer = (True, function(*arguments))
        except (ValueError, RuntimeError) as refusal:
            answer = (False, str(refusal))
        pickle.dump(answer, answers)
        answers.flush()
