"""A norm over the last axis, however it is spelt, is finished a row at a time, while in cache.

x - ADD - MUL - MEAN - ADD - RESHAPE - RSQRT - MUL - MUL - y      =>      x - RowNorm - y
        \\______________________________________/

It takes any unbroken run of nodes that work within rows, so it serves RMS, layer and L2 norms,
with the residual before them and the gain after.
"""

from __future__ import annotations

from enum import Enum
from itertools import takewhile
from math import prod

from interp.frozen import frozen
from interp.graph import DType, Shape
from interp.kernels.elementwise.steps import Function
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.reductions.axes import Reduce
from interp.passes.wiring import Fused, Wiring
from interp.plan.nodes import PlanNode, placeholder
from interp.plan.plan import TensorTable

_WIDTHS = range(16, 2**14 + 1)
_MOST_NODES = 16  # On each side of the first sum.
# Only these are worth working out again in each sweep along a row.
_CHEAP = {"add", "subtract", "multiply", "divide", "negate", "square", "squared_difference"}
_FOR_EACH_ROW = _CHEAP | {"sqrt", "rsqrt", "maximum", "minimum", "identity", "abs"}


class Varying(Enum):
    """Whether a tensor's values differ from row to row, and from column to column."""

    BOTH = True, True
    BY_ROW = True, False
    BY_COLUMN = False, True
    NEITHER = False, False


@frozen
class RowNorm(Fused):
    rows: int
    width: int

    def varying(self, shape: Shape, result: Shape) -> Varying | None:
        """For an operand of an elementwise node with this result; or for the result itself."""
        size, is_wide = prod(shape), prod(result) != self.rows
        if prod(result) not in (self.rows, self.rows * self.width):
            return None
        if is_wide and result[-1] != self.width:
            return None
        if is_wide and shape[-1:] == (self.width,):
            return {self.width: Varying.BY_COLUMN, prod(result): Varying.BOTH}.get(size)
        return {1: Varying.NEITHER, self.rows: Varying.BY_ROW}.get(size)


def fuse_norms(wiring: Wiring) -> None:
    nodes, done = list(wiring), 0
    for position, node in enumerate(nodes):
        if position < done or not (width := _summed_width(wiring, node)):
            continue
        step = RowNorm(wiring.size(node.outputs[0]), width)

        def run(neighbours: list[PlanNode], step: RowNorm = step) -> list[PlanNode]:
            found = list(takewhile(lambda n: _fits(wiring, n, step), neighbours[:_MOST_NODES]))
            while found and isinstance(found[-1].step, Reshaping):
                found.pop()
            return found

        before = run(nodes[max(done, position - _MOST_NODES) : position][::-1])
        after = run(nodes[position + 1 : position + 1 + _MOST_NODES])
        is_norm = any(wiring.size(part.outputs[0]) > step.rows for part in after)
        if is_norm and _fits(wiring, node, step) and wiring.fuse([*before, node, *after], step):
            done = position + 1 + len(after)


def _summed_width(table: TensorTable, node: PlanNode) -> int | None:
    """The length of the last axis, if the node is a sum or a mean along that alone."""
    if not isinstance(step := node.step, Reduce) or step.name not in ("sum", "mean"):
        return None
    shape, listed = table.shape(node.inputs[0]), table.value(node.inputs[1])
    assert listed is not None
    axes = {axis for axis in step.axes(placeholder(shape, DType.BOOL), listed) if shape[axis] != 1}
    fits = axes == {len(shape) - 1} and shape[-1] in _WIDTHS and 0 not in shape
    return shape[-1] if fits else None


def _fits(wiring: Wiring, node: PlanNode, norm: RowNorm) -> bool:
    step = node.step
    if not isinstance(step, Function | Reduce | Reshaping) or not wiring.is_movable(node):
        return False
    operands, result = (
        node.inputs if isinstance(step, Function) else node.inputs[:1],
        wiring.shape(node.outputs[0]),
    )
    if any(wiring.dtype(index) is not DType.FLOAT32 for index in (*operands, *node.outputs)):
        return False
    if isinstance(step, Reduce):
        return _summed_width(wiring, node) == norm.width and prod(result) == norm.rows
    if not isinstance(step, Function):
        return prod(result) in (norm.rows, norm.rows * norm.width)
    names = _FOR_EACH_ROW if prod(result) == norm.rows else _CHEAP
    kinds = {index: norm.varying(wiring.shape(index), result) for index in operands}
    # In a square, a number for each row could come back as one for each column.
    crosses = (kind is Varying.BY_COLUMN and wiring.producer(i) for i, kind in kinds.items())
    is_crossed = norm.rows == norm.width and any(crosses)
    return step.name in names and all(kinds.values()) and not is_crossed
