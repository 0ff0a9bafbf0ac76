"""The block of sums that stays in registers, and the order in which it reads its weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from interp.frozen import frozen
from interp.graph import Array
from interp.graph.memory import allocate
from interp.jit.emit import F32, I8, I16, I32, I64, U8, Index, Pointer, Target, Value, Variable
from interp.jit.emit.dot import Dot, flip_signs
from interp.jit.emit.rows import Prefetcher

_MOST_ROWS = 8  # Each needs a general register for its address.
_PACKED_AT_ONCE = 2**16  # Weights, so that a converted copy stays in cache.
UNROLLED = 4  # Steps in a turn of the inner loop.


@frozen
class Tile:
    """`rows` rows of the input times a panel of `vectors * lanes` output channels."""

    dot: Dot
    rows: int
    vectors: int
    lanes: int
    flips: bool = False  # The input's bytes have the other signedness than the target needs.
    # Bytes cannot hold weights less their zero point. One more vector then holds the excess in
    # every lane, and its sums are taken from the others.
    corrects: bool = False
    # Words are kept as bytes, and widened as they are read: for one row, reading is the whole cost.
    widens: bool = False

    @classmethod
    @lru_cache(256)
    def best(
        cls, target: Target, dot: Dot, channels: int, flips: bool = False, corrects: bool = False
    ) -> Tile:
        # A product that is added apart needs a register, and with none to spare LLVM spills sums.
        apart = 2 if dot is Dot.WORDS and not target.byte_dot else not target.has_fma
        spare = 1 + apart + flips
        tiles = [
            cls(
                dot,
                min(_MOST_ROWS, (target.registers - spare) // (vectors + corrects) - 1),
                vectors,
                lanes,
                flips,
                corrects,
            )
            for lanes in dict.fromkeys((target.lanes, max(target.lanes // 2, 4)))
            for vectors in (4, 3, 2, 1)
        ]
        return min(tiles, key=lambda tile: tile.panels(channels) * tile._cost_of_row(target))

    def _cost_of_row(self, target: Target) -> float:
        """Roughly, the time for one step along a row of one panel."""
        multiplies = self.rows * self.held
        if target.splits_vectors:
            multiplies = multiplies * self.lanes // target.lanes
        loads = self.rows + self.held
        if self._adds_apart(target) and self.vectors > 2:  # Too many products then wait at once.
            multiplies += 1
        return (max(multiplies, loads + 1) + loads / 4) / self.rows

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    @property
    def held(self) -> int:
        """Vectors of weights that each step reads."""
        return self.vectors + self.corrects

    @property
    def step_bytes(self) -> int:
        """Of a panel's weights."""
        return self.held * self.lanes * (2 if self.widens else 4)

    def needs_twin(self, rows: int) -> bool:
        """Whether so few rows of one panel would wait on their own sums, and should take two."""
        narrow = self.dot is Dot.FLOATS and self.width < 32
        return narrow and rows * self.vectors <= 6 and rows <= 2

    def panels(self, channels: int) -> int:
        return -(-channels // self.width)

    def steps(self, depth: int) -> int:
        return -(-depth // self.dot.group)

    def cover(self, first: Value, stop: Value) -> Iterator[list[Value]]:
        """Native loops over tall tiles' rows and then a few shorter ones', so that few are idle."""
        code, count, tall = first.code, stop - first, self.rows
        short = tall - max(tall // 3, 1)
        given_up = (short - count % tall % short) % short // (tall - short)
        middle = first + (count // tall - given_up).max(0) * tall
        for row in code.range(first, middle, tall):
            yield [row + n for n in range(tall)]
        for row in code.range(middle, stop, short):  # A row beyond the end repeats the last.
            yield [(row + n).min(stop - 1) for n in range(short)]

    def pack(self, weights: Array, excess: int = 0) -> Array:
        """[channels, runs, depth] as [panels, runs, steps, held * lanes, group], zero-padded."""
        channels, runs, depth = weights.shape
        panels, steps, group = self.panels(channels), self.steps(depth), self.dot.group
        element = "i1" if self.widens else f"{self.dot.weight.kind}{self.dot.weight.size}"
        lane = np.int16 if self.widens else np.int32
        shape = panels, runs, steps, self.held * self.lanes, group
        packed = allocate(shape, element, zeroed=False)
        fits = self.width == self.held * self.lanes and depth == steps * group
        whole = channels // self.width if fits else 0  # These need no padding.
        at_once = _PACKED_AT_ONCE // (self.width * runs * depth + 1) + 1
        for start in range(0, whole, at_once):
            stop = min(start + at_once, whole)
            rows = np.ascontiguousarray(weights[start * self.width : stop * self.width], element)
            lanes = rows.view(lane).reshape(stop - start, self.width, runs, steps)
            packed[start:stop].view(lane)[..., 0] = lanes.transpose(0, 2, 3, 1)
        for panel in range(whole, panels):
            block = np.zeros((self.held * self.lanes, runs, steps * group), element)
            chosen = weights[panel * self.width : (panel + 1) * self.width]
            block[: len(chosen), :, :depth] = chosen
            block[self.width :, :, :depth] = excess
            words = block.view(lane).transpose(1, 2, 0)
            packed[panel].view(lane)[..., 0] = words
        return packed

    def _weights_at(self, panel: Pointer, first_lane: Index) -> list[Value]:
        starts = [first_lane + vector * self.lanes for vector in range(self.held)]
        if self.widens:
            pairs = ((panel.cast(I8) + 2 * start).load(2 * self.lanes) for start in starts)
            return [pair.to(I16).reinterpret(I32) for pair in pairs]
        return [(panel.cast(self.dot.lane) + start).load(self.lanes) for start in starts]

    def _spread(self, input: Pointer, offset: Value) -> Value:
        """A group of the input in every lane, with the signs that the target multiplies."""
        group = (input.cast(U8) + offset).cast(self.dot.lane).load()
        if self.dot is Dot.BYTES and not group.code.target.is_x86:
            # Arm multiplies by one lane for nothing, but LLVM would spend a pipe on spreading it.
            first = group.code.undefined(group.type.vector(self.lanes)).with_lane(0, group).opaque()
            return (flip_signs(first).opaque() if self.flips else first).shuffle([0] * self.lanes)
        if self._adds_apart(group.code.target):
            # Zen spreads a float as it loads it, but spends a vector pipe on an integer.
            return group.reinterpret(F32).splat(self.lanes).pinned().reinterpret(I32)
        spread = group.splat(self.lanes)
        return flip_signs(spread.opaque()) if self.flips else spread

    def _adds_apart(self, target: Target) -> bool:
        return self.dot is Dot.WORDS and target.name == "avx2"

    def _add(self, sums: Sequence[Variable], group: Value, vectors: Sequence[Value]) -> None:
        target = group.code.target
        if self._adds_apart(target):  # Additions between the products would take their pipes.
            products = [self.dot.accumulate(group.like(0), group, v).pinned() for v in vectors]
            for total, product in zip(sums, products, strict=False):
                total.value = (total.value + product).pinned()
            return
        is_fused = self.dot is Dot.FLOATS or target.byte_dot
        pins = target.has_fma and not (target.has_masks and is_fused)  # Elsewhere it gains nothing.
        for total, vector in zip(sums, vectors, strict=False):
            added = self.dot.accumulate(total.value, group, vector)
            total.value = added.pinned() if pins else added

    def accumulate(
        self,
        sums: Sequence[Sequence[Variable]],
        inputs: Sequence[Pointer],
        weights: Pointer,
        steps: Index,
        weights_step: Index | None = None,
        ahead: Prefetcher | None = None,
        twin: Pointer | None = None,
        places: Pointer | None = None,
    ) -> None:
        """Add `steps` groups of each input row, times the packed weights, to that row's sums.

        With a `twin`, which is another panel's weights, each row has that panel's sums too.
        The groups lie end to end, or else at the offsets in bytes that `places` has.
        """
        code = weights.code
        stride = self.held * self.lanes if weights_step is None else weights_step

        def add(step: Value) -> None:
            offset = places[step].to(I64) if places else 4 * step
            for number, panel in enumerate([weights, twin] if twin else [weights]):
                vectors = self._weights_at(panel, step * stride)
                for row, input in zip(sums, inputs, strict=True):
                    self._add(row[number * self.held :], self._spread(input, offset), vectors)

        whole: Index = 0
        if ahead or len(inputs) in (1, self.rows):  # Others are too rare to repay their compiling.
            whole = code.index(steps) & -UNROLLED
            for step in code.range(0, whole, UNROLLED):
                for n in range(UNROLLED):
                    add(step + n)
                if ahead:
                    ahead.advance()
        for step in code.range(whole, steps):
            add(step)

    def accumulate_listed(
        self,
        sums: Sequence[Sequence[Variable]],
        inputs: Sequence[Pointer],
        weights: Pointer,
        listed: Pointer,
    ) -> None:
        """Likewise for only those steps that `list_steps` wrote."""
        weights, listed, *inputs = (place.pinned() for place in (weights, listed, *inputs))
        for entry in weights.code.range(listed[0].to(I64)):
            offset = listed[1 + entry].to(I64)
            vectors = self._weights_at(weights.cast(U8) + offset * (self.step_bytes // 4), 0)
            for row, input in zip(sums, inputs, strict=True):
                self._add(row, self._spread(input, offset), vectors)
                for total in row:  # Or LLVM would load every row's group first, and spill sums.
                    total.value = total.value.pinned()
