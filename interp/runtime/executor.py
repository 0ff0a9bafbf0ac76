"""Runs plans on the NumPy kernels, and holds all that a model remembers between invokes."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from time import monotonic
from typing import Any

import numpy as np

from interp.errors import BrokenModelError
from interp.graph import Array, DType, Model, Shape, Tensor
from interp.runtime.memory import allocate
from interp.runtime.plan import Plan, PlannedNode, make_plan
from interp.runtime.prepared import PreparedNode
from interp.runtime.program import Program, Settings, prepare_programs

Values = dict[int, Array]
Observer = Callable[[PreparedNode, Sequence[Array | None], Sequence[Array]], None]

_PLANS_KEPT = 32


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


class Executor:
    """Implements the kernels' `Context`."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings, self.limits = model, settings, settings.limits
        self.state: dict[tuple[int, int], Array] = {}  # By subgraph and tensor.
        self.resources: dict[Hashable, Any] = {}
        self.observer: Observer | None = None
        self.record: Callable[[str, Array], None] | None = None
        self._programs: dict[int, Program] = {}
        self._plans: dict[tuple[int, tuple[Shape, ...]], Plan] = {}
        self._depth = self._work = 0
        self._started = monotonic()

    def program(self, index: int) -> Program:
        if index not in self._programs:
            wanted = [i for i in self.model.reachable_from(index) if i not in self._programs]
            self._programs |= prepare_programs(self.model, wanted, self.settings)
        return self._programs[index]

    def keeps_state(self, index: int) -> bool:
        return any(self.program(i).keeps_state for i in self.model.reachable_from(index))

    def plan(self, index: int, shapes: Sequence[Shape]) -> Plan:
        key = (index, tuple(shapes))
        plan = self._plans.pop(key, None)
        if plan is None:
            program = self.program(index)
            if len(shapes) != len(program.inputs):
                count = len(program.inputs)
                raise BrokenModelError(f"subgraph {index} takes {count} inputs, not {len(shapes)}")
            given = dict(zip(program.inputs, shapes, strict=True))
            plan = self._nested(make_plan, program, given, self, self.limits)
            if len(self._plans) >= _PLANS_KEPT + len(self.model.subgraphs):
                del self._plans[next(iter(self._plans))]
        self._plans[key] = plan  # Most recently used last.
        return plan

    def _nested(self, function: Callable[..., Any], *arguments: Any) -> Any:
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

    def begin(self) -> None:
        """Start an invoke's allowance of work and time."""
        self._work, self._started = 0, monotonic()

    def spend(self, work: int) -> None:
        self._work += work
        self.limits.check("work", self._work, "the work in this invoke")

    def evaluate(self, plan: Plan, inputs: Values, keep_all: bool = False) -> Values:
        """Run a plan. The result has its outputs and, with `keep_all`, every other tensor."""
        values = {**plan.known, **self.state_for(plan), **inputs}
        self.spend(plan.work)
        with np.errstate(all="ignore"):
            for planned in plan.nodes:
                self.run_node(planned, values)
                if not keep_all:
                    for index in planned.last_uses:
                        del values[index]
        return values

    def run_node(self, planned: PlannedNode, values: Values) -> None:
        node = planned.node
        operands = [None if index is None else values[index] for index in node.inputs]
        cost = planned.cost
        if cost is None:
            cost = node.check(self, operands, self.limits)
            self.spend(cost.work)
        if self.limits.seconds is not None:
            self.checkpoint()
        results = node.run(self, operands)
        for index, result, shape in zip(node.outputs, results, cost.shapes, strict=True):
            assert shape is None or result.shape == shape, f"{node.op}: {result.shape} != {shape}"
            values[index] = result
        if self.observer:
            self.observer(node, operands, results)

    def call_subgraph(self, index: int, arguments: Sequence[Array]) -> list[Array]:
        plan = self.plan(index, [argument.shape for argument in arguments])
        inputs = dict(zip(plan.program.inputs, arguments, strict=True))
        values = self._nested(self.evaluate, plan, inputs)
        return [values[output] for output in plan.program.outputs]

    def subgraph_shapes(self, index: int, shapes: Sequence[Shape]) -> list[Shape | None]:
        plan = self.plan(index, shapes)
        return [plan.shapes.get(output) for output in plan.program.outputs]

    def checkpoint(self, iteration: int = 0) -> None:
        self.limits.check("loop_iterations", iteration, "the number of loop iterations")
        self.limits.check("seconds", round(monotonic() - self._started, 3), "the time taken")

    def check_memory(self, size: int, what: str) -> None:
        self.limits.check("memory", size, what)
