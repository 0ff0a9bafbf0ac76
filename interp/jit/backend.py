"""Binds a plan to its ports as compiled code."""

import importlib
import pkgutil
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import interp.jit
from interp.errors import UnsupportedModelError
from interp.jit.emit import Target
from interp.jit.emit.targets import chosen_target
from interp.jit.native.buffers import Address
from interp.jit.native.routine import Routine
from interp.jit.native.schedule import Handler, Schedule
from interp.jit.native.threads import Pool
from interp.jit.scope import Scope, Workshop
from interp.jit.stages import StagedRun, is_static
from interp.runtime.entry import Ports
from interp.runtime.executor import Executor
from interp.runtime.plan import Plan

# Importing a module registers its lowerings.
for _module in pkgutil.walk_packages(interp.jit.__path__, "interp.jit."):
    importlib.import_module(_module.name)

Execute = Callable[[Routine], None]


def is_available() -> bool:
    """Whether this machine's processor is one of the targets."""
    return chosen_target() is not None


class CompiledBackend:
    """Serves one interpreter."""

    def __init__(self, threads: int, target: Target | None = None) -> None:
        target = target or chosen_target()
        if target is None:
            raise UnsupportedModelError(
                "this processor has no compiled target; use backend='numpy'"
            )
        self.target = target
        self._pool = Pool(threads, target)
        self._packed: dict[Hashable, Any] = {}
        self._uncompiled: dict[int, dict[tuple[int, int], str]] = {}
        self._runs: dict[int, Callable[[Execute], None]] = {}

    def bind(self, executor: Executor, plan: Plan, ports: Ports) -> Callable[[], None]:
        subgraph = plan.program.index
        self._runs.pop(subgraph, None)  # Frees the old arena before the new one is made.
        workshop = Workshop(executor, self.target, self._pool.workers + 1, self._packed)
        uncompiled = self._uncompiled[subgraph] = {}
        if not all(map(is_static, plan.nodes)):
            staged = StagedRun(workshop, self._pool, plan, uncompiled)
            self._runs[subgraph] = partial(_run_staged, executor, staged, plan, ports)
            return partial(self._runs[subgraph], Routine.run)
        scope = Scope(workshop, Schedule(), plan, plan.nodes, plan.program.outputs, uncompiled)
        _lower_between_ports(scope, ports)
        routine = Routine(scope.schedule, self.target, self._pool, executor)
        self._runs[subgraph] = partial(_run_whole, executor, routine)
        if routine.is_shared or executor.limits.seconds is not None:
            return partial(self._runs[subgraph], Routine.run)
        start = routine.start

        def run() -> None:
            if row := start():
                executor.begin()
                routine.resume(row)

        return run

    def uncompiled(self, subgraph: int) -> dict[tuple[int, int], str]:
        return dict(sorted(self._uncompiled.get(subgraph, {}).items()))

    def profile(self, subgraph: int) -> dict[tuple[int, int], float]:
        """Invoke once, and give each node's seconds. Fused nodes are charged to their first."""
        seconds: Counter[Any] = Counter()
        self._runs[subgraph](lambda routine: seconds.update(routine.profile()))
        return {node: spent for node, spent in seconds.items() if node is not None}


def _run_whole(executor: Executor, routine: Routine, execute: Execute) -> None:
    executor.begin()
    execute(routine)
    if executor.limits.seconds is not None:
        executor.checkpoint()


def _run_staged(
    executor: Executor, staged: StagedRun, plan: Plan, ports: Ports, execute: Execute
) -> None:
    executor.begin()
    for index, copy in ports.snapshot.items():
        copy[...] = ports.buffers[index]
    values = staged.run({index: ports.buffers[index] for index in plan.program.inputs}, execute)
    for index in plan.program.outputs:
        ports.store(index, values[index])


def _lower_between_ports(scope: Scope, ports: Ports) -> None:
    program, schedule = scope.plan.program, scope.schedule
    for index in program.inputs:
        scope.hold(index, ports.buffers[index])
    for index, copy in ports.snapshot.items():
        if scope.is_object(index):
            schedule.python(Handler(partial(copy.__setitem__, ..., ports.buffers[index])))
        else:
            schedule.copy(Address.of(copy), scope.read(index), copy.nbytes)
    scope.lower_all()
    objects = scope.objects
    for index in sorted({*program.outputs} - {*program.inputs, *program.state, *scope.plan.known}):
        if scope.is_object(index):
            schedule.python(Handler(partial(lambda i: ports.store(i, objects[i]), index)))
            continue
        port, size = Address.of(ports.buffers[index]), scope.nbytes(index)
        if not scope.read(index).move_to(port, size):
            schedule.copy(port, scope.read(index), size)
