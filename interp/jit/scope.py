"""A plan, or one block of it, as it is lowered to calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy
from math import ceil
from typing import Any, TypeVar

import numpy as np

from interp.frozen import frozen_by_identity
from interp.graph import Array, DType
from interp.jit.allocation import Allocation
from interp.jit.emit import Target
from interp.jit.lowering_index import import_every_lowering, import_lowerings
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Handler, Running
from interp.kernels.checks import INTEGERS
from interp.kernels.stateful.variables import Holdings
from interp.plan.budget import Budget
from interp.plan.nodes import Place, PlanNode
from interp.plan.plan import Plan
from interp.plan.structures import Block

PLAIN_TYPES = INTEGERS | {DType.FLOAT32, DType.BOOL}


class NotCompiled(Exception):
    """Raised, with the reason, by a lowering that has not yet emitted anything."""


class Scope(Allocation):
    """What a lowering may ask and do. It never changes an operand, unless `overwrite` lets it."""

    def __init__(
        self, plan: Plan, target: Target, threads: int, budget: Budget, variables: Holdings
    ) -> None:
        super().__init__(plan, variables)
        self.target, self.threads, self.call = target, threads, self.schedule.call
        self.limits, self.check_memory = budget.limits, budget.check_memory
        self.uncompiled: dict[Place, str] = {}  # Why nodes run on NumPy.
        self.work_counter: Address | None = None  # Where loops of unknown length add up theirs.

    def count_work(self) -> None:
        self.work_counter = Address.temporary(8)
        self.schedule.copy(self.work_counter, self.table(np.array(self.plan.work, np.int64)), 8)

    def lower_plan(self) -> None:
        self._lower_all(self.plan.nodes)

    def lower_block(self, block: Block, expendable: Iterable[Address] = ()) -> Scope:
        """A loop's body or a branch, with the same tensors and schedule."""
        inner = copy(self)
        inner.enter(block, expendable)
        inner._lower_all(block.nodes)
        return inner

    def _lower_all(self, nodes: Sequence[PlanNode]) -> None:
        outer = self.schedule.owner
        for now, node in enumerate(nodes):
            self._now = now
            self._lower(node)
        self._now = len(nodes)
        self.schedule.charge(outer)

    def _lower(self, node: PlanNode) -> None:
        self.schedule.charge(node.principal.setup.place)
        for index in node.updated:
            self.vacate(self.read(index), staying=index)
        for variable, access in self.accesses(node) if self.variables else ():
            if access is not node and not access.outputs:  # A loop or a branch assigns it.
                self.vacate(self.variables[variable])
        if (reason := self.refusal(node)) is None:
            return
        if node.parts:
            self._now = ceil(self._now) - 0.5  # No part is the last to need an operand.
            for part in node.parts:
                self._lower(part)
            return
        self.uncompiled[node.setup.place] = reason
        for index in node.outputs:
            if not self.is_object(index):
                self.write(index)
        self.schedule.python(self.on_numpy(node))

    def refusal(self, node: PlanNode) -> str | None:
        """Lower the node; or say why not."""
        reason = "the operator has no compiled form"
        tensors = (*node.setup.inputs.values(), *node.setup.outputs)
        dtypes = [tensor.dtype for tensor in tensors if tensor and not tensor.is_constant]
        for lower, types in lowerings_for(type(node.step)):
            try:
                for dtype in dtypes:
                    if dtype not in types:
                        raise NotCompiled(f"it works on {dtype}")
                lower(self, node, node.step)
                return None
            except NotCompiled as refusal:
                reason = str(refusal)
        return reason

    def on_numpy(self, node: PlanNode) -> Handler:
        """Runs the node's NumPy kernel in place. As `on_signal`, it explains a failed check."""
        used = [index for index in (*node.inputs, *node.outputs) if index is not None]
        places = {i: self.read(i) for i in used if not (self.is_known(i) or self.is_object(i))}
        return Handler(_OnNumpy(self.plan, node, places), list(places.values()))


def can_lower(target: Target, budget: Budget, plan: Plan, node: PlanNode) -> bool:
    """Try it, on its own."""
    scope = Scope(plan.with_only(node), target, 1, budget, {})
    for index in node.inputs:
        if index is not None and not plan.is_known(index):
            scope.port(index)
    with np.errstate(all="ignore"):
        return scope.refusal(node) is None


@frozen_by_identity
class _OnNumpy:
    plan: Plan
    node: PlanNode
    places: dict[int, Address]

    def __call__(self, running: Running) -> None:
        if self not in running.memo:
            running.memo[self] = self._bind(running)
        running.memo[self]()

    def _bind(self, running: Running) -> Callable[[], None]:
        plan, node, objects, executor = self.plan, self.node, running.objects, running.executor
        views = {
            index: running.view(address, plan.shape(index), plan.dtype(index).numpy)
            for index, address in self.places.items()
        }
        # A handle or a subgraph may keep an operand, and the arena's memory is soon reused.
        may_keep = node.has_effects or any(map(plan.is_object, node.outputs))

        def operand(index: int | None) -> Array | None:
            if index in views:
                return (
                    views[index].copy() if may_keep and index not in node.updated else views[index]
                )
            return (
                None
                if index is None
                else objects[index]
                if index in objects
                else plan.fixed_value(index)
            )

        def run() -> None:
            results = executor.run_timed(node, list(map(operand, node.inputs)))
            for index, result in zip(node.outputs, results, strict=True):
                if index in views:
                    np.copyto(views[index], result)
                else:
                    objects[index] = result

        return run


Lower = Callable[[Scope, PlanNode, Any], None]
_LowerT = TypeVar("_LowerT", bound=Lower)
_LOWERINGS: dict[type, list[tuple[Lower, Collection[DType]]]] = defaultdict(list)


def lowering(*steps: type, types: Collection[DType] = PLAIN_TYPES) -> Callable[[_LowerT], _LowerT]:
    """Register a function of (scope, node, step) for these classes of step and their subclasses.

    It is offered nodes whose tensors, constants aside, all have one of `types`.
    """

    def register(lower: _LowerT) -> _LowerT:
        for step in steps:
            _LOWERINGS[step].append((lower, types))
        return lower

    return register


def lowerings_for(step: type) -> list[tuple[Lower, Collection[DType]]]:
    import_lowerings(step)
    return [candidate for base in step.__mro__ for candidate in _LOWERINGS.get(base, ())]


def lowered_steps() -> list[tuple[str, str]]:
    """Each class of step by name, with the module of each of its lowerings."""
    import_every_lowering()
    pairs = ((step, lower) for step, listed in _LOWERINGS.items() for lower, _ in listed)
    return sorted({(step.__name__, lower.__module__) for step, lower in pairs})
