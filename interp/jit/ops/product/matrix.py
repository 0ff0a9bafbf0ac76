"""The matrix product. With tables of offsets it is also every kind of convolution."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from interp.jit.emit import I32, I64, U8, Code, Kernel, Pointer, Value, Variable
from interp.jit.ops.product.epilogues import Destination, Epilogue, IntegerEpilogue
from interp.jit.ops.product.tiles import Tile

_STEPS_WITHIN_INT32 = 128  # For 16-bit activations and 8-bit weights.


@dataclass(frozen=True)
class MatrixProduct(Kernel):
    """An item is one panel of channels for one block of rows of one matrix in a batch.

    A row starts `input_stride` bytes after the last, or at its entry in `input_rows`; likewise
    for the output, in elements. With `runs`, a row is several runs of `steps` at those offsets.
    `batch` has each matrix's offsets into the input, weights, columns (all bytes) and output.
    """

    tile: Tile
    epilogue: Epilogue

    def emit(self, code: Code) -> None:
        tile, panels, block = self.tile, code.integer("panels"), code.integer("block_rows")
        for item in code.items():
            panel, first = item % panels, item // panels * block
            offsets: Sequence[Value | int] = (0, 0, 0, 0)
            if code.has("batch"):
                matrix, first = (
                    first // code.integer("batch_rows"),
                    first % code.integer("batch_rows"),
                )
                offsets = [code.pointer("batch", I64)[4 * matrix + field] for field in range(4)]
            columns = (code.pointer("columns", U8) + offsets[2]).cast(I32)
            place = Panel(
                code.pointer("input", U8) + offsets[0],
                code.pointer("weights", U8) + offsets[1] + panel * code.integer("panel_bytes"),
                columns + panel * (tile.width * self.epilogue.slots(code.target)),
                panel * tile.width + offsets[3],
                code.integer("channels") - panel * tile.width,
            )
            last = (first + block).min(code.integer("rows"))
            whole = last - (last - first) % tile.rows
            for row in code.range(first, whole, tile.rows):
                self._tile(code, place, [row + n for n in range(tile.rows)])
            for row in code.range(whole, last):
                self._tile(code, place, [row])

    def _tile(self, code: Code, panel: Panel, rows: list[Value]) -> None:
        sums = self.sum_rows(
            code, panel, [panel.input + _offset(code, "input", row) for row in rows]
        )
        places = [Destination(row, panel.output + _offset(code, "output", row)) for row in rows]
        self.epilogue.store(code, sums, panel.columns, places, panel.channels)

    def sum_rows(self, code: Code, panel: Panel, inputs: list[Pointer]) -> list[list[Value]]:
        tile, epilogue = self.tile, self.epilogue
        starts = [
            epilogue.slot(panel.columns, vector, 0, tile.lanes).cast(tile.dot.lane).load(tile.lanes)
            for vector in range(tile.vectors)
        ]
        starts += [starts[0].like(0)] * tile.corrects
        wide = isinstance(epilogue, IntegerEpilogue) and epilogue.wide
        sums = [[Variable(start.to(I64) if wide else start) for start in starts] for _ in inputs]
        accumulate = self._accumulate_wide if wide else self._accumulate
        if code.has("runs"):
            run_bytes = code.integer("steps") * (4 * tile.held * tile.lanes)
            for run in code.range(code.integer("run_count")):
                offset = code.pointer("runs", I64)[run]
                moved = [input + offset for input in inputs]
                accumulate(sums, moved, panel.weights + run * run_bytes)
        else:
            accumulate(sums, inputs, panel.weights)
        if tile.corrects:
            return [[total.value - excess.value for total in row] for *row, excess in sums]
        return [[total.value for total in row] for row in sums]

    def _accumulate(
        self, sums: list[list[Variable]], inputs: list[Pointer], weights: Pointer
    ) -> None:
        code = weights.code
        stride = code.integer("weights_step") if code.has("weights_step") else None
        self.tile.accumulate(sums, inputs, weights, code.integer("steps"), stride)

    def _accumulate_wide(
        self, sums: list[list[Variable]], inputs: list[Pointer], weights: Pointer
    ) -> None:
        code, tile = weights.code, self.tile
        zero = code.constant(I32.vector(tile.lanes), 0)
        for start in code.range(0, code.integer("steps"), _STEPS_WITHIN_INT32):
            parts = [[Variable(zero) for _ in row] for row in sums]
            steps = (code.integer("steps") - start).min(_STEPS_WITHIN_INT32)
            skipped = 4 * start
            tile.accumulate(
                parts, [input + skipped for input in inputs], weights + skipped * tile.width, steps
            )
            for row, row_parts in zip(sums, parts, strict=True):
                for total, part in zip(row, row_parts, strict=True):
                    total.value += part.value.to(I64)


@dataclass(frozen=True)
class Panel:
    input: Pointer
    weights: Pointer
    columns: Pointer
    output: Value
    channels: Value  # From the panel's first on.


def _offset(code: Code, side: str, row: Value) -> Value:
    if code.has(f"{side}_rows"):
        return code.pointer(f"{side}_rows", I32)[row].to(I64)
    return row * code.integer(f"{side}_stride")
