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
from interp.jit.ops.product.zeros import SPARE_ENTRIES, list_steps

_STEPS_WITHIN_INT32 = 128  # For 16-bit activations and 8-bit weights.


class MatrixProduct(Microkernel):
    """An item is a `reach` of panels of channels for one block of rows of one matrix in a batch.

    The `rows` are so many `units` of `unit` rows, which are dealt evenly to the `blocks`.
    All an item's rows meet one `group` of its panels before the next.
    A row starts `input_stride` bytes after the last, or at its entry in `input_rows`; likewise
    for the output, in elements. With `places`, a row's `steps` are at those offsets in bytes.
    `batch` has each matrix's offsets into the input, weights, columns (all bytes) and output.
    An item skips zeros if fewer than `most_listed` steps are left of a tile in its middle.
    """

    tile: Tile
    epilogue: Epilogue
    narrow: Type | None = None  # Each item widens such rows in scratch, less any `input_zero`.

    def emit(self, code: Code) -> None:
        panels, reach, group, blocks = map(code.integer, ("panels", "reach", "group", "blocks"))
        parts = (panels + reach - 1) // reach
        for item in code.items():
            start, block = item % parts * reach, item // parts
            offsets: Sequence[Index] = (0, 0, 0, 0)
            if code.has("batch"):
                matrix, block = block // blocks, block % blocks
                offsets = [code.pointer("batch", I64)[4 * matrix + field] for field in range(4)]
            first, last = (
                (edge * code.integer("units") // blocks * code.integer("unit")).min(
                    code.integer("rows")
                )
                for edge in (block, block + 1)
            )
            weights = code.pointer("weights", U8) + offsets[1]
            input, spare = code.pointer("input", U8) + offsets[0], code.scratch.cast(I32)
            if self.narrow:
                input = _widened(input.cast(self.narrow), first, last)
                spare += (last - first) * code.integer("steps")
            skips = self._probe(input, first, last, spare) if code.has("most_listed") else None
            stop = (start + reach).min(panels)
            for panel in code.range(start, stop, group):
                following = (panel + group < panels).select(panel + group, 0)
                ahead = weights + following * code.integer("panel_bytes")
                matrices = ItemOperands(
                    input,
                    weights,
                    (code.pointer("columns", U8) + offsets[2]).cast(I32),
                    offsets[3],
                    (panel, (panel + group).min(stop)),
                    Prefetcher(ahead, code.integer("ahead_step")),
                    None if skips is None else _Lists(spare, first, skips, panel.equals(start)),
                )
                self.multiply_block(code, matrices, first, last)

    def _probe(self, input: Pointer, first: Value, last: Value, spare: Pointer) -> Value:
        code, most = input.code, input.code.integer("most_listed")
        count, middle = Variable(most), (first + last - self.tile.rows).max(2 * first) >> 1
        with code.when(most > 0):
            rows = ((middle + n).min(last - 1) for n in range(self.tile.rows))
            count.value = list_steps([input + _offset(code, "input", row) for row in rows], spare)
        return count.value < most

    def multiply_block(self, code: Code, matrices: ItemOperands, first: Value, last: Value) -> None:
        with code.when((last - first).equals(1)):
            self._across(code, matrices, [first])
        with code.when(last - first > 1):
            for rows in self.tile.cover(first, last):
                self._across(code, matrices, rows)

    def _across(self, code: Code, matrices: ItemOperands, rows: list[Value]) -> None:
        inputs = [matrices.input + _offset(code, "input", row) for row in rows]
        (start, stop), size = matrices.panels, code.integer("panel_bytes")
        listed = matrices.lists.of(rows[0], inputs) if matrices.lists and len(rows) > 1 else None

        def multiply(number: Value, count: Value, twin: Value | None = None) -> None:
            channel = number * self.tile.width
            panel = Panel(
                matrices.weights + number * size,
                matrices.columns + channel * self.epilogue.slots(code.target),
                matrices.ahead if len(rows) > 1 else None,  # One row has no time to spare for it.
                None if twin is None else matrices.weights + twin * size,
                listed,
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

        def every_step() -> None:
            steps, places = code.integer("steps"), _places(code)
            self.tile.accumulate(
                sums, inputs, panel.weights, steps, stride, panel.ahead, panel.twin, places
            )

        if panel.listed is None:
            every_step()
            return
        skips, steps = panel.listed
        with code.when(skips):
            self.tile.accumulate_listed(sums, inputs, panel.weights, steps)
        with code.when(~skips):
            every_step()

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
    listed: tuple[Value, Pointer] | None = None  # Whether to take only some steps, and which.


@frozen
class _Lists:
    """An item's lists of the steps that matter, one for each tile."""

    memory: Pointer
    first: Value  # Row.
    are_used: Value
    are_missing: Value

    def of(self, row: Value, inputs: Sequence[Pointer]) -> tuple[Value, Pointer]:
        code = row.code
        place = self.memory + ((row - self.first) >> 1) * (code.integer("steps") + SPARE_ENTRIES)
        with code.when(self.are_used & self.are_missing):
            list_steps(inputs, place)
        return self.are_used, place


@frozen
class ItemOperands:
    """What one item works on."""

    input: Pointer
    weights: Pointer
    columns: Pointer
    output: Index
    panels: tuple[Value, Value | None]  # The start and stop; or one panel, which is stored whole.
    ahead: Prefetcher  # Of the next group's weights.
    lists: _Lists | None = None


def _widened(input: Pointer, first: Value, last: Value) -> Pointer:
    """Copy these rows to the scratch memory as words, and give where row 0 would then be."""
    code = input.code
    depth, words = code.integer("input_stride") >> 1, code.scratch.cast(I16)
    zero = code.integer("input_zero", I16) if code.has("input_zero") else None
    convert(words, input + first * depth, (last - first) * depth, zero)
    return (words + first * -depth).cast(U8)


def _places(code: Code) -> Pointer | None:
    return code.pointer("places", I32) if code.has("places") else None


def _offset(code: Code, side: str, row: Value) -> Value:
    if code.has(f"{side}_rows"):
        return code.pointer(f"{side}_rows", I32)[row].to(I64)
    return row * code.integer(f"{side}_stride")
