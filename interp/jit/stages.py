"""Runs a plan whose shapes depend on data: compiled stages, with the deciding nodes between."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable

import numpy as np

from interp.graph import Shape
from interp.jit.native.routine import Routine
from interp.jit.native.schedule import Schedule
from interp.jit.native.threads import Pool
from interp.jit.scope import Scope, Workshop
from interp.runtime.executor import Values
from interp.runtime.plan import Plan, PlannedNode, replan

_MOST_STAGES = 6  # Past so many, planning the rest again costs more than NumPy does.
_STAGES_KEPT = 12
LATE = "its shapes depend on data"


def is_static(planned: PlannedNode) -> bool:
    return planned.cost is not None and None not in planned.cost.shapes


class Stage:
    """The longest run of nodes with known shapes at the start of a plan, compiled."""

    def __init__(
        self,
        workshop: Workshop,
        pool: Pool,
        plan: Plan,
        given: Collection[int],
        uncompiled: dict[tuple[int, int], str],
    ) -> None:
        self.plan = plan
        nodes = plan.nodes
        self.length = next((n for n, step in enumerate(nodes) if not is_static(step)), len(nodes))
        compiled, later = nodes[: self.length], nodes[self.length :]
        needed = {*plan.program.outputs, *(i for step in later for i in step.node.inputs)}
        self._results = [i for step in compiled for i in step.node.outputs if i in needed]
        used = {index for step in compiled for index in step.node.inputs}
        self._operands = [index for index in given if index in used]
        self._scope = scope = Scope(workshop, Schedule(), plan, compiled, self._results, uncompiled)
        filled = [scope.write(index) for index in self._operands if not scope.is_object(index)]
        scope.lower_all()
        read = [scope.read(index) for index in self._results if not scope.is_object(index)]
        self.routine = Routine(
            scope.schedule, workshop.target, pool, workshop.executor, filled, read
        )
        self._views = {
            index: scope.addresses[index].view(scope.shape(index), scope.dtype(index).numpy)
            for index in (*self._operands, *self._results)
            if not scope.is_object(index)
        }

    def run(self, values: Values, execute: Callable[[Routine], None]) -> None:
        objects = self._scope.objects
        for index in self._operands:
            if index in self._views:
                self._views[index][...] = values[index]
            else:
                objects[index] = values[index]
        execute(self.routine)
        for index in self._results:
            values[index] = self._views[index].copy() if index in self._views else objects[index]


class StagedRun:
    def __init__(
        self, workshop: Workshop, pool: Pool, plan: Plan, uncompiled: dict[tuple[int, int], str]
    ) -> None:
        self._workshop, self._pool, self._uncompiled = workshop, pool, uncompiled
        self._first = Stage(workshop, pool, plan, plan.program.inputs, uncompiled)
        self._later: dict[Hashable, Stage] = {}
        self._leave_to_numpy(plan.nodes[self._first.length])

    def _leave_to_numpy(self, planned: PlannedNode) -> None:
        self._uncompiled[planned.node.subgraph, planned.node.position] = LATE

    def run(self, inputs: Values, execute: Callable[[Routine], None] = Routine.run) -> Values:
        executor, stage = self._workshop.executor, self._first
        program = stage.plan.program
        values, history = dict(inputs), list[tuple[tuple[int, Shape], ...]]()
        while True:
            stage.run(values, execute)
            executor.spend(
                sum(step.cost.work for step in stage.plan.nodes[: stage.length] if step.cost)
            )
            values |= {**stage.plan.known, **executor.state_for(stage.plan)}
            rest = stage.plan.nodes[stage.length :]
            deciding = rest if len(history) >= _MOST_STAGES else rest[:1]
            with np.errstate(all="ignore"):
                for planned in deciding:
                    self._leave_to_numpy(planned)
                    executor.run_node(planned, values)
            if len(deciding) == len(rest):
                return values
            needed = {*program.outputs, *(i for step in rest[1:] for i in step.node.inputs)}
            values = {index: value for index, value in values.items() if index in needed}
            fixed = {*stage.plan.known, *program.state}
            history.append(tuple((i, value.shape) for i, value in values.items() if i not in fixed))
            stage = self._following(stage, tuple(history))

    def _following(self, stage: Stage, history: tuple[tuple[tuple[int, Shape], ...], ...]) -> Stage:
        following = self._later.pop(history, None)
        if following is None:
            executor, shapes = self._workshop.executor, dict(history[-1])
            plan = replan(stage.plan, stage.length + 1, shapes, executor, executor.limits)
            following = Stage(self._workshop, self._pool, plan, shapes, self._uncompiled)
            if len(self._later) >= _STAGES_KEPT:
                del self._later[next(iter(self._later))]
        self._later[history] = following  # Most recently used last.
        return following
