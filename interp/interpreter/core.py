"""The `Interpreter` class."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from interp.arithmetic.profiles import Runtime
from interp.errors import ArgumentTypeError, InputError, UnsupportedModelError
from interp.graph import Array
from interp.graph.interface import interface_of
from interp.interpreter import arguments, state
from interp.interpreter.delegates import refuse_delegate
from interp.interpreter.details import Details, NodeResult, node_details, read_only
from interp.interpreter.options import (
    OpResolverType,
    Options,
    choose_profile,
    read_source,
    thread_count,
)
from interp.interpreter.session import Session
from interp.interpreter.signatures import SignatureRunner
from interp.limits import Limits
from interp.runtime.entry import Entry
from interp.runtime.prepared import PreparedNode


class Interpreter:
    """Runs a TFLite model. It has the official class's methods, and allocates when it needs to.

    `backend` is "auto", "numpy" or "jit". `arithmetic` is "reference", "micro" or "xnnpack": the
    runtime whose integer results to reproduce. `limits` bounds what the model may consume.
    `stream` makes `run` carry all state from call to call, or none; by default it carries what
    the model keeps on purpose, and a layer that is given a whole sequence starts from zero.
    The flags that tune delegates are accepted and have no effect.
    """

    _automatic_runtime = Runtime.REFERENCE

    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | bytearray | memoryview | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: OpResolverType = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        backend: str = "auto",
        arithmetic: str | None = None,
        limits: Limits | None = None,
        stream: bool | None = None,
    ) -> None:
        if experimental_delegates:
            raise refuse_delegate("experimental_delegates")
        options = Options(
            backend,
            choose_profile(arithmetic, experimental_op_resolver_type, self._automatic_runtime),
            Limits() if limits is None else limits,
            thread_count(num_threads),
            bool(experimental_preserve_all_tensors),
            bool(experimental_compress_quantization_zero_points),
            stream,
        )
        check_nodes = partial(options.limits.check, "nodes", what="the node count")
        model = read_source(model_path, model_content).parse(check_nodes, own=True)
        self._attach(Session(model, options, {}))

    def _attach(self, session: Session) -> None:
        self._session, self._main, self._lock = session, session.entries[0], session.lock
        self._interface = interface_of(session.model)

    def __getstate__(self) -> dict[str, Any]:
        derived = ("_main", "_lock", "_interface")
        return {name: value for name, value in vars(self).items() if name not in derived}

    def __setstate__(self, saved: dict[str, Any]) -> None:
        vars(self).update(saved)
        self._attach(self._session)

    # Running

    def run(self, /, *arrays: Any, **named: Any) -> dict[str, Array]:
        """Set the inputs, by position or by name, resize if need be, and return the outputs."""
        inputs = self._interface.inputs
        given = dict(zip(inputs, arrays, strict=False))
        given |= {self._interface.input_named(name): value for name, value in named.items()}
        if not len(inputs) == len(given) == len(arrays) + len(named):
            raise InputError(
                f"the model takes one value for each of {list(inputs)}, "
                f"but got {len(arrays)} by position and {list(named) or 'none'} by name"
            )
        values = {inputs[name]: value for name, value in given.items()}
        return self._session.run(self._main, values, self._interface.outputs, self.stream)

    @property
    def stream(self) -> bool | None:
        return self._session.options.stream

    def allocate_tensors(self) -> None:
        """Plan and compile now, rather than at the first invoke."""
        with self._lock:
            self._main.bind()

    def invoke(self) -> None:
        with self._lock:
            self._main.invoke()

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copy `value`, which must have the tensor's type and shape, into an input or a state."""
        if type(tensor_index) is int and type(value) is np.ndarray:
            buffer = self._main.plain_inputs.get(tensor_index)
            if buffer is not None and value.dtype == buffer.dtype and value.shape == buffer.shape:
                buffer[...] = value
                return
        entry, index = self._locate(tensor_index)
        tensor = entry.subgraph.tensors[index]
        with self._lock:
            if not entry.is_buffer(index):
                kind = "a constant" if tensor.is_constant else "computed by the model"
                raise InputError(f"Cannot set tensor: tensor {index} {tensor.name!r} is {kind}")
            array, buffer = arguments.checked_value(tensor, value), entry.read(index)
            arguments.require_shape(tensor, array, buffer.shape)
            buffer[...] = array

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """A copy of any tensor's value; a NumPy scalar if its rank is 0."""
        entry, value = self._main, None
        if type(tensor_index) is int and subgraph_index == 0 and entry.invoked:
            value = entry.buffers.get(tensor_index)
        if value is None:
            entry, index = self._locate(tensor_index, subgraph_index)
            with self._lock:
                value = entry.read(index)
        return value.copy() if value.ndim else value[()]

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a view of the tensor: writable for inputs, outputs and state."""

        def view() -> Array:
            entry, index = self._locate(tensor_index)
            with self._lock:
                value = entry.read(index)
                writable = entry.is_buffer(index) and not value.dtype.hasobject
            return value.view() if writable else read_only(value)

        return view

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        """Give the tensor of this index a new shape; with `strict`, only in its -1 dimensions."""
        entry, index = self._locate(input_index)
        tensor, shape = entry.subgraph.tensors[index], arguments.checked_shape(tensor_size)
        with self._lock:
            if strict:
                arguments.require_dynamic(tensor, entry.shape_of(index), shape)
            if index in entry.input_shapes:
                entry.resize(index, shape)
            elif tensor.is_constant and not tensor.is_variable:
                raise InputError(f"cannot resize tensor {index} {tensor}: it is a constant")
            # Programs resize outputs and state too, but their shapes follow from the inputs'.

    def _locate(self, tensor_index: int, subgraph_index: int = 0) -> tuple[Entry, int]:
        entry = self._entry(subgraph_index)
        return entry, arguments.checked_index(tensor_index, len(entry.subgraph.tensors), "tensor")

    def _entry(self, subgraph_index: int) -> Entry:
        entries = self._session.entries
        return entries[arguments.checked_index(subgraph_index, len(entries), "subgraph")]

    # State

    def reset_all_variables(self) -> None:
        """Clear the variable tensors. Resource variables are kept; see `reset_state`."""
        with self._lock:
            state.reset_variables(self._session.executor, self._session.entries)

    def reset_state(self) -> None:
        """Forget all that earlier invokes left behind, resource variables included."""
        with self._lock:
            state.reset_everything(self._session.executor, self._session.entries)

    def get_state(self) -> state.State:
        """A copy of all that the model remembers between invokes."""
        session = self._session
        with self._lock:
            return state.capture(session.executor, session.entries, session.digest)

    def set_state(self, saved: state.State) -> None:
        """Go back to a state of the same model. It lasts through a resize before the next run."""
        session = self._session
        if not isinstance(saved, state.State):
            raise ArgumentTypeError(f"set_state takes what get_state gave, not a {type(saved)}")
        if saved._model_digest != session.digest:
            raise InputError("this state was saved from another model")
        with self._lock:
            state.restore(session.executor, session.entries, saved)

    # Extending and watching

    def register_operator(self, name: str, function: Callable[..., Any]) -> None:
        """Compute the custom or builtin operator `name` as `function(*inputs, options=dict)`."""
        self._session.register_operator(name, function)

    @contextmanager
    def observe(self, callback: Callable[[NodeResult], object]) -> Iterator[None]:
        """Inside the block, run on the NumPy kernels and call `callback` after each node."""

        def report(
            node: PreparedNode, operands: Sequence[Array | None], results: Sequence[Array]
        ) -> None:
            inputs = tuple(None if array is None else read_only(array) for array in operands)
            outputs = tuple(map(read_only, results))
            callback(NodeResult(node.subgraph, node.position, node.op, inputs, outputs))

        previous, self._session.executor.observer = self._session.executor.observer, report
        try:
            yield
        finally:
            self._session.executor.observer = previous

    def uncompiled_nodes(self, signature_key: str | None = None) -> dict[tuple[int, int], str]:
        """Why each node that runs on NumPy was not compiled, by its subgraph and position."""
        with self._lock:
            return self._entry(
                interface_of(self._session.model, signature_key).subgraph
            ).uncompiled()

    # Describing

    def num_subgraphs(self) -> int:
        return len(self._session.entries)

    def get_input_details(self) -> list[Details]:
        return [self._session.details(self._main, i) for i in self._main.subgraph.inputs]

    def get_output_details(self) -> list[Details]:
        return [self._session.details(self._main, i) for i in self._main.subgraph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        entry = self._entry(subgraph_index)
        return [self._session.details(entry, i) for i in range(len(entry.subgraph.tensors))]

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {side: list(names) for side, names in signature.items()}
            for key, signature in self._get_full_signature_list().items()
        }

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """The key may be left out if the model has exactly one signature."""
        return SignatureRunner(self, signature_key)

    @property
    def experimental_compress_quantization_zero_points(self) -> bool:
        return self._session.options.compress_zero_points

    # The official class keeps these private, but tools rely on them.

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int) -> Details:
        return self._session.details(*self._locate(tensor_index, subgraph_index))

    def _get_op_details(self, op_index: int) -> Details:
        subgraph = self._main.subgraph
        position = arguments.checked_index(op_index, len(subgraph.nodes), "node")
        return node_details(subgraph, position)

    def _get_ops_details(self) -> list[Details]:
        return [self._get_op_details(i) for i in range(len(self._main.subgraph.nodes))]

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {
                "inputs": dict(sorted(signature.inputs.items())),
                "outputs": dict(sorted(signature.outputs.items())),
            }
            for key, signature in self._session.model.signatures.items()
        }

    def _native_handle(self) -> int:
        raise UnsupportedModelError("interp has no C++ interpreter to give a handle to")


class InterpreterWithCustomOps(Interpreter):
    """Accepted without registerers, which add C++ kernels; use `register_operator` instead."""

    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **options: Any):
        if custom_op_registerers:
            raise UnsupportedModelError(
                "custom_op_registerers add C++ kernels, which interp cannot call; "
                "supply each operator as a Python function with Interpreter.register_operator"
            )
        super().__init__(**options)
