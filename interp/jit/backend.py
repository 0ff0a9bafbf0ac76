"""Binds a plan to its ports as compiled code."""

import importlib
import pkgutil
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

import interp.jit
from interp.errors import UnsupportedModelError
from interp.graph import Array
from interp.jit.emit import Target
from interp.jit.emit.targets import chosen_target
from interp.jit.flow.flatten import flatten
from interp.jit.flow.variables import Residence
from interp.jit.native.buffers import Address
from interp.jit.native.routine import Routine
from interp.jit.native.schedule import Handler
from interp.jit.native.threads import Pool
from interp.jit.scope import Scope, Workshop
from interp.jit.stages import StagedRun, root_scope
from interp.runtime.entry import Ports
from interp.runtime.executor import Executor, Values
from interp.runtime.memory import allocate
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
        flat = flatten(executor, plan)
        if flat.length < len(plan.nodes):
            staged = StagedRun(workshop, self._pool, plan, flat, uncompiled)
            self._runs[subgraph] = partial(_run_in_python, executor, plan, ports, staged.run)
            return partial(self._runs[subgraph], Routine.run)
        scope = root_scope(workshop, flat, uncompiled)
        _lower_between_ports(scope, flat.results, ports)
        routine = Routine(scope.schedule, self.target, self._pool, executor)
        self._runs[subgraph] = partial(_run_whole, executor, routine)
        if routine.is_shared or executor.limits.seconds is not None:
            run: Callable[[], None] = partial(self._runs[subgraph], Routine.run)
        else:
            run = _quickest(executor, routine)
        if not (flat.initializers or flat.variables):
            return run
        guard = _Guard(
            Residence(workshop, flat.initializers, flat.variables), executor, plan, ports
        )
        whole = self._runs[subgraph]
        self._runs[subgraph] = lambda execute: guard(partial(whole, execute))
        return partial(guard, run)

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


def _quickest(executor: Executor, routine: Routine) -> Callable[[], None]:
    start = routine.start

    def run() -> None:
        if row := start():
            executor.begin()
            routine.resume(row)

    return run


def _run_in_python(
    executor: Executor, plan: Plan, ports: Ports, evaluate: Callable[..., Values], *more: Any
) -> None:
    executor.begin()
    for index, copy in ports.snapshot.items():
        copy[...] = ports.buffers[index]
    values = evaluate({index: ports.buffers[index] for index in plan.program.inputs}, *more)
    for index in plan.program.outputs:
        ports.store(index, values[index])


class _Guard:
    """Runs compiled code only if the resource variables are as it expects, and NumPy otherwise."""

    def __init__(self, residence: Residence, executor: Executor, plan: Plan, ports: Ports) -> None:
        self._residence, self._executor, self._ports = residence, executor, ports
        self._outputs = {index: ports.buffers[index] for index in plan.program.outputs}
        evaluate = partial(executor.evaluate, plan)
        self._on_numpy = partial(_run_in_python, executor, plan, ports, evaluate)

    def __call__(self, run: Callable[[], None]) -> None:
        if not self._residence.is_unchanged():
            self._executor.begin()
            if not self._residence.settle():
                self._on_numpy()
                return
            self._ports.buffers.update(self._outputs)  # NumPy may have given other shapes.
        run()


def _lower_between_ports(scope: Scope, results: Mapping[int, int], ports: Ports) -> None:
    schedule, objects = scope.schedule, scope.objects
    for index in scope.plan.program.inputs:
        scope.hold(index, ports.buffers[index])
    for index, copy in ports.snapshot.items():
        if scope.is_object(index):
            schedule.python(Handler(partial(copy.__setitem__, ..., ports.buffers[index])))
        else:
            schedule.copy(Address.of(copy), scope.read(index), copy.nbytes)
    scope.lower_all()
    for index, result in results.items():
        if scope.is_object(result):
            source = scope.plan.known if result in scope.plan.known else objects
            schedule.python(Handler(partial(_store, ports, index, source, result)))
            continue
        if ports.buffers[index].shape != scope.shape(result):  # Only flattening could tell.
            ports.buffers[index] = allocate(scope.shape(result), scope.dtype(result).numpy)
        port, size = Address.of(ports.buffers[index]), scope.nbytes(result)
        if not scope.read(result).move_to(port, size):
            schedule.copy(port, scope.read(result), size)


def _store(ports: Ports, index: int, values: Mapping[int, Array], key: int) -> None:
    ports.store(index, values[key])
