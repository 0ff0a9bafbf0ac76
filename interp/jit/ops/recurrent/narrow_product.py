"""The matrix product inside the time loop: a few rows, whose cost is reading the weights."""

from __future__ import annotations

from interp.frozen import frozen
from interp.jit.emit import F32, I32, U8, Code, Index, Pointer, Type, Value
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
        pairs, whole = (panels + 1) >> 1, count - count % most

        def multiply(pair: Value, first: Value, size: int, stop: Value) -> None:
            paired = self.tile.needs_twin(size)
            for panel in code.range(2 * pair, (2 * pair + 2).min(panels), 1 + paired):
                for row in code.range(first, stop, size):
                    self._multiply(input, output, panel, row, size)

        for position in code.range(pairs):
            pair = (turn & 1).equals(0).select(position, pairs - 1 - position)
            with code.when(whole > 0):
                multiply(pair, code.index(0), most, whole)
            for size in range(1, most):
                with code.when((count - whole).equals(size)):
                    multiply(pair, whole, size, count)

    def _quantized(self, input: Rows, depth: Value, count: Value, spare: Rows) -> Rows:
        """Each row's scale and zero point take the cache line before it."""
        assert self.quantize
        rows = Rows(spare.start + 64, spare.pitch)
        for row in count.code.range(count):
            target = rows.row(row, U8)
            places = {"source": input.row(row, F32), "target": target, "ranges": target + -64}
            count.code.inline(self.quantize, 0, 1, {**places, "depth": depth})
        return rows

    def _multiply(self, input: Rows, output: Rows, panel: Value, first: Value, size: int) -> None:
        code, tile = panel.code, self.tile
        steps, channel = self._argument(code, "steps"), panel * tile.width
        weights, columns = (code.pointer(f"{self.name}_{n}", I32) for n in ("weights", "columns"))
        arguments: dict[str, Index | Pointer] = {
            **{name: self._argument(code, name) for name in self.limits},
            "ranges": input.row(first, U8) + -64,
            "range_step": input.pitch >> 2,
            "output": output.row(first, I32) + channel,
            "steps": steps,
        }
        columns += channel * self.epilogue.slots(code.target)
        places = [Destination(row, (output.pitch >> 2) * row) for row in range(size)]
        inputs = [input.row(first + row, U8) for row in range(size)]
        following = (panel + 1).min(self._argument(code, "panels") - 1)
        own, twin = (weights.cast(U8) + n * steps * tile.step_bytes for n in (panel, following))
        chosen = Panel(own, columns, twin=twin if tile.needs_twin(size) else None)
        with code.given(arguments):
            sums = MatrixProduct(tile, self.epilogue).sum_rows(code, chosen, inputs)
            # The rows are padded to whole pairs of panels.
            self.epilogue.store(code, sums, columns, places, code.index(2 * tile.width))
