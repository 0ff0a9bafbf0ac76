"""A float product does the elementwise nodes after it on its way out, while sums are in registers.

x - CONV_2D - ADD - RELU - PRELU - y      =>      x - ProductWithTail - y
               |                                          |
           residual                                   residual
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from interp.frozen import frozen_by_identity
from interp.graph import Array
from interp.kernels.elementwise.steps import Function
from interp.kernels.fused_activation import Bounds
from interp.kernels.products.arithmetic import FloatArithmetic
from interp.kernels.products.dense import FullyConnected
from interp.passes.formulas import is_float_layer
from interp.passes.padded_windows import CONVOLUTIONS, PaddedConvolution
from interp.passes.wiring import Fused, Wiring
from interp.plan.nodes import PlanNode


@frozen_by_identity
class Tail:
    """In order: perhaps the addition of a residual, then a clamp, then a slope for negatives."""

    output: int
    residual: int | None = None
    bounds: Bounds | None = None  # Without a residual, they replace the product's own.
    slopes: Array | None = None


class ProductWithTail(Fused):
    """Its first part is the product."""

    tail: Tail


def attach_tails(wiring: Wiring) -> None:
    for node in wiring:
        product = node.parts[-1] if isinstance(node.step, PaddedConvolution) else node
        step, parts = product.step, [node]
        if isinstance(step, (FullyConnected, *CONVOLUTIONS)) and is_float_layer(wiring, product):
            assert isinstance(step.arithmetic, FloatArithmetic)
            tail = _tail(wiring, parts, step.arithmetic.bounds)
            if len(parts) > 1:
                wiring.fuse(parts, ProductWithTail(tail), outputs=[tail.output])


def _tail(wiring: Wiring, parts: list[PlanNode], bounds: Bounds) -> Tail:
    """Adds its nodes to `parts`."""
    tail, shape = Tail(parts[0].outputs[0]), wiring.shape(parts[0].outputs[0])

    def following(name: str) -> tuple[PlanNode, Function] | None:
        """The only node that uses the output, once and without broadcasting it, if it is `name`."""
        user = wiring.sole_consumer(tail.output)
        if user is None or not isinstance(user.step, Function) or user.step.name != name:
            return None
        others = [index for index in user.inputs if index != tail.output]
        fits = wiring.shape(user.outputs[0]) == shape and len(others) == len(user.inputs) - 1
        is_free = wiring.is_movable(user) and all(wiring.is_ready(i, parts[0]) for i in others)
        return (user, user.step) if fits and is_free else None

    def through(user: PlanNode) -> Tail:
        parts.append(user)
        return replace(tail, output=user.outputs[0])

    if found := following("add"):
        user, step = found
        if wiring.shape(other := user.inputs[user.inputs[0] == tail.output]) == shape:
            bounds = step.bounds
            tail = replace(through(user), residual=other, bounds=bounds)
    if found := following("identity"):
        low, high = np.clip(bounds, *found[1].bounds)
        tail = replace(through(found[0]), bounds=(low, high))
    if found := following("prelu"):
        user, step = found
        slopes = np.array(step.parameters) if step.parameters else wiring.value(user.inputs[1])
        if slopes is not None and slopes.shape[-1:] in ((), (slopes.size,)):
            tail = replace(through(user), slopes=np.broadcast_to(slopes.reshape(-1), shape[-1]))
    return tail
