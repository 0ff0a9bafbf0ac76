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


class LiteRT:
    def __init__(self, runtime: str, content: bytes, keep_all: bool) -> None:
        self.interpreter = open_litert(
            runtime, content, num_threads=1, experimental_preserve_all_tensors=keep_all
        )

    def invoke(self, inputs: Sequence[Array], state: Mapping[int, Array]) -> list[Array]:
        for index, value in (*fit_inputs(self.interpreter, inputs), *state.items()):
            self.interpreter.set_tensor(index, value)
        self.interpreter.invoke()
        return [self.read(detail["index"]) for detail in self.interpreter.get_output_details()]

    def read(self, index: int) -> Array:
        return as_held(self.interpreter.get_tensor(index))


class Micro:
    def __init__(self, runtime: str, content: bytes, keep_all: bool) -> None:
        import tflite
        from tflite_micro.python.tflite_micro.runtime import Interpreter, InterpreterConfig

        self.output_count = tflite.Model.GetRootAs(content).Subgraphs(0).OutputsLength()
        config = InterpreterConfig["kPreserveAllTensors" if keep_all else "kAllocationRecording"]
        self.interpreter = Interpreter.from_bytes(content, None, _MICRO_ARENA_BYTES, config)

    def invoke(self, inputs: Sequence[Array], state: Mapping[int, Array]) -> list[Array]:
        for position, value in enumerate(inputs):
            self.interpreter.set_input(value, position)
        self.interpreter.invoke()
        return [as_held(self.interpreter.get_output(k)) for k in range(self.output_count)]

    def read(self, index: int) -> Array:
        return as_held(self.interpreter.GetTensor(index, 0)["tensor_data"])


def open_runtime(runtime: str, content: bytes, keep_all: bool = False) -> LiteRT | Micro:
    return (Micro if runtime == "micro" else LiteRT)(runtime, content, keep_all)


def run_model(
    runtime: str, content: bytes, steps: Sequence[Sequence[Array]], state: Mapping[int, Array]
) -> list[list[Array]]:
    """The outputs of successive invokes, one for each list of inputs."""
    opened = open_runtime(runtime, content)
    return [opened.invoke(inputs, {} if step else state) for step, inputs in enumerate(steps)]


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
        except (InterpError, ValueError, RuntimeError) as refusal:
            answer = (False, str(refusal))
        pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
        answers.flush()
