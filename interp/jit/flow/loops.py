"""Turns a traced WHILE into a loop, whose turns are counted in advance if they can be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from interp.errors import InterpError
from interp.graph import Array, DType, Tensor
from interp.jit.flow.graph import FlatGraph, bound, needed_nodes, work_of_turn
from interp.jit.flow.hoisting import hoist
from interp.jit.flow.indexing import terms
from interp.jit.flow.steps import Block, ConditionalLoop, CountedLoop, Loop, free_tensors
from interp.kernels.elementwise.steps import Elementwise
from interp.kernels.movement.reshaping import Reshaping
from interp.runtime.prepared import PreparedNode

_TRIAL_TURNS = (2**8, 2**13, 2**18)


class Carried(NamedTuple):
    """The tensors that one loop variable is: before the loop, during a turn, and after it."""

    initial: int
    current: int
    next: int


def add_loop(
    graph: FlatGraph,
    node: PreparedNode,
    variables: Sequence[Carried],
    condition: Block,
    body: Block,
) -> list[int]:
    """Gives each variable's final value."""
    strides = {v: stride for v in variables if (stride := _stride(graph, v)) is not None}
    turns = _count_turns(graph, condition, strides)
    limits = graph.limits
    # A loop that would pass a limit is left to find that out as it runs.
    if (
        turns is None
        or turns > bound(limits.loop_iterations)
        or turns * work_of_turn(body.nodes) > bound(limits.work)
    ):
        body = Block(needed_nodes(body.nodes, body.results), body.results)
        graph.has_open_loops = True
        step = ConditionalLoop([v.current for v in variables], body, condition)
        return _append(
            graph, node, step, variables, free_tensors([condition, body], step.carried), 0
        )
    if turns == 0:
        return [variable.initial for variable in variables]
    values = _counter_values(graph, strides, turns + 1)
    finals = {
        v: graph.literal(values[v.current][-1].reshape(graph.shape(v.current)), v.current)
        for v in strides
    }
    rest = [variable for variable in variables if variable not in strides]
    carried, turn = [v.current for v in rest], graph.declare(Tensor("", DType.INT32, ()), ())
    counters = {index: counts[:-1] for index, counts in values.items()}
    body = Block(body.nodes, [variable.next for variable in rest])
    body = hoist(graph, node, body, carried, counters, turn, turns)
    counted, free = CountedLoop(carried, body, turn, turns), free_tensors([body], [*carried, turn])
    outputs = _append(graph, node, counted, rest, free, turns * work_of_turn(body.nodes))
    finals.update(zip(rest, outputs, strict=True))
    return [finals[variable] for variable in variables]


def _append(
    graph: FlatGraph,
    node: PreparedNode,
    step: Loop,
    variables: Sequence[Carried],
    free: Sequence[int],
    work: int,
) -> list[int]:
    inputs = [*(variable.initial for variable in variables), *free]
    outputs = [graph.like(variable.current) for variable in variables]
    graph.append_unchecked(graph.derived(node, step, inputs, outputs), work)
    return outputs


def _stride(graph: FlatGraph, variable: Carried) -> int | None:
    """How much a counter with a known start goes up by on each turn; None for other variables."""
    start = graph.value(variable.initial)
    if start is None or start.size != 1 or start.dtype not in (np.int32, np.int64):
        return None
    (term,) = terms(graph, variable.next)
    return term.offset if term.base == variable.current and abs(term.offset) < 2**31 else None


def _counter_values(
    graph: FlatGraph, strides: Mapping[Carried, int], count: int
) -> dict[int, Array]:
    starts = {variable: graph.known[variable.initial].reshape(1) for variable in strides}
    return {
        variable.current: (start + strides[variable] * np.arange(count)).astype(start.dtype)
        for variable, start in starts.items()
    }


def _count_turns(graph: FlatGraph, condition: Block, strides: Mapping[Carried, int]) -> int | None:
    """Evaluate the condition for many turns at once, if it is scalar arithmetic on counters."""
    nodes = [planned.node for planned in condition.nodes]
    fixed = free_tensors([condition], (variable.current for variable in strides))
    if not all(index in graph.known and graph.size(index) <= 1 for index in fixed) or not all(
        isinstance(node.step, Elementwise | Reshaping) for node in nodes
    ):
        return None
    for count in _TRIAL_TURNS:
        values: dict[Any, Array] = _counter_values(graph, strides, count)
        values |= {i: np.resize(graph.known[i], count) for i in fixed}
        for node in nodes:
            if graph.size(node.outputs[0]) != 1:
                return None
            if isinstance(node.step, Reshaping):
                values[node.outputs[0]] = values[node.inputs[0]]
                continue
            try:
                (values[node.outputs[0]],) = node.run(None, [values[i] for i in node.inputs])
            except InterpError:  # Perhaps only on a turn that never comes.
                return None
        if not (proceeds := values[condition.results[0]]).all():
            return int(proceeds.argmin())
    return None
