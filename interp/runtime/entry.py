"""A subgraph as users call it: its input and output buffers, and the backend bound to them."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Protocol

from interp.errors import InputError, InterpError
from interp.graph import Array, Shape
from interp.graph.memory import aligned_copy
from interp.runtime.executor import Executor, Values, initial_value
from interp.runtime.plan import Plan

_HALF_UPDATED = (
    "the invoke stopped part-way, so the model's state may be half-updated; "
    "call reset_state() or set_state() before going on"
)


def buffer_holding(value: Array) -> Array:
    """A copy that compiled code can use in place."""
    return value.copy() if value.dtype.hasobject else aligned_copy(value)


@dataclass(frozen=True)
class Ports:
    """The arrays through which a backend meets the user."""

    buffers: Values  # Inputs, outputs and state, by tensor index.
    snapshot: Values  # Where each invoke first copies its inputs; empty if it cannot be replayed.

    def store(self, index: int, value: Array) -> None:
        """Set an output, in place unless its shape has changed, so that views stay valid."""
        if self.buffers[index].shape != value.shape:
            self.buffers[index] = buffer_holding(value)
        elif self.buffers[index] is not value:
            self.buffers[index][...] = value


class Backend(Protocol):
    def bind(self, executor: Executor, plan: Plan, ports: Ports) -> Callable[[], None]:
        """A function that runs the plan on the ports' inputs and stores its outputs."""

    def uncompiled(self, subgraph: int) -> dict[tuple[int, int], str]:
        """Why nodes (by subgraph and position) of the last plan bound for it run on NumPy."""


class Entry:
    def __init__(
        self, executor: Executor, index: int, backend: Backend | None, keep_all: bool
    ) -> None:
        self.executor, self.index, self.backend, self.keep_all = executor, index, backend, keep_all
        self.subgraph = executor.model.subgraphs[index]
        self.input_shapes = {i: self.subgraph.tensors[i].shape for i in self.subgraph.inputs}
        self.buffers: Values = {}
        self.plain_inputs: Values = {}  # The buffers for which any array of their type will do.
        self.plan: Plan | None = None
        self.invoked = False
        self.resized = False  # A resize clears the state when the next plan is made...
        self.restored = False  # ...unless the state was restored since the last invoke.
        self._run: Callable[[], None] | None = None
        self._snapshot: Values = {}
        self._kept: Values = {}

    def resize(self, index: int, shape: Shape) -> None:
        if self.input_shapes[index] != shape:
            self.input_shapes[index] = shape
            self.buffers.pop(index, None)
            self.plain_inputs.pop(index, None)
            self.resized = True
            self.invalidate()

    def invalidate(self) -> None:
        self.plan, self._run, self.invoked = None, None, False

    def input_buffer(self, index: int) -> Array:
        """An input can be set while others still have shapes that do not go with it."""
        if index not in self.buffers:
            tensor, shape = self.subgraph.tensors[index], self.input_shapes[index]
            size = prod(filter(None, shape)) * tensor.dtype.numpy.itemsize
            self.executor.check_memory(size, f"the size of input {tensor.name!r}")
            self.buffers[index] = initial_value(tensor, shape)
            if tensor.dtype.bits == 8 * tensor.dtype.numpy.itemsize:
                self.plain_inputs[index] = self.buffers[index]
        return self.buffers[index]

    def allocate(self) -> Plan:
        """Plan for the present input shapes, and make the buffers."""
        if self.plan is not None:
            return self.plan
        executor = self.executor
        plan = executor.plan(self.index, [self.input_shapes[i] for i in self.subgraph.inputs])
        # Inputs are copied for replays, and outputs into buffers of their own.
        ports = {*self.subgraph.inputs, *self.subgraph.outputs} & plan.shapes.keys()
        tensors = self.subgraph.tensors
        copies = sum(prod(plan.shapes[i]) * tensors[i].dtype.numpy.itemsize for i in ports)
        executor.check_memory(plan.peak_bytes + copies, "the size of the tensors and their buffers")
        inputs = {index: self.input_buffer(index) for index in self.subgraph.inputs}
        if self.restored:
            self._require_state_to_fit(plan)
        elif self.resized:
            executor.reset_state(executor.model.reachable_from(self.index))
        self.buffers.update(executor.state_for(plan))
        for index in self.subgraph.outputs:
            self._allocate_output(plan, index)
        replayable = not self.keep_all and not executor.keeps_state(self.index)
        self._snapshot = {i: buffer_holding(v) for i, v in inputs.items()} if replayable else {}
        self.plan, self.resized = plan, False
        return plan

    def _require_state_to_fit(self, plan: Plan) -> None:
        for index in plan.program.state:
            value = self.executor.state.get((self.index, index))
            if value is not None and value.shape != plan.shapes[index]:
                raise InputError(
                    f"the restored state {self.subgraph.tensors[index].name!r} has shape "
                    f"{list(value.shape)}, but these inputs need {list(plan.shapes[index])}; "
                    "use the batch size that it was saved with, or call reset_state()"
                )

    def _allocate_output(self, plan: Plan, index: int) -> None:
        if index in plan.program.inputs or index in plan.program.state:
            return
        tensor, present = self.subgraph.tensors[index], self.buffers.get(index)
        if index in plan.shapes:
            shape = plan.shapes[index]
        elif present is not None and not self.resized:
            shape = present.shape
        else:
            # Until a late output is computed, the file's hint stands in unless it is absurd.
            shape = tensor.shape if prod(filter(None, tensor.shape)) < 2**20 else (0,)
        if present is None or present.shape != shape:
            self.buffers[index] = initial_value(tensor, shape)
        if index in plan.known:
            self.buffers[index][...] = plan.known[index]

    def bind(self) -> Callable[[], None]:
        """Allocate, and have the backend compile what it can."""
        if self._run is None:
            plan = self.allocate()
            if self.backend is None or self.keep_all:
                self._run = partial(self.run_numpy, plan)
            else:
                ports = Ports(self.buffers, self._snapshot)
                self._run = self.backend.bind(self.executor, plan, ports)
        return self._run

    def invoke(self) -> None:
        executor = self.executor
        if executor.observer is None and executor.record is None:
            run = self._run or self.bind()
        else:
            run = partial(self.run_numpy, self.allocate())
        self.invoked = self.restored = False
        try:
            run()
        except BaseException as error:
            executor.begin()  # Its tensors no longer count against the limit.
            if executor.keeps_state(self.index):
                _say_half_updated(error)
            raise
        self.invoked = True

    def run_numpy(self, plan: Plan) -> None:
        self.executor.begin()
        for index, copy in self._snapshot.items():
            copy[...] = self.buffers[index]
        inputs = self._snapshot or {index: self.buffers[index] for index in self.subgraph.inputs}
        values = self.executor.evaluate(plan, inputs, self.keep_all)
        if self.keep_all:
            # A result may be a view of an input, which the user is free to overwrite.
            computed = (index for step in plan.nodes for index in step.node.outputs)
            self._kept = {index: values[index].copy() for index in computed}
        ports = Ports(self.buffers, self._snapshot)
        for index in self.subgraph.outputs:
            ports.store(index, values[index])

    def uncompiled(self) -> dict[tuple[int, int], str]:
        self.bind()
        if self.backend is not None and not self.keep_all:
            return self.backend.uncompiled(self.index)
        reason = "all tensors are preserved" if self.backend else "the backend is NumPy"
        return {
            (index, node.position): reason
            for index in self.executor.model.reachable_from(self.index)
            for node in self.executor.program(index).nodes
        }

    def is_buffer(self, index: int) -> bool:
        """Whether the tensor is an input, a state or a computed output, which callers may set."""
        if index in self.input_shapes:
            return True
        tensor = self.subgraph.tensors[index]
        if tensor.is_constant and not tensor.is_variable:
            return False
        self.allocate()
        return index in self.buffers

    def shape_of(self, index: int) -> Shape:
        if index in self.input_shapes:
            return self.input_shapes[index]
        for values in (self.buffers, self._kept if self.invoked else {}):
            if index in values:
                return values[index].shape
        declared = self.subgraph.tensors[index].shape
        return self.plan.shapes.get(index, declared) if self.plan else declared

    def read(self, index: int) -> Array:
        """Any tensor's value, never stale. The caller must not change it unless it is a buffer."""
        tensor = self.subgraph.tensors[index]
        if index in self.input_shapes:
            return self.input_buffer(index)
        if tensor.is_constant and not tensor.is_variable:
            self.executor.check_memory(tensor.size, f"the size of {tensor}")
            return tensor.value
        plan = self.allocate()
        if index in self.buffers:
            return self.buffers[index]
        if index in plan.known:
            return plan.known[index]
        if plan.program.tensors[index].is_constant:
            return plan.program.tensors[index].value
        return self._intermediate(plan, index)

    def _intermediate(self, plan: Plan, index: int) -> Array:
        name = f"tensor {index} {self.subgraph.tensors[index].name!r}"
        producer = next(
            (n for n, step in enumerate(plan.nodes) if index in step.node.outputs), None
        )
        if producer is None:
            raise InputError(f"{name} has no value: no node computes it")
        if not self.invoked:
            raise InputError(f"{name} has no value until invoke() has run to its end")
        if self.keep_all:
            return self._kept[index]
        if self.executor.keeps_state(self.index):
            raise InputError(
                f"{name} was not kept, and a model with state cannot be replayed to find it; "
                "create the Interpreter with experimental_preserve_all_tensors=True"
            )
        # Replay up to the producer, which must not free what it makes.
        last = replace(plan.nodes[producer], last_uses=())
        prefix = replace(plan, nodes=(*plan.nodes[:producer], last))
        executor = self.executor
        observer, executor.observer = executor.observer, None
        try:
            executor.begin()
            return executor.evaluate(prefix, self._snapshot)[index]
        finally:
            executor.observer = observer


def _say_half_updated(error: BaseException) -> None:
    if isinstance(error, InterpError):
        error.args = (f"{error}\n  {_HALF_UPDATED}",)
    else:
        warnings.warn(_HALF_UPDATED, RuntimeWarning, stacklevel=4)
