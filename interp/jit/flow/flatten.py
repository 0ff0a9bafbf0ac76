"""Gives fixed shapes to as many of a plan's first nodes as possible."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from interp.errors import InterpError
from interp.jit.flow.graph import LATE, FlatGraph, work_of
from interp.jit.flow.tracing import Traced, Tracer
from interp.jit.flow.variables import Layout
from interp.jit.lowering import NotCompiled
from interp.kernels.control.control_flow import Calling
from interp.kernels.stateful.variables import AssignVariable, ReadVariable, Variable
from interp.kernels.tensor_lists.operators import ListStep
from interp.runtime.executor import Executor
from interp.runtime.plan import Plan, PlannedNode
from interp.runtime.prepared import PreparedNode


@dataclass(frozen=True)
class Flattened:
    plan: Plan  # All its nodes have fixed shapes, and together they do the work of...
    length: int  # ...so many of the original plan's.
    results: Mapping[int, int]  # The flat tensor for each of theirs that is needed afterwards.
    obstacle: str = ""  # Why the next node is not among them.
    initializers: Sequence[PreparedNode] = ()  # CALL_ONCE nodes, which must run beforehand.
    variables: Mapping[Variable, Layout] = field(default_factory=dict)
    counts_work: bool = False  # Whether it has a loop whose work only running can tell.


def _is_ready_as_planned(planned: PlannedNode) -> bool:
    if isinstance(planned.node.step, Calling | ListStep | ReadVariable | AssignVariable):
        return False
    return planned.cost is not None and None not in planned.cost.shapes


def _needed_after(plan: Plan, length: int) -> list[int]:
    later = {*plan.program.outputs, *(i for step in plan.nodes[length:] for i in step.node.inputs)}
    return [i for step in plan.nodes[:length] for i in step.node.outputs if i in later]


def flatten(executor: Executor, plan: Plan) -> Flattened:
    length, obstacle = len(plan.nodes), ""
    if all(map(_is_ready_as_planned, plan.nodes)):
        return Flattened(plan, length, {index: index for index in _needed_after(plan, length)})
    while True:
        with np.errstate(all="ignore"):
            outcome = _attempt(executor, plan, length)
        if isinstance(outcome, Flattened):
            executor.limits.check("work", outcome.plan.work, "the work in this invoke")
            return replace(outcome, obstacle=obstacle)
        length, obstacle = outcome[0], outcome[1] or obstacle


def _attempt(executor: Executor, plan: Plan, length: int) -> Flattened | tuple[int, str]:
    """Flatten the first `length` nodes, or say at which one to stop instead, and why."""
    graph = FlatGraph(executor, plan)
    tracer, values = Tracer(graph), dict[int, Traced]()
    for position, planned in enumerate(plan.nodes[:length]):
        node = planned.node
        if _is_ready_as_planned(planned) and not any(index in values for index in node.inputs):
            graph.append(planned)
            continue
        operands = [None if index is None else values.get(index, index) for index in node.inputs]
        try:
            values.update(zip(node.outputs, tracer.trace(node, operands), strict=True))
        except NotCompiled as refusal:
            return position, str(refusal)
        except InterpError as error:  # NumPy will raise it, if the node's turn ever comes.
            return position, str(error).partition("\n")[0]
    results = {}
    for index in _needed_after(plan, length):
        if not isinstance(result := values.get(index, index), int):
            makers = (n for n, step in enumerate(plan.nodes) if index in step.node.outputs)
            return next(makers), LATE
        results[index] = result
    program = replace(plan.program, tensors=tuple(graph.tensors))
    nodes = tuple(graph.nodes)
    flat = Plan(program, nodes, graph.shapes, graph.known, plan.peak_bytes, work_of(nodes))
    counts_work = graph.has_open_loops
    return Flattened(flat, length, results, "", tracer.initializers, tracer.variables, counts_work)
