"""The steps that no operator has: loops and branches with blocks, rows, and stores."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from interp.errors import InputError
from interp.graph import Array, Shape
from interp.kernels.movement.base import require_within
from interp.kernels.movement.gathering import Gather
from interp.kernels.step import Context, EffectStep, Step
from interp.plan.nodes import PlanNode

LATE = "its shapes depend on data"
_CALL_WORK = 256


class Irregular(Exception):
    """Says why a node cannot be given fixed shapes."""


class SetRow(Step):
    """A tensor with one entry along its first axis replaced."""

    def shape(self, rows: Array, index: Array, row: Array) -> Shape:
        return rows.shape

    def run(self, rows: Array, index: Array, row: Array) -> Array:
        require_within("the row index", index, len(rows))
        changed = rows.copy()
        changed[index.item()] = row.reshape(rows.shape[1:])
        return changed


class Store(EffectStep):
    """Keeps a node's result in a variable tensor that an earlier node reads on the next invoke."""

    is_of_window: bool

    def shape(self, context: Context, value: Array, state: Array) -> list[Shape]:
        if value.size != state.size:
            raise InputError(f"{value.size} values cannot replace a state of {state.size}")
        return []

    def state_shapes(self, value: Array, state: Array) -> Mapping[int, Shape]:
        return {1: state.shape}

    def takes_sequence(self, value: Array, state: Array) -> bool:
        return self.is_of_window

    def run(self, context: Context, value: Array, state: Array) -> list[Array]:
        state[...] = value.reshape(state.shape)
        return []


class Pick(Gather):
    """Indices below zero count from the end, as STRIDED_SLICE's do."""

    def run(self, params: Array, indices: Array) -> Array:
        from_end = np.maximum(indices.astype(np.int64) + params.shape[self.axis], 0)
        return super().run(params, np.where(indices < 0, from_end, indices))


class Block(NamedTuple):
    nodes: Sequence[PlanNode]
    results: Sequence[int]

    def pruned(self) -> Block:
        """Without the nodes that have no effect and on which no result depends."""
        needed, kept = set[int | None](self.results), []
        for node in reversed(self.nodes):
            if node.has_effects or not needed.isdisjoint(node.outputs):
                needed.update(node.inputs)
                kept.append(node)
        return Block(kept[::-1], self.results)

    @property
    def work(self) -> int:
        """With the cost of the calls themselves, so that the work limit ends even an idle loop."""
        return sum(n.cost.work for n in self.nodes if n.cost) + _CALL_WORK * (len(self.nodes) + 1)


def free_tensors(blocks: Iterable[Block], bound: Iterable[int] = ()) -> list[int]:
    """Those that the blocks take from outside."""
    used: list[int | None] = []
    inside = set(bound)
    for nodes, results in blocks:
        used += [*results, *(index for node in nodes for index in node.inputs)]
        inside.update(index for node in nodes for index in node.outputs)
    return [index for index in dict.fromkeys(used) if index is not None and index not in inside]


def every_node(nodes: Iterable[PlanNode]) -> Iterator[PlanNode]:
    """With those inside loops and branches."""
    for node in nodes:
        yield node
        for block in node.step.blocks if isinstance(node.step, Structure) else ():
            yield from every_node(block.nodes)


class Structure(EffectStep):
    """Holds blocks of nodes. Its node lists all that they use as its operands."""

    blocks: Sequence[Block]

    def shape(self, *operands: Any) -> NoReturn:
        raise AssertionError("a structure gets its shapes as it is made, and never runs on NumPy")

    run = shape


class Branches(Structure):
    """The node's first operand numbers the block to run; out of range, it means the last."""


class Loop(Structure):
    """The node's first operands start the `carried` tensors, and the body's results renew them."""

    carried: Sequence[int]

    @property
    def body(self) -> Block:
        return self.blocks[0]


class ConditionalLoop(Loop):
    @property
    def condition(self) -> Block:
        return self.blocks[1]


class CountedLoop(Loop):
    turns: int  # At least one.
    turn: int  # An int32 tensor that counts from zero.
    counters: Mapping[int, Array]  # Other tensors that the body reads, with each turn's value.
