"""Neighbouring elementwise nodes of one size share one sweep over the elements.

x - MUL - ADD - TANH - MUL - y      =>      x - Chain - y
 \\_____________________/
"""

from interp.kernels.elementwise.steps import Elementwise
from interp.passes.formulas import forbidden, function_name
from interp.passes.wiring import Fused, Wiring
from interp.plan.nodes import PlanNode

_MOST_NODES = 12  # Beyond this their numbers no longer fit in registers.


class Chain(Fused):
    """Only its first part may refuse an operand."""


def chain_elementwise(wiring: Wiring) -> None:
    for node in wiring:
        if not isinstance(node.step, Elementwise) or not wiring.is_movable(node):
            continue
        group = [node]
        for member in group:
            for user in wiring.consumers(member.outputs[0]):
                if user not in group:
                    group += (_joined(wiring, group, user, depth=0) or group)[len(group) :]
        group += _gate(wiring, group)
        if len(group) > 1 and wiring.can_lower(node):
            wiring.fuse(group, Chain())


def _gate(wiring: Wiring, group: list[PlanNode]) -> list[PlanNode]:
    """The one node that needs the group's result, which can wait for that node's other operand."""
    needed = wiring.needed_outside(group)
    user = wiring.sole_consumer(needed[0]) if len(needed) == 1 else None
    if user is None or function_name(user) != "multiply" or len(group) >= _MOST_NODES:
        return []
    return [user] if _may_join(wiring, group, user) and wiring.can_lower(user) else []


def _may_join(wiring: Wiring, group: list[PlanNode], node: PlanNode) -> bool:
    return (
        isinstance(node.step, Elementwise)
        and wiring.is_movable(node)
        and wiring.size(node.outputs[0]) == wiring.size(group[0].outputs[0])
        and not forbidden(wiring, node)
    )


def _joined(
    wiring: Wiring, group: list[PlanNode], node: PlanNode, depth: int
) -> list[PlanNode] | None:
    """The group with `node` and whatever it waits for, if all of those can join."""
    if len(group) + depth >= _MOST_NODES or not _may_join(wiring, group, node):
        return None
    for index in node.inputs:
        producer = wiring.producer(index)
        if producer and not wiring.is_ready(index, group[0]) and producer not in group:
            if not (grown := _joined(wiring, group, producer, depth + 1)):
                return None
            group = grown
    return [*group, node] if wiring.can_lower(node) else None
