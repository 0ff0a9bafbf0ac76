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
from interp.jit.flow.flatten import flatten
from interp.jit.flow.variables import Residence
from interp.jit.native.routine import Routine
from interp.jit.native.threads import Pool
from interp.jit.scope import Workshop
from interp.jit.stages import StagedRun
from interp.jit.whole import Whole
from interp.runtime.entry import Ports
from interp.runtime.executor import Executor, Values
from interp.runtime.plan import Plan

# Importing a module registers its lowerings.
for _module in pkgutil.walk_packages(interp.jit.__path__, "interp.jit."):
    importlib.import_module(_module.name)

_SHAPES_KEPT = 64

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
        self._attached: dict[int, Whole] = {}
        self._kept: dict[Hashable, Whole] = {}  # Most recently used last.
        self._runs: dict[int, Callable[[Execute], None]] = {}

    def bind(self, executor: Executor, plan: Plan, ports: Ports) -> Callable[[], None]:
        subgraph = plan.program.index
        self._runs.pop(subgraph, None)  # Frees the old arena before the new one is made.
        if previous := self._attached.pop(subgraph, None):
            previous.detach()
        workshop = Workshop(executor, self.target, self._pool.workers + 1, self._packed)
        key = (subgraph, *(plan.shapes[index] for index in plan.program.inputs))
        whole = self._kept.pop(key, None)
        flat = whole.flat if whole else flatten(executor, plan)
        if flat.length < len(plan.nodes):
            uncompiled = self._uncompiled[subgraph] = {}
            staged = StagedRun(workshop, self._pool, plan, flat, uncompiled)
            self._runs[subgraph] = partial(_run_in_python, executor, plan, ports, staged.run)
            return partial(self._runs[subgraph], Routine.run)
        whole = self._attached[subgraph] = whole or Whole(workshop, flat, ports)
        self._uncompiled[subgraph] = whole.uncompiled
        self._keep(key, whole)
        routine = whole.attach(ports, self._pool)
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
        unguarded = self._runs[subgraph]
        self._runs[subgraph] = lambda execute: guard(partial(unguarded, execute))
        return partial(guard, run)

    def _keep(self, key: Hashable, whole: Whole) -> None:
        """Sequences of varying length soon repeat one, and lowering takes longer than running."""
        if whole.is_worth_keeping:
            self._kept[key] = whole
        if len(self._kept) > _SHAPES_KEPT:
            del self._kept[next(iter(self._kept))]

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
