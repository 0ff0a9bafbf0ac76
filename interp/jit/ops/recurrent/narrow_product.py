"""The matrix product inside the time loop: a few rows, whose cost is reading the weights."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from interp.frozen import frozen
from interp.jit.emit import F32, I32, U8, Code, Index, Pointer, Type, Value, Variable
from interp.jit.native.schedule import Argument
from interp.jit.ops.product.calls import Factor
from interp.jit.ops.product.epilogues import Destination, Epilogue
from interp.jit.ops.product.matrix import MatrixProduct, Panel
from interp.jit.ops.product.staging import QuantizeRows
from interp.jit.ops.product.tiles import Tile


@frozen
class Rows:
    """One region of the scratch memory: a row for each sequence, `pitch` bytes apart."""

    start: Pointer
    pitch: Value

    def row(self, index: Index, element: Type) -> Pointer:
        return (self.start + self.pitch * index).cast(element)


@frozen
class NarrowProduct:
    """Its arguments in the call are those of `arguments`, under its `name`."""

    name: str
    tile: Tile
    last_vectors: int  # Those of the last panel that hold any channels.
    epilogue: Epilogue
    limits: tuple[str, ...]
    element: Type  # Of the rows that it is given.
    quantize: QuantizeRows | None

    def arguments(self, factor: Factor) -> dict[str, Argument]:
        own = {
            "weights": factor.weights,
            "columns": factor.columns,
            "steps": factor.steps,
            "panels": self.tile.panels(factor.channels),
            **factor.arguments,
        }
        return {f"{self.name}_{name}": value for name, value in own.items()}

    def _argument(self, code: Code, name: str) -> Value:
        return code.integer(f"{self.name}_{name}")

    def emit(
        self, input: Rows, depth: Value, output: Rows, count: Value, spare: Rows, turn: Value
    ) -> None:
        """Multiply `count` rows. Odd turns start with the panels that the cache still holds."""
        code = count.code
        if self.quantize:
            input = self._quantized(input, depth, count, spare)
        panels, most = self._argument(code, "panels"), self.tile.rows
        rising = (turn & 1).equals(0)
        # One loop serves panels and rows, since a short loop around a long one is mispredicted.
        next_panel, next_row = Variable(rising.select(0, panels - 1)), Variable(code.index(0))
        for _ in code.range(panels * ((count + most - 1) // most)):
            panel, row = next_panel.value, next_row.value
            stays = (row + most - count) >> 63  # All ones while the panel has more rows to meet.
            next_row.value = (row + most) & stays
            next_panel.value = panel + (rising.select(code.index(1), -1) & ~stays)
            height = (count - row).min(most)
            for size in range(most, 0, -1):
                multiply = partial(self._multiply, input, output, panel, row, size)
                with code.when(height.equals(size)):
                    if self.tile.needs_twin(size):
                        with code.when((panel & 1).equals(0)):
                            multiply(self.tile)
                    elif size == most and self.last_vectors < self.tile.vectors:
                        last = partial(multiply, replace(self.tile, vectors=self.last_vectors))
                        code.rarely(panel.equals(panels - 1), last, partial(multiply, self.tile))
                    else:
                        multiply(self.tile)

    def _quantized(self, input: Rows, depth: Value, count: Value, spare: Rows) -> Rows:
        """Each row's scale and zero point take the cache line before it."""
        assert self.quantize
        rows = Rows(spare.start + 64, spare.pitch)
        for row in count.code.range(count):
            target = rows.row(row, U8)
            places = {"source": input.row(row, F32), "target": target, "ranges": target + -64}
            count.code.inline(self.quantize, 0, 1, {**places, "depth": depth})
        return rows

    def _multiply(
        self, input: Rows, output: Rows, panel: Value, first: Value, size: int, used: Tile
    ) -> None:
        """`size` rows from the `first`, times those vectors of the panel that `used` has."""
        code, tile = panel.code, self.tile
        steps, channel = self._argument(code, "steps"), panel * tile.width
        weights, columns = (code.pointer(f"{self.name}_{n}", I32) for n in ("weights", "columns"))
        arguments: dict[str, Index | Pointer] = {
            **{name: self._argument(code, name) for name in self.limits},
            "ranges": input.row(first, U8) + -64,
            "range_step": input.pitch >> 2,
            "output": output.row(first, I32) + channel,
            "steps": steps,
            "weights_step": tile.held * tile.lanes,
        }
        columns += channel * self.epilogue.slots(code.target)
        places = [Destination(row, (output.pitch >> 2) * row) for row in range(size)]
        inputs = [input.row(first + row, U8) for row in range(size)]
        following = (panel + 1).min(self._argument(code, "panels") - 1)
        own, twin = (weights.cast(U8) + n * steps * tile.step_bytes for n in (panel, following))
        chosen = Panel(own, columns, twin=twin if tile.needs_twin(size) else None)
        with code.given(arguments):
            sums = MatrixProduct(used, self.epilogue).sum_rows(code, chosen, inputs)
            # The rows are padded to whole pairs of panels.
            self.epilogue.store(code, sums, columns, places, code.index(2 * tile.width))
