"""Gives fixed shapes to as many of a plan's first nodes as possible."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from interp.errors import InterpError
from interp.frozen import frozen
from interp.kernels.stateful.variables import Holdings
from interp.kernels.step import EffectStep
from interp.plan.building import PlanBuilder
from interp.plan.nodes import PlanNode
from interp.plan.plan import Plan
from interp.plan.program import Planner
from interp.plan.structures import LATE, Irregular


@frozen
class Specialised:
    plan: Plan  # All its nodes have fixed shapes, and together they do the work of...
    length: int  # ...so many of the original plan's.
    results: Mapping[int, int]  # Its tensor for each of the original's that is needed afterwards.
    obstacle: str  # Why the next node is not among them.
    variables: Holdings  # The resource variables that it reads or assigns.


def specialise(planner: Planner, plan: Plan, held: Holdings | None = None) -> Specialised:
    """`held` says what the resource variables hold now. Without it, the file's word is taken."""
    length, obstacle = len(plan.nodes), ""
    if not any(map(_needs_following, plan.nodes)):
        return Specialised(plan, length, {index: index for index in plan.outputs}, "", {})
    while True:
        with np.errstate(all="ignore"), planner.separately():
            outcome = _attempt(planner, plan, length, held)
        if isinstance(outcome, Specialised):
            planner.limits.check("work", outcome.plan.work, "the work in this invoke")
            return replace(outcome, obstacle=obstacle)
        length, obstacle = outcome[0], outcome[1] or obstacle


def _needs_following(node: PlanNode) -> bool:
    is_special = isinstance(node.step, EffectStep) and node.step.opens_handles
    return is_special or not node.has_shapes or bool(node.setup.node.called_subgraphs)


def _needed_after(plan: Plan, length: int) -> list[int]:
    if length == len(plan.nodes):
        return list(plan.outputs)
    later = {*plan.outputs, *(index for node in plan.nodes[length:] for index in node.inputs)}
    return [index for node in plan.nodes[:length] for index in node.outputs if index in later]


def _attempt(
    planner: Planner, plan: Plan, length: int, held: Holdings | None
) -> Specialised | tuple[int, str]:
    """Specialise the first `length` nodes, or say at which one to stop instead, and why."""
    from interp.plan.specialising.evaluator import Evaluator, Followed  # Few models need it.

    builder = PlanBuilder(planner, plan)
    evaluator, values = Evaluator(planner, builder, held), dict[int, Followed]()
    for position, node in enumerate(plan.nodes[:length]):
        if not _needs_following(node) and not any(index in values for index in node.inputs):
            builder.append(node)
            continue
        operands = [None if index is None else values.get(index, index) for index in node.inputs]
        try:
            values.update(zip(node.outputs, evaluator.follow(node, operands), strict=True))
        except (Irregular, InterpError) as refusal:  # NumPy raises an error if its turn comes.
            return position, str(refusal).partition("\n")[0]
    results = {}
    for index in _needed_after(plan, length):
        if not isinstance(result := values.get(index, index), int):
            return next(n for n, node in enumerate(plan.nodes) if index in node.outputs), LATE
        results[index] = result
    flat = replace(builder.finish(), outputs=tuple(results.values()))
    return Specialised(flat, length, results, "", evaluator.variables)
