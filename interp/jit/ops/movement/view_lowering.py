"""Steps that are written as NumPy views. Running them on stand-ins shows the strides."""

from __future__ import annotations

from typing import Any

import numpy as np

from interp.graph import Array, DType
from interp.graph.memory import address_of
from interp.jit.native.buffers import Address
from interp.jit.ops.movement.strided import Axis, copy_strided
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.movement.base import Placing, Viewing
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.movement.shapes import Bitcast
from interp.plan.nodes import PlanNode

MOVABLE = frozenset(dtype for dtype in DType if dtype.bits)


class StandIns:
    """An array for each of a node's tensors. Nothing touches them, so they get no real memory."""

    def __init__(self, scope: Scope, node: PlanNode) -> None:
        self._scope = scope
        self._arrays: list[tuple[int, Array]] = []
        self.operands: list[Any] = [
            scope.value(index) if index is None or declared.decides_shape else self.add(index)
            for index, declared in zip(node.inputs, node.declarations, strict=True)
        ]

    def add(self, index: int) -> Array:
        array = np.empty(self._scope.shape(index), self._scope.dtype(index).numpy)
        self._arrays.append((index, array))
        return array

    def find(self, view: Array) -> tuple[int | None, int]:
        """The tensor that `view` looks into, if any, and how many bytes in it starts."""
        owner = view if view.base is None else view.base
        for index, array in self._arrays:
            if array is owner:
                return index, address_of(view) - address_of(array)
        assert view.ndim == 0, "only a step's own scalar is not a view of a tensor"
        return None, 0

    def address(self, view: Array) -> Address:
        index, offset = self.find(view)
        return self._scope.table(view) if index is None else self._scope.read(index) + offset


def copy_view(scope: Scope, part: Array, target: Address, seen: Array, source: Address) -> None:
    """`part[...] = seen`, for views that start at `target` and `source`."""
    axes = map(Axis, part.shape, part.strides, np.broadcast_to(seen, part.shape).strides)
    copy_strided(scope, target, source, list(axes), part.itemsize)


@lowering(Reshaping, types=MOVABLE)
def reshape(scope: Scope, node: PlanNode, step: Reshaping | Bitcast) -> None:
    scope.alias(node.outputs[0], scope.read(node.inputs[0]))


@lowering(Bitcast, types=MOVABLE)
def bitcast(scope: Scope, node: PlanNode, step: Bitcast) -> None:
    if {step.source, step.target} & {DType.BFLOAT16, DType.BOOL}:
        raise NotCompiled("bfloat16 and bool are not held as they are stored")
    reshape(scope, node, step)


@lowering(Viewing, types=MOVABLE)
def view(scope: Scope, node: PlanNode, step: Viewing) -> None:
    stand_ins = StandIns(scope, node)
    views = step.views(*stand_ins.operands) if any(map(scope.size, node.outputs)) else []
    for output in node.outputs[len(views) :]:
        scope.write(output)
    for output, seen in zip(node.outputs, views, strict=False):
        if seen.flags.c_contiguous:
            scope.alias(output, stand_ins.address(seen))
        else:
            dense = np.empty(seen.shape, seen.dtype)
            copy_view(scope, dense, scope.write(output), seen, stand_ins.address(seen))


@lowering(Placing, types=MOVABLE)
def place(scope: Scope, node: PlanNode, step: Placing) -> None:
    stand_ins = StandIns(scope, node)
    whole = stand_ins.add(node.outputs[0])
    scope.write(node.outputs[0])
    listed = step.copies(whole, *stand_ins.operands) if whole.size else ()
    copies = [(part, source) for part, source in listed if part.size]
    written_once = sum(part.size for part, _ in copies) == whole.size
    for part, source in copies:
        target, (index, _) = stand_ins.address(part), stand_ins.find(source)
        in_order = part.flags.c_contiguous and source.flags.c_contiguous
        entire = index is not None and scope.size(index) == source.size == part.size
        if not (written_once and in_order and entire and scope.relocate(index, target)):
            copy_view(scope, part, target, source, stand_ins.address(source))
