"""Runs a subgraph node by node on the NumPy kernels, showing every value."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from interp.arithmetic.profiles import Profile
from interp.formats.loading import Source
from interp.graph import Array, DType, Model, Tensor
from interp.kernels.user import user_operator
from interp.limits import Limits
from interp.runtime.executor import Executor, initial_value
from interp.runtime.plan import placeholder
from interp.runtime.prepared import PreparedNode
from interp.runtime.program import Settings

ModelFile: TypeAlias = str | os.PathLike[str] | bytes
Frame: TypeAlias = dict[int, Array]  # One invoke's tensors, by index.
Steps: TypeAlias = list[list[Array]]  # The inputs of successive invokes.
# Looks at a tensor's value, and may give another of its shape for the later nodes to use.
Visit: TypeAlias = Callable[[int, Array], Array | None]


def open_source(model: ModelFile) -> Source:
    return Source.from_bytes(model) if isinstance(model, bytes) else Source.from_path(model)


def display_name(source: Source) -> str:
    return source.name or "model"


def holds_values(tensor: Tensor) -> bool:
    return tensor.dtype not in (DType.RESOURCE, DType.VARIANT)


def results_of(node: PreparedNode) -> list[int]:
    """The tensors whose values a node decides: its outputs, and the state that it updates."""
    outputs = zip(node.outputs, node.setup.outputs, strict=True)
    operands = zip(node.inputs, node.declarations, strict=True)
    return [index for index, t in outputs if holds_values(t) and not t.is_variable] + [
        index for index, operand in operands if operand.state and index is not None
    ]


class Runner:
    """State carries over from one invoke to the next as `stream` has it, until `restart`."""

    def __init__(
        self,
        model: Model,
        arithmetic: Profile | str | None,
        limits: Limits | None,
        subgraph: int = 0,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        stream: bool | None = True,
    ) -> None:
        self.model, self.graph = model, model.subgraphs[subgraph]
        self.subgraph, self.stream = subgraph, stream
        profile = arithmetic if isinstance(arithmetic, Profile) else Profile.named(arithmetic)
        operators = {name: user_operator(name, f) for name, f in (functions or {}).items()}
        self.executor = Executor(model, Settings(profile, limits or Limits(), operators))
        self.program = self.executor.program(subgraph)
        self.nodes: dict[int, PreparedNode] = {}  # Those that have run, by position.
        self._kept = 0

    @property
    def keeps_state(self) -> bool:
        return self.executor.keeps_state(self.subgraph)

    def restart(self) -> None:
        self.executor.state.clear()
        self.executor.resources.clear()
        self._kept = 0

    def cleared_for(self, inputs: Sequence[Array]) -> Frame:
        """The state that starts afresh for these inputs by default, with its first values."""
        plan, cleared = self.executor.plan(self.subgraph, [value.shape for value in inputs]), {}
        for node in (planned.node for planned in plan.nodes if planned.node.updated):
            tensors = zip(node.inputs, node.setup.inputs.values(), strict=True)
            operands = [
                t and placeholder(plan.shapes.get(i or 0, t.shape), t.dtype) for i, t in tensors
            ]
            if self.stream is None and node.step.takes_sequence(*operands):
                for index in set(node.updated) & set(self.program.state):
                    first = self.program.first_state[index]
                    cleared[index] = initial_value(first, plan.shapes[index])
        return cleared

    def walk(self, inputs: Sequence[Array], visit: Visit) -> None:
        """One invoke. `visit` gets the inputs, each node's results, and any other outputs."""
        executor = self.executor
        if self.stream is False:
            self.restart()
        plan = executor.plan(self.subgraph, [value.shape for value in inputs])
        values = {**plan.known, **executor.state_for(plan)}
        for index, value in self.cleared_for(inputs).items():
            values[index][...] = value
        for index, value in zip(self.graph.inputs, inputs, strict=True):
            values[index] = (value if (other := visit(index, value)) is None else other).copy()
        unvisited = set(self.graph.outputs) - set(self.graph.inputs)
        executor.begin()
        executor.spend(plan.work)
        for planned in plan.nodes:
            with np.errstate(all="ignore"):
                executor.run_node(planned, values)
            node = self.nodes[planned.node.position] = planned.node
            for index in results_of(node):
                unvisited.discard(index)
                other = None if index in self.graph.inputs else visit(index, values[index])
                if other is not None and index in node.outputs:
                    values[index] = other
                elif other is not None:
                    values[index][...] = other
            for index in planned.last_uses:
                del values[index]
        for index in unvisited:
            if holds_values(self.graph.tensors[index]):
                visit(index, values[index])

    def invoke(self, inputs: Sequence[Array], guide: Mapping[int, Array] | None = None) -> Frame:
        """The inputs, and what each node gave. Later nodes get the `guide`'s values instead."""
        frame: Frame = {}

        def keep(index: int, value: Array) -> Array | None:
            self._kept += value.nbytes
            self.executor.check_memory(self._kept, "the size of all the tensors of all the steps")
            frame[index] = value.copy()
            return guide[index] if guide and _fits(guide.get(index), value) else None

        self.walk(inputs, keep)
        return frame

    def folded(self, inputs: Sequence[Array]) -> Frame:
        """The outputs of the nodes that never run, since constants and shapes decide them."""
        known = self.executor.plan(self.subgraph, [value.shape for value in inputs]).known
        tensors = self.program.tensors
        return {
            index: known[index] if index in known else tensors[index].value
            for node in self.graph.nodes
            for index in node.outputs
            if holds_values(tensors[index]) and (index in known or tensors[index].is_constant)
        }


def _fits(theirs: Array | None, ours: Array) -> bool:
    return theirs is not None and theirs.shape == ours.shape
