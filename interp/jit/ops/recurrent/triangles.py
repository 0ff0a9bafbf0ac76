"""The recurrent product of one sequence, reading each weight once for every two steps.

That product is bound by reading weights. So the units go in blocks, and each block's gates are
finished before the next is begun. The weights from the finished blocks, which make a triangle of
the matrix, can then meet this step's state as well as the last one's. The next step goes through
the blocks in the other direction, and needs only the other triangle.

A sum is always (one triangle + the other) + the block's own part, so the direction is not seen in
its rounding.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import lcm

import numpy as np

from interp.frozen import frozen
from interp.graph import Array
from interp.graph.memory import aligned_copy
from interp.jit.emit import F32, U8, Index, Pointer, Target, Value, Variable
from interp.jit.emit.dot import Dot
from interp.jit.emit.rows import LINE_BYTES, Prefetcher
from interp.jit.ops.product.tiles import UNROLLED, Tile

_AHEAD = 2048  # Bytes between the weights being read and those being prefetched.
_VECTORS = 4  # For two rows, just enough sums to keep the multipliers busy.


@frozen
class Triangles:
    """A block's panels have its units for one gate after another."""

    tile: Tile
    gates: int

    @classmethod
    def of(cls, target: Target, gates: int) -> Triangles:
        is_one_panel = _VECTORS <= 2 * gates <= target.registers // 4
        vectors = 2 * gates if is_one_panel else _VECTORS
        return cls(Tile(Dot.FLOATS, 2, vectors, target.lanes), gates)

    @property
    def block(self) -> int:
        """Units in a block: whole panels, and whole pairs of vectors for each gate."""
        return lcm(self.tile.width, 2 * self.tile.lanes * self.gates) // self.gates

    def _order(self, units: int) -> tuple[Array, Array]:
        """The panel and column of each step of a falling walk, and then of a rising one."""
        panels, columns = self.gates * self.block // self.tile.width, np.arange(units)
        starts, parts = range(0, units, self.block), []
        for rising, start in [*((False, n) for n in starts[::-1]), *((True, n) for n in starts)]:
            first, stop = start // self.block * panels, start + self.block
            for chosen in (columns[start:stop], columns[:start] if rising else columns[stop:]):
                parts += [panel * units + chosen for panel in range(first, first + panels)]
        return np.divmod(np.concatenate(parts), units)

    def pack(self, matrix: Array) -> Array:
        """The stacked gates' weights as [steps, width], in the order that they are read."""
        units = matrix.shape[1]
        gates = np.pad(matrix.reshape(-1, units, units), ((0, 0), (0, -units % self.block), (0, 0)))
        blocks = gates.reshape(self.gates, -1, self.block, units).swapaxes(0, 1)
        panel, column = self._order(units)
        steps = blocks.reshape(-1, self.tile.width, units)[panel, :, column]
        return aligned_copy(steps.astype(np.float32, copy=False))

    def unpack(self, packed: Array, units: int) -> Array:
        panel, column = self._order(units)
        panels = np.empty((panel.max() + 1, self.tile.width, units), np.float32)
        panels[panel, :, column] = packed
        gates = panels.reshape(-1, self.gates, self.block, units).swapaxes(0, 1)
        return gates.reshape(self.gates, -1, units)[:, :units].reshape(-1, units)

    def walk(
        self,
        first: Index,
        stop: Value,
        hidden: Pointer,
        sums: Pointer,
        last: Pointer,
        begun: Pointer,
    ) -> Iterator[tuple[Value, Value, Value]]:
        """Native loops that give a step, and the start and stop of units whose `sums` are ready.

        The caller then renews those units of `hidden`. The other three have room for a padded row.
        """
        code, units, lanes = stop.code, stop.code.integer("units"), self.tile.lanes
        weights = Variable(code.index(0))
        for step in code.range(first - 1, stop):  # The one before the first only begins its sums.
            for unit in code.range(0, units, lanes):
                (last + unit).store((hidden + unit).load(lanes))
            rising = ((step - first) & 1).equals(0)
            weights.value = rising.select(weights.value, code.integer("recurrent_weights"))
            for passed in code.range(0, units, self.block):
                start = rising.select(passed, ((units - 1) & -self.block) - passed)
                self._multiply(weights, start, rising, [last, hidden], sums, begun)
                with code.when(step >= first):
                    yield step, start, (start + self.block).min(units)

    def _multiply(
        self,
        weights: Variable,
        start: Value,
        rising: Value,
        states: list[Pointer],
        sums: Pointer,
        begun: Pointer,
    ) -> None:
        """Finish the `sums` of the block at `start`, and leave the next step's `begun`.

        `weights` is the address of the next to be read. `states` are the last step's, and this
        step's as far as it goes.
        """
        code, tile = start.code, self.tile
        units, zero = code.integer("units"), code.constant(F32.vector(tile.lanes), 0)
        stop = (start + self.block).min(units)
        channels = range(0, self.gates * self.block, tile.lanes)
        places = [sums + (n // self.block * units + start + n % self.block) for n in channels]
        begun += start * self.gates

        def products(rows: list[Pointer], first: Value, count: Value) -> list[list[Value]]:
            totals = [[Variable(zero) for _ in range(tile.vectors)] for _ in rows]
            chosen = Pointer.at(weights.value, F32)
            ahead = None
            if (
                code.target.vector_bytes < LINE_BYTES
            ):  # Or there would be a prefetch for every load.
                ahead = Prefetcher(
                    chosen.cast(U8) + _AHEAD, LINE_BYTES, UNROLLED * tile.width // 16
                )
            tile.accumulate(totals, [row + first for row in rows], chosen, count, ahead=ahead)
            weights.value += count * (4 * tile.width)
            return [[total.value for total in row] for row in totals]

        panels = range(0, len(channels), tile.vectors)
        for panel in panels:  # These do not wait for the last block's gates, so they go first.
            (own,) = products(states[:1], start, stop - start)
            for number, total in enumerate(own, panel):
                places[number].store(total)
        for panel in panels:
            both = products(states, rising.select(0, stop), rising.select(start, units - stop))
            for number, (now, following) in enumerate(zip(*both, strict=True), panel):
                held = begun + channels[number]
                places[number].store(now + held.load(tile.lanes) + places[number].load(tile.lanes))
                held.store(following)
