"""The one place where shapes are inferred, values folded and costs counted."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod

import numpy as np

from interp.errors import InterpError
from interp.graph import Array, Constant, DType, Node, Shape, Tensor, storage
from interp.kernels.movement.gathering import Gather
from interp.kernels.movement.reshaping import Reshape
from interp.kernels.registry import Operand
from interp.kernels.step import Step
from interp.plan.budget import Budget
from interp.plan.nodes import Cost, PlanNode, placeholder
from interp.plan.plan import Plan, TensorTable
from interp.plan.structures import Store

_WEIGHTS = 4096  # Elements from which a constant is not decoded until a backend reads it.


def build_plan(
    budget: Budget, base: Plan, nodes: Sequence[PlanNode], given: Mapping[int, Shape]
) -> Plan:
    """Plan some of `base`'s nodes, from the shapes of the tensors that are live before them."""
    # State takes its shape from the node that updates it, since it follows the batch size.
    layers = (node for node in nodes if not isinstance(node.step, Store))
    updated = {index for node in layers for index in node.updated if index in base.state}
    shapes = {**{i: base.tensors[i].shape for i in base.state}, **base.shapes, **given}
    shapes = {index: shape for index, shape in shapes.items() if index not in updated}
    start = replace(base, inputs=tuple(i for i in given if i not in base.state), sequences={})
    while True:
        builder = PlanBuilder(budget, replace(start, shapes=shapes))
        size = sum(map(builder.nbytes, builder.base.inputs))
        budget.check_memory(size, "the size of the inputs")
        with np.errstate(all="ignore"):
            for node in nodes:
                builder.add(node)
        waiting = {index for node in builder.nodes if not node.cost for index in node.inputs}
        found = {i: builder.shapes[i] for i in updated - shapes.keys() if i in builder.shapes}
        if waiting.isdisjoint(found):
            return _within_limits(builder.finish(), budget)
        shapes |= found  # A node read it before its shape was known.


def _within_limits(plan: Plan, budget: Budget) -> Plan:
    first, *loads = plan.loads()
    budget.check_memory(first, "the size of the inputs and state")
    for node, held in zip(plan.nodes, loads, strict=True):
        try:
            scratch = node.cost.scratch_bytes if node.cost else 0
            budget.check_memory(held + scratch, "the memory that it needs")
        except InterpError as error:
            node.explain(error)
            raise
    budget.limits.check("work", plan.work, f"the work in subgraph {plan.subgraph}")
    return plan


def derived_node(
    table: TensorTable,
    origin: PlanNode,
    step: Step,
    inputs: Sequence[int | None],
    outputs: Sequence[int],
) -> PlanNode:
    """A node that does some of `origin`'s work, and takes the blame in its place."""
    tensors = {str(n): None if i is None else table.tensor(i) for n, i in enumerate(inputs)}
    setup = replace(
        origin.setup,
        node=Node(origin.op, (), ()),
        inputs=tensors,
        outputs=tuple(map(table.tensor, outputs)),
    )
    # Its step may look at whichever small operands are known.
    declarations = tuple(
        Operand(name, decides_shape=n > 0 and table.is_known(i) and table.size(i) < _WEIGHTS)
        for n, (name, i) in enumerate(zip(tensors, inputs, strict=True))
    )
    return PlanNode(setup, step, declarations, tuple(inputs), tuple(outputs))


class PlanBuilder(TensorTable):
    """Starts with the tensors of a plan, which keep their indices, and with no nodes."""

    tensors: list[Tensor]
    shapes: dict[int, Shape]
    known: dict[int, Array]

    def __init__(self, budget: Budget, base: Plan) -> None:
        self.budget, self.limits, self.base = budget, budget.limits, base
        self.tensors, self.shapes = list(base.tensors), dict(base.shapes)
        self.known, self.sequences = dict(base.known), dict(base.sequences)
        self.nodes: list[PlanNode] = []  # Of the block that is being filled.
        self.producers: dict[int | None, PlanNode] = {}
        self.folded_bytes = 0

    def finish(self) -> Plan:
        return replace(
            self.base,
            tensors=tuple(self.tensors),
            nodes=tuple(self.nodes),
            shapes=self.shapes,
            known=self.known,
            sequences=self.sequences,
            folded_bytes=self.folded_bytes,
        )

    def assume_declared_shape(self, index: int) -> Shape:
        """For reports, where the true one cannot be inferred."""
        return self.shapes.setdefault(index, self.tensors[index].shape)

    def is_late(self, node: PlanNode) -> bool:
        """Whether something that decides its outputs' shapes is not known yet."""
        return not all(
            index is None
            or self.is_known(index)
            or (index in self.shapes and not operand.decides_shape)
            or (operand.state and index in self.base.state)
            for index, operand in zip(node.inputs, node.declarations, strict=True)
        )

    def add(self, node: PlanNode) -> bool:
        """Infer the node's shapes, and compute it now if it can be. True if it has shapes."""
        if self.is_late(node):
            self.append(node.on(node.inputs, node.outputs))
            return False
        if node.can_be_folded and all(
            index is None or operand.shape_only or self.is_known(index)
            for index, operand in zip(node.inputs, node.declarations, strict=True)
        ):
            self.folded_bytes += self.fold(node)
            return True
        operands = self._stand_ins(node)
        cost = node.check(self.budget, operands, self.folded_bytes)
        for position, shape in node.step.state_shapes(*operands).items():
            if (index := node.inputs[position]) is not None and index in self.base.state:
                # Only the element count matters, so a state that fits keeps the file's shape.
                declared = self.tensors[index].shape
                self.shapes.setdefault(index, declared if prod(declared) == prod(shape) else shape)
                self.sequences[index] = node.step.takes_sequence(*operands)
        for index, output_shape in zip(node.outputs, cost.shapes, strict=True):
            if output_shape is not None:
                self.shapes[index] = output_shape
        self.append(node.on(node.inputs, node.outputs, cost))
        return None not in cost.shapes

    def _stand_ins(self, node: PlanNode) -> list[Array | None]:
        return [
            self.value(index)
            if index is None or operand.decides_shape
            else placeholder(self.shapes.get(index, self.tensors[index].shape), self.dtype(index))
            for index, operand in zip(node.inputs, node.declarations, strict=True)
        ]

    def compute(self, node: PlanNode) -> list[Array]:
        stand_ins = self._stand_ins(node)
        self.budget.spend(node.check(self.budget, stand_ins, self.folded_bytes).work)
        self.budget.checkpoint()
        pairs = zip(node.inputs, stand_ins, strict=True)
        return node.run(None, [self.value(i) if self.is_known(i) else other for i, other in pairs])

    def fold(self, node: PlanNode) -> int:
        """Make the outputs constants if the operands are, or else known. Gives their bytes."""
        sources = [self.tensors[index] for index in node.inputs if index is not None]
        lasting = all(tensor.is_constant for tensor in sources)
        if lasting and node.step.decodes and sources[0].size >= _WEIGHTS and sources[0].dtype.bits:
            cost, (output,) = node.check(self.budget, self._stand_ins(node)), node.outputs
            self.tensors[output] = _decoded_later(node, sources[0], self.tensors[output])
            self.shapes[output] = sources[0].shape
            return cost.output_bytes
        for index, value in zip(node.outputs, self.compute(node), strict=True):
            self.shapes[index] = value.shape
            if lasting and not self.tensors[index].is_handle:
                self.tensors[index] = self.tensors[index].holding(value)
            else:
                self.known[index] = value
        return sum(map(self.nbytes, node.outputs))

    def append(self, node: PlanNode) -> None:
        self.nodes.append(node)
        self.producers.update(dict.fromkeys(node.outputs, node))

    def append_with_work(self, node: PlanNode, work: int) -> None:
        """For a node whose outputs already have their shapes."""
        cost = Cost(tuple(map(self.shape, node.outputs)), 0, 0, 0, work)
        self.append(node.on(node.inputs, node.outputs, cost))

    @contextmanager
    def block(self) -> Iterator[list[PlanNode]]:
        """Nodes that are added meanwhile go into a list of their own."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def declare(self, tensor: Tensor, shape: Shape | None = None) -> int:
        self.tensors.append(tensor)
        if tensor.is_constant or shape is not None:
            self.shapes[len(self.tensors) - 1] = tensor.shape if shape is None else shape
        return len(self.tensors) - 1

    def like(self, index: int | None, shape: Shape | None = None) -> int:
        """A new tensor of the same type, and by default the same shape, with no value."""
        shape = self.shape(index) if shape is None else shape
        blank = replace(
            self.tensor(index), shape=shape, data=None, is_variable=False, sparsity=None
        )
        return self.declare(blank, shape)

    def literal(self, value: Array, like: int | None = None) -> int:
        """A tensor whose value is known, but only for these input shapes."""
        if like is None:
            index = self.declare(Tensor("", DType.of(value.dtype), value.shape), value.shape)
        else:
            index = self.like(like, value.shape)
        self.known[index] = value
        return index

    def integers(self, values: Sequence[int]) -> int:
        return self.literal(np.array(values, np.int64))

    def apply(self, origin: PlanNode, step: Step, *inputs: int, into: int | None = None) -> int:
        """Add a step whose one output is typed like its first operand."""
        output = self.like(inputs[0]) if into is None else into
        self.add(derived_node(self, origin, step, inputs, [output]))
        return output

    def reshape(self, origin: PlanNode, index: int, shape: Shape, into: int | None = None) -> int:
        if into is None and self.shapes[index] == shape:
            return index
        return self.apply(origin, Reshape(()), index, self.integers(shape), into=into)

    def gather(self, origin: PlanNode, rows: int, indices: int, into: int | None = None) -> int:
        return self.apply(origin, Gather(0, 0), rows, indices, into=into)


def _decoded_later(node: PlanNode, source: Tensor, output: Tensor) -> Tensor:
    dtype = output.dtype

    def decode() -> Array:
        with np.errstate(all="ignore"):
            return storage.encode(node.run(None, [source.value])[0], dtype)

    size, key = storage.stored_size(dtype, source.size), (type(node.step).__name__, dtype)
    data = source.layout(key, lambda: Constant.computed(size, decode))
    return replace(output, shape=source.shape, data=data, sparsity=None)
