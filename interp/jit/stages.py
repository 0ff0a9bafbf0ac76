"""Runs a plan whose shapes depend on data: compiled stages, with the deciding nodes between."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable

import numpy as np

from interp.graph import Shape
from interp.jit.flow.flatten import Flattened, flatten
from interp.jit.flow.variables import Residence
from interp.jit.native.routine import Routine
from interp.jit.native.threads import Pool
from interp.jit.scope import Scope, Uncompiled, Workshop
from interp.runtime.executor import Values
from interp.runtime.plan import Plan, PlannedNode, replan

_MOST_STAGES = 6  # Past so many, planning the rest again costs more than NumPy does.
_STAGES_KEPT = 12
_TOO_MANY = "it follows too many nodes whose shapes depend on data"


def root_scope(workshop: Workshop, flat: Flattened, uncompiled: Uncompiled) -> Scope:
    scope = Scope(workshop, flat.plan, flat.results.values(), uncompiled)
    scope.variables = flat.variables
    if flat.counts_work:
        scope.start_counting_work()
    return scope


class Stage:
    """The longest run of nodes at the start of a plan that can have fixed shapes, compiled."""

    def __init__(
        self,
        workshop: Workshop,
        pool: Pool,
        plan: Plan,
        flat: Flattened,
        given: Collection[int],
        uncompiled: Uncompiled,
    ) -> None:
        self.plan, self.flat, self._executor = plan, flat, workshop.executor
        self.rest = plan.nodes[flat.length :]
        used = {index for step in plan.nodes[: flat.length] for index in step.node.inputs}
        self._operands = [index for index in given if index in used]
        self._scope = scope = root_scope(workshop, flat, uncompiled)
        filled = {i: scope.write(i) for i in self._operands if not scope.is_object(i)}
        scope.lower_all()
        read = {i: scope.read(i) for i in flat.results.values() if not scope.is_object(i)}
        self.routine = Routine(
            scope.schedule,
            workshop.target,
            pool,
            self._executor,
            [*filled.values()],
            [*read.values()],
        )
        self._residence = Residence(workshop, flat.initializers, flat.variables)
        self._views = {
            index: address.view(scope.shape(index), scope.dtype(index).numpy)
            for index, address in (filled | read).items()
        }

    def run(self, values: Values, execute: Callable[[Routine], None]) -> None:
        if not (self._residence.is_unchanged() or self._residence.settle()):
            for planned in self.plan.nodes[: self.flat.length]:
                self._executor.run_node(planned, values)
            return
        objects, known = self._scope.objects, self.flat.plan.known
        for index in self._operands:
            if index in self._views:
                self._views[index][...] = values[index]
            else:
                objects[index] = values[index]
        self._executor.spend(self.flat.plan.work)
        execute(self.routine)
        for index, result in self.flat.results.items():
            if result in self._views:
                values[index] = self._views[result].copy()
            else:
                values[index] = known[result] if result in known else objects[result]


class StagedRun:
    def __init__(
        self, workshop: Workshop, pool: Pool, plan: Plan, flat: Flattened, uncompiled: Uncompiled
    ) -> None:
        self._workshop, self._pool, self._uncompiled = workshop, pool, uncompiled
        self._first = Stage(workshop, pool, plan, flat, plan.program.inputs, uncompiled)
        self._later: dict[Hashable, Stage] = {}
        self._leave_to_numpy(self._first.rest[0], flat.obstacle)

    def _leave_to_numpy(self, planned: PlannedNode, reason: str) -> None:
        self._uncompiled[planned.node.subgraph, planned.node.position] = reason

    def run(self, inputs: Values, execute: Callable[[Routine], None] = Routine.run) -> Values:
        with np.errstate(all="ignore"):
            return self._run(dict(inputs), execute)

    def _run(self, values: Values, execute: Callable[[Routine], None]) -> Values:
        executor, stage = self._workshop.executor, self._first
        program, history = stage.plan.program, list[tuple[tuple[int, Shape], ...]]()
        while True:
            values |= {**stage.plan.known, **executor.state_for(stage.plan)}
            stage.run(values, execute)
            deciding = stage.rest if len(history) >= _MOST_STAGES else stage.rest[:1]
            for position, planned in enumerate(deciding):
                self._leave_to_numpy(planned, _TOO_MANY if position else stage.flat.obstacle)
                executor.run_node(planned, values)
                executor.release(stage.plan, planned, values)
            if len(deciding) == len(stage.rest):
                return values
            needed = {*program.outputs, *(i for step in stage.rest[1:] for i in step.node.inputs)}
            values = {index: value for index, value in values.items() if index in needed}
            executor.live_bytes = 0  # The next plan counts what is left.
            fixed = {*stage.plan.known, *program.state}
            history.append(tuple((i, value.shape) for i, value in values.items() if i not in fixed))
            stage = self._following(stage, tuple(history))

    def _following(self, stage: Stage, history: tuple[tuple[tuple[int, Shape], ...], ...]) -> Stage:
        following = self._later.pop(history, None)
        if following is None:
            executor, shapes = self._workshop.executor, dict(history[-1])
            plan = replan(stage.plan, stage.flat.length + 1, shapes, executor, executor.limits)
            flat = flatten(executor, plan)
            following = Stage(self._workshop, self._pool, plan, flat, shapes, self._uncompiled)
            if len(self._later) >= _STAGES_KEPT:
                del self._later[next(iter(self._later))]
        self._later[history] = following  # Most recently used last.
        return following
