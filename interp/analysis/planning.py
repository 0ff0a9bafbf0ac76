"""The steps that the compiled backend would run: the plan after specialising and the passes."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from interp.errors import UnsupportedModelError
from interp.graph import Model, Shape
from interp.jit.emit.targets import TARGETS, Target
from interp.plan.nodes import PlanNode
from interp.plan.preparing import Settings
from interp.plan.program import Planner, Program
from interp.plan.structures import CountedLoop, Structure


@dataclass(frozen=True)
class FileNode:
    subgraph: int
    position: int
    op: str


@dataclass(frozen=True)
class PlannedStep:
    step: str
    nodes: tuple[FileNode, ...]  # Those whose work it does, or a part of it.
    output_shapes: tuple[Shape | None, ...]  # None where one depends on data.
    depth: int  # The loops and branches around it.
    block: int  # Which of the innermost one's: a branch, or 1 for a loop's condition.
    turns: int | None  # Of a loop, if they are known.
    is_late: bool  # It is planned again, and may be fused, once data has decided its shapes.


@dataclass(frozen=True)
class SignaturePlan:
    signature: str | None
    target: str
    steps: tuple[PlannedStep, ...]


def plans_of(model: Model) -> tuple[SignaturePlan, ...]:
    """One for each signature, at the input shapes that the file declares."""
    # The lowerings say which fusions the target can do. They write no code until it is compiled.
    from interp.jit.scope import can_lower
    from interp.passes.order import run_passes
    from interp.plan.specialising.prefix import specialise

    planner = Planner(Program(model, Settings()))
    entrances: list[tuple[str | None, int]] = [(k, s.subgraph) for k, s in model.signatures.items()]
    target, plans = _target(), []
    for key, subgraph in entrances or [(None, 0)]:
        graph = model.subgraphs[subgraph]
        plan = planner.plan(subgraph, [graph.tensors[index].shape for index in graph.inputs])
        special = specialise(planner, plan)
        fused = run_passes(special.plan, planner, partial(can_lower, target, planner))
        steps = *_steps(model, fused.nodes), *_steps(model, plan.nodes[special.length :], True)
        plans.append(SignaturePlan(key, target.name, steps))
    return tuple(plans)


def _target() -> Target:
    """This machine's; or where nothing can be compiled, the commonest of its kind."""
    try:
        from interp.jit.native.host import chosen_target

        return chosen_target()
    except (ImportError, UnsupportedModelError):
        return TARGETS["neon" if platform.machine().lower() in ("arm64", "aarch64") else "avx2"]


def _steps(
    model: Model, nodes: Iterable[PlanNode], is_late: bool = False, depth: int = 0, block: int = 0
) -> Iterator[PlannedStep]:
    for node in nodes:
        step = node.step
        yield PlannedStep(
            type(step).__name__.lstrip("_"),
            tuple(FileNode(s, n, model.subgraphs[s].nodes[n].op) for s, n in node.places),
            node.cost.shapes if node.cost else (None,) * len(node.outputs),
            depth,
            block,
            step.turns if isinstance(step, CountedLoop) else None,
            is_late,
        )
        for number, inner in enumerate(step.blocks if isinstance(step, Structure) else ()):
            yield from _steps(model, inner.nodes, is_late, depth + 1, number)
