"""A rotary embedding pairs the two halves of each row, and needs no copy of them.

x - SLICE, SLICE - NEG - CONCATENATION - MUL(sin) - ADD - y      =>      x, cos, sin - Rotary - y
  \\______________________________________ MUL(cos) _/

The same goes where the halves are multiplied first and joined last.
"""

from __future__ import annotations

from typing import NamedTuple

from interp.kernels.movement.joining import Concatenation
from interp.passes.formulas import function_name, scaling
from interp.passes.strides import Strides, view_of
from interp.passes.wiring import Fused, Wiring
from interp.plan.nodes import PlanNode

_DEEPEST = 4


class Summand(NamedTuple):
    is_negative: bool
    factors: tuple[tuple[int, Strides], ...]  # Tensors, each seen in the shape of half the result.


class Rotary(Fused):
    """Each half of a row of the result is the sum of two summands, each of two factors."""

    summands: tuple[Summand, ...]


def fuse_rotary(wiring: Wiring) -> None:
    for node in wiring:
        if not _joins_halves(wiring, node):
            continue
        product = wiring.sole_consumer(node.outputs[0])
        if all(_is_sum(wiring.producer(index)) for index in node.inputs):
            _fuse(wiring, node)
        elif product and function_name(product) == "multiply":
            total = wiring.sole_consumer(product.outputs[0])
            if total and _is_sum(total):
                _fuse(wiring, total)


def _is_sum(node: PlanNode | None) -> bool:
    return function_name(node) in ("add", "subtract")


def _joins_halves(wiring: Wiring, node: PlanNode) -> bool:
    if not isinstance(node.step, Concatenation) or len(node.inputs) != 2:
        return False
    first, second = map(wiring.shape, node.inputs)
    are_alike = first == second and bool(first) and 0 not in first
    return are_alike and first[-1] != wiring.shape(node.outputs[0])[-1]


def _fuse(wiring: Wiring, root: PlanNode) -> None:
    *outer, width = wiring.shape(root.outputs[0])
    shape, parts = (*outer, width // 2), dict[PlanNode, None]()

    def expand(index: int | None, half: int | None, depth: int) -> list[Summand]:
        """One half of a tensor, or with None the whole of one that is half as wide."""
        assert index is not None
        node = wiring.producer(index)
        is_inside = depth == 0 or (depth <= _DEEPEST and wiring.sole_consumer(index))
        if node and is_inside and (found := formula(node, half, depth + 1)):
            parts[node] = None
            return found
        strides = Strides.broadcast(wiring.shape(index), shape if half is None else (*outer, width))
        step = strides.step(-1) or 0
        axes = *strides.axes[:-1], *Strides.of(shape[-1:], [step]).axes
        strides = Strides(axes, (half or 0) * step * shape[-1])
        is_own_half = half is None and len(wiring.consumers(index)) <= 2
        view = view_of(wiring, node) if node and is_own_half else None
        if node and view and (under := strides.through(view)):
            parts[node], index, strides = None, node.inputs[0], under
        assert index is not None
        return [Summand(False, ((index, strides),))]

    def formula(node: PlanNode, half: int | None, depth: int) -> list[Summand]:
        name = function_name(node)
        is_whole = wiring.shape(node.outputs[0])[-1:] == (width,)
        if half is not None and is_whole and _joins_halves(wiring, node):
            return expand(node.inputs[half], None, depth)
        scaled = (node.inputs[0], -1) if name == "negate" else scaling(wiring, node)
        if scaled and scaled[1] == -1:
            return _negated(expand(scaled[0], half, depth))
        if name not in ("add", "subtract", "multiply"):
            return []
        left, right = (expand(index, half, depth) for index in node.inputs)
        if name != "multiply":
            return left + (right if name == "add" else _negated(right))
        if len(left) + len(right) > 2 or not (left[0].factors and right[0].factors):
            return [Summand(False, ())]  # No match: multiplying out would change the rounding.
        (first,), (second,) = left, right
        return [Summand(first.is_negative != second.is_negative, first.factors + second.factors)]

    halves = [expand(root.outputs[0], half, 0) for half in (0, 1)]
    if width % 2 or any([len(summand.factors) for summand in half] != [2, 2] for half in halves):
        return
    step = Rotary((*halves[0], *halves[1]))
    factors = [factor for summand in step.summands for factor in summand.factors]
    if any(s.step(-1) != 1 or any(len(axis) > 1 for axis in s.axes) for _, s in factors):
        return
    inputs = list(dict.fromkeys(index for index, _ in factors))
    wiring.fuse(list(parts), step, inputs, root.outputs)


def _negated(summands: list[Summand]) -> list[Summand]:
    return [Summand(not is_negative, factors) for is_negative, factors in summands]
