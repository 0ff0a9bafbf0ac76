"""Runs a plan on a caller's bindings as compiled stages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from itertools import count, takewhile
from typing import Any

import numpy as np

from interp.jit.emit import Target
from interp.jit.native.host import chosen_target
from interp.jit.native.routine import Machine, Routine
from interp.jit.stages import Aliases, Stage
from interp.kernels.stateful.variables import Holding, VariableHandle
from interp.plan.building import build_plan
from interp.plan.nodes import Place
from interp.plan.plan import Plan
from interp.runtime.bindings import Bindings, Values
from interp.runtime.collector import collector_paused
from interp.runtime.executor import Executor

_MOST_STAGES = 7  # Past so many, planning the rest again costs more than NumPy does.
_TOO_MANY = "it follows too many nodes whose shapes depend on data"

Execute = Callable[[Routine], None]


class CompiledBackend:
    """Serves one interpreter."""

    def __init__(self, threads: int, target: Target | None = None) -> None:
        self._machine = Machine(target or chosen_target(), threads)
        self._uncompiled: dict[int, tuple[Stage, dict[Place, str]]] = {}

    def uncompiled(self, subgraph: int) -> dict[Place, str]:
        return self._uncompiled[subgraph][1]

    def bind(
        self, executor: Executor, bindings: Bindings, seconds: Counter[Any] | None = None
    ) -> tuple[Callable[[], None], bool]:
        assert bindings.plan is not None
        aliases = tuple(bindings.aliases())
        stage = self._first_stage(executor, bindings.plan, aliases)
        if self._uncompiled.get(bindings.subgraph, [None])[0] is not stage:
            self._uncompiled[bindings.subgraph] = stage, {}
        self._note(stage)
        execute = Routine.run if seconds is None else partial(Routine.profile, seconds=seconds)
        if not (stage.is_last and stage.takes_aliases):
            run = partial(self._run_stages, executor, bindings, stage, execute)
            return run, seconds is None and not executor.keeps_state(bindings.subgraph)
        outputs = {i: bindings.output(i, shape) for i, shape in stage.result_shapes().items()}
        routine = stage.routine(self._machine, executor, dict(bindings.inputs), outputs)
        is_plain = len(outputs) == len(stage.results)
        if is_plain and seconds is None and executor.limits.seconds is None:
            return _quickest(routine), True
        return partial(_run_last, stage, routine, bindings, outputs, execute), seconds is None

    def _first_stage(self, executor: Executor, plan: Plan, aliases: Aliases) -> Stage:
        """CALL_ONCE runs beforehand, so that the stage is made for the variables that it leaves."""
        opening = takewhile(lambda n: n.op == "CALL_ONCE" or not n.has_effects, plan.nodes)
        once = [node for node in opening if node.has_effects]
        with np.errstate(all="ignore"):
            for node in once:
                node.run(executor, [])
        key = plan.subgraph, *map(plan.shape, plan.inputs), aliases
        rest = partial(replace, plan, nodes=tuple(n for n in plan.nodes if n not in once))
        return self._stage(executor, key, rest if once else lambda: plan, aliases)

    def _stage(
        self, executor: Executor, key: Hashable, plan: Callable[[], Plan], aliases: Aliases = ()
    ) -> Stage:
        machine = self._machine
        held = {
            variable: Holding(value.shape, value.dtype)
            for variable, value in executor.resources.items()
            if isinstance(variable, VariableHandle)
        }
        key = key, frozenset(held.items()), machine.target.name, machine.threads
        stage: Stage | None = executor.program.recall(key)
        if stage is None:
            with collector_paused():
                stage = Stage(executor, machine, plan(), held, aliases)
            executor.program.keep(key, stage, stage.nbytes)
        return stage

    def _note(self, stage: Stage, more: range = range(0)) -> None:
        reasons, nodes = self._uncompiled[stage.plan.subgraph][1], stage.plan.nodes
        reasons |= stage.uncompiled | {nodes[position].setup.place: _TOO_MANY for position in more}
        if not stage.is_last:
            reasons[nodes[stage.length].setup.place] = stage.obstacle

    def _run_stages(
        self, executor: Executor, bindings: Bindings, stage: Stage, execute: Execute
    ) -> None:
        executor.begin()
        values = dict(bindings.inputs)
        for number in count(1):
            plan, results = stage.plan, stage.fresh_results()
            routine = stage.routine(self._machine, executor, values, results)
            executor.spend(stage.flat.work)
            execute(routine)
            values |= results | stage.object_results(routine)
            executor.hold(sum(v.nbytes for index, v in values.items() if index not in plan.state))
            end = len(plan.nodes)
            deciding = range(
                stage.length, min(stage.length + 1, end) if number < _MOST_STAGES else end
            )
            self._note(stage, deciding)
            rest = plan.nodes[deciding.stop :]
            wanted = [i for n in deciding for i in plan.nodes[n].inputs] + [*plan.outputs] * (
                not rest
            )
            values |= {i: plan.fixed_value(i) for i in wanted if i is not None and plan.is_known(i)}
            with np.errstate(all="ignore"):
                executor.run_nodes(plan, deciding, values)
            executor.hold(-executor.live_bytes)  # Any next plan counts what is left.
            if not rest:
                break
            values = {index: values[index] for index in stage.needed if index in values}
            stage = self._following(executor, stage, values)
        bindings.store(values)
        executor.checkpoint()

    def _following(self, executor: Executor, stage: Stage, values: Values) -> Stage:
        plan, shapes = stage.plan, {index: value.shape for index, value in values.items()}
        rest = partial(build_plan, executor, plan, plan.nodes[stage.length + 1 :], shapes)
        return self._stage(executor, (stage, *shapes.items()), rest)


def _run_last(
    stage: Stage, routine: Routine, bindings: Bindings, outputs: Values, execute: Execute
) -> None:
    routine.executor.begin()
    execute(routine)
    if len(outputs) < len(stage.results):
        bindings.store(outputs | stage.object_results(routine))
    routine.executor.checkpoint()


def _quickest(routine: Routine) -> Callable[[], None]:
    start, executor = routine.start, routine.executor

    def run() -> None:
        if row := start():
            executor.begin()
            routine.resume(row)

    return run
