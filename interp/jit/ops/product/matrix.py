"""The matrix product. With tables of offsets it is also every kind of convolution."""

from __future__ import annotations

from collections.abc import Sequence

from interp.frozen import frozen
from interp.jit.emit import (
    I16,
    I32,
    I64,
    U8,
    Code,
    Index,
    Microkernel,
    Pointer,
    Type,
    Value,
    Variable,
)
from interp.jit.emit.rows import Prefetcher
from interp.jit.ops.product.epilogues import Destination, Epilogue, IntegerEpilogue
from interp.jit.ops.product.staging import convert
from interp.jit.ops.product.tiles import Tile

_STEPS_WITHIN_INT32 = 128  # For 16-bit activations and 8-bit weights.


@frozen
class MatrixProduct(Microkernel):
    """An item is a `group` of panels of channels for one block of rows of one matrix in a batch.

    A row starts `input_stride` bytes after the last, or at its entry in `input_rows`; likewise
    for the output, in elements. With `places`, a row's `steps` are at those offsets in bytes.
    `batch` has each matrix's offsets into the input, weights, columns (all bytes) and output.
    """

    tile: Tile
    epilogue: Epilogue
    narrow: Type | None = (
        None  # Of the input, if each item first widens its rows in scratch memory.
    )

    def emit(self, code: Code) -> None:
        panels, group, block = map(code.integer, ("panels", "group", "block_rows"))
        groups = (panels + group - 1) // group
        for item in code.items():
            panel, first = item % groups * group, item // groups * block
            offsets: Sequence[Index] = (0, 0, 0, 0)
            if code.has("batch"):
                matrix, first = (
                    first // code.integer("batch_rows"),
                    first % code.integer("batch_rows"),
                )
                offsets = [code.pointer("batch", I64)[4 * matrix + field] for field in range(4)]
            weights = code.pointer("weights", U8) + offsets[1]
            following = (panel + group < panels).select(panel + group, 0)
            ahead = weights + following * code.integer("panel_bytes")
            input = code.pointer("input", U8) + offsets[0]
            last = (first + block).min(code.integer("rows"))
            if self.narrow:
                depth = code.integer("input_stride") >> 1
                source = input.cast(self.narrow) + first * depth
                convert(code.scratch.cast(I16), source, (last - first) * depth)
                input = code.scratch + first * depth * -2
            matrices = ItemOperands(
                input,
                weights,
                (code.pointer("columns", U8) + offsets[2]).cast(I32),
                offsets[3],
                (panel, (panel + group).min(panels)),
                Prefetcher(ahead, code.integer("ahead_step")),
            )
            self.multiply_block(code, matrices, first, last)

    def multiply_block(self, code: Code, matrices: ItemOperands, first: Value, last: Value) -> None:
        """Tall tiles and then a few shorter ones, so that hardly a row of any tile is idle."""
        count, tall = last - first, self.tile.rows
        short = tall - max(tall // 3, 1)

        with code.when(count.equals(1)):
            self._across(code, matrices, [first])
        with code.when(count > 1):
            given_up = (short - count % tall % short) % short // (tall - short)
            middle = first + (count // tall - given_up).max(0) * tall
            for row in code.range(first, middle, tall):
                self._across(code, matrices, [row + n for n in range(tall)])
            for row in code.range(middle, last, short):  # A row beyond the block repeats the last.
                self._across(code, matrices, [(row + n).min(last - 1) for n in range(short)])

    def _across(self, code: Code, matrices: ItemOperands, rows: list[Value]) -> None:
        inputs = [matrices.input + _offset(code, "input", row) for row in rows]
        (start, stop), size = matrices.panels, code.integer("panel_bytes")

        def multiply(number: Value, count: Value, twin: Value | None = None) -> None:
            channel = number * self.tile.width
            panel = Panel(
                matrices.weights + number * size,
                matrices.columns + channel * self.epilogue.slots(code.target),
                matrices.ahead if len(rows) > 1 else None,  # One row has no time to spare for it.
                None if twin is None else matrices.weights + twin * size,
            )
            sums = self.sum_rows(code, panel, inputs)
            first = matrices.output + channel
            places = [Destination(row, _offset(code, "output", row) + first) for row in rows]
            self.epilogue.store(code, sums, panel.columns, places, count)

        if stop is None:
            multiply(start, code.index(self.tile.width))
            return
        paired = len(rows) == 1 and self.tile.needs_twin(1)
        channels = code.integer("channels").min(stop * self.tile.width)
        for number in code.range(start, stop, 1 + paired):
            twin = (number + 1).min(stop - 1) if paired else None
            multiply(number, channels - number * self.tile.width, twin)

    def sum_rows(self, code: Code, panel: Panel, inputs: list[Pointer]) -> list[list[Value]]:
        tile, epilogue = self.tile, self.epilogue
        starts = [
            epilogue.slot(panel.columns, vector, 0, tile.lanes).cast(tile.dot.lane).load(tile.lanes)
            for vector in range(tile.vectors * (2 if panel.twin else 1))
        ]
        starts += [starts[0].like(0)] * tile.corrects
        wide = isinstance(epilogue, IntegerEpilogue) and epilogue.wide
        sums = [[Variable(start.to(I64) if wide else start) for start in starts] for _ in inputs]
        accumulate = self._accumulate_wide if wide else self._accumulate
        accumulate(sums, inputs, panel)
        if tile.corrects:
            return [[total.value - excess.value for total in row] for *row, excess in sums]
        return [[total.value for total in row] for row in sums]

    def _accumulate(self, sums: list[list[Variable]], inputs: list[Pointer], panel: Panel) -> None:
        code = panel.weights.code
        stride = code.integer("weights_step") if code.has("weights_step") else None
        self.tile.accumulate(
            sums,
            inputs,
            panel.weights,
            code.integer("steps"),
            stride,
            panel.ahead,
            panel.twin,
            _places(code),
        )

    def _accumulate_wide(
        self, sums: list[list[Variable]], inputs: list[Pointer], panel: Panel
    ) -> None:
        code, tile, weights = panel.weights.code, self.tile, panel.weights
        zero = code.constant(I32.vector(tile.lanes), 0)
        for start in code.range(0, code.integer("steps"), _STEPS_WITHIN_INT32):
            parts = [[Variable(zero) for _ in row] for row in sums]
            steps = (code.integer("steps") - start).min(_STEPS_WITHIN_INT32)
            places = _places(code)
            tile.accumulate(
                parts,
                inputs if places else [input + 4 * start for input in inputs],
                weights + start * tile.step_bytes,
                steps,
                places=places and places + start,
            )
            for row, row_parts in zip(sums, parts, strict=True):
                for total, part in zip(row, row_parts, strict=True):
                    total.value += part.value.to(I64)


@frozen
class Panel:
    weights: Pointer
    columns: Pointer
    ahead: Prefetcher | None = None
    twin: Pointer | None = None  # The next panel's weights, or at the end these again.


@frozen
class ItemOperands:
    """What one item works on."""

    input: Pointer
    weights: Pointer
    columns: Pointer
    output: Index
    panels: tuple[Value, Value | None]  # The start and stop; or one panel, which is stored whole.
    ahead: Prefetcher  # Of the next item's weights.


def _places(code: Code) -> Pointer | None:
    return code.pointer("places", I32) if code.has("places") else None


def _offset(code: Code, side: str, row: Value) -> Value:
    if code.has(f"{side}_rows"):
        return code.pointer(f"{side}_rows", I32)[row].to(I64)
    return row * code.integer(f"{side}_stride")
