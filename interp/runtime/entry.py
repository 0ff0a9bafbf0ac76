"""A subgraph as users call it: its input and output buffers, and the backend bound to them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Protocol

from interp.errors import InputError
from interp.graph import Array, Shape
from interp.runtime.executor import Executor, Values, initial_value
from interp.runtime.plan import Plan


@dataclass(frozen=True)
class Ports:
    """The arrays through which a backend meets the user."""

    buffers: Values  # Inputs, outputs and state, by tensor index.
    snapshot: Values  # Where each invoke first copies its inputs; empty if it cannot be replayed.

    def store(self, index: int, value: Array) -> None:
        """Set an output, in place unless its shape has changed, so that views stay valid."""
        if self.buffers[index].shape != value.shape:
            self.buffers[index] = value.copy()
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
        self.plan: Plan | None = None
        self.invoked = False
        self.run: Callable[[], None] = self._allocate_and_run
        self._snapshot: Values = {}
        self._kept: Values = {}
        self._resized = False

    def resize(self, index: int, shape: Shape) -> None:
        if self.input_shapes[index] != shape:
            self.input_shapes[index] = shape
            self.buffers.pop(index, None)
            self._resized = True
            self.invalidate()

    def invalidate(self) -> None:
        self.plan, self.run, self.invoked = None, self._allocate_and_run, False

    def input_buffer(self, index: int) -> Array:
        """An input can be set while others still have shapes that do not go with it."""
        if index not in self.buffers:
            tensor, shape = self.subgraph.tensors[index], self.input_shapes[index]
            size = prod(filter(None, shape)) * tensor.dtype.numpy.itemsize
            self.executor.check_memory(size, f"the size of input {tensor.name!r}")
            self.buffers[index] = initial_value(tensor, shape)
        return self.buffers[index]

    def allocate(self) -> Plan:
        if self.plan is not None:
            return self.plan
        executor = self.executor
        plan = executor.plan(self.index, [self.input_shapes[i] for i in self.subgraph.inputs])
        inputs = {index: self.input_buffer(index) for index in self.subgraph.inputs}
        self.buffers.update(executor.state_for(plan))
        if self._resized:
            executor.reset_state(executor.model.reachable_from(self.index))
        for index in self.subgraph.outputs:
            self._allocate_output(plan, index)
        replayable = not self.keep_all and not executor.keeps_state(self.index)
        self._snapshot = {i: value.copy() for i, value in inputs.items()} if replayable else {}
        ports = Ports(self.buffers, self._snapshot)
        if self.backend is None or self.keep_all:
            self.run = partial(self.run_numpy, plan)
        else:
            self.run = self.backend.bind(executor, plan, ports)
        self.plan, self._resized = plan, False
        return plan

    def _allocate_output(self, plan: Plan, index: int) -> None:
        if index in plan.program.inputs or index in plan.program.state:
            return
        tensor = self.subgraph.tensors[index]
        # Until a late output is computed, the file's hint stands in unless it is absurd.
        shape = plan.shapes.get(
            index, tensor.shape if prod(filter(None, tensor.shape)) < 2**20 else (0,)
        )
        if index not in self.buffers or self.buffers[index].shape != shape:
            self.buffers[index] = initial_value(tensor, shape)
        if index in plan.known:
            self.buffers[index][...] = plan.known[index]

    def _allocate_and_run(self) -> None:
        self.allocate()
        self.run()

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
        self.executor.begin()
        prefix = replace(plan, nodes=(*plan.nodes[:producer], last))
        return self.executor.evaluate(prefix, self._snapshot)[index]
