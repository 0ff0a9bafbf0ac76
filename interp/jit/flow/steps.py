"""The steps that only the flat graph has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

import numpy as np

from interp.graph import Array, Shape
from interp.kernels.movement.base import require_within
from interp.kernels.movement.gathering import Gather
from interp.kernels.step import EffectStep, Step
from interp.runtime.plan import PlannedNode


@dataclass(frozen=True)
class SetRow(Step):
    """A tensor with one entry along its first axis replaced."""

    def shape(self, rows: Array, index: Array, row: Array) -> Shape:
        return rows.shape

    def run(self, rows: Array, index: Array, row: Array) -> Array:
        require_within("the row index", index, len(rows))
        changed = rows.copy()
        changed[index.item()] = row.reshape(rows.shape[1:])
        return changed


class Pick(Gather):
    """Indices below zero count from the end, as STRIDED_SLICE's do."""

    def run(self, params: Array, indices: Array) -> Array:
        from_end = np.maximum(indices.astype(np.int64) + params.shape[self.axis], 0)
        return super().run(params, np.where(indices < 0, from_end, indices))


class Block(NamedTuple):
    nodes: Sequence[PlannedNode]
    results: Sequence[int]


def free_tensors(blocks: Iterable[Block], bound: Iterable[int] = ()) -> list[int]:
    """Those that the blocks take from outside."""
    used: list[int | None] = []
    inside = set(bound)
    for nodes, results in blocks:
        used += [*results, *(index for planned in nodes for index in planned.node.inputs)]
        inside.update(index for planned in nodes for index in planned.node.outputs)
    return [index for index in dict.fromkeys(used) if index is not None and index not in inside]


class Structure(EffectStep):
    """Holds blocks of nodes. Its node lists all that they use as its operands."""

    def shape(self, *operands: Any) -> NoReturn:
        raise AssertionError("a structure is planned as it is traced, and only ever runs compiled")

    run = shape


@dataclass(frozen=True, eq=False)
class Loop(Structure):
    """The node's first operands start the `carried` tensors, and the body's results renew them."""

    carried: Sequence[int]
    body: Block


@dataclass(frozen=True, eq=False)
class CountedLoop(Loop):
    turn: int  # An int32 tensor that counts from zero.
    turns: int  # At least one.


@dataclass(frozen=True, eq=False)
class ConditionalLoop(Loop):
    condition: Block


@dataclass(frozen=True, eq=False)
class Branches(Structure):
    """The node's first operand numbers the block to run; out of range, it means the last."""

    blocks: Sequence[Block]
