"""The official `CompiledModel` interface: signatures that run on the caller's buffers."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from operator import is_
from typing import Any, Literal, TypeVar

from interp.arithmetic.profiles import Profile, Runtime
from interp.errors import InputError, UnsupportedModelError
from interp.graph import Array, Shape, Tensor
from interp.graph.interface import Interface, interface_of
from interp.graph.memory import allocate
from interp.interpreter.accelerators import CpuKernelMode, Environment, HardwareAccelerator, Options
from interp.interpreter.bound_call import BoundCall
from interp.interpreter.constructor import BackendChoice, read_source, thread_count
from interp.interpreter.tensor_buffer import TensorBuffer
from interp.limits import Limits
from interp.plan.plan import Plan
from interp.plan.preparing import Settings
from interp.plan.program import Program
from interp.runtime.arguments import checked_index, checked_shape, fits, require_dynamic
from interp.runtime.collector import collector_paused
from interp.runtime.session import Session

_PLACEHOLDER = "<placeholder signature>"  # The key of a model that has no signature.
_HOST_MEMORY = 1

_Side = Literal["inputs", "outputs"]
_Self = TypeVar("_Self", bound="CompiledModel")


class CompiledModel:
    """Made with `from_file` or `from_buffer`, which also take this constructor's keywords.

    A buffer that is given as both an input and an output is updated in place.
    """

    @collector_paused()
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | None = None,
        *,
        num_threads: int | None = None,
        backend: str = "auto",
        arithmetic: str | None = None,
        limits: Limits | None = None,
        environment: Environment | None = None,
    ) -> None:
        limits = limits or Limits()
        profile = Profile.named(arithmetic) if arithmetic else Profile(Runtime.XNNPACK)
        engine = BackendChoice(backend, thread_count(num_threads))
        model = read_source(model_path, model_content).parse(limits, own=True)
        self.environment = environment or Environment.create()
        self._open: Session | None = Session(Program(model, Settings(profile, limits)), engine.make)
        self._latest: dict[str, tuple[list[Array], BoundCall]] = {}  # For each signature.
        self._signatures = {key: interface_of(model, key) for key in model.signatures} or {
            _PLACEHOLDER: interface_of(model)
        }

    @classmethod
    def from_file(
        cls: type[_Self],
        model_path: str | os.PathLike[str],
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        **extra: Any,
    ) -> _Self:
        return cls(model_path, environment=environment, **_chosen(hardware_accel, options) | extra)

    @classmethod
    def from_buffer(
        cls: type[_Self],
        model_data: bytes,
        hardware_accel: HardwareAccelerator | None = None,
        environment: Environment | None = None,
        options: Options | None = None,
        **extra: Any,
    ) -> _Self:
        chosen = _chosen(hardware_accel, options) | extra
        return cls(None, model_data, environment=environment, **chosen)

    def close(self) -> None:
        self._open, self._latest = None, {}

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Describing

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        return {
            key: {"inputs": list(signature.inputs), "outputs": list(signature.outputs)}
            for key, signature in self._signatures.items()
        }

    def get_signature_by_index(self, index: int) -> dict[str, Any]:
        key = self._key(index)
        return {"key": key, **self.get_signature_list()[key]}

    def get_num_signatures(self) -> int:
        return len(self._signatures)

    def get_signature_index(self, key: str) -> int:
        """-1 if there is no such signature."""
        key = key or self._key(0)
        return list(self._signatures).index(key) if key in self._signatures else -1

    def get_input_tensor_details(self, signature_key: str) -> dict[str, Any]:
        return self._details(signature_key, "inputs")

    def get_output_tensor_details(self, signature_key: str) -> dict[str, Any]:
        return self._details(signature_key, "outputs")

    def get_input_buffer_requirements(
        self, input_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        return self._requirements(self._key(signature_index), "inputs", input_index)

    def get_output_buffer_requirements(
        self, output_index: int, signature_index: int = 0
    ) -> dict[str, Any]:
        return self._requirements(self._key(signature_index), "outputs", output_index)

    def is_fully_accelerated(self) -> bool:
        """Whether every node of every signature is compiled."""
        session = self._session
        with session.lock:
            bindings = (session.bindings[each.subgraph] for each in self._signatures.values())
            return not any(map(session.uncompiled, bindings))

    # Buffers and shapes

    def create_input_buffer_by_name(self, signature_key: str, input_name: str) -> TensorBuffer:
        return self._buffer(signature_key, "inputs", input_name)

    def create_output_buffer_by_name(self, signature_key: str, output_name: str) -> TensorBuffer:
        return self._buffer(signature_key, "outputs", output_name)

    def create_input_buffers(self, signature_index: int) -> list[TensorBuffer]:
        key = self._key(signature_index)
        return [self._buffer(key, "inputs", name) for name in self._ports(key, "inputs")]

    def create_output_buffers(self, signature_index: int) -> list[TensorBuffer]:
        key = self._key(signature_index)
        return [self._buffer(key, "outputs", name) for name in self._ports(key, "outputs")]

    def resize_input_tensor(
        self, input_index: int, dims: Sequence[int], signature_index: int = 0, strict: bool = True
    ) -> None:
        key = self._key(signature_index)
        self.resize_input_tensor_by_name(key, self._name(key, "inputs", input_index), dims, strict)

    def resize_input_tensor_by_name(
        self, signature_key: str, input_name: str, dims: Sequence[int], strict: bool = True
    ) -> None:
        """With `strict`, only the dimensions that the model leaves open can change."""
        tensor, present = self._port(signature_key, "inputs", input_name)
        shape = checked_shape(dims)
        if strict:
            require_dynamic(tensor, present, shape)
        signature, session = self._signature(signature_key), self._session
        with session.lock:
            self._latest.clear()
            bindings = session.bindings[signature.subgraph]
            session.resize(bindings, signature.inputs[input_name], shape)

    # Running

    def run_by_index(
        self,
        signature_index: int,
        input_buffers: Sequence[TensorBuffer],
        output_buffers: Sequence[TensorBuffer],
    ) -> None:
        key = self._key(signature_index)
        signature, given = self._signatures[key], (len(input_buffers), len(output_buffers))
        if given != (len(signature.inputs), len(signature.outputs)):
            raise InputError(
                f"signature {key!r} needs {len(signature.inputs)} input and "
                f"{len(signature.outputs)} output buffers, but got {given[0]} and {given[1]}"
            )
        inputs = dict(zip(signature.inputs, input_buffers, strict=True))
        self.run_by_name(key, inputs, dict(zip(signature.outputs, output_buffers, strict=True)))

    def run_by_name(
        self,
        signature_key: str,
        input_map: Mapping[str, TensorBuffer],
        output_map: Mapping[str, TensorBuffer],
    ) -> None:
        signature, session = self._signature(signature_key), self._session
        arrays = _arrays(signature.inputs, input_map, "inputs")
        arrays += _arrays(signature.outputs, output_map, "outputs")
        with session.lock:
            earlier, call = self._latest.get(signature_key, ((), None))
            if call is None or not all(map(is_, arrays, earlier)):
                call = self._bind(signature, input_map, output_map)
                self._latest[signature_key] = arrays, call
            call.run()

    def _bind(
        self,
        signature: Interface,
        inputs: Mapping[str, TensorBuffer],
        outputs: Mapping[str, TensorBuffer],
    ) -> BoundCall:
        """An input with open dimensions takes its buffer's shape."""
        session, bindings = self._session, self._session.bindings[signature.subgraph]
        for name, index in signature.inputs.items():
            allowed, shape = bindings.graph.tensors[index].shape_signature, inputs[name].array.shape
            if allowed and -1 in allowed and fits(allowed, shape):
                session.resize(bindings, index, shape)
        for index in (*signature.inputs.values(), *signature.outputs.values()):
            _require_numbers(bindings.graph.tensors[index])
        return BoundCall(session, self._plan(signature), signature, inputs, outputs)

    def _plan(self, signature: Interface) -> Plan:
        bindings = self._session.bindings[signature.subgraph]
        shapes = [bindings.shapes[index] for index in bindings.graph.inputs]
        return self._session.executor.plan(signature.subgraph, shapes)

    @property
    def _session(self) -> Session:
        if self._open is None:
            raise InputError("the CompiledModel has been closed")
        return self._open

    def _key(self, index: int) -> str:
        return list(self._signatures)[checked_index(index, len(self._signatures), "signature")]

    def _signature(self, key: str) -> Interface:
        if (signature := self._signatures.get(key or self._key(0))) is None:
            raise InputError(f"Unknown signature {key!r}: the model has {list(self._signatures)}")
        return signature

    def _ports(self, key: str, side: _Side) -> Mapping[str, int]:
        signature = self._signature(key)
        return signature.inputs if side == "inputs" else signature.outputs

    def _name(self, key: str, side: _Side, position: int) -> str:
        names = list(self._ports(key, side))
        return names[checked_index(position, len(names), side[:-1])]

    def _port(self, key: str, side: _Side, name: str) -> tuple[Tensor, Shape]:
        """A tensor, and its shape for the present inputs."""
        ports, session = self._ports(key, side), self._session
        if name not in ports:
            raise InputError(f"Unknown {side[:-1]} {name!r}: signature {key!r} has {list(ports)}")
        signature, index = self._signature(key), ports[name]
        bindings = session.bindings[signature.subgraph]
        with session.lock:
            shapes = bindings.shapes if side == "inputs" else self._plan(signature).shapes
        tensor = bindings.graph.tensors[index]
        return tensor, shapes.get(index, tensor.shape)

    def _details(self, key: str, side: _Side) -> dict[str, Any]:
        details = {}
        for name, index in self._ports(key, side).items():
            tensor, shape = self._port(key, side, name)
            described = {"name": tensor.name, "index": index, "dtype": str(tensor.dtype)}
            details[name] = described | {"shape": list(shape)}
        return details

    def _requirements(self, key: str, side: _Side, position: int) -> dict[str, Any]:
        tensor, shape = self._port(key, side, self._name(key, side, position))
        size = prod(shape) * tensor.dtype.numpy.itemsize
        return {"buffer_size": size, "supported_types": [_HOST_MEMORY]}

    def _buffer(self, key: str, side: _Side, name: str) -> TensorBuffer:
        tensor, shape = self._port(key, side, name)
        _require_numbers(tensor)
        size = prod(shape) * tensor.dtype.numpy.itemsize
        self._session.limits.check("memory", size, what=f"the size of {tensor.name!r}")
        return TensorBuffer(allocate(shape, tensor.dtype.numpy))


def _require_numbers(tensor: Tensor) -> None:
    if tensor.dtype.numpy.hasobject:
        raise UnsupportedModelError(f"a TensorBuffer cannot hold {tensor}; use Interpreter")


def _arrays(names: Iterable[str], buffers: Mapping[str, TensorBuffer], side: _Side) -> list[Array]:
    for name in names:
        if not isinstance(buffers.get(name), TensorBuffer):
            raise InputError(f"there is no TensorBuffer for {name!r} among the {side}")
    return [buffers[name].array for name in names]


def _chosen(accelerators: HardwareAccelerator | None, options: Options | None) -> dict[str, Any]:
    """The official choices, as keywords of the constructor."""
    if options is not None and accelerators is not None:
        raise InputError("Pass either options or hardware_accel, not both.")
    options = options or Options(HardwareAccelerator.CPU if accelerators is None else accelerators)
    if not options.hardware_accelerators & HardwareAccelerator.CPU:
        raise UnsupportedModelError(
            "interp runs on the CPU only, and has no GPU or NPU; "
            "add HardwareAccelerator.CPU to the accelerators"
        )
    cpu = options.cpu_options
    chosen: dict[str, Any] = {"num_threads": cpu.num_threads if cpu.num_threads > 0 else None}
    if cpu.kernel_mode not in (None, CpuKernelMode.XNNPACK):
        chosen["arithmetic"] = "reference"
    return chosen
