"""Runs a subgraph node by node on the NumPy kernels, showing every value."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from interp.errors import InputError
from interp.formats.loading import Source
from interp.graph import Array
from interp.plan.nodes import PlanNode
from interp.plan.program import Program
from interp.runtime.session import Session
from interp.runtime.state import initial_value

ModelFile: TypeAlias = str | os.PathLike[str] | bytes
Frame: TypeAlias = dict[int, Array]  # One invoke's tensors, by index.
Steps: TypeAlias = list[list[Array]]  # The inputs of successive invokes.
# Looks at a tensor's value, and may give another of its shape for the later nodes to use.
Visit: TypeAlias = Callable[[int, Array], Array | None]


def open_source(model: ModelFile) -> Source:
    return Source.from_bytes(model) if isinstance(model, bytes) else Source.from_path(model)


def whole_file(source: Source | None) -> bytes | None:
    """The file itself, unless it is in another format or has its weights in other files."""
    with suppress(InputError):
        if source and not source.is_openvino and Source(source.content).parse():
            return bytes(source.content)
    return None


def display_name(source: Source) -> str:
    return source.name or "model"


def results_of(node: PlanNode) -> list[int]:
    """The tensors whose values a node decides: its outputs, and the state that it updates."""
    outputs = zip(node.outputs, node.setup.outputs, strict=True)
    return [index for index, t in outputs if not (t.is_handle or t.is_variable)] + node.updated


class Runner:
    """State carries over from one invoke to the next as `stream` has it, until `restart`."""

    def __init__(self, program: Program, subgraph: int, stream: bool | None) -> None:
        self.subgraph, self.stream = subgraph, stream
        self.graph, self.session = program.model.subgraphs[subgraph], Session(program)
        self.executor, self.bindings = self.session.executor, self.session.bindings[subgraph]
        self.prepared = self.executor.prepared(subgraph)
        self.nodes: dict[int, PlanNode] = {}  # Those that have run, by position.

    @property
    def keeps_state(self) -> bool:
        return self.executor.keeps_state(self.subgraph)

    def restart(self) -> None:
        self.session.reset_state()

    def cleared_for(self, inputs: Sequence[Array]) -> Frame:
        """The state that starts afresh for these inputs by default, with its first values."""
        plan = self.executor.plan(self.subgraph, [value.shape for value in inputs])
        return {
            index: initial_value(plan.state[index], plan.shapes[index])
            for index, is_sequence in plan.sequences.items()
            if is_sequence and self.stream is None
        }

    def walk(self, inputs: Sequence[Array], visit: Visit) -> None:
        """One invoke. `visit` gets the inputs, each node's results, and any other outputs."""
        given = {
            index: value if (other := visit(index, value)) is None else other
            for index, value in zip(self.graph.inputs, inputs, strict=True)
        }
        unvisited, outer = set(self.graph.outputs) - given.keys(), self.executor.hook

        def show(node: PlanNode, operands: Sequence[Any], results: Sequence[Array]) -> list[Array]:
            if outer:
                outer(node, operands, results)
            values = dict(zip(node.outputs, results, strict=True))
            if node.subgraph != self.subgraph:
                return list(results)
            self.nodes[node.position], state = node, dict(zip(node.inputs, operands, strict=True))
            for index in (index for index in results_of(node) if index not in given):
                unvisited.discard(index)
                other = visit(index, values[index] if index in values else state[index])
                if other is not None and index in values:
                    values[index] = other
                elif other is not None:
                    state[index][...] = other
            return list(values.values())

        with self.session.hooked(show, self.executor.record):
            self.session.run(self.bindings, given, {}, self.stream)
        for index in unvisited:
            if not self.graph.tensors[index].is_handle:
                visit(index, self.session.read(self.bindings, index))

    def invoke(self, inputs: Sequence[Array], guide: Mapping[int, Array] | None = None) -> Frame:
        """The inputs, and what each node gave. Later nodes get the `guide`'s values instead."""
        frame, size = Frame(), 0

        def keep(index: int, value: Array) -> Array | None:
            nonlocal size
            size += value.nbytes
            self.executor.check_memory(size, "the size of all the tensors of an invoke")
            frame[index] = value.copy()
            return guide[index] if guide and _fits(guide.get(index), value) else None

        self.walk(inputs, keep)
        return frame

    def folded(self, inputs: Sequence[Array]) -> Frame:
        """The outputs of the nodes that never run, since constants and shapes decide them."""
        plan = self.executor.plan(self.subgraph, [value.shape for value in inputs])
        return {
            index: value
            for node in self.graph.nodes
            for index in node.outputs
            if not plan.tensors[index].is_handle and (value := plan.value(index)) is not None
        }


def _fits(theirs: Array | None, ours: Array) -> bool:
    return theirs is not None and theirs.shape == ours.shape
