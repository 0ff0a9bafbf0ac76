"""The `Interpreter` class."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from interp.arithmetic.profiles import Runtime
from interp.errors import ArgumentTypeError, InputError, UnsupportedModelError
from interp.graph import Array
from interp.graph.interface import interface_of
from interp.graph.memory import read_only
from interp.interpreter.constructor import (
    BackendChoice,
    OpResolverType,
    checked_folder,
    choose_profile,
    read_source,
    thread_count,
)
from interp.interpreter.delegates import refuse_delegate
from interp.interpreter.details import Details, NodeResult, node_details
from interp.interpreter.signatures import SignatureRunner, details_of
from interp.limits import Limits
from interp.plan.nodes import PlanNode
from interp.plan.preparing import Settings
from interp.plan.program import Program
from interp.runtime import arguments
from interp.runtime.bindings import Bindings
from interp.runtime.collector import collector_paused
from interp.runtime.session import Session
from interp.runtime.state import State


class Interpreter:
    """Runs a TFLite model. It has the official class's methods, and allocates when it needs to.

    `backend` is "auto", "numpy" or "jit". `arithmetic` is "reference", "micro" or "xnnpack": the
    runtime whose integer results to reproduce. `limits` bounds what the model may consume.
    `stream` makes `run` carry all state from call to call, or none; by default it carries what
    the model keeps on purpose, and a layer that is given a whole sequence starts from zero.
    A model that saves and restores itself may use the files in `checkpoint_folder`, and no others.
    The flags that tune delegates are accepted and have no effect.
    """

    _automatic_runtime = Runtime.REFERENCE

    @collector_paused()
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
        checkpoint_folder: str | os.PathLike[str] | None = None,
    ) -> None:
        if experimental_delegates:
            raise refuse_delegate("experimental_delegates")
        profile = choose_profile(arithmetic, experimental_op_resolver_type, self._automatic_runtime)
        limits = Limits() if limits is None else limits
        self.engine = BackendChoice(backend, thread_count(num_threads))
        if stream not in (None, True, False):
            raise InputError(f"stream is {stream!r}, but must be True, False or None")
        if not isinstance(limits, Limits):
            raise ArgumentTypeError(f"limits is {limits!r}, but must be an interp.Limits")
        model = read_source(model_path, model_content).parse(limits, own=True)
        folder = checked_folder(checkpoint_folder)
        program = Program(model, Settings(profile, limits, checkpoint_folder=folder))
        self.session = Session(program, self.engine.make, bool(experimental_preserve_all_tensors))
        self._stream, self._interface = stream, interface_of(model)
        self._compress = bool(experimental_compress_quantization_zero_points)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        if "session" not in saved:
            raise InputError("this Interpreter was pickled by another version of interp")
        vars(self).update(saved)

    # Running

    def run(self, /, *arrays: Any, **named: Any) -> dict[str, Array]:
        """Set the inputs, by position or by name, resize if need be, and return the outputs."""
        inputs, session = self._interface.inputs, self.session
        given = dict(zip(inputs, arrays, strict=False))
        given |= {self._interface.input_named(name): value for name, value in named.items()}
        if not len(inputs) == len(given) == len(arrays) + len(named):
            raise InputError(
                f"the model takes one value for each of {list(inputs)}, "
                f"but got {len(arrays)} by position and {list(named) or 'none'} by name"
            )
        values = {inputs[name]: value for name, value in given.items()}
        return session.run(session.bindings[0], values, self._interface.outputs, self._stream)

    @property
    def stream(self) -> bool | None:
        return self._stream

    def allocate_tensors(self) -> None:
        """Plan and compile now, rather than at the first invoke."""
        with self.session.lock:
            self.session.compile(self.session.bindings[0])

    def invoke(self) -> None:
        session = self.session
        with session.lock:
            session.invoke(session.bindings[0])

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copy `value`, which must have the tensor's type and shape, into an input or a state."""
        if type(tensor_index) is int and type(value) is np.ndarray:
            buffer = self.session.plain_inputs.get(tensor_index)
            if buffer is not None and value.dtype == buffer.dtype and value.shape == buffer.shape:
                buffer[...] = value
                return
        with self.session.lock:
            self.session.write(*self._locate(tensor_index), value)

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """A copy of any tensor's value; a NumPy scalar if its rank is 0."""
        value = None
        if type(tensor_index) is int and subgraph_index == 0:
            value = self.session.plain_outputs.get(tensor_index)
        if value is None:
            with self.session.lock:
                value = self.session.read(*self._locate(tensor_index, subgraph_index))
        return value.copy() if value.ndim else value[()]

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a view of the tensor: writable for inputs, outputs and state."""

        def view() -> Array:
            with self.session.lock:
                return self.session.view(*self._locate(tensor_index))

        return view

    def resize_tensor_input(self, input_index: int, tensor_size: Any, strict: bool = False) -> None:
        """Give the tensor of this index a new shape; with `strict`, only in its -1 dimensions."""
        session, (bindings, index) = self.session, self._locate(input_index)
        tensor, shape = bindings.graph.tensors[index], arguments.checked_shape(tensor_size)
        with session.lock:
            if strict:
                arguments.require_dynamic(tensor, session.shape_of(bindings, index), shape)
            if index in bindings.shapes:
                session.resize(bindings, index, shape)
            elif tensor.is_constant and not tensor.is_variable:
                raise InputError(f"cannot resize tensor {index} {tensor}: it is a constant")
            # Programs resize outputs and state too, but their shapes follow from the inputs'.

    def _locate(self, tensor_index: int, subgraph_index: int = 0) -> tuple[Bindings, int]:
        bindings = self._bindings(subgraph_index)
        count = len(bindings.graph.tensors)
        return bindings, arguments.checked_index(tensor_index, count, "tensor")

    def _bindings(self, subgraph_index: int) -> Bindings:
        listed = self.session.bindings
        return listed[arguments.checked_index(subgraph_index, len(listed), "subgraph")]

    # State

    def reset_all_variables(self) -> None:
        """Clear the variable tensors. Resource variables are kept; see `reset_state`."""
        with self.session.lock:
            self.session.reset_variables()

    def reset_state(self) -> None:
        """Forget all that earlier invokes left behind, resource variables included."""
        with self.session.lock:
            self.session.reset_state()

    def get_state(self) -> State:
        """A copy of all that the model remembers between invokes."""
        with self.session.lock:
            return self.session.get_state()

    def set_state(self, saved: State) -> None:
        """Go back to a state of the same model. The next run uses it, even after a resize."""
        if not isinstance(saved, State):
            raise ArgumentTypeError(f"set_state takes what get_state gave, not a {type(saved)}")
        with self.session.lock:
            self.session.set_state(saved)

    # Extending and watching

    def register_operator(self, name: str, function: Callable[..., Any]) -> None:
        """Compute the custom or builtin operator `name` as `function(*inputs, options=dict)`."""
        with self.session.lock:
            self.session.register_operator(name, function)

    @contextmanager
    def observe(self, callback: Callable[[NodeResult], object]) -> Iterator[None]:
        """Inside the block, run on the NumPy kernels and call `callback` after each node."""

        def report(
            node: PlanNode, operands: Sequence[Array | None], results: Sequence[Array]
        ) -> None:
            inputs = tuple(None if array is None else read_only(array) for array in operands)
            outputs = tuple(map(read_only, results))
            callback(NodeResult(node.subgraph, node.position, node.op, inputs, outputs))

        with self.session.hooked(report):
            yield

    def uncompiled_nodes(self, signature_key: str | None = None) -> dict[tuple[int, int], str]:
        """Why each node that runs on NumPy was not compiled, by its subgraph and position."""
        subgraph = interface_of(self.session.model, signature_key).subgraph
        with self.session.lock:
            return self.session.uncompiled(self._bindings(subgraph))

    # Describing

    def num_subgraphs(self) -> int:
        return len(self.session.bindings)

    def get_input_details(self) -> list[Details]:
        return [details_of(self, 0, index) for index in self._bindings(0).graph.inputs]

    def get_output_details(self) -> list[Details]:
        return [details_of(self, 0, index) for index in self._bindings(0).graph.outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        bindings = self._bindings(subgraph_index)
        return [details_of(self, bindings.subgraph, i) for i in range(len(bindings.graph.tensors))]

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
        return self._compress

    # The official class keeps these private, but tools rely on them.

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int) -> Details:
        bindings, index = self._locate(tensor_index, subgraph_index)
        return details_of(self, bindings.subgraph, index)

    def _get_op_details(self, op_index: int) -> Details:
        subgraph = self._bindings(0).graph
        position = arguments.checked_index(op_index, len(subgraph.nodes), "node")
        return node_details(subgraph, position)

    def _get_ops_details(self) -> list[Details]:
        return [self._get_op_details(i) for i in range(len(self._bindings(0).graph.nodes))]

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {
            key: {
                "inputs": dict(sorted(signature.inputs.items())),
                "outputs": dict(sorted(signature.outputs.items())),
            }
            for key, signature in self.session.model.signatures.items()
        }

    def _native_handle(self) -> int:
        raise UnsupportedModelError("interp has no C++ interpreter to give a handle to")


class InterpreterWithCustomOps(Interpreter):
    """Registerers add C++ kernels, so only that of the `odml` operators is accepted."""

    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **options: Any):
        names = (getattr(each, "__name__", str(each)) for each in custom_op_registerers or ())
        if not all(name.endswith("GenAIOpsRegisterer") for name in names):
            raise UnsupportedModelError(
                "custom_op_registerers add C++ kernels, which interp cannot call; "
                "supply each operator as a Python function with Interpreter.register_operator"
            )
        super().__init__(**options)
