"""The one loop over nodes: it runs a plan on the NumPy kernels."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from interp.graph import Array
from interp.graph.memory import keep_heap
from interp.plan.nodes import PlanNode
from interp.plan.plan import Plan
from interp.plan.program import Planner, Program
from interp.runtime.bindings import Values
from interp.runtime.state import State

Hook = Callable[[PlanNode, Sequence[Array | None], Sequence[Array]], Sequence[Array] | None]
"""Is shown each node, with its operands and results. Later nodes get what it returns instead."""

Record = Callable[[str, Array], None]

_WORK_PER_CALL, _WORK_TO_CHECK = 150_000, 150_000
_LONG_WORK = 10**8


class Executor(Planner):
    """Implements the kernels' `Context`."""

    def __init__(self, program: Program, state: State) -> None:
        super().__init__(program)
        self.state = state
        self.hook: Hook | None = None
        self.record: Record | None = None

    @property
    def resources(self) -> dict[Hashable, Any]:
        return self.state.resources

    @property
    def checkpoint_folder(self) -> Path | None:
        return self.program.settings.checkpoint_folder

    @contextmanager
    def hooked(self, hook: Hook | None, record: Record | None = None) -> Iterator[None]:
        before = self.hook, self.record
        try:
            self.hook, self.record = hook, record
            yield
        finally:
            self.hook, self.record = before

    def variables_of(self, plan: Plan) -> Values:
        return {
            index: self.state.variable(
                (plan.subgraph, index), first, plan.shapes.get(index), plan.sequences.get(index)
            )
            for index, first in plan.state.items()
        }

    def evaluate(self, plan: Plan, inputs: Values, count: int | None = None) -> Values:
        """One invoke, or its first `count` nodes. The result has the plan's outputs."""
        self.begin()
        keep_heap(8 * plan.peak_bytes)
        with np.errstate(all="ignore"):
            return self._evaluate(plan, inputs, count)

    def _evaluate(self, plan: Plan, inputs: Values, count: int | None = None) -> Values:
        self.check_memory(plan.peak_bytes, "the size of a subgraph's tensors")
        self.spend(plan.work + _WORK_PER_CALL)
        values = {**plan.fixed_values, **inputs}
        if plan.state:
            values |= self.variables_of(plan)
        before = self.live_bytes
        self.live_bytes += plan.peak_bytes
        try:
            self.run_nodes(plan, range(len(plan.nodes) if count is None else count), values)
        finally:
            self.live_bytes = before
        return values

    def run_nodes(self, plan: Plan, positions: range, values: Values) -> None:
        """Add the nodes' results to `values`, and drop those that nothing needs any more."""
        nodes, last_uses, shapes, mutable = plan.nodes, plan.last_uses, plan.shapes, plan.mutable
        for position in positions:
            node = nodes[position]
            operands = [None if index is None else values[index] for index in node.inputs]
            if (cost := node.cost) is None:
                cost = node.check(self, operands)
                self.spend(cost.work + _WORK_TO_CHECK)
            if mutable and not mutable.isdisjoint(node.inputs):
                self._take_state(plan, node, operands, values)
            if self.limits.seconds is None:
                results: Sequence[Array] = node.run(self, operands)
            else:
                results = self.run_timed(node, operands, cost.work)
            for number, index in enumerate(node.outputs):
                result, shape = results[number], cost.shapes[number]
                assert result.shape == shape or shape is None, f"{node.op}: {result.shape}, {shape}"
                values[index] = result
                if shape is None or node.cost is None:  # The plan could not count it.
                    self.check_memory(result.nbytes, "the size of an output")
                    self.live_bytes += result.nbytes
            if self.hook and (replaced := self.hook(node, operands, results)):
                values.update(zip(node.outputs, replaced, strict=True))
            for index in last_uses[position]:
                value = values.pop(index)
                if index not in shapes:
                    self.live_bytes -= value.nbytes

    def _take_state(
        self, plan: Plan, node: PlanNode, operands: list[Array | None], values: Values
    ) -> None:
        """Those who only read get a copy, since their results may be views of it."""
        for position, (index, operand) in enumerate(
            zip(node.inputs, node.declarations, strict=True)
        ):
            if index in plan.mutable and not operand.state:
                operands[position] = values[index].copy()
        for position, shape in () if node.cost else node.step.state_shapes(*operands).items():
            if (index := node.inputs[position]) is not None and index in plan.state:
                self.check_memory(prod(shape) * values[index].itemsize, "the size of the state")
                operands[position] = values[index] = self.state.variable(
                    (plan.subgraph, index),
                    plan.state[index],
                    None if values[index].size == prod(shape) else shape,
                    node.step.takes_sequence(*operands),
                )

    def run_timed(
        self, node: PlanNode, operands: Sequence[Array | None], work: int = _LONG_WORK
    ) -> list[Array]:
        """Run a node under the time limit, which can also stop a long one part-way."""
        self.checkpoint()
        if work < _LONG_WORK or self.limits.seconds is None:
            return node.run(self, operands)
        with self.watching():
            return node.run(self, operands)

    def clear_variables(self, *subgraphs: int) -> None:
        self.state.clear_variables([(i, k) for i in subgraphs for k in self.prepared(i).state])

    def call_subgraph(self, index: int, arguments: Sequence[Array]) -> list[Array]:
        plan = self.called_plan(index, [argument.shape for argument in arguments])
        values = self.deeper(self._evaluate, plan, dict(zip(plan.inputs, arguments, strict=True)))
        return [values[i].copy() if i in plan.mutable else values[i] for i in plan.outputs]
