"""A norm over the last axis, however it is spelt, is finished a row at a time, while in cache.

x - ADD - MUL - MEAN - ADD - RESHAPE - RSQRT - MUL - MUL - y      =>      x - RowNorm - y
        \\______________________________________/

It takes any unbroken run of nodes that work within rows, so it serves RMS, layer and L2 norms,
with the residual before them and the gain after. Keras 2 transposes its rows into columns for the
length of a layer norm; such a run is done on the rows where they lie.
"""

from __future__ import annotations

from enum import Enum
from itertools import takewhile
from math import prod

from interp.graph import DType, Shape
from interp.kernels.elementwise.steps import Function
from interp.kernels.movement.reordering import Transpose
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.products.arithmetic import DynamicRangeArithmetic
from interp.kernels.reductions.axes import Reduce
from interp.passes.wiring import Fused, Wiring
from interp.plan.nodes import PlanNode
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


class RowNorm(Fused):
    rows: int
    width: int
    turned: tuple[PlanNode, ...] = ()  # From one transpose to the next: their rows are columns.

    def varying(self, node: PlanNode, shape: Shape, result: Shape) -> Varying | None:
        """For an operand of an elementwise node with this result; or for the result itself."""
        size, is_wide = prod(shape), prod(result) != self.rows
        if is_wide and node in self.turned:
            mirrored = RowNorm(self.width, self.rows).varying(node, shape, result)
            return Varying(mirrored.value[::-1]) if mirrored and prod(result) > self.width else None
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
        if position < done or not isinstance(node.step, Reduce):
            continue
        first, end = position, position + 1
        if position > done and (step := _turned(wiring, nodes[position - 1 : end + _MOST_NODES])):
            first, end = position - 1, position - 1 + len(step.turned)
        elif width := _summed_width(wiring, node, False):
            step = RowNorm(wiring.size(node.outputs[0]), width)
        else:
            continue

        def run(neighbours: list[PlanNode], step: RowNorm = step) -> list[PlanNode]:
            found = list(takewhile(lambda n: _fits(wiring, n, step), neighbours[:_MOST_NODES]))
            while found and isinstance(found[-1].step, Reshaping):
                found.pop()
            return found

        before = run(nodes[max(done, first - _MOST_NODES) : first][::-1])
        after = [*nodes[position + 1 : end], *run(nodes[end : end + _MOST_NODES])]
        is_norm = any(wiring.size(part.outputs[0]) > step.rows for part in after)
        parts = [*before, *nodes[first : position + 1], *after]
        if is_norm and _fits(wiring, node, step) and wiring.fuse(parts, step):
            done = position + 1 + len(after)


def _turned(wiring: Wiring, nodes: list[PlanNode]) -> RowNorm | None:
    """If the first nodes transpose a matrix, work within its columns, and transpose it back."""
    if not (sizes := _transposed(wiring, nodes[0])):
        return None
    end = next((n for n, node in enumerate(nodes) if n and isinstance(node.step, Transpose)), 0)
    step = RowNorm(*sizes, tuple(nodes[: end + 1]))
    made = {index for node in nodes[:end] for index in node.outputs}
    taken = {index for node in step.turned[1:] for index in node.inputs} - made
    crossing = (*taken, *made.intersection(wiring.needed_outside(step.turned)))
    turns_back = end and _transposed(wiring, nodes[end]) == sizes[::-1]
    if not turns_back or prod(sizes) in map(wiring.size, crossing):
        return None
    # The sums change their order, and activations that are quantised next would amplify that.
    steps = (part.step for node in wiring for part in node.originals)
    if any(isinstance(getattr(s, "arithmetic", None), DynamicRangeArithmetic) for s in steps):
        return None
    return step if all(_fits(wiring, node, step) for node in nodes[1:end]) else None


def _transposed(table: TensorTable, node: PlanNode) -> tuple[int, int] | None:
    """The operand's rows and width, if the node transposes a matrix."""
    if not isinstance(node.step, Transpose):
        return None
    shape, order = table.shape(node.inputs[0]), table.fixed_value(node.inputs[1])
    axes = [axis % len(shape) for axis in order.tolist() if shape[axis] != 1]
    return (shape[axes[1]], shape[axes[0]]) if len(axes) == 2 and axes[0] > axes[1] else None


def _summed_width(table: TensorTable, node: PlanNode, is_turned: bool) -> int | None:
    """The length of the last axis, or if turned the first, if the node sums along that alone."""
    if not isinstance(step := node.step, Reduce) or step.name not in ("sum", "mean"):
        return None
    shape, listed = table.shape(node.inputs[0]), table.fixed_value(node.inputs[1])
    axes = [axis for axis in step.axes(shape, listed) if shape[axis] != 1]
    if len(axes) != 1 or shape[axes[0]] not in _WIDTHS or 0 in shape:
        return None
    fits = prod(shape[: axes[0]]) == 1 if is_turned else axes[0] == len(shape) - 1
    return shape[axes[0]] if fits else None


def _fits(wiring: Wiring, node: PlanNode, norm: RowNorm) -> bool:
    step = node.step
    if not isinstance(step, Function | Reduce | Reshaping) or not wiring.is_movable(node):
        return False
    operands = node.inputs if isinstance(step, Function) else node.inputs[:1]
    result = wiring.shape(node.outputs[0])
    if any(wiring.dtype(index) is not DType.FLOAT32 for index in (*operands, *node.outputs)):
        return False
    if isinstance(step, Reduce):
        width = _summed_width(wiring, node, node in norm.turned)
        return (prod(result), width) == (norm.rows, norm.width)
    if not isinstance(step, Function):
        return prod(result) in (norm.rows, norm.rows * norm.width)
    names = _FOR_EACH_ROW if prod(result) == norm.rows else _CHEAP
    kinds = {index: norm.varying(node, wiring.shape(index), result) for index in operands}
    # In a square, a number for each row could come back as one for each column.
    crosses = (kind is Varying.BY_COLUMN and wiring.producer(i) for i, kind in kinds.items())
    is_crossed = norm.rows == norm.width and any(crosses)
    return step.name in names and all(kinds.values()) and not is_crossed
