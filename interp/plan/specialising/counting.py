"""Turns a WHILE into a loop, whose turns are counted in advance if they can be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from interp.errors import InterpError
from interp.graph import Array, DType, Tensor
from interp.kernels.elementwise.steps import Elementwise
from interp.kernels.movement.reshaping import Reshaping
from interp.plan.building import PlanBuilder, derived_node
from interp.plan.nodes import PlanNode
from interp.plan.specialising.moving_slices import terms
from interp.plan.structures import (
    Block,
    ConditionalLoop,
    CountedLoop,
    Loop,
    free_tensors,
)

_TRIAL_TURNS = (2**8, 2**13, 2**18)


class Carried(NamedTuple):
    """The tensors that one loop variable is: before the loop, during a turn, and after it."""

    initial: int
    current: int
    next: int


def add_loop(
    builder: PlanBuilder,
    node: PlanNode,
    variables: Sequence[Carried],
    condition: Block,
    body: Block,
) -> list[int]:
    """Gives each variable's final value."""
    strides = {v: stride for v in variables if (stride := _stride(builder, v)) is not None}
    turns = _count_turns(builder, condition, strides)
    limits = builder.limits
    # A loop that would pass a limit is left to find that out as it runs.
    if turns is None or turns > limits.loop_iterations or turns * body.work > limits.work:
        step = ConditionalLoop((body.pruned(), condition), [v.current for v in variables])
        return _append(builder, node, step, variables, (), 0)
    if turns == 0:
        return [variable.initial for variable in variables]
    values = _counter_values(builder, strides, turns + 1)
    finals = {
        v: builder.literal(values[v.current][-1].reshape(builder.shape(v.current)), v.current)
        for v in strides
    }
    rest = [variable for variable in variables if variable not in strides]
    turn = builder.declare(Tensor("", DType.INT32, ()), ())
    counters = {index: counts[:-1] for index, counts in values.items()}
    body = Block(body.nodes, [variable.next for variable in rest]).pruned()
    counted = CountedLoop([body], [v.current for v in rest], turns, turn, counters)
    outputs = _append(builder, node, counted, rest, list(counters), turns * body.work)
    finals.update(zip(rest, outputs, strict=True))
    return [finals[variable] for variable in variables]


def _append(
    builder: PlanBuilder,
    node: PlanNode,
    step: Loop,
    variables: Sequence[Carried],
    counters: Sequence[int],
    work: int,
) -> list[int]:
    free = free_tensors(step.blocks, [*step.carried, *counters])
    inputs = [*(variable.initial for variable in variables), *free]
    outputs = [builder.like(variable.current) for variable in variables]
    builder.append_with_work(derived_node(builder, node, step, inputs, outputs), work)
    return outputs


def _stride(builder: PlanBuilder, variable: Carried) -> int | None:
    """How much a counter with a known start goes up by on each turn; None for other variables."""
    start = builder.value(variable.initial) if builder.size(variable.initial) == 1 else None
    if start is None or start.dtype not in (np.int32, np.int64):
        return None
    (term,) = terms(builder, variable.next)
    return term.offset if term.base == variable.current and abs(term.offset) < 2**31 else None


def _counter_values(
    builder: PlanBuilder, strides: Mapping[Carried, int], count: int
) -> dict[int, Array]:
    starts = {variable: builder.fixed_value(variable.initial).ravel() for variable in strides}
    return {
        variable.current: (start + strides[variable] * np.arange(count)).astype(start.dtype)
        for variable, start in starts.items()
    }


def _count_turns(
    builder: PlanBuilder, condition: Block, strides: Mapping[Carried, int]
) -> int | None:
    """Evaluate the condition for many turns at once, if it is scalar arithmetic on counters."""
    nodes = condition.nodes
    fixed = free_tensors([condition], (variable.current for variable in strides))
    if not all(builder.is_known(index) and builder.size(index) <= 1 for index in fixed) or not all(
        isinstance(node.step, Elementwise | Reshaping) for node in nodes
    ):
        return None
    for count in _TRIAL_TURNS:
        values: dict[Any, Array] = _counter_values(builder, strides, count)
        values |= {i: np.resize(builder.fixed_value(i), count) for i in fixed}
        for node in nodes:
            if builder.size(node.outputs[0]) != 1:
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
