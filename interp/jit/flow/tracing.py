"""Follows the model's nodes and calls, and adds what each does to the flat graph."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import TypeAlias

from interp.jit.flow import indexing, lists
from interp.jit.flow.graph import LATE, FlatGraph, FlatNode, work_of
from interp.jit.flow.indexing import OpenSlice
from interp.jit.flow.lists import DenseList
from interp.jit.flow.loops import Carried, add_loop
from interp.jit.flow.steps import Block, Branches, free_tensors
from interp.jit.flow.variables import Layout
from interp.jit.lowering import NotCompiled
from interp.kernels.control.control_flow import Call, CallOnce, Switch, While
from interp.kernels.elementwise.conversion import Cast
from interp.kernels.movement.slicing import Slice, StridedSlice
from interp.kernels.stateful.variables import AssignVariable, ReadVariable, Variable, variable_of
from interp.kernels.tensor_lists.operators import ListStep
from interp.runtime.prepared import PreparedNode

# What one of the model's tensors stands for. An int is a tensor of the flat graph.
Traced: TypeAlias = int | DenseList | OpenSlice

_MOST_NODES = 20_000  # In calls: inlining can multiply a small model's nodes without end.


def _tensor(value: Traced) -> int:
    if not isinstance(value, int):
        raise NotCompiled(LATE)
    return value


class Tracer:
    def __init__(self, graph: FlatGraph) -> None:
        self.graph = graph
        self.variables: dict[Variable, Layout] = {}
        self.initializers: list[PreparedNode] = []
        self._constants: dict[tuple[int, int], int] = {}
        self._depth = self._inlined = 0

    def trace(self, node: PreparedNode, operands: Sequence[Traced | None]) -> Sequence[Traced]:
        """What the node's outputs stand for."""
        graph, step = self.graph, node.step
        given = [operand for operand in operands if operand is not None]
        match step:
            case Call():
                return self._call(step.subgraph, given)
            case CallOnce():
                if self._depth or any(planned.node.has_effects for planned in graph.nodes):
                    raise NotCompiled("it does not come first")
                self.initializers.append(node)
                return []
            case While():
                return self._loop(node, step, given)
            case Switch():
                return self._switch(node, step, _tensor(given[0]), given[1:])
            case Cast() if self._changes_nothing(node, given[0]):
                return [self._passed(given[0])]
            case ListStep():
                return [lists.list_operator(graph, node, step, given)]
        if any(isinstance(operand, OpenSlice) for operand in given):
            return [indexing.replace_row(graph, node, given)]
        inputs = [None if operand is None else _tensor(operand) for operand in operands]
        outputs = list(map(graph.declare, node.setup.outputs))
        node = FlatNode.copy(node, inputs, outputs)
        if isinstance(step, ReadVariable | AssignVariable):
            self._access(node, step)
        elif isinstance(step, Slice) and not graph.has_fixed_shapes(node):
            return [indexing.slice_from_data(graph, node)]
        elif isinstance(step, StridedSlice) and not graph.has_fixed_shapes(node):
            return [indexing.strided_slice_from_data(graph, node, step)]
        else:
            graph.add(node)
        return outputs

    def _changes_nothing(self, cast: PreparedNode, operand: Traced) -> bool:
        same = self.graph.dtype(_tensor(operand)) is cast.setup.output.dtype
        return same and not cast.sets_variable

    def _call(self, index: int, arguments: Sequence[Traced]) -> list[Traced]:
        graph, program = self.graph, self.graph.executor.program(index)
        self._inlined += len(program.nodes) + 1
        if self._inlined > _MOST_NODES:
            raise NotCompiled("its subgraphs come to too many nodes")
        if program.state or any(
            node.sets_variable or any(operand.state for operand in node.declarations)
            for node in program.nodes
        ):
            raise NotCompiled(f"subgraph {index} has variable tensors")
        graph.limits.check("subgraph_depth", self._depth + 1, "the depth of subgraph calls")
        values = dict(zip(program.inputs, map(self._passed, arguments), strict=True))

        def find(tensor: int) -> Traced:
            if tensor not in values and (index, tensor) not in self._constants:
                self._constants[index, tensor] = graph.declare(program.tensors[tensor])
            return values[tensor] if tensor in values else self._constants[index, tensor]

        self._depth += 1
        try:
            for node in program.nodes:
                results = self.trace(node, [None if i is None else find(i) for i in node.inputs])
                values.update(zip(node.outputs, results, strict=True))
        except NotCompiled as refusal:
            if not refusal.args[0].startswith("subgraph"):
                refusal.args = (f"subgraph {index}, node {node.position} ({node.op}): {refusal}",)
            raise
        finally:
            self._depth -= 1
        return [self._passed(find(output)) for output in program.outputs]

    def _passed(self, value: Traced) -> Traced:
        """A constant is only a known value on the other side, where steps did not count on it."""
        if isinstance(value, int) and self.graph.tensors[value].is_constant:
            return self.graph.literal(self.graph.known[value], value)
        return value

    def _block(self, index: int, arguments: Sequence[Traced]) -> tuple[Block, list[Traced]]:
        with self.graph.block() as nodes:
            results = self._call(index, arguments)
        return Block(nodes, ()), results

    def _require_alike(self, first: int, second: int, what: str) -> None:
        graph = self.graph
        if graph.dtype(first).numpy.kind == "O":
            raise NotCompiled(f"{what} include {graph.dtype(first)}")
        if (graph.shape(first), graph.dtype(first)) != (graph.shape(second), graph.dtype(second)):
            raise NotCompiled(f"{what} do not always have the same shapes")

    def _switch(
        self, node: PreparedNode, step: Switch, selector: int, arguments: Sequence[Traced]
    ) -> Sequence[Traced]:
        graph = self.graph
        if graph.size(selector) != 1:
            raise NotCompiled(LATE)
        if (known := graph.value(selector)) is not None:
            return self._call(step.chosen(known), arguments)
        traced = [self._block(branch, arguments) for branch in step.branches]
        blocks = [Block(block.nodes, list(map(_tensor, results))) for block, results in traced]
        outputs = list(map(graph.like, blocks[0].results))
        for block in blocks:
            for output, result in zip(outputs, block.results, strict=True):
                self._require_alike(output, result, "its results")
        inputs = [selector, *free_tensors(blocks)]
        work = max(work_of(block.nodes) for block in blocks)
        graph.append_unchecked(graph.derived(node, Branches(blocks), inputs, outputs), work)
        return outputs

    def _loop(self, node: PreparedNode, step: While, initial: list[Traced]) -> Sequence[Traced]:
        graph = self.graph
        starts = {
            position: start
            for position, value in enumerate(initial)
            if not step.invariant[position] and (start := _storage(value)) is not None
        }
        currents = {position: graph.like(start) for position, start in starts.items()}
        inside = _stored_in(initial, currents)
        body, results = self._block(step.body, inside)
        # The first item that a list is given shows what tensor it needs from the start.
        filled = {
            position: lists.zero_rows(graph, value.length, graph.shape(rows)[1:], graph.dtype(rows))
            for position, (value, result) in enumerate(zip(initial, results, strict=True))
            if isinstance(value, DenseList) and value.rows is None
            if isinstance(result, DenseList) and (rows := result.rows) is not None
        }
        if filled:
            return self._loop(node, step, _stored_in(initial, filled))
        pairs = zip(step.invariant, _stored_in(results, currents), inside, strict=True)
        if not all(is_invariant or after == before for is_invariant, after, before in pairs):
            raise NotCompiled("a list that it carries changes its length")
        variables = []
        for position, start in starts.items():
            following = _storage(results[position])
            if following is None:
                raise NotCompiled("a list that it carries is replaced")
            self._require_alike(start, following, "the values that it carries")
            variables.append(Carried(start, currents[position], following))
        test, (flag,) = self._block(step.condition, inside)
        if graph.size(_tensor(flag)) != 1:
            raise NotCompiled(LATE)
        condition = Block(test.nodes, [_tensor(flag)])
        body = Block(body.nodes, [variable.next for variable in variables])
        finals = add_loop(graph, node, variables, condition, body)
        return list(map(self._passed, _stored_in(initial, dict(zip(starts, finals, strict=True)))))

    def _access(self, node: PreparedNode, step: ReadVariable | AssignVariable) -> None:
        graph = self.graph
        if (handle := graph.value(node.inputs[0])) is None:
            raise NotCompiled("which variable it uses depends on data")
        variable = variable_of(handle)
        if isinstance(step, ReadVariable):
            (index,) = node.outputs
            held = self.variables.get(variable) or self._expected(variable)
            held = held or Layout(step.declared or (), step.dtype.numpy)
            graph.shapes[index] = held.shape if step.declared is None else step.declared
            fits = graph.size(index) == prod(held.shape) and step.dtype.numpy == held.dtype
        else:
            index = _tensor(node.inputs[1] or 0)
            layout = Layout(graph.shape(index), graph.dtype(index).numpy)
            held = self.variables.get(variable, layout)
            fits = held == layout
        if not fits or held.dtype.kind == "O":
            raise NotCompiled(f"{variable} is not always numbers of one shape and type")
        graph.executor.check_memory(prod(filter(None, held.shape)) * held.dtype.itemsize, "it")
        self.variables[variable] = held
        graph.append_unchecked(node, graph.size(index))

    def _expected(self, variable: Variable) -> Layout | None:
        """What the variable holds now, or will once it is initialised."""
        executor = self.graph.executor
        if (held := executor.resources.get(variable)) is not None:
            return Layout(held.shape, held.dtype)
        for initializer in self.initializers:
            plan = executor.plan(initializer.setup.node.called_subgraphs[0], [])
            for node in (planned.node for planned in plan.nodes):
                if isinstance(node.step, AssignVariable):
                    handle, value = (index or 0 for index in node.inputs)
                    known = handle in plan.known and value in plan.shapes
                    if known and variable_of(plan.known[handle]) == variable:
                        return Layout(plan.shapes[value], plan.program.tensors[value].dtype.numpy)
        return None


def _storage(value: Traced) -> int | None:
    return value.rows if isinstance(value, DenseList) else _tensor(value)


def _stored_in(values: Sequence[Traced], tensors: dict[int, int]) -> list[Traced]:
    """`values`, with those at some positions held in other tensors."""
    moved = list(values)
    for position, tensor in tensors.items():
        value = values[position]
        moved[position] = replace(value, rows=tensor) if isinstance(value, DenseList) else tensor
    return moved
