"""A model's plans and machine code, made when they are first needed and never changed."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

from interp.errors import BrokenModelError
from interp.graph import Model, Shape
from interp.plan.budget import Budget
from interp.plan.building import build_plan
from interp.plan.plan import Plan
from interp.plan.preparing import Settings, prepare_subgraphs

_Made = TypeVar("_Made")

_KEPT, _KEPT_BYTES = 160, 2**26  # Sequences of varying length soon repeat one.
_WORK_TO_PLAN = 300_000


class Program:
    """Signatures, shapes and copies of an interpreter share one, whatever thread they are on."""

    def __init__(self, model: Model, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.standing_bytes = self._kept_bytes = 0
        self._prepared: dict[int, Plan] = {}
        self._most_bytes = min(_KEPT_BYTES, settings.limits.memory / 8)
        # The cache hands out an empty list to fill, so that it holds nothing of the caller's.
        self._places = lru_cache(_KEPT + len(model.subgraphs))(lambda key: list[Any]())

    def __deepcopy__(self, memo: object) -> Program:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.model, self.settings)

    def prepared(self, subgraph: int, budget: Budget) -> Plan:
        """The subgraph's plan before it has input shapes."""
        if subgraph not in self._prepared:
            wanted = [i for i in self.model.reachable_from(subgraph) if i not in self._prepared]
            plans = prepare_subgraphs(self.model, wanted, self.settings, budget)
            self._prepared = plans | self._prepared
            self.standing_bytes = sum(plan.folded_bytes for plan in self._prepared.values())
        return self._prepared[subgraph]

    def recall(self, key: Hashable) -> Any:
        """What was kept under this key, unless that was too long ago."""
        return next(iter(self._places(key)), None)

    def keep(self, key: Hashable, made: _Made, size: int) -> _Made:
        """`size` is the bytes that keeping it takes."""
        if self._kept_bytes > self._most_bytes:
            self._places.cache_clear()
            self._kept_bytes = 0
        self._kept_bytes += size
        self._places(key).append(made)
        return made


class Planner(Budget):
    """Gets plans from a program for one caller, whose budget pays for those that must be made."""

    def __init__(self, program: Program) -> None:
        self.program, self.model = program, program.model
        super().__init__(program.settings.limits)
        self._planned: set[int] = set()

    @property
    def standing_bytes(self) -> int:
        return self.program.standing_bytes

    def switch_to(self, program: Program) -> None:
        """Another for the same model and limits."""
        self.program = program

    def begin(self) -> None:
        super().begin()
        self._depth = 0

    def prepared(self, subgraph: int) -> Plan:
        return self.program.prepared(subgraph, self)

    def keeps_state(self, subgraph: int) -> bool:
        return any(self.prepared(i).keeps_state for i in self.model.reachable_from(subgraph))

    def plan(self, subgraph: int, shapes: Sequence[Shape]) -> Plan:
        """For a caller from outside, so with an allowance of its own."""
        self.prepared(subgraph)
        self._planned.discard(subgraph)
        with self.separately():
            return self.called_plan(subgraph, shapes)

    def called_plan(self, subgraph: int, shapes: Sequence[Shape]) -> Plan:
        plan: Plan | None = self.program.recall(key := (subgraph, *shapes))
        if plan is not None:
            return plan
        base = self.prepared(subgraph)
        if len(shapes) != (count := len(base.inputs)):
            raise BrokenModelError(f"subgraph {subgraph} takes {count} inputs, not {len(shapes)}")
        if subgraph in self._planned:  # Calls and loops can bring new shapes without end.
            self.spend(_WORK_TO_PLAN * (1 + len(base.nodes)))
        self._planned.add(subgraph)
        given = dict(zip(base.inputs, shapes, strict=True))
        plan = replace(self.deeper(build_plan, self, base, base.nodes, given), inputs=base.inputs)
        return self.program.keep(key, plan, plan.folded_bytes + 512 * len(plan.nodes))

    def deeper(self, function: Callable[..., _Made], *arguments: Any) -> _Made:
        depth = self._depth
        if depth > self.limits.subgraph_depth:
            self.limits.check("subgraph_depth", depth, "the depth of subgraph calls")
        self._depth = depth + 1
        try:
            return function(*arguments)
        finally:
            self._depth = depth

    def subgraph_shapes(self, index: int, shapes: Sequence[Shape]) -> list[Shape | None]:
        plan = self.called_plan(index, shapes)
        return [plan.shapes.get(output) for output in plan.outputs]
