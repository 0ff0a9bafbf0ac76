"""Runs plans on the NumPy kernels, and holds all that a model remembers between invokes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from interp.errors import BrokenModelError
from interp.graph import Array, DType, Model, Shape, Tensor
from interp.graph.memory import allocate
from interp.runtime.budget import Budget
from interp.runtime.plan import Plan, PlannedNode, make_plan
from interp.runtime.prepared import PreparedNode
from interp.runtime.program import Program, Settings, prepare_programs

Values = dict[int, Array]
Observer = Callable[[PreparedNode, Sequence[Array | None], Sequence[Array]], None]

_PLANS_KEPT = 32
_PLANS_SHARE = 8  # Of the memory limit, for the values that kept plans have folded.
_WORK_PER_CALL, _WORK_TO_CHECK, _WORK_TO_PLAN = 150_000, 150_000, 300_000
_LONG_WORK = 10**8


def initial_value(tensor: Tensor, shape: Shape) -> Array:
    """What a tensor holds before anything sets it: its own data if it has any, or else zero."""
    if tensor.dtype.numpy.kind == "O":
        value = np.full(shape, b"" if tensor.dtype is DType.STRING else None, object)
    else:
        value = allocate(shape, tensor.dtype.numpy)
    if tensor.is_constant and tensor.shape == shape:
        value[...] = tensor.value
    elif tensor.is_variable and tensor.dtype is DType.INT8 and tensor.quantization:
        value[...] = tensor.quantization.zero_points.astype(np.int8).flat[0]
    return value


class Executor(Budget):
    """Implements the kernels' `Context`."""

    def __init__(self, model: Model, settings: Settings) -> None:
        super().__init__(settings.limits)
        self.model, self.settings = model, settings
        self.state: dict[tuple[int, int], Array] = {}  # By subgraph and tensor.
        self.resources: dict[Hashable, Any] = {}
        self.observer: Observer | None = None
        self.record: Callable[[str, Array], None] | None = None
        self._programs: dict[int, Program] = {}
        self._plans: dict[tuple[int, tuple[Shape, ...]], Plan] = {}
        self._planned: set[int] = set()
        self._depth = self._plan_bytes = 0

    def program(self, index: int) -> Program:
        if index not in self._programs:
            wanted = [i for i in self.model.reachable_from(index) if i not in self._programs]
            programs = prepare_programs(self.model, wanted, self.settings, self)
            self.standing_bytes += sum(program.standing_bytes for program in programs.values())
            self._programs |= programs
        return self._programs[index]

    def keeps_state(self, index: int) -> bool:
        return any(self.program(i).keeps_state for i in self.model.reachable_from(index))

    def plan(self, index: int, shapes: Sequence[Shape]) -> Plan:
        self.program(index)
        self._planned.discard(index)
        with self.separately():
            return self._plan(index, shapes)

    def _plan(self, index: int, shapes: Sequence[Shape]) -> Plan:
        key = (index, tuple(shapes))
        plan = self._plans.pop(key, None)
        if plan is None:
            program = self.program(index)
            if len(shapes) != len(program.inputs):
                count = len(program.inputs)
                raise BrokenModelError(f"subgraph {index} takes {count} inputs, not {len(shapes)}")
            if index in self._planned:  # Calls and loops can bring new shapes without end.
                self.spend(_WORK_TO_PLAN * (1 + len(program.nodes)))
            self._planned.add(index)
            given = dict(zip(program.inputs, shapes, strict=True))
            plan = self._nested(make_plan, program, given, self, self.limits)
            self._plan_bytes += plan.folded_bytes
            while self._plans and (
                len(self._plans) >= _PLANS_KEPT + len(self.model.subgraphs)
                or self._plan_bytes > self.limits.memory / _PLANS_SHARE
            ):
                self._plan_bytes -= self._plans.pop(next(iter(self._plans))).folded_bytes
        self._plans[key] = plan  # Most recently used last.
        return plan

    def _nested(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if self._depth > self.limits.subgraph_depth:
            self.limits.check("subgraph_depth", self._depth, "the depth of subgraph calls")
        self._depth += 1
        try:
            return function(*arguments)
        finally:
            self._depth -= 1

    def state_for(self, plan: Plan) -> Values:
        """The subgraph's variable tensors, made afresh where the plan needs another shape."""
        subgraph, values = plan.program.index, {}
        for index in plan.program.state:
            value = self.state.get((subgraph, index))
            if value is None or value.shape != plan.shapes[index]:
                value = initial_value(plan.program.first_state[index], plan.shapes[index])
            values[index] = self.state[subgraph, index] = value
        return values

    def reset_state(self, subgraphs: Iterable[int]) -> None:
        """Clear variable tensors in place, so that views and compiled code still see them."""
        chosen = set(subgraphs)
        for (subgraph, index), value in self.state.items():
            if subgraph in chosen:
                value[...] = initial_value(self.program(subgraph).first_state[index], value.shape)

    def evaluate(self, plan: Plan, inputs: Values, keep_all: bool = False) -> Values:
        """Run a plan. The result has its outputs and, with `keep_all`, every other tensor."""
        with np.errstate(all="ignore"):
            return self._evaluate(plan, inputs, keep_all)

    def _evaluate(self, plan: Plan, inputs: Values, keep_all: bool = False) -> Values:
        size = plan.peak_bytes
        if keep_all:
            size += 2 * sum(step.cost.output_bytes for step in plan.nodes if step.cost)
        self.check_memory(size, "the size of a subgraph's tensors")
        self.spend(plan.work + _WORK_PER_CALL)
        values = {**plan.known, **inputs}
        if plan.program.state:
            values = self.state_for(plan) | values
        before = self.live_bytes
        self.live_bytes += size
        try:
            for planned in plan.nodes:
                self.run_node(planned, values)
                if not keep_all:
                    self.release(plan, planned, values)
        finally:
            self.live_bytes = before
        return values

    def release(self, plan: Plan, planned: PlannedNode, values: Values) -> None:
        """Drop the values that nothing needs after this node."""
        for index in planned.last_uses:
            value = values.pop(index)
            if index not in plan.shapes:
                self.live_bytes -= value.nbytes

    def run_node(self, planned: PlannedNode, values: Values) -> None:
        node, cost = planned.node, planned.cost
        operands = [None if index is None else values[index] for index in node.inputs]
        if cost is None:
            cost = node.check(self, operands, self.limits)
            self.spend(cost.work + _WORK_TO_CHECK)
        if self.limits.seconds is None:
            results = node.run(self, operands)
        else:
            results = self.run_timed(node, operands, cost.work)
        for position, index in enumerate(node.outputs):
            result = values[index] = results[position]
            shape = cost.shapes[position]
            assert result.shape == shape or shape is None, f"{node.op}: {result.shape} != {shape}"
            if shape is None or planned.cost is None:  # The plan could not count it.
                self.check_memory(result.nbytes, "the size of an output")
                self.live_bytes += result.nbytes
        if self.observer:
            self.observer(node, operands, results)

    def run_timed(
        self, node: PreparedNode, operands: Sequence[Array | None], work: int = _LONG_WORK
    ) -> list[Array]:
        """Run a node under the time limit, which can also stop a long one part-way."""
        self.checkpoint()
        if work < _LONG_WORK or self.limits.seconds is None:
            return node.run(self, operands)
        with self.watching():
            return node.run(self, operands)

    def call_subgraph(self, index: int, arguments: Sequence[Array]) -> list[Array]:
        plan = self._plan(index, [argument.shape for argument in arguments])
        inputs = dict(zip(plan.program.inputs, arguments, strict=True))
        values = self._nested(self._evaluate, plan, inputs)
        return [values[output] for output in plan.program.outputs]

    def subgraph_shapes(self, index: int, shapes: Sequence[Shape]) -> list[Shape | None]:
        plan = self._plan(index, shapes)
        return [plan.shapes.get(output) for output in plan.program.outputs]
