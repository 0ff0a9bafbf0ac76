"""Resizing. Each item is a row of the output."""

from __future__ import annotations

import numpy as np

from interp.jit.emit import F32, I32, I64, U8, Code, Microkernel, Pointer, Type, Value, Variable
from interp.jit.emit.rows import lanes_for, store_ahead
from interp.jit.scope import Scope, lowering
from interp.kernels.images.resize import WEIGHT_BITS, Blend, ResizeBilinear, ResizeNearest
from interp.plan.nodes import PlanNode

_MARGIN = 64  # Elements after a line in scratch memory, for whole vectors to spill into.


class Nearest(Microkernel):
    """Sizes and offsets are in bytes."""

    lanes: int

    def emit(self, code: Code) -> None:
        input, output = code.pointer("input", U8), code.pointer("output", U8)
        rows, columns = code.pointer("rows", I64), code.pointer("columns", I64)
        height, width, pixel = map(code.integer, ("height", "width", "pixel"))
        line, previous = width * pixel, Variable(code.index(-1))
        for item in code.items():
            source = item // height * code.integer("image") + rows[item % height]
            target = output + item * line
            with code.when(source.equals(previous.value)):
                target.copy_from(target + -line, line)
            with code.when(source.differs(previous.value)):
                for column in code.range(width):
                    neighbour, start = input + source + columns[column], column * pixel
                    for offset in code.range(0, pixel, self.lanes):
                        room = (code.end - item) * line - start - offset
                        store_ahead(
                            target + start + offset, (neighbour + offset).load(self.lanes), room
                        )
            previous.value = source


@lowering(ResizeNearest)
def lower_nearest(scope: Scope, node: PlanNode, step: ResizeNearest) -> None:
    input, output = node.inputs[0], node.outputs[0]
    batch, height, width, channels = scope.shape(input)
    new_height, new_width = scope.shape(output)[1:3]
    pixel = channels * scope.dtype(input).numpy.itemsize
    scope.call(
        Nearest(lanes_for(pixel, U8, scope.target)),
        items=batch * new_height,
        work=2 * scope.nbytes(output),
        input=scope.read(input),
        output=scope.write(output),
        rows=scope.table(step.sources(height, new_height) * width * pixel),
        columns=scope.table(step.sources(width, new_width) * pixel),
        image=height * width * pixel,
        height=new_height,
        width=new_width,
        pixel=pixel,
    )


class Bilinear(Microkernel):
    """Input rows are stretched to the new width into two lines of scratch memory, and blended.

    A row stays in the line that its parity names for as long as output rows need it.
    """

    blend: Blend
    element: Type
    pixel_lanes: int

    @property
    def working(self) -> Type:
        if self.blend not in WEIGHT_BITS:
            return F32
        return I32 if self.element.bits == 8 else I64

    @property
    def planes(self) -> int:
        """Four products round in their own order, so left and right neighbours are kept apart."""
        return 2 if self.blend is Blend.FOUR_PRODUCTS else 1

    def emit(self, code: Code) -> None:
        height, length = code.integer("height"), code.integer("width") * code.integer("channels")
        output, lanes = code.pointer("output", self.element), code.target.lanes
        held, plane = code.local(I64, 2), code.integer("plane")
        held[0] = held[1] = -1

        def line(row: Value) -> Pointer:
            return code.scratch.cast(self.working) + (row & 1) * plane * self.planes

        for item in code.items():
            y, first_row = item % height, item // height * code.integer("input_height")
            neighbours = code.pointer("rows", I64) + 2 * y
            for side in code.range(2):
                row = first_row + neighbours[side]
                with code.when(held[row & 1].differs(row)):
                    self._stretch(code, row, line(row), plane)
                    held[row & 1] = row
            top, bottom = (line(first_row + neighbours[side]) for side in (0, 1))
            weight = code.pointer("row_weights", self.working)[y].splat(lanes)
            for offset in code.range(0, length, lanes):
                if self.blend is Blend.FOUR_PRODUCTS:
                    across = (code.pointer("column_weights", F32) + offset).load(lanes)
                    result = _four_products(top + offset, bottom + offset, plane, weight, across)
                else:
                    ends = ((end + offset).load(lanes) for end in (top, bottom))
                    result = self._rounded(self._between(*ends, weight=weight))
                room = (code.end - item) * length - offset
                store_ahead(output + item * length + offset, result.to(self.element), room)

    def _stretch(self, code: Code, row: Value, line: Pointer, plane: Value) -> None:
        channels, lanes = code.integer("channels"), self.pixel_lanes
        source = code.pointer("input", self.element) + row * code.integer("input_pitch")
        columns = code.pointer("columns", I64)
        weights = code.pointer("column_weights", self.working)
        for x in code.range(code.integer("width")):
            sides = [source + columns[2 * x + side] for side in (0, 1)]
            weight = weights[x].splat(lanes)
            for channel in code.range(0, channels, lanes):
                left, right = ((side + channel).load(lanes).to(self.working) for side in sides)
                place = line + x * channels + channel
                if self.planes == 2:
                    place.store(left)
                    (place + plane).store(right)
                else:
                    place.store(self._between(left, right, weight=weight))

    def _between(self, *ends: Value, weight: Value) -> Value:
        first, second = ends
        if self.working.is_float:
            return second.multiply_add(weight, first * (1.0 - weight))
        return (first << WEIGHT_BITS[self.blend]) + (second - first) * weight

    def _rounded(self, total: Value) -> Value:
        if self.working.is_float:
            return total
        bits = 2 * WEIGHT_BITS[self.blend]
        if self.blend is Blend.Q10:
            total += total >> (total.type.bits - 1)
        return (total + (1 << (bits - 1))) >> bits


def _four_products(
    top: Pointer, bottom: Pointer, plane: Value, down: Value, across: Value
) -> Value:
    first, *others = (
        (line + side).load(down.type.lanes) * y_weight * x_weight
        for side, x_weight in ((down.code.index(0), 1.0 - across), (plane, across))
        for line, y_weight in ((top, 1.0 - down), (bottom, down))
    )
    return (sum(others, first) + 0.5).to(I32)


@lowering(ResizeBilinear)
def lower_bilinear(scope: Scope, node: PlanNode, step: ResizeBilinear) -> None:
    input, output = node.inputs[0], node.outputs[0]
    batch, height, width, channels = scope.shape(input)
    new_height, new_width = scope.shape(output)[1:3]
    rows, columns = step.taps(height, new_height), step.taps(width, new_width)
    kernel = Bilinear(
        step.blend, Type.of(scope.dtype(input)), lanes_for(channels, F32, scope.target)
    )
    working = f"{kernel.working.kind}{kernel.working.size}"
    weights = np.repeat(columns.weight, channels) if kernel.planes == 2 else columns.weight
    plane = -(-new_width * channels // _MARGIN) * _MARGIN + _MARGIN
    scope.call(
        kernel,
        items=batch * new_height if channels else 0,
        work=16 * scope.size(output),
        scratch=2 * kernel.planes * plane * kernel.working.size,
        input=scope.read(input),
        output=scope.write(output),
        rows=scope.table(np.stack([rows.lower, rows.upper], 1)),
        columns=scope.table(np.stack([columns.lower, columns.upper], 1) * channels),
        row_weights=scope.table(rows.weight.astype(working)),
        column_weights=scope.table(weights.astype(working)),
        input_height=height,
        input_pitch=width * channels,
        height=new_height,
        width=new_width,
        channels=channels,
        plane=plane,
    )
