"""Runs a model's first subgraph node by node on the NumPy kernels, keeping every value."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from interp.analysis.samples import sample_inputs
from interp.arithmetic.profiles import Profile
from interp.errors import InputError
from interp.formats.loading import Source
from interp.graph import Array, DType, Model, Subgraph, Tensor
from interp.interpreter.arguments import checked_value
from interp.limits import Limits
from interp.runtime.executor import Executor
from interp.runtime.prepared import PreparedNode
from interp.runtime.program import Settings

ModelFile: TypeAlias = str | os.PathLike[str] | bytes
Inputs: TypeAlias = Array | Sequence[Array] | Sequence[Sequence[Array]]
Frame: TypeAlias = dict[int, Array]  # One invoke's tensors, by index.
Steps: TypeAlias = list[list[Array]]  # The inputs of successive invokes.

_STEPS_WITH_STATE = 3


def open_source(model: ModelFile) -> Source:
    return Source(model) if isinstance(model, bytes) else Source.from_path(model)


def display_name(source: Source) -> str:
    return source.path.name if source.path else "model"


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
    """State carries over from one invoke to the next, until `restart`."""

    def __init__(self, model: Model, arithmetic: str | None, limits: Limits | None) -> None:
        self.model, self.graph = model, model.subgraphs[0]
        self.executor = Executor(model, Settings(Profile.named(arithmetic), limits or Limits(), {}))
        self.program = self.executor.program(0)
        self.nodes: dict[int, PreparedNode] = {}  # Those that have run, by position.
        self._kept = 0

    def restart(self) -> None:
        self.executor.state.clear()
        self.executor.resources.clear()
        self._kept = 0

    def invoke(self, inputs: Sequence[Array], guide: Mapping[int, Array] | None = None) -> Frame:
        """The inputs, and what each node gave. Later nodes get the `guide`'s values instead."""
        executor, guide = self.executor, guide or {}
        plan = executor.plan(0, [value.shape for value in inputs])
        frame = dict(zip(self.graph.inputs, inputs, strict=True))
        values = {**plan.known, **executor.state_for(plan)}
        values |= {index: value.copy() for index, value in frame.items()}
        executor.begin()
        executor.spend(plan.work)
        for planned in plan.nodes:
            with np.errstate(all="ignore"):
                executor.run_node(planned, values)
            node = self.nodes[planned.node.position] = planned.node
            for index in results_of(node):
                if index not in self.graph.inputs:
                    self._kept += values[index].nbytes
                    executor.check_memory(
                        self._kept, "the size of all the tensors of all the steps"
                    )
                    frame[index] = values[index].copy()
                if index in node.outputs and _fits(guide.get(index), values[index]):
                    values[index] = guide[index]
            for index in planned.last_uses:
                del values[index]
        for index in set(self.graph.outputs) - frame.keys():
            if holds_values(self.graph.tensors[index]):
                frame[index] = values[index].copy()
        for index, state in executor.state_for(plan).items():
            if _fits(guide.get(index), state):
                state[...] = guide[index]
        return frame

    def folded(self, inputs: Sequence[Array]) -> Frame:
        """The outputs of the nodes that never run, since constants and shapes decide them."""
        known = self.executor.plan(0, [value.shape for value in inputs]).known
        tensors = self.program.tensors
        return {
            index: known[index] if index in known else tensors[index].value
            for node in self.graph.nodes
            for index in node.outputs
            if holds_values(tensors[index]) and (index in known or tensors[index].is_constant)
        }

    def schedule(self, inputs: Inputs | None, steps: int | None, seed: int) -> Steps:
        """The user's inputs for each step, or else seeded ones."""
        if seed < 0 or (steps is not None and steps < 1):
            raise InputError(f"seed is {seed} and steps {steps}, but the least are 0 and 1")
        if inputs is None:
            count = steps or (_STEPS_WITH_STATE if self.executor.keeps_state(0) else 1)
            return seeded_steps(self.model, count, seed, self.executor.limits)
        return given_steps(self.graph, inputs, steps)


def _fits(theirs: Array | None, ours: Array) -> bool:
    return theirs is not None and theirs.shape == ours.shape


def seeded_steps(model: Model, count: int, seed: int, limits: Limits | None) -> Steps:
    return [sample_inputs(model, (seed, step), limits=limits) for step in range(count)]


def given_steps(graph: Subgraph, inputs: Inputs, count: int | None = None) -> Steps:
    """From one array, a list with an array for each input, or such a list for each step."""
    listed: list[Any] = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
    steps = listed if listed and isinstance(listed[0], list | tuple) else [listed]
    if count and 1 < len(steps) < count:
        raise InputError(f"{count} steps are needed, but the inputs make only {len(steps)}")
    steps = steps * (count or 1) if len(steps) == 1 else steps[:count]
    tensors = [graph.tensors[index] for index in graph.inputs]
    for values in steps:
        if len(values) != len(tensors):
            raise InputError(f"the model takes {len(tensors)} inputs, not {len(values)}")
    return [[checked_value(*pair, True) for pair in zip(tensors, v, strict=True)] for v in steps]
