"""Depthwise convolution: a few neighbouring pixels and one vector of channels at a time."""

from __future__ import annotations

from functools import cache
from itertools import product
from operator import itemgetter

import numpy as np

from interp.graph import Array
from interp.graph.memory import aligned_copy
from interp.jit.emit import (
    F32,
    I16,
    I32,
    I64,
    U64,
    Code,
    Microkernel,
    Pointer,
    Type,
    Value,
    Variable,
)
from interp.jit.emit.dot import Dot, flip_signs
from interp.jit.ops.product.epilogues import Destination, Epilogue


class Depthwise(Microkernel):
    """Each item is one of the `pieces` of a row of the output.

    The window is cut into strips of `width` taps side by side, and `strips` holds each one's
    (row, column) offset. `stacked` strips are summed in one turn of a loop. Pixels outside the
    image are read from `border`, so the input needs no padded copy.
    """

    dot: Dot
    element: Type
    flips: bool
    epilogue: Epilogue
    lanes: int
    pixels: int
    width: int
    stacked: int
    stride: int
    dilation: int
    multiplier: int  # Output channels for each input channel; it divides `lanes`.
    by_columns: bool  # Sums down each column of a stack, which keeps all its weights in registers.

    @property
    def columns(self) -> list[int]:
        """The input columns that one strip of a tile reads."""
        return sorted(
            {self._column(p, tap) for p in range(self.pixels) for tap in range(self.width)}
        )

    def _column(self, pixel: int, tap: int) -> int:
        return pixel * self.stride + tap * self.dilation

    @property
    def layers(self) -> int:
        """Dot products for each tap of a stack."""
        return -(-self.stacked // self.dot.group)

    def pack(self, strips: Array) -> Array:
        """[channels, strips, width] as [vectors, stacks, width, layers, lanes, group]."""
        (channels, count, width), lanes, group = strips.shape, self.lanes, self.dot.group
        padded = _extended(strips, -channels % lanes, -count % self.stacked, 0)
        stacks = padded.reshape(len(padded), -1, self.stacked, width)
        filled = _extended(stacks, 0, 0, -self.stacked % group, 0)
        split = filled.reshape(len(padded) // lanes, lanes, -1, self.layers, group, width)
        element = f"{self.dot.weight.kind}{self.dot.weight.size}"
        return aligned_copy(split.transpose(0, 2, 5, 3, 1, 4).astype(element))

    def emit(self, code: Code) -> None:
        height, width = code.integer("output_height"), code.integer("output_width")
        channels, stacks = code.integer("channels"), _stacks(code)
        slots, taps = self.epilogue.slots(code.target), self.width * self.layers
        pieces = code.integer("pieces")
        for item in code.items():
            row, piece = item // pieces, item % pieces
            left, right = width * piece // pieces, width * (piece + 1) // pieces
            self._find_inputs(code, row // height, row % height, left * self.stride)
            for start in code.range(left, right, self.pixels):
                first = start.min(right - self.pixels)  # The last tile overlaps its neighbour.
                addresses = code.scratch.cast(I64) + (first - left) * self.stride
                corner = (row * width + first) * channels
                for channel in code.range(0, channels, self.lanes):
                    columns = code.pointer("columns", I32) + channel * slots
                    weights = code.pointer("weights", self.dot.lane) + channel * stacks * taps
                    initial = columns.cast(self.dot.lane).load(self.lanes)
                    sums = [Variable(initial) for _ in range(self.pixels)]
                    for stack in code.range(stacks) if code.has("stacks") else [code.index(0)]:
                        self._accumulate(
                            sums,
                            addresses + stack * self.stacked * code.integer("span"),
                            weights + stack * (taps * self.lanes),
                            channel.to(U64) // self.multiplier,
                        )
                    rows = [
                        Destination(0, corner + channel + n * channels) for n in range(self.pixels)
                    ]
                    totals = [[total.value] for total in sums]
                    self.epilogue.store(code, totals, columns, rows, channels - channel)

    def _find_inputs(self, code: Code, image: Value, row: Value, column: Value) -> None:
        """Fill the scratch memory with the addresses of the `span` pixels under each strip."""
        height, width, span = (code.integer(name) for name in ("height", "width", "span"))
        pixel_bytes, lanes = code.integer("pixel_bytes"), code.target.vector_bytes // 8
        steps = code.constants(I64, range(lanes)) + column
        border = code.integer("border").splat(lanes)
        for strip in code.range(_stacks(code) * self.stacked):
            place = code.pointer("strips", I64) + 2 * strip
            y, x = row * code.integer("row_stride") + place[0], Variable(steps + place[1])
            line = code.integer("input") + (image * height + y) * width * pixel_bytes
            limit = (y.to(U64) < height).select(width, 0).splat(lanes)
            address = Variable(x.value * pixel_bytes + line)
            for done in code.range(0, span, lanes):
                found = (x.value.to(U64) < limit).select(address.value, border)
                (code.scratch.cast(I64) + strip * span + done).store(found)
                x.value += lanes
                address.value += lanes * pixel_bytes

    def _accumulate(
        self, sums: list[Variable], addresses: Pointer, weights: Pointer, channel: Value
    ) -> None:
        lanes, span, group = self.lanes, weights.code.integer("span"), self.dot.group
        vector = cache(
            lambda tap, layer: (weights + (tap * self.layers + layer) * lanes).load(lanes)
        )
        strips = [addresses + strip * span for strip in range(self.stacked)]
        order = product(self.columns, range(self.layers))
        for column, layer in order if self.by_columns else sorted(order, key=itemgetter(1)):
            chosen = strips[layer * group : (layer + 1) * group]
            sources = (Pointer.at(strip[column], self.element) + channel for strip in chosen)
            groups = self._interleave([source.load(lanes) for source in sources])
            for (pixel, total), tap in product(enumerate(sums), range(self.width)):
                if self._column(pixel, tap) == column:
                    added = self.dot.accumulate(total.value, groups, vector(tap, layer))
                    total.value = added.pinned()

    def _interleave(self, rows: list[Value]) -> Value:
        """Each lane gets its channel's element from every row. Zero weights meet the rest."""
        lanes, group = self.lanes, self.dot.group
        # Missing rows are arbitrary, not repeats: LLVM 22 hangs on a shuffle of repeated bytes.
        picks = [
            row * lanes + lane // self.multiplier for lane in range(lanes) for row in range(group)
        ]
        if self.element == F32:
            return rows[0].shuffle(picks)
        if self.dot is Dot.WORDS and self.multiplier == 1:
            if len(rows) == 1:
                return rows[0].to(I32)
            return rows[0].shuffle(picks, rows[1]).opaque().to(I16).reinterpret(I32)
        if self.dot is Dot.WORDS:
            return rows[0].joined(rows[-1]).to(I16).opaque().shuffle(picks).reinterpret(I32)
        first, second, third, fourth = (rows + [rows[0].code.undefined(rows[0].type)] * 3)[:4]
        stack = first.joined(second).joined(third.joined(fourth))
        groups = stack.opaque().shuffle(picks).reinterpret(I32)
        return flip_signs(groups) if self.flips else groups


def _stacks(code: Code) -> Value:
    return code.integer("stacks") if code.has("stacks") else code.index(1)


def _extended(values: Array, *zeros: int) -> Array:
    """With so many zeros after each axis."""
    return np.pad(values, [(0, count) for count in zeros]) if any(zeros) else values
