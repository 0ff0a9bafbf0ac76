"""Finds the tensors that an invoke computed on its way, which are freed or fused as a rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from interp.errors import InputError
from interp.graph import Array
from interp.plan.nodes import PlanNode
from interp.plan.plan import Plan
from interp.runtime.bindings import Values
from interp.runtime.executor import Executor

# Copying inputs of so many bytes takes no time to speak of; nor does a hundredth of the work.
_SMALL, _LARGE, _WORK_PER_BYTE = 2**16, 2**24, 100


def is_cheap_to_copy(plan: Plan) -> bool:
    size = sum(map(plan.nbytes, plan.inputs))
    return size <= max(_SMALL, min(_LARGE, plan.work // _WORK_PER_BYTE))


class Intermediates:
    """Of one finished invoke: they were `kept`, or it is replayed on NumPy from its `inputs`."""

    def __init__(self, plan: Plan, inputs: Values | None, are_copies: bool) -> None:
        self.plan, self._inputs, self._are_copies = plan, inputs, are_copies
        self.kept: Values = {}
        self._are_stale = False

    def inputs_changed(self) -> None:
        self._are_stale = not self._are_copies

    def around(self, run: Callable[[], None]) -> None:
        self._are_stale = False
        run()

    def keep(self, executor: Executor, node: PlanNode, results: Sequence[Array]) -> None:
        if node.subgraph == self.plan.subgraph:
            size = sum(result.nbytes for result in results)
            executor.check_memory(size, "the size of the tensors that are preserved")
            executor.hold(size)
            # A result may be a view of an input, which the user is free to overwrite.
            self.kept.update(zip(node.outputs, (result.copy() for result in results), strict=True))

    def find(self, executor: Executor, index: int, name: str) -> Array:
        plan, found = self.plan, self.kept.get(index)
        if found is not None:
            return found
        remedy = "create the Interpreter with experimental_preserve_all_tensors=True"
        if executor.keeps_state(plan.subgraph):
            raise InputError(
                f"{name} was not kept, and a model with state cannot be replayed to find it; "
                + remedy
            )
        if self._inputs is None or self._are_stale:
            raise InputError(
                f"{name} was not kept, and the large inputs that it came from have since been "
                f"changed; read it straight after invoke(), or {remedy}"
            )
        position = next(n for n, node in enumerate(plan.nodes) if index in node.outputs)
        producer, seen = plan.nodes[position], list[Array]()

        def watch(node: PlanNode, _: object, results: Sequence[Array]) -> None:
            if node is producer:
                seen.append(results[node.outputs.index(index)])

        with executor.hooked(watch):
            executor.evaluate(plan, self._inputs, position + 1)
        return seen[0]
