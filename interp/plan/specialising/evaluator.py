"""Follows the model's nodes and calls, and adds what each does to one plan."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import TypeAlias

from interp.graph import Array, Tensor
from interp.kernels.control.control_flow import Call, Composite, Switch, While
from interp.kernels.elementwise.conversion import Cast
from interp.kernels.movement.reshaping import Reshape
from interp.kernels.movement.slicing import Slice, StridedSlice
from interp.kernels.stateful.variables import (
    AssignVariable,
    Holding,
    Holdings,
    ReadVariable,
    VariableHandle,
    variable_of,
)
from interp.kernels.tensor_lists.operators import ListStep
from interp.plan.building import PlanBuilder, derived_node
from interp.plan.nodes import PlanNode, placeholder
from interp.plan.program import Planner
from interp.plan.specialising import dense_lists, moving_slices
from interp.plan.specialising.counting import Carried, add_loop
from interp.plan.specialising.dense_lists import DenseList
from interp.plan.specialising.moving_slices import OpenSlice
from interp.plan.structures import LATE, Block, Branches, Irregular, free_tensors

# What one of the model's tensors stands for. An int is a tensor of the new plan.
Followed: TypeAlias = int | DenseList | OpenSlice

_MOST_NODES = 20_000  # Beyond the model's own: inlining can multiply them without end.


def _tensor(value: Followed) -> int:
    if not isinstance(value, int):
        raise Irregular(LATE)
    return value


class Evaluator:
    def __init__(self, planner: Planner, builder: PlanBuilder, held: Holdings | None) -> None:
        self.planner, self.builder, self.held = planner, builder, held
        self.variables: dict[VariableHandle, Holding] = {}
        self._constants: dict[tuple[int, int], int] = {}
        self._depth = self._inlined = 0
        self._most_nodes = _MOST_NODES + len(planner.model.nodes)

    def follow(self, node: PlanNode, operands: Sequence[Followed | None]) -> Sequence[Followed]:
        """What the node's outputs stand for."""
        builder, step = self.builder, node.step
        given = [operand for operand in operands if operand is not None]
        if isinstance(step, Call | While | Switch | Cast | ListStep):
            given = [self._steady(node, operand) for operand in given]
        match step:
            case Composite() if step.fits(*map(self._stand_in, given)):
                output = builder.declare(node.setup.output)
                return [builder.apply(node, step.named, *map(_tensor, given), into=output)]
            case Call():
                return self._call(step.subgraph, given)
            case While():
                return self._loop(node, step, given)
            case Switch():
                return self._switch(node, step, _tensor(given[0]), given[1:])
            case Cast() if self._changes_nothing(node, given[0]):
                return given
            case ListStep():
                return [dense_lists.list_operator(builder, node, step, given)]
        if any(isinstance(operand, OpenSlice) for operand in given):
            return [moving_slices.replace_row(builder, node, given)]
        callees = node.setup.node.called_subgraphs
        if self.held is not None and any(map(self.planner.keeps_state, callees)):
            raise Irregular("it calls a subgraph that keeps state")
        inputs = map(self._as_declared, operands, node.setup.inputs.values())
        node = node.on(inputs, map(builder.declare, node.setup.outputs))
        if isinstance(step, ReadVariable | AssignVariable):
            self._access(node, step)
        elif isinstance(step, Slice) and builder.is_late(node):
            return [moving_slices.slice_from_data(builder, node)]
        elif isinstance(step, StridedSlice) and builder.is_late(node):
            return [moving_slices.strided_slice_from_data(builder, node, step)]
        elif not builder.add(node):
            raise Irregular(LATE)
        return node.outputs

    def _steady(self, node: PlanNode, value: Followed) -> Followed:
        """State as it is now, for a node that may hand its operand on."""
        builder = self.builder
        if not isinstance(value, int):
            return value
        if value not in builder.shapes:
            raise Irregular(LATE)
        if value in builder.base.mutable or builder.tensor(value).is_variable:
            return builder.apply(node, Reshape(()), value, builder.integers(builder.shape(value)))
        return value

    def _as_declared(self, operand: Followed | None, declared: Tensor | None) -> int | None:
        """A constant that was passed in stays one, with the scales that the node's kernel saw."""
        if operand is None or declared is None:
            return None
        index = _tensor(operand)
        tensor = self.builder.tensors[index]
        if index not in self.builder.shapes and index not in self.builder.base.state:
            raise Irregular(LATE)
        if tensor.is_constant and tensor.quantization is not declared.quantization:
            return self.builder.declare(replace(tensor, quantization=declared.quantization))
        return index

    def _stand_in(self, value: Followed) -> Array:
        return placeholder(self.builder.shape(_tensor(value)), self.builder.dtype(_tensor(value)))

    def _changes_nothing(self, cast: PlanNode, operand: Followed) -> bool:
        same = self.builder.dtype(_tensor(operand)) is cast.setup.output.dtype
        return same and not cast.sets_variable

    def _call(self, index: int, arguments: Sequence[Followed]) -> list[Followed]:
        builder, callee = self.builder, self.planner.prepared(index)
        self._inlined += len(callee.nodes) + 1
        if self._inlined > self._most_nodes:
            raise Irregular("its subgraphs come to too many nodes")
        if callee.mutable or any(node.sets_variable for node in callee.nodes):
            raise Irregular(f"subgraph {index} has variable tensors")
        builder.limits.check("subgraph_depth", self._depth + 1, "the depth of subgraph calls")
        values = dict(zip(callee.inputs, arguments, strict=True))

        def find(tensor: int) -> Followed:
            if tensor not in values and (index, tensor) not in self._constants:
                self._constants[index, tensor] = builder.declare(callee.tensors[tensor])
            return values[tensor] if tensor in values else self._constants[index, tensor]

        self._depth += 1
        try:
            for node in callee.nodes:
                results = self.follow(node, [None if i is None else find(i) for i in node.inputs])
                values.update(zip(node.outputs, results, strict=True))
        except Irregular as refusal:
            if not refusal.args[0].startswith("subgraph"):
                refusal.args = (f"subgraph {index}, node {node.position} ({node.op}): {refusal}",)
            raise
        finally:
            self._depth -= 1
        return list(map(find, callee.outputs))

    def _block(self, index: int, arguments: Sequence[Followed]) -> tuple[Block, list[Followed]]:
        with self.builder.block() as nodes:
            results = self._call(index, arguments)
        return Block(nodes, ()), results

    def _require_alike(self, first: int, second: int, what: str) -> None:
        builder = self.builder
        if builder.dtype(first).numpy.kind == "O":
            raise Irregular(f"{what} include {builder.dtype(first)}")
        if len({(builder.shape(index), builder.dtype(index)) for index in (first, second)}) > 1:
            raise Irregular(f"{what} do not always have the same shapes")

    def _switch(
        self, node: PlanNode, step: Switch, selector: int, arguments: Sequence[Followed]
    ) -> Sequence[Followed]:
        builder = self.builder
        if builder.size(selector) != 1:
            raise Irregular(LATE)
        if (known := builder.value(selector)) is not None:
            return self._call(step.chosen(known), arguments)
        followed = [self._block(branch, arguments) for branch in step.branches]
        blocks = [Block(block.nodes, list(map(_tensor, results))) for block, results in followed]
        outputs = list(map(builder.like, blocks[0].results))
        for block in blocks:
            for output, result in zip(outputs, block.results, strict=True):
                self._require_alike(output, result, "its results")
        inputs = [selector, *free_tensors(blocks)]
        branching = derived_node(builder, node, Branches(blocks), inputs, outputs)
        builder.append_with_work(branching, max(block.work for block in blocks))
        return outputs

    def _loop(self, node: PlanNode, step: While, initial: list[Followed]) -> Sequence[Followed]:
        builder = self.builder
        starts = {
            position: start
            for position, value in enumerate(initial)
            if not step.invariant[position] and (start := _storage(value)) is not None
        }
        currents = {position: builder.like(start) for position, start in starts.items()}
        inside = _stored_in(initial, currents)
        body, results = self._block(step.body, inside)
        # The first item that a list is given shows what tensor it needs from the start.
        filled = {
            position: dense_lists.zero_rows(
                builder, value.length, builder.shape(rows)[1:], builder.dtype(rows)
            )
            for position, (value, result) in enumerate(zip(initial, results, strict=True))
            if isinstance(value, DenseList) and value.rows is None
            if isinstance(result, DenseList) and (rows := result.rows) is not None
        }
        if filled:
            return self._loop(node, step, _stored_in(initial, filled))
        pairs = zip(step.invariant, _stored_in(results, currents), inside, strict=True)
        if not all(is_invariant or after == before for is_invariant, after, before in pairs):
            raise Irregular("a list that it carries changes its length")
        variables = []
        for position, start in starts.items():
            following = _storage(results[position])
            if following is None:
                raise Irregular("a list that it carries is replaced")
            self._require_alike(start, following, "the values that it carries")
            variables.append(Carried(start, currents[position], following))
        test, (flag,) = self._block(step.condition, inside)
        if builder.size(_tensor(flag)) != 1:
            raise Irregular(LATE)
        condition = Block(test.nodes, [_tensor(flag)])
        body = Block(body.nodes, [variable.next for variable in variables])
        finals = add_loop(builder, node, variables, condition, body)
        return _stored_in(initial, dict(zip(starts, finals, strict=True)))

    def _access(self, node: PlanNode, step: ReadVariable | AssignVariable) -> None:
        builder = self.builder
        if (handle := builder.value(node.inputs[0])) is None:
            raise Irregular("which variable it uses depends on data")
        variable, is_read = variable_of(handle), isinstance(step, ReadVariable)
        index = (node.outputs[0] if is_read else node.inputs[1]) or 0
        held = (self.variables if self.held is None else self.held).get(variable)
        if isinstance(step, ReadVariable):
            known = held.shape if held else builder.tensors[index].shape
            builder.shapes[index] = known if step.declared is None else step.declared
        wanted = Holding(builder.shape(index), builder.dtype(index).numpy)
        if held is None and self.held is not None:
            raise Irregular(f"{variable} has no value yet")
        held = held or wanted
        fits = prod(held.shape) == prod(wanted.shape) if is_read else held.shape == wanted.shape
        if not fits or held.dtype != wanted.dtype or held.dtype.hasobject:
            raise Irregular(f"{variable} is not always numbers of one shape and type")
        self.variables[variable] = held
        builder.append_with_work(node, builder.size(index))


def _storage(value: Followed) -> int | None:
    return value.rows if isinstance(value, DenseList) else _tensor(value)


def _stored_in(values: Sequence[Followed], tensors: dict[int, int]) -> list[Followed]:
    """`values`, with those at some positions held in other tensors."""
    moved = list(values)
    for position, tensor in tensors.items():
        value = values[position]
        moved[position] = replace(value, rows=tensor) if isinstance(value, DenseList) else tensor
    return moved
