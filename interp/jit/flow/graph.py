"""The flat graph as it is being built: one set of tensors, each with a shape or a value."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from interp.graph import Array, DType, Node, Shape, Tensor
from interp.jit.lowering import NotCompiled
from interp.kernels.movement.base import Viewing
from interp.kernels.movement.gathering import Gather
from interp.kernels.movement.reshaping import Reshape
from interp.kernels.registry import Operand
from interp.kernels.step import Step
from interp.runtime.executor import Executor
from interp.runtime.plan import Plan, PlannedNode, placeholder
from interp.runtime.prepared import Cost, PreparedNode

LATE = "its shapes depend on data"
_CALL_WORK = 256


@dataclass(frozen=True, eq=False)
class FlatNode(PreparedNode):
    """A node of the model, or part of one, on the flat graph's tensors."""

    origin: PreparedNode
    written: tuple[int, ...]

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        return self.written

    @classmethod
    def copy(
        cls, node: PreparedNode, inputs: Iterable[int | None], outputs: Iterable[int]
    ) -> FlatNode:
        origin = node.origin if isinstance(node, FlatNode) else node
        described = node.subgraph, node.position, node.setup, node.step, node.declarations
        return cls(*described, tuple(inputs), origin, tuple(outputs))


def bound(limit: float | None) -> int:
    """A limit as a number that fits a register, even if it has been lifted."""
    return int(min(2**62, 2**62 if limit is None else limit))


def work_of(nodes: Iterable[PlannedNode]) -> int:
    return sum(planned.cost.work for planned in nodes if planned.cost)


def work_of_turn(nodes: Sequence[PlannedNode]) -> int:
    """With the cost of the calls themselves, so that the work limit ends even an idle loop."""
    return work_of(nodes) + _CALL_WORK * (len(nodes) + 1)


def needed_nodes(nodes: Sequence[PlannedNode], results: Iterable[int | None]) -> list[PlannedNode]:
    """Without those that have no effect and on which no result depends."""
    needed, kept = set(results), []
    for planned in reversed(nodes):
        if planned.node.has_effects or not needed.isdisjoint(planned.node.outputs):
            needed.update(planned.node.inputs)
            kept.append(planned)
    return kept[::-1]


class FlatGraph:
    """Starts with the tensors of a plan, which keep their indices."""

    def __init__(self, executor: Executor, plan: Plan) -> None:
        self.executor, self.limits = executor, executor.limits
        self.tensors = list(plan.program.tensors)
        self.shapes, self.known = dict(plan.shapes), dict(plan.known)
        self.nodes: list[PlannedNode] = []  # Of the block that is being filled.
        self.producers: dict[int | None, PreparedNode] = {}
        self.has_open_loops = False
        self._known_bytes = 0

    def shape(self, index: int | None) -> Shape:
        assert index is not None
        return self.shapes[index]

    def size(self, index: int | None) -> int:
        return prod(self.shape(index))

    def dtype(self, index: int | None) -> DType:
        assert index is not None
        return self.tensors[index].dtype

    def value(self, index: int | None) -> Array | None:
        return None if index is None else self.known.get(index)

    def declare(self, tensor: Tensor, shape: Shape | None = None) -> int:
        index = len(self.tensors)
        self.tensors.append(tensor)
        if tensor.is_constant:
            self.known[index], self.shapes[index] = tensor.value, tensor.shape
        elif shape is not None:
            self.shapes[index] = shape
        return index

    def like(self, index: int | None, shape: Shape | None = None) -> int:
        """A new tensor of the same type, and by default the same shape, with no value."""
        assert index is not None
        shape = self.shapes[index] if shape is None else shape
        blank = replace(self.tensors[index], shape=shape, data=None, is_variable=False)
        return self.declare(blank, shape)

    def literal(self, value: Array, like: int | None = None) -> int:
        """A tensor whose value is known, but only for these input shapes."""
        if like is None:
            index = self.declare(Tensor("", DType.of(value.dtype), value.shape), value.shape)
        else:
            index = self.like(like, value.shape)
        self.known[index] = value
        return index

    @contextmanager
    def block(self) -> Iterator[list[PlannedNode]]:
        """Nodes that are added meanwhile go into a list of their own."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def has_fixed_shapes(self, node: PreparedNode) -> bool:
        pairs = zip(node.inputs, node.declarations, strict=True)
        return all(i is None or i in self.known or not kind.decides_shape for i, kind in pairs)

    def add(self, node: PreparedNode) -> None:
        """Infer the node's shapes, and compute it now if its operands are known."""
        if not self.has_fixed_shapes(node):
            raise NotCompiled(LATE)
        operands = [None if index is None else self._stand_in(index) for index in node.inputs]
        cost = node.check(self.executor, operands, self.limits, self._known_bytes)
        states = node.step.state_shapes(*operands).items()
        if None in cost.shapes or any(self.size(node.inputs[k]) != prod(s) for k, s in states):
            raise NotCompiled(LATE)
        for index, shape in zip(node.outputs, cost.shapes, strict=True):
            assert shape is not None
            self.shapes[index] = shape
        pairs = zip(node.inputs, node.declarations, strict=True)
        if node.can_be_folded and all(
            i is None or i in self.known or k.shape_only for i, k in pairs
        ):
            self.known.update(zip(node.outputs, node.run(None, operands), strict=True))
            self._known_bytes += cost.output_bytes
        else:
            self.append(PlannedNode(node, cost, ()))

    def _stand_in(self, index: int) -> Array:
        known = self.known.get(index)
        return placeholder(self.shapes[index], self.dtype(index)) if known is None else known

    def append(self, planned: PlannedNode) -> None:
        self.nodes.append(planned)
        self.producers.update(dict.fromkeys(planned.node.outputs, planned.node))

    def append_unchecked(self, node: PreparedNode, work: int) -> None:
        """For a node whose outputs already have their shapes."""
        shapes = tuple(map(self.shape, node.outputs))
        self.append(PlannedNode(node, Cost(shapes, 0, 0, 0, work), ()))

    def derived(
        self, origin: PreparedNode, step: Step, inputs: Sequence[int], outputs: Sequence[int]
    ) -> FlatNode:
        """A node that does part of `origin`'s work, and takes the blame under its name."""
        names = [str(position) for position in range(len(inputs))]
        setup = replace(
            origin.setup,
            node=Node(origin.op, (), ()),
            inputs={name: self.tensors[i] for name, i in zip(names, inputs, strict=True)},
            outputs=tuple(self.tensors[index] for index in outputs),
        )
        declarations = tuple(
            Operand(name, decides_shape=isinstance(step, Viewing) and name != "0") for name in names
        )
        node = PreparedNode(origin.subgraph, origin.position, setup, step, declarations, ())
        return FlatNode.copy(node, inputs, outputs)

    def apply(self, origin: PreparedNode, step: Step, *inputs: int, into: int | None = None) -> int:
        """Add a step whose one output is typed like its first operand."""
        output = self.like(inputs[0]) if into is None else into
        self.add(self.derived(origin, step, inputs, [output]))
        return output

    def reshape(
        self, origin: PreparedNode, index: int, shape: Shape, into: int | None = None
    ) -> int:
        if into is None and self.shapes[index] == shape:
            return index
        return self.apply(origin, Reshape(()), index, self.integers(shape), into=into)

    def gather(self, origin: PreparedNode, rows: int, indices: int, into: int | None = None) -> int:
        return self.apply(origin, Gather(0, 0), rows, indices, into=into)

    def integers(self, values: Sequence[int]) -> int:
        return self.literal(np.array(values, np.int64))
