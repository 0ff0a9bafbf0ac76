"""A subgraph for one set of input shapes, as immutable data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import field
from functools import cached_property
from math import prod

from interp.frozen import frozen_by_identity
from interp.graph import Array, DType, Shape, Tensor
from interp.plan.nodes import PlanNode


class TensorTable:
    """Answers questions about tensors, by index."""

    tensors: Sequence[Tensor]
    shapes: Mapping[int, Shape]
    known: Mapping[int, Array]

    def tensor(self, index: int | None) -> Tensor:
        assert index is not None
        return self.tensors[index]

    def shape(self, index: int | None) -> Shape:
        assert index is not None
        return self.shapes[index]

    def dtype(self, index: int | None) -> DType:
        return self.tensor(index).dtype

    def size(self, index: int | None) -> int:
        return prod(self.shape(index))

    def nbytes(self, index: int | None) -> int:
        return self.size(index) * self.dtype(index).numpy.itemsize

    def is_known(self, index: int | None) -> bool:
        """Whether its value follows from constants and shapes."""
        return index is not None and (index in self.known or self.tensors[index].is_constant)

    def value(self, index: int | None) -> Array | None:
        """Its value, if that is known. A constant is decoded, so do not ask for weights."""
        if index is None or index in self.known:
            return None if index is None else self.known[index]
        return self.tensors[index].value if self.tensors[index].is_constant else None

    def fixed_value(self, index: int | None) -> Array:
        """A value that is known, in a form that is kept."""
        assert index is not None
        return self.known[index] if index in self.known else self.tensors[index].elements

    def is_object(self, index: int | None) -> bool:
        """Whether it has strings or handles, which only Python can hold."""
        return bool(self.dtype(index).numpy.hasobject)


@frozen_by_identity
class Plan(TensorTable):
    subgraph: int
    tensors: tuple[Tensor, ...]  # With what follows from constants as constants.
    nodes: tuple[PlanNode, ...] = ()
    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()
    state: Mapping[int, Tensor] = field(default_factory=dict)  # Each with its first value.
    shapes: Mapping[int, Shape] = field(default_factory=dict)  # Those that do not depend on data.
    known: Mapping[int, Array] = field(default_factory=dict)  # Values that follow from the shapes.
    # For state that its nodes update: whether they step through time within one invoke.
    sequences: Mapping[int, bool] = field(default_factory=dict)
    folded_bytes: int = 0  # Of the values that were computed for this plan alone.

    @cached_property
    def work(self) -> int:
        return sum(node.cost.work for node in self.nodes if node.cost)

    @cached_property
    def mutable(self) -> frozenset[int]:
        """The tensors that a node updates in place, so that it matters when they are read."""
        return frozenset(index for node in self.nodes for index in node.updated).union(self.state)

    @cached_property
    def keeps_state(self) -> bool:
        return (
            bool(self.state)
            or not self.mutable.isdisjoint(self.inputs)
            or any(node.keeps_state for node in self.nodes)
        )

    @cached_property
    def last_uses(self) -> list[list[int]]:
        """For each node, the computed tensors that nothing needs afterwards."""
        last = {i: n for n, node in enumerate(self.nodes) for i in (*node.inputs, *node.outputs)}
        kept = {*self.inputs, *self.outputs, *self.state}
        uses: list[list[int]] = [[] for _ in self.nodes]
        for index, position in last.items():
            if index is not None and index not in kept and not self.is_known(index):
                uses[position].append(index)
        return uses

    def loads(self) -> Iterator[int]:
        """The bytes of the tensors that are live at the start, and then as each node ends."""
        shapes = self.shapes
        held = sum(self.nbytes(i) for i in {*self.inputs, *self.state} if i in shapes)
        yield (held := held + self.folded_bytes)
        for node, done in zip(self.nodes, self.last_uses, strict=True):
            yield (held := held + (node.cost.output_bytes if node.cost else 0))
            held -= sum(self.nbytes(index) for index in done if index in shapes)

    @cached_property
    def peak_bytes(self) -> int:
        return max(self.loads())

    def with_only(self, node: PlanNode) -> Plan:
        return Plan(self.subgraph, self.tensors, (node,), shapes=self.shapes, known=self.known)

    @cached_property
    def fixed_values(self) -> dict[int, Array]:
        """All those that the nodes read or the plan gives. Only the NumPy backend needs them."""
        used = {*self.outputs, *(index for node in self.nodes for index in node.inputs)}
        return {i: self.fixed_value(i) for i in used if i is not None and self.is_known(i)}
