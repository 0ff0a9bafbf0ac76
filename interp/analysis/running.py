"""Runs a model's first subgraph node by node on the NumPy kernels, keeping every value."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from interp.analysis.samples import sample_inputs
from interp.arithmetic.profiles import Profile
from interp.errors import InputError
from interp.formats.loading import Source
from interp.graph import Array, DType, Model, Tensor
from interp.runtime.executor import Executor
from interp.runtime.limits import Limits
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
    return [index for index, tensor in outputs if holds_values(tensor)] + [
        index for index, operand in operands if operand.state and index is not None
    ]


class Runner:
    """State carries over from one invoke to the next, until `restart`."""

    def __init__(self, model: Model, arithmetic: str, limits: Limits | None) -> None:
        names = [profile.value for profile in Profile]
        if arithmetic not in names:
            raise InputError(f"arithmetic is {arithmetic!r}, but must be one of {', '.join(names)}")
        self.model, self.graph = model, model.subgraphs[0]
        self.executor = Executor(model, Settings(Profile(arithmetic), limits or Limits(), {}))
        self.program = self.executor.program(0)
        self.nodes: dict[int, PreparedNode] = {}  # Those that have run, by position.

    def restart(self) -> None:
        self.executor.state.clear()
        self.executor.resources.clear()

    def invoke(self, inputs: Sequence[Array], guide: Mapping[int, Array] | None = None) -> Frame:
        """The inputs, and what each node gave. Later nodes get the `guide`'s values instead."""
        executor, guide = self.executor, guide or {}
        plan = executor.plan(0, [value.shape for value in inputs])
        frame = dict(zip(self.graph.inputs, inputs, strict=True))
        values = {**plan.known, **executor.state_for(plan)}
        values |= {index: value.copy() for index, value in frame.items()}
        for index in self.graph.outputs:
            if index in plan.known:
                frame[index] = plan.known[index]
        kept = 0
        executor.begin()
        executor.spend(plan.work)
        for planned in plan.nodes:
            with np.errstate(all="ignore"):
                executor.run_node(planned, values)
            node = self.nodes[planned.node.position] = planned.node
            for index in results_of(node):
                kept += values[index].nbytes
                executor.check_memory(kept, "the size of all the tensors of one invoke")
                frame.setdefault(index, values[index].copy())
                if index in guide and guide[index].shape == values[index].shape:
                    if index in node.outputs:
                        values[index] = guide[index]
                    else:
                        values[index][...] = guide[index]
            for index in planned.last_uses:
                del values[index]
        return frame

    def schedule(self, inputs: Inputs | None, steps: int | None, seed: int) -> Steps:
        """The user's inputs for each step, or else seeded ones."""
        if steps is not None and steps < 1:
            raise InputError(f"steps is {steps}, but must be at least 1")
        if inputs is None:
            count = steps or (_STEPS_WITH_STATE if self.executor.keeps_state(0) else 1)
            limits = self.executor.limits
            return [sample_inputs(self.model, (seed, k), limits=limits) for k in range(count)]
        listed = [inputs] if isinstance(inputs, np.ndarray) else list(inputs)
        if listed and isinstance(listed[0], list | tuple):
            return [self._checked(list(step)) for step in listed]
        return [self._checked(listed)] * (steps or 1)

    def _checked(self, values: Sequence[object]) -> list[Array]:
        tensors = [self.graph.tensors[index] for index in self.graph.inputs]
        if len(values) != len(tensors):
            raise InputError(f"the model takes {len(tensors)} inputs, not {len(values)}")
        return [as_stored(np.asarray(v), t, "input") for v, t in zip(values, tensors, strict=True)]


def as_stored(value: Array, tensor: Tensor, source: str) -> Array:
    """`value` in the tensor's type, if that changes nothing but the width of its numbers."""
    given, wanted = value.dtype.kind, tensor.dtype.numpy.kind
    if wanted == "O" and given in "OSU":
        words = [word.encode() if isinstance(word, str) else word for word in value.flat]
        return np.array(words, object).reshape(value.shape)
    if given == wanted or (given in "iub" and wanted in "iub"):
        stored = tensor.dtype.cast(value)
        if wanted in "fc" or np.array_equal(stored, value):
            return stored
        raise InputError(
            f"{source} has values from {value.min()} to {value.max()}, which {tensor} cannot hold"
        )
    advice = "; give the stored integers, not real values" if given == "f" else ""
    raise InputError(f"{source} is {value.dtype}, but the tensor is {tensor}{advice}")
