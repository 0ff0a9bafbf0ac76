"""The second stage of preparing a subgraph: once for each set of input shapes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import prod

import numpy as np

from interp.graph import Array, DType, Shape
from interp.kernels.step import Context
from interp.limits import Limits
from interp.runtime.prepared import Cost, PreparedNode
from interp.runtime.program import Program


@dataclass(frozen=True)
class PlannedNode:
    node: PreparedNode
    cost: Cost | None  # None for a late node: its shapes depend on data and are checked as it runs.
    last_uses: tuple[int, ...]  # Tensors that nothing needs afterwards.


@dataclass(frozen=True, eq=False)
class Plan:
    program: Program
    nodes: tuple[PlannedNode, ...]
    shapes: Mapping[int, Shape]  # Of every tensor in use whose shape does not depend on data.
    known: Mapping[int, Array]  # Constants, and values that follow from them and the shapes.
    peak_bytes: int
    work: int
    folded_bytes: int = 0  # Of the values in `known` that belong to this plan alone.


@lru_cache(maxsize=1024)
def placeholder(shape: Shape, dtype: DType) -> Array:
    """An array that has a shape and a type but takes no memory."""
    return np.broadcast_to(np.zeros((), dtype.numpy), shape)


def make_plan(
    program: Program, given: Mapping[int, Shape], context: Context, limits: Limits
) -> Plan:
    """Plan a subgraph from the shapes of its inputs."""
    with np.errstate(all="ignore"):
        return _Planner(program, given, context, limits).plan(program.nodes)


def replan(
    plan: Plan, start: int, given: Mapping[int, Shape], context: Context, limits: Limits
) -> Plan:
    """Plan the nodes from `start` on again, now that the shapes before them are `given`."""
    planner = _Planner(plan.program, {**plan.shapes, **given}, context, limits, live=given)
    planner.known.update(plan.known)
    with np.errstate(all="ignore"):
        return planner.plan([planned.node for planned in plan.nodes[start:]])


class _Planner:
    def __init__(
        self,
        program: Program,
        given: Mapping[int, Shape],
        context: Context,
        limits: Limits,
        live: Iterable[int] | None = None,
    ) -> None:
        self.program, self.context, self.limits = program, context, limits
        self.shapes = {index: program.tensors[index].shape for index in program.state} | dict(given)
        self.known: dict[int, Array] = {}
        self.folded_bytes = 0
        self.live = {
            index: self.bytes_of(index) for index in (self.shapes if live is None else live)
        }
        self.held = self.peak = sum(self.live.values())
        context.check_memory(self.held, "the size of the inputs and state")

    def bytes_of(self, index: int) -> int:
        return prod(self.shapes.get(index, (0,))) * self.program.tensors[index].dtype.numpy.itemsize

    def plan(self, nodes: Sequence[PreparedNode]) -> Plan:
        program = self.program
        last_use = {
            index: node
            for node in nodes
            for index in (*node.inputs, *node.outputs)
            if index is not None
        }
        for index in (*last_use, *program.outputs):
            if program.tensors[index].is_constant:
                self.known[index] = program.tensors[index].value
                self.shapes[index] = program.tensors[index].shape
        kept = {*program.inputs, *program.outputs, *program.state}
        planned = []
        for node in nodes:
            cost = self.infer(node)
            if cost and self.fold(node, cost):
                continue
            used = {i for i in (*node.inputs, *node.outputs) if i is not None} - kept
            last_uses = tuple(i for i in used if last_use[i] is node and i not in self.known)
            self.held -= sum(self.live.pop(index, 0) for index in last_uses)
            planned.append(PlannedNode(node, cost, last_uses))
        work = sum(step.cost.work for step in planned if step.cost)
        self.limits.check("work", work, f"the work in subgraph {program.index}")
        return Plan(
            program, tuple(planned), self.shapes, self.known, self.peak, work, self.folded_bytes
        )

    def operands(self, node: PreparedNode) -> list[Array | None]:
        tensors = self.program.tensors
        return [
            None
            if i is None
            else self.known[i]
            if i in self.known
            else placeholder(self.shapes[i], tensors[i].dtype)
            for i in node.inputs
        ]

    def infer(self, node: PreparedNode) -> Cost | None:
        for index, operand in zip(node.inputs, node.declarations, strict=True):
            if index is not None and index not in (
                self.known if operand.decides_shape else self.shapes
            ):
                return None
        cost = node.check(self.context, self.operands(node), self.limits, self.held)
        for position, shape in node.step.state_shapes(*self.operands(node)).items():
            index = node.inputs[position]
            # Only the element count matters, so a state that fits keeps the file's shape.
            if index in self.program.state and prod(self.shapes[index]) != prod(shape):
                self.shapes[index] = shape
                self.held += self.bytes_of(index) - self.live.get(index, 0)
                self.live[index] = self.bytes_of(index)
                self.context.check_memory(self.held, "the size of the state")
        for index, output_shape in zip(node.outputs, cost.shapes, strict=True):
            if output_shape is not None:
                self.shapes[index] = output_shape
                self.live[index] = self.bytes_of(index)
        self.held += cost.output_bytes
        self.peak = max(self.peak, self.held)
        return cost

    def fold(self, node: PreparedNode, cost: Cost) -> bool:
        """Compute now what depends only on constants and shapes."""
        if not node.can_be_folded or not all(
            index is None or index in self.known or operand.shape_only
            for index, operand in zip(node.inputs, node.declarations, strict=True)
        ):
            return False
        self.context.spend(cost.work)
        self.context.checkpoint()
        self.folded_bytes += cost.output_bytes
        for index, value in zip(node.outputs, node.run(None, self.operands(node)), strict=True):
            self.known[index], self.shapes[index] = value, value.shape
        return True
