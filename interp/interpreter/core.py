"""The `Interpreter` class."""

from __future__ import annotations

import enum
import importlib.util
import os
from collections.abc import Mapping, Sequence
from threading import RLock
from typing import Any

import numpy as np

from interp.arithmetic.profiles import Profile
from interp.errors import InputError, UnsupportedModelError
from interp.formats.loading import Source
from interp.graph import Array, DType
from interp.interpreter.details import tensor_details
from interp.interpreter.signatures import SignatureRunner
from interp.kernels.registry import Operator
from interp.runtime.entry import Backend, Entry
from interp.runtime.executor import Executor
from interp.runtime.limits import Limits
from interp.runtime.program import Settings


class OpResolverType(enum.Enum):
    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


def _backend(name: str, threads: int) -> Backend | None:
    if name not in ("auto", "numpy", "jit"):
        raise InputError(f"backend is {name!r}, but must be 'auto', 'numpy' or 'jit'")
    if name == "numpy":
        return None
    if importlib.util.find_spec("llvmlite") is None:
        if name == "jit":
            raise UnsupportedModelError("backend 'jit' needs llvmlite: install the extra [jit]")
        return None
    from interp.jit.backend import CompiledBackend

    return CompiledBackend(threads)


class Interpreter:
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | bytearray | memoryview | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        *,
        backend: str = "auto",
        arithmetic: str | None = None,
        limits: Limits | None = None,
    ) -> None:
        if model_path is not None and model_content is None:
            self._source = Source.from_path(model_path)
        elif model_content is not None and model_path is None:
            self._source = Source(bytes(model_content))
        else:
            raise InputError("give exactly one of model_path and model_content")
        self._model = self._source.parse()
        self._user_operators: dict[str, Operator] = {}
        profile = Profile(arithmetic or "reference")
        settings = Settings(profile, limits or Limits(), self._user_operators)
        self._executor = Executor(self._model, settings)
        self._backend = _backend(backend, num_threads or 1)
        self._entries = [
            Entry(self._executor, index, self._backend, experimental_preserve_all_tensors)
            for index in range(len(self._model.subgraphs))
        ]
        self._main = self._entries[0]
        self._lock = RLock()

    def allocate_tensors(self) -> None:
        with self._lock:
            self._main.allocate()

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._get_tensor_details(i, 0) for i in self._main.subgraph.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._get_tensor_details(i, 0) for i in self._main.subgraph.outputs]

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int) -> dict[str, Any]:
        entry = self._entries[subgraph_index]
        tensor = entry.subgraph.tensors[tensor_index]
        return tensor_details(tensor, tensor_index, entry.shape_of(tensor_index))

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int]) -> None:
        self._main.resize(input_index, tuple(map(int, tensor_size)))

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        _assign(self._main, tensor_index, value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        return self._entries[subgraph_index].read(tensor_index).copy()[()]

    def invoke(self) -> None:
        with self._lock:
            _invoke(self._main)

    def reset_all_variables(self) -> None:
        self._executor.reset_state(range(len(self._entries)))

    def get_signature_runner(self, signature_key: str) -> SignatureRunner:
        signature = self._model.signatures[signature_key]
        return SignatureRunner(self._entries[signature.subgraph], signature, self._run)

    def run(self, *arrays: Any) -> dict[str, Array]:
        subgraph = self._main.subgraph
        outputs = {subgraph.tensors[i].name: i for i in subgraph.outputs}
        return self._run(self._main, dict(zip(subgraph.inputs, arrays, strict=True)), outputs)

    def _run(
        self, entry: Entry, inputs: Mapping[int, Any], outputs: Mapping[str, int]
    ) -> dict[str, Array]:
        with self._lock:
            for index, value in inputs.items():
                entry.resize(index, np.shape(value))
            for index, value in inputs.items():
                _assign(entry, index, value)
            _invoke(entry)
            return {name: entry.read(index).copy() for name, index in outputs.items()}


def _invoke(entry: Entry) -> None:
    entry.invoked = False
    entry.run()
    entry.invoked = True


def _assign(entry: Entry, index: int, value: Any) -> None:
    array, buffer = np.asarray(value), entry.read(index)
    if entry.subgraph.tensors[index].dtype is DType.STRING:
        array = array.astype(object)
    if array.dtype != buffer.dtype or array.shape != buffer.shape:
        raise InputError(
            f"Cannot set tensor: tensor {index} is {buffer.dtype}{list(buffer.shape)}, "
            f"but the value is {array.dtype}{list(array.shape)}"
        )
    buffer[...] = array
