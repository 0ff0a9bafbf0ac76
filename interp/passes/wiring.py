"""One block of a plan as a fusion sees it: who makes each tensor, and who uses it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NoReturn, TypeVar

from interp.kernels.step import Step
from interp.plan.building import derived_node
from interp.plan.nodes import Cost, PlanNode
from interp.plan.plan import Plan, TensorTable
from interp.plan.structures import Block, Structure

_Step = TypeVar("_Step", bound=Step)


class Fused(Step):
    """A step with no NumPy code of its own: its node's `parts` are its definition."""

    def shape(self, *operands: Any) -> NoReturn:
        raise AssertionError("a fused step has its parts' shapes, and never runs on NumPy")

    run = shape


class Wiring(TensorTable):
    def __init__(self, plan: Plan, block: Block, can_lower: Callable[[PlanNode], bool]) -> None:
        self.tensors, self.shapes, self.known = plan.tensors, plan.shapes, plan.known
        self.can_lower, self._mutable, self._results = can_lower, plan.mutable, set(block.results)
        self._slots: list[PlanNode | None] = list(block.nodes)
        self._positions: dict[PlanNode, int] = {}
        self._producers: dict[int | None, PlanNode] = {}
        self._consumers: dict[int | None, list[PlanNode]] = defaultdict(list)
        self.kinds: set[type[Step]] = set()  # Of every step that the block has had.
        for position, node in enumerate(block.nodes):
            self._insert(position, node)

    def _insert(self, position: int, node: PlanNode) -> None:
        self._slots[position], self._positions[node] = node, position
        self.kinds.add(type(node.step))
        self._producers.update(dict.fromkeys(node.outputs, node))
        for index in node.taken:
            self._consumers[index].append(node)

    def __iter__(self) -> Iterator[PlanNode]:
        """The nodes in order, without those that are fused away meanwhile."""
        return filter(None, self._slots)

    def having(self, kind: type[_Step]) -> Iterator[tuple[PlanNode, _Step]]:
        """Those of them with this kind of step, and that step."""
        return ((node, node.step) for node in self if isinstance(node.step, kind))

    def position(self, node: PlanNode) -> int:
        return self._positions[node]

    def producer(self, index: int | None) -> PlanNode | None:
        """None for a tensor from outside the block."""
        return self._producers.get(index)

    def consumers(self, index: int) -> Sequence[PlanNode]:
        return sorted(self._consumers[index], key=self.position)

    def sole_consumer(self, index: int) -> PlanNode | None:
        """The one node that needs the tensor, if nothing else does."""
        consumers = self._consumers[index]
        return consumers[0] if len(consumers) == 1 and index not in self._results else None

    def is_ready(self, index: int | None, node: PlanNode) -> bool:
        """Whether the tensor has its value before the node runs."""
        producer = self._producers.get(index)
        return producer is None or self._positions[producer] < self._positions[node]

    def is_movable(self, node: PlanNode) -> bool:
        """Whether it gives the same wherever it runs, once it has its operands."""
        return node.can_be_folded and self._mutable.isdisjoint(node.inputs)

    def needed_outside(self, nodes: Collection[PlanNode]) -> list[int]:
        """The outputs that must reach memory when `nodes` are done together."""
        return [
            index
            for node in nodes
            for index in node.outputs
            if index in self._results or any(user not in nodes for user in self._consumers[index])
        ]

    def refine(self, node: PlanNode, step: Step) -> None:
        """Give the node another step that does the same."""
        for index in node.taken:
            self._consumers[index].remove(node)
        self._insert(self._positions.pop(node), replace(node, step=step))

    def fuse(
        self,
        parts: Sequence[PlanNode],
        step: Step,
        inputs: Sequence[int | None] | None = None,
        outputs: Sequence[int] | None = None,
    ) -> PlanNode | None:
        """Put one node in place of these, where the first was or else the last; if that is safe.

        By default it takes all that they take from outside, and gives all that is needed there.
        If the target cannot lower the step, it lowers the parts.
        """
        parts = sorted(parts, key=self.position)
        made = {index for part in parts for index in part.outputs}
        taken = list(dict.fromkeys(i for part in parts for i in part.taken if i not in made))
        needed = self.needed_outside(parts)
        outputs = needed if outputs is None else outputs
        if not (all(map(self.is_movable, parts)) and set(needed) <= set(outputs)):
            return None
        position = self._positions[parts[0]]
        if not all(self.is_ready(index, parts[0]) for index in taken):
            position = self._positions[parts[-1]]
            users = (user for index in needed for user in self._consumers[index])
            if any(user not in parts and self._positions[user] < position for user in users):
                return None
        inputs = [i for i in taken if i is not None] if inputs is None else inputs
        node = derived_node(self, parts[0], step, inputs, outputs)
        costs = [part.cost for part in parts if part.cost]
        sums = sum(cost.multiply_adds for cost in costs), sum(cost.work for cost in costs)
        cost = Cost(tuple(map(self.shape, outputs)), sum(map(self.nbytes, outputs)), 0, *sums)
        for part in parts:
            self._slots[self._positions.pop(part)] = None
            for index in part.taken:
                self._consumers[index].remove(part)
        for index in made:
            del self._producers[index]
        node = replace(node, cost=cost, parts=tuple(parts))
        self._insert(position, node)
        return node


Fusion = Callable[[Wiring], None]


def fuse_blocks(
    plan: Plan, fusions: Sequence[Fusion], can_lower: Callable[[PlanNode], bool]
) -> Plan:
    """Apply the fusions in turn to the plan's nodes, and to every loop and branch among them."""

    def inside(node: PlanNode) -> PlanNode:
        if not isinstance(node.step, Structure):
            return node
        return replace(node, step=replace(node.step, blocks=list(map(fused, node.step.blocks))))

    def fused(block: Block) -> Block:
        wiring = Wiring(plan, Block(list(map(inside, block.nodes)), block.results), can_lower)
        for fusion in fusions:
            fusion(wiring)
        return Block(tuple(wiring), block.results)

    return replace(plan, nodes=tuple(fused(Block(plan.nodes, plan.outputs)).nodes))
