"""Dynamic-range products that read their weights as the file stores them: [channels, depth].

No copy is kept, so 4-bit weights stay four bits, a table of embeddings that is also the last
layer is there once, and a large model starts at once. The weights are taken as 32-bit words, and
shifts spread each word over as many operands of the target's dot product as it fills.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from itertools import starmap

import numpy as np

from interp.frozen import frozen
from interp.jit.emit import (
    F32,
    I16,
    I32,
    U8,
    U32,
    Code,
    Index,
    Microkernel,
    Pointer,
    Value,
    Variable,
)
from interp.jit.emit.dot import Dot, add_pairs, multiply_pairs
from interp.jit.emit.rows import LINE_BYTES, Prefetcher
from interp.jit.emit.shuffles import summed, transposed
from interp.jit.ops.product.tiles import Tile

_STEPS_WITHIN_INT16 = 8  # Each adds two products of an unsigned byte and at most four bits.
_READ_AHEAD = 512  # Bytes, in each stream.


@frozen
class WeightCoding:
    bits: int
    dot: Dot
    block: int  # How many weights along a row share a scale; 0 for all.

    @property
    def per_word(self) -> int:
        return 32 // self.bits

    @property
    def fields(self) -> int:
        return self.per_word // self.dot.group

    def spread(self, words: Value) -> list[Value]:
        """Operand `n` has weights n, n + fields, ... of each word."""
        if self.dot is Dot.BYTES and self.bits < 8 and words.code.target.is_x86:
            # There is no shift of bytes, so each field is made unsigned, cut out and moved back.
            half, most = 1 << (self.bits - 1), (1 << self.bits) - 1
            raised = words ^ half * (0xFFFFFFFF // most)
            fields = (raised.to(U32) >> field * self.bits for field in range(self.fields))
            return [((field.reinterpret(U8) & most) - half).reinterpret(I32) for field in fields]
        elements = words.reinterpret(self.dot.weight)
        spare = self.dot.weight.bits - self.bits
        tops = (elements << (spare - field * self.bits) for field in range(self.fields))
        return [(field >> spare).reinterpret(I32) for field in tops]

    def lifted(self, words: Value) -> list[Value]:
        """As `spread` in half the steps, with each weight at the top of its byte."""
        top = 0x01010101 * (0xFF00 >> self.bits & 0xFF)
        return [words << lift & top for lift in reversed(range(0, 8, self.bits))]

    def accumulate(self, sums: Value, groups: list[Value], operands: list[Value]) -> Value:
        terms = zip(groups, operands, strict=True)
        if self.dot is Dot.BYTES and not sums.code.target.byte_dot:
            assert self.bits < 8, "wider weights could saturate"
            return add_pairs(sums, reduce(Value.__add__, starmap(multiply_pairs, terms)))
        return reduce(lambda total, term: self.dot.accumulate(total, *term), terms, sums)

    def order(self, words: int, together: int) -> tuple[int, ...]:
        """The order in which activations meet so many words, if `together` are spread at once."""
        places = np.arange(words * self.per_word).reshape(-1, together, self.dot.group, self.fields)
        return tuple(places.transpose(0, 3, 1, 2).ravel().tolist())


class _StoredProduct(Microkernel):
    """Rows of `input` are from `QuantizeChunks`: `chunks` times what meets a vector of words.

    `scales` has one for each channel, or `blocks` for each. Where the input is not less its zero
    point, `totals` has the sum of each channel's weights, with any scales of blocks applied.
    """

    coding: WeightCoding

    def channel(self, code: Code, number: Value) -> Value:
        """The last channel stands in for those beyond it."""
        return number.min(code.integer("channels") - 1)

    def weights_of(self, code: Code, channel: Value) -> Pointer:
        return (code.pointer("weights", U8) + channel * code.integer("weights_stride")).cast(I32)

    def scales_of(self, code: Code, channel: Value) -> Pointer:
        return code.pointer("scales", F32) + channel * code.integer("blocks")

    def input_of(self, code: Code, row: Index) -> Pointer:
        groups = code.integer("chunks") * (code.target.lanes * self.coding.fields)
        return code.pointer("input", I32) + groups * row

    def zero(self, code: Code) -> Value:
        """Where a sum starts. Across blocks it is a real number."""
        return code.constant((F32 if self.coding.block else I32).vector(code.target.lanes), 0)

    def columns(self, code: Code, read: Callable[[Pointer], Value]) -> dict[str, Value]:
        """What `finish` needs of some channels. `read` takes theirs from a table of all."""
        types = {"totals": self.zero(code).type.scalar, "bias": F32}
        types |= {} if self.coding.block else {"scales": F32}
        return {name: read(code.pointer(name, types[name])) for name in types if code.has(name)}

    def finish(self, row: Value, columns: dict[str, Value], sums: Value) -> Value:
        """The outputs for a vector of channels."""
        code = row.code
        row_range = code.pointer("ranges", I32) + 2 * row
        if "totals" in columns:
            sums -= columns["totals"] * row_range[1].to(sums.type.scalar)
        scales = row_range.cast(F32)[0]
        if "scales" in columns:
            scales *= columns["scales"]
        # Unfused, so that the next layer quantises the very floats that NumPy gives it.
        value = sums.to(F32) * scales
        if "bias" in columns:
            value += columns["bias"]
        return value.clamp(code.real("low"), code.real("high")) if code.has("low") else value


class StreamingProduct(_StoredProduct):
    """For a few rows, as in decoding tokens: each weight comes from memory once.

    An item is one channel from each of `STREAMS` parts of the matrix, since one core gets nearly
    twice as much from memory when it reads in several places.
    """

    STREAMS = 4

    height: int  # Rows that share each reading of the weights.

    def emit(self, code: Code) -> None:
        count, output = code.integer("rows"), code.pointer("output", F32)
        for item in code.items():
            firsts = (stream * code.integer("part") for stream in range(self.STREAMS))
            channels = [self.channel(code, first + item) for first in firsts]
            columns = self.columns(code, partial(_picked, channels))
            for top in code.range(0, count, self.height):
                rows = [top, *((top + n).min(count - 1) for n in range(1, self.height))]
                for row, sums in zip(rows, self._sums(code, channels, rows), strict=True):
                    values = self.finish(row, columns, sums)
                    for lane, channel in enumerate(channels):
                        output[row * code.integer("channels") + channel] = values.lane(lane)

    def _sums(self, code: Code, channels: list[Value], rows: list[Value]) -> list[Value]:
        """For each row, with a lane for each channel."""
        coding, lanes = self.coding, code.target.lanes
        weights = [self.weights_of(code, channel) for channel in channels]
        scales = [self.scales_of(code, channel) for channel in channels]
        inputs = [self.input_of(code, row) for row in rows]
        sums = [[Variable(self.zero(code)) for _ in channels] for _ in rows]
        lift = 8 - coding.bits if code.target.is_x86 and code.target.byte_dot else 0
        spread = coding.lifted if lift else coding.spread
        for chunk in code.range(code.integer("chunks")):
            places = [(chunk * coding.fields + field) * lanes for field in range(coding.fields)]
            groups = [[(input + place).load(lanes) for place in places] for input in inputs]
            for words, own_scales, *totals in zip(weights, scales, *sums, strict=True):
                (words + chunk * lanes + _READ_AHEAD // 4).prefetch()
                operands = spread((words + chunk * lanes).load(lanes))
                factors = self._scales(own_scales, chunk) if coding.block else None
                for total, own in zip(totals, groups, strict=True):
                    if factors is None:
                        total.value = coding.accumulate(total.value, own, operands)
                    else:
                        whole = coding.accumulate(own[0].like(0), own, operands)
                        total.value = whole.to(F32).multiply_add(factors, total.value)
        if coding.block:
            return [summed([total.value for total in row]) * 2.0**-lift for row in sums]
        return [summed([total.value >> lift for total in row]) for row in sums]

    def _scales(self, scales: Pointer, chunk: Value) -> Value:
        """The scale of each word in a chunk. Past a row's `last_block` there could be a NaN."""
        code, block_words = scales.code, self.coding.block // self.coding.per_word
        first, lanes = chunk * code.target.lanes >> block_words.bit_length() - 1, code.target.lanes
        if code.target.has_masks and (count := lanes // block_words) > 1:
            held = (scales + first).load(count)
            if code.has("last_block"):
                is_in_row = code.first_lanes(code.integer("last_block") + 1 - first, count)
                held = is_in_row.select(held, 0)
            return held.shuffle(lane // block_words for lane in range(lanes))
        result = scales[first].splat(lanes)
        for start in range(block_words, lanes, block_words):  # Blends cost less than a permutation.
            picks = [lane + lanes * (lane >= start) for lane in range(lanes)]
            block = first + start // block_words
            block = block.min(code.integer("last_block")) if code.has("last_block") else block
            result = result.opaque().shuffle(picks, scales[block].splat(lanes).opaque())
        return result


def _picked(channels: list[Value], table: Pointer) -> Value:
    values = table[channels[0]].splat(len(channels))
    for lane, channel in enumerate(channels[1:], 1):
        values = values.with_lane(lane, table[channel])
    return values


class PanelProduct(_StoredProduct):
    """For many rows. An item is one panel of channels for one block of rows.

    The panel is first laid out in scratch memory as `Tile.pack` would, with its scales behind it.
    """

    tile: Tile

    def emit(self, code: Code) -> None:
        tile, panels, block = self.tile, code.integer("panels"), code.integer("block_rows")
        for item in code.items():
            first, top = item % panels * tile.width, item // panels * block
            for vector in code.range(0, tile.width, tile.lanes):
                self._lay_out(code, first, vector)
            bottom = (top + block).min(code.integer("rows"))
            upcoming = Prefetcher(self.weights_of(code, first + tile.width), LINE_BYTES)
            for rows in tile.cover(top, bottom):
                for _ in code.range(0, code.integer("tile_share"), LINE_BYTES):
                    upcoming.advance()
                self._tile(code, rows, first)

    def _tile(self, code: Code, rows: list[Value], first: Value) -> None:
        channels, output = code.integer("channels"), code.pointer("output", F32)
        for row in rows:  # A store to a line that is not in cache stalls.
            for offset in range(0, self.tile.width, LINE_BYTES // 4):
                (output + row * channels + first + offset).prefetch()

        def finish(row: int, vector: int, sums: Value) -> Value:
            channel = self.channel(code, first + vector * self.tile.lanes)
            columns = self.columns(code, lambda table: (table + channel).load(self.tile.lanes))
            return self.finish(rows[row], columns, sums)

        offsets = [row * channels + first for row in rows]
        output.store_rows(offsets, self.sums(code, rows), channels - first, finish)

    def _panel_scales(self, code: Code) -> Pointer:
        steps = code.integer("chunks") * (self.tile.lanes * self.coding.fields)
        return code.scratch.cast(F32) + steps * self.tile.width

    def laid_out(self, operand: Value) -> Value:
        return operand

    def _lay_out(self, code: Code, first: Value, vector: Value) -> None:
        coding, lanes, width = self.coding, self.tile.lanes, self.tile.width
        channels = [self.channel(code, first + vector + n) for n in range(lanes)]
        weights = [self.weights_of(code, channel) for channel in channels]
        for word in code.range(0, code.integer("chunks") * lanes, lanes):
            place = code.scratch.cast(I32) + word * (coding.fields * width) + vector
            across = transposed([(words + word).load(lanes) for words in weights])
            for step, operand in enumerate(
                part for words in across for part in coding.spread(words)
            ):
                (place + step * width).store(self.laid_out(operand))
        if coding.block:
            scales = [self.scales_of(code, channel) for channel in channels]
            for block in code.range(0, code.integer("blocks"), lanes):
                across = transposed([(own + block).load(lanes) for own in scales])
                for n, values in enumerate(across):
                    (self._panel_scales(code) + (block + n) * width + vector).store(values)

    def sums(self, code: Code, rows: list[Value]) -> list[list[Value]]:
        tile, inputs = self.tile, [self.input_of(code, row) for row in rows]

        def whole_sums(first: Index, steps: Index) -> list[list[Value]]:
            zero = code.constant(I32.vector(tile.lanes), 0)
            panel = code.scratch.cast(I32) + first * tile.width
            if self._adds_in_int16(code):
                halves = self._int16_sums([input + first for input in inputs], panel, steps)
                return [[add_pairs(zero, total) for total in row] for row in halves]
            sums = [[Variable(zero) for _ in range(tile.vectors)] for _ in rows]
            tile.accumulate(sums, [input + first for input in inputs], panel, steps)
            return [[total.value for total in row] for row in sums]

        if not self.coding.block:
            return whole_sums(0, code.integer("steps"))
        # The registers are taken by the sums within a block, so those across blocks are in memory.
        kept, steps = code.local(F32, len(rows) * tile.width), self.coding.block // tile.dot.group
        run = min(steps, _STEPS_WITHIN_INT16) if self._adds_in_int16(code) else steps
        vectors = range(0, tile.width, tile.lanes)
        places = [
            [kept + (n * tile.width + vector) for vector in vectors] for n in range(len(rows))
        ]
        for place in (place for row in places for place in row):
            place.store(self.zero(code))
        for first in code.range(0, code.integer("blocks") * steps, run):
            scales = self._panel_scales(code) + (first >> steps.bit_length() - 1) * tile.width
            for row, sums in zip(places, whole_sums(first, run), strict=True):
                for place, whole, vector in zip(row, sums, vectors, strict=True):
                    factors = (scales + vector).load(tile.lanes)
                    place.store(whole.to(F32).multiply_add(factors, place.load(tile.lanes)))
        return [[place.load(tile.lanes) for place in row] for row in places]

    def _adds_in_int16(self, code: Code) -> bool:
        return self.tile.dot is Dot.BYTES and not code.target.byte_dot

    def _int16_sums(self, inputs: list[Pointer], panel: Pointer, steps: Index) -> list[list[Value]]:
        """Narrow weights leave room to add several steps' products before they are widened."""
        code, tile = panel.code, self.tile
        zero = code.constant(I16.vector(2 * tile.lanes), 0)
        sums = [[zero] * tile.vectors for _ in inputs]
        assert isinstance(steps, int) and self.coding.bits <= 4
        for step in range(steps):
            vectors = range(0, tile.width, tile.lanes)
            weights = [(panel + (step * tile.width + at)).load(tile.lanes) for at in vectors]
            for row, input in zip(sums, inputs, strict=True):
                group = input[step].splat(tile.lanes)
                for n, vector in enumerate(weights):
                    row[n] = (row[n] + multiply_pairs(group, vector)).pinned()
        return sums
