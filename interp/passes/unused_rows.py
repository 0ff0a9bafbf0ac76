"""Where only a few rows of a result are used, as a classifier's token is, the rest are not made.

x - FULLY_CONNECTED - GELU - norm - SLICE - y      =>      x - GATHER - FULLY_CONNECTED - ... - y
"""

from __future__ import annotations

from dataclasses import replace

from interp.graph import Array, DType
from interp.kernels.elementwise.steps import Function
from interp.kernels.movement.base import Viewing
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.products.dense import FullyConnected
from interp.kernels.reductions.axes import Reduce
from interp.passes.strides import Strides, view_of
from interp.passes.wiring import Wiring
from interp.plan.budget import Budget
from interp.plan.building import PlanBuilder, derived_node
from interp.plan.nodes import PlanNode
from interp.plan.plan import Plan, TensorTable
from interp.plan.structures import Block

_LEAST_SAVING = 4  # For each row that is used.

Region = dict[PlanNode, list[bool]]  # For each operand of each node: whether it comes in rows.


def drop_unused_rows(plan: Plan, budget: Budget) -> Plan:
    picks = [node for node in plan.nodes if _picks_a_few(plan, node)]
    if not picks:
        return plan
    wiring = Wiring(plan, Block(plan.nodes, plan.outputs), lambda _: True)
    regions = {pick: region for pick in picks if (region := _region(wiring, pick))}
    moved, builder = {node for r in regions.values() for node in r}, PlanBuilder(budget, plan)
    for node in plan.nodes:
        if node in regions:
            _add_narrowed(builder, node, regions[node])
        elif node not in moved:
            builder.append(node)
    return builder.finish()


def _picks_a_few(table: TensorTable, node: PlanNode) -> bool:
    return (
        isinstance(node.step, Viewing)
        and table.dtype(node.inputs[0]) is DType.FLOAT32
        and 0 < _LEAST_SAVING * table.size(node.outputs[0]) <= table.size(node.inputs[0])
        and table.shape(node.outputs[0])[-1:] == table.shape(node.inputs[0])[-1:]
    )


def _picked_rows(table: TensorTable, pick: PlanNode) -> Array | None:
    width, view = table.shape(pick.inputs[0])[-1], view_of(table, pick)
    found = view and Strides.dense((table.size(pick.outputs[0]) // width, width)).through(view)
    if not found or found.step(1) != 1:
        return None
    starts = found.start + found.offsets(0)
    return None if (starts % width).any() else starts // width


def _region(wiring: Wiring, pick: PlanNode) -> Region:
    """The nodes whose rows go only to the same rows of the pick's operand, if that is worth it."""
    rows = wiring.size(pick.inputs[0]) // wiring.shape(pick.inputs[0])[-1]
    region: Region = {pick: [n == 0 for n in range(len(pick.inputs))]}
    waiting = [wiring.producer(pick.inputs[0])]
    while waiting:
        node = waiting.pop()
        if node is None or node in region or not wiring.is_movable(node):
            continue
        if not (kinds := _in_rows(wiring, node, rows)):
            continue
        if node.outputs[0] in wiring.needed_outside({node, *region}):
            continue
        users = wiring.consumers(node.outputs[0])
        uses = (use for user in users for use in zip(user.inputs, region[user], strict=True))
        if (node.outputs[0], False) not in uses:
            region[node] = kinds
            waiting += map(wiring.producer, node.inputs)
    has_product = any(isinstance(node.step, FullyConnected) for node in region)
    if not has_product or _picked_rows(wiring, pick) is None:
        return {}
    return {node: region[node] for node in sorted(region, key=wiring.position) if node is not pick}


def _in_rows(table: TensorTable, node: PlanNode, rows: int) -> list[bool] | None:
    """Whether each operand comes in so many rows, if the node works on each row by itself."""
    step, first, (output, *others) = node.step, node.inputs[:1], node.outputs
    if others or not first or first[0] is None:
        return None
    if any(table.dtype(index) is not DType.FLOAT32 for index in (*first, output)):
        return None
    shape, (width, left_over) = table.shape(first[0]), divmod(table.size(output), rows)
    only_first = [n == 0 for n in range(len(node.inputs))]
    if left_over or not width or not table.size(first[0]):
        return None
    if isinstance(step, Reshaping):
        return only_first
    if isinstance(step, FullyConnected):
        return only_first if table.shape(node.inputs[1])[0] == width else None
    if isinstance(step, Reduce):
        listed = table.fixed_value(node.inputs[1])
        axes = {axis for axis in step.axes(shape, listed) if shape[axis] > 1}
        return only_first if width == 1 and axes == {len(shape) - 1} else None
    if type(step) is not Function or (width > 1 and table.shape(output)[-1] != width):
        return None
    kinds = []
    for index in node.inputs:
        columns = width if table.shape(index)[-1:] == (width,) else 1
        if table.size(index) not in (columns, rows * columns):
            return None
        kinds.append(table.size(index) > columns)
    return kinds


def _add_narrowed(builder: PlanBuilder, pick: PlanNode, region: Region) -> None:
    chosen, narrowed = _picked_rows(builder, pick), dict[int | None, int]()
    assert chosen is not None
    rows = builder.size(pick.inputs[0]) // builder.shape(pick.inputs[0])[-1]

    def in_rows(node: PlanNode, index: int) -> int:
        if index not in narrowed:
            whole = builder.reshape(node, index, (rows, builder.size(index) // rows))
            narrowed[index] = builder.gather(node, whole, builder.literal(chosen))
        return narrowed[index]

    for node, kinds in region.items():
        step, (output,), inputs = node.step, node.outputs, list(node.inputs)
        for n, (index, kind) in enumerate(zip(node.inputs, kinds, strict=True)):
            if index is not None and kind:
                inputs[n] = in_rows(node, index)
            elif index is not None and isinstance(step, Function):
                inputs[n] = builder.reshape(node, index, (builder.size(index),))
        if isinstance(step, Reshaping):
            narrowed[output] = narrowed[node.inputs[0]]
            continue
        if isinstance(step, Reduce):
            step, inputs[1] = replace(step, keep_dims=True), builder.integers([1])
        narrowed[output] = builder.like(output, (len(chosen), builder.size(output) // rows))
        builder.add(derived_node(builder, node, step, inputs, [narrowed[output]]))
    (result,) = pick.outputs
    builder.reshape(pick, narrowed[pick.inputs[0]], builder.shape(result), into=result)
