"""Binds a plan to its ports."""

from collections.abc import Callable

from interp.runtime.entry import Ports
from interp.runtime.executor import Executor
from interp.runtime.plan import Plan


class CompiledBackend:
    def __init__(self, threads: int) -> None:
        self.threads = threads

    def bind(self, executor: Executor, plan: Plan, ports: Ports) -> Callable[[], None]:
        def run() -> None:
            executor.begin()
            for index, copy in ports.snapshot.items():
                copy[...] = ports.buffers[index]
            values = executor.evaluate(plan, {i: ports.buffers[i] for i in plan.program.inputs})
            for index in plan.program.outputs:
                ports.store(index, values[index])

        return run

    def uncompiled(self, subgraph: int) -> dict[tuple[int, int], str]:
        return {}
