"""Copies between two strided views of one shape."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from interp.graph import Shape
from interp.jit.emit import U8, Code, Microkernel, Pointer, Target, Type
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.movement.pieces import Run, Splat, Transposition, power_of_two_within
from interp.jit.scope import Scope

_ELEMENT_SIZES = (1, 2, 4, 8)
_FEW = 7  # So many channels or fewer are interleaved by one shuffle.

Piece = Run | Splat | Transposition


class Axis(NamedTuple):
    """Steps are in bytes."""

    length: int
    target_step: int
    source_step: int


class StridedCopy(Microkernel):
    """Loops around a piece. The items are the outermost loop."""

    piece: Piece
    loops: int
    start_type: Type | None = None  # Of coordinates, from data, at which the target starts.
    starts: int = 0

    def emit(self, code: Code) -> None:
        target = code.pointer("target", U8)
        for n in range(self.starts):
            assert self.start_type
            start = code.index(code.pointer("start_values", self.start_type)[n])
            target += start.clamp(0, code.integer(f"last{n}")) * code.integer(f"start_step{n}")
        self._loop(code, 0, target, code.pointer("source", U8))

    def _loop(self, code: Code, level: int, target: Pointer, source: Pointer) -> None:
        if level == self.loops:
            self.piece.emit(target, source)
            return
        for n in code.range(code.integer(f"length{level}")) if level else code.items():
            steps = code.integer(f"target_step{level}"), code.integer(f"source_step{level}")
            self._loop(code, level + 1, target + n * steps[0], source + n * steps[1])


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _merged(axes: Sequence[Axis], itemsize: int) -> tuple[list[Axis], int]:
    """The fewest axes that say the same, in the target's order, and the bytes inside them."""
    merged = [Axis(itemsize, 1, 1)]
    for axis in sorted((a for a in axes if a.length > 1), key=lambda a: abs(a.target_step)):
        inner = merged[-1]
        if axis[1:] == (inner.length * inner.target_step, inner.length * inner.source_step):
            merged[-1] = inner._replace(length=inner.length * axis.length)
        else:
            merged.append(axis)
    return merged[:0:-1], merged[0].length


def _piece(axes: list[Axis], size: int, target: Target) -> tuple[Piece, dict[str, int]]:
    """Choose the piece, and remove the axes that it covers."""
    if axes and size in _ELEMENT_SIZES and axes[-1].target_step == size:
        element, rows, lanes = Type("u", 8 * size), axes[-1], target.vector_bytes // size
        if rows.source_step == 0:
            splat = Splat(element, power_of_two_within(rows.length, lanes))
            return splat, {"size": axes.pop().length * size}
        if columns := next((axis for axis in axes if axis.source_step == size), None):
            axes.remove(rows)
            axes.remove(columns)
            return _transposition(element, rows, columns, lanes), {
                "rows": rows.length,
                "columns": columns.length,
                "row_step": rows.source_step,
                "column_step": columns.target_step,
            }
    return Run.of(size, target), {"size": size}


def _transposition(element: Type, rows: Axis, columns: Axis, lanes: int) -> Transposition:
    height, width = (power_of_two_within(axis.length, min(lanes, 16)) for axis in (rows, columns))
    if columns.length <= _FEW and rows.source_step == columns.length * element.size:
        return Transposition(element, height, columns.length, dense_source=True)
    if rows.length <= _FEW and columns.target_step == rows.length * element.size:
        return Transposition(element, rows.length, width, dense_target=True)
    side = min(height, width, 8)
    return Transposition(element, side, side)


def copy_strided(
    scope: Scope,
    target: Address,
    source: Address,
    axes: Sequence[Axis],
    itemsize: int,
    start_type: Type | None = None,
    starts: int = 0,
    **more: Argument,
) -> None:
    if (total := itemsize * prod(axis.length for axis in axes)) == 0:
        return
    loops, size = _merged(axes, itemsize)
    if not loops and not starts:
        scope.schedule.copy(target, source, size)
        return
    piece, arguments = _piece(loops, size, scope.target)
    loops = loops or [Axis(1, 0, 0)]  # The same kernel then serves with and without a batch.
    for level, axis in enumerate(loops):
        arguments |= {f"{name}{level}": value for name, value in axis._asdict().items()}
    scope.call(
        StridedCopy(piece, len(loops), start_type, starts),
        {**arguments, **more},
        items=loops[0].length,
        work=total + 16 * prod(axis.length for axis in loops),
        target=target,
        source=source,
    )


def oriented(scope: Scope, index: int | None, is_transposed: bool) -> Address:
    """A batch of matrices as it is, or a copy with each of them turned over."""
    if not is_transposed:
        return scope.read(index)
    (*outer, rows, columns), size = scope.shape(index), scope.dtype(index).numpy.itemsize
    copy, whole = Address.temporary(scope.nbytes(index)), size * rows * columns
    axes = (prod(outer), whole, whole), (columns, size * rows, size), (rows, size, size * columns)
    copy_strided(scope, copy, scope.read(index), [Axis(*axis) for axis in axes], size)
    return copy
