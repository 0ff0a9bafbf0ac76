"""Exact products of bytes on x86 processors that have no dot product of them.

`pmaddubsw` multiplies twice as many numbers as `pmaddwd`, but adds each pair of products in 16
bits, which can saturate. With weights as unsigned bytes it cannot, so long as both activations
fit a byte and their sum is within 128. Nearly all do. The few words of four that do not are split
as 4 * high + low: the low part stays in the row, and the high part is an extra step of its own.

`extras` is [entries, rows, 2]. A row's first entry is its count, and each of the others is a step
and its word. A word of zeros follows the last.
"""

from __future__ import annotations

from functools import reduce

from interp.jit.emit import F32, I8, I16, I32, I64, Code, Index, Pointer, Target, Value, Variable
from interp.jit.emit.dot import add_pairs, flip_signs, multiply_pairs
from interp.jit.emit.rows import each_bit
from interp.jit.ops.product.staging import QuantizeChunks, RowSteps
from interp.jit.ops.product.stored_weights import PanelProduct

PAIR_ROWS = 4
_LOW_BITS = 2
_SAMPLED_ROWS = 4
_WORDS_TO_A_SPLIT = 20  # With fewer, the extra steps take more time than pairs save.


def multiplies_byte_pairs(target: Target) -> bool:
    return target.is_x86 and not target.byte_dot


def _extra(row: Value, entry: Index) -> Pointer:
    return row.code.pointer("extras", I32) + 2 * (row.code.integer("rows") * entry + row)


class QuantizeForPairs(QuantizeChunks):
    """Beside a row's scale goes the start of its sums, which makes up for unsigned weights."""

    def write_row(self, row: Value, steps: RowSteps, target: Pointer) -> Value:
        code, size = row.code, len(self.order)
        count, highs = Variable(code.index(0)), code.local(I32, size // 4)
        total = Variable(code.constant(I32.vector(code.target.lanes), 0))
        for done, values in self.chunks(steps, code.constant(I32, 0), I16):
            sums = _pair_sums(values)
            for start in range(0, size // 2, code.target.lanes):
                total.value += sums.shuffle(range(start, start + code.target.lanes))
            is_split = _is_split(values, sums)
            words = values.to(I8).reinterpret(I32)
            (target + done).cast(I32).store(is_split.select(words & 0x03030303, words))
            highs.store((values >> _LOW_BITS).to(I8).reinterpret(I32))
            for lane in each_bit(is_split.bit_mask().to(I64)):
                count.value += 1
                entry = _extra(row, count.value)
                entry[0], entry[1] = (done // 4 + lane).to(I32), highs[lane]
        _extra(row, 0)[0] = count.value.to(I32)
        _extra(row, count.value + 1).cast(I64)[0] = 0
        return total.value.reduce(Value.__add__) * -128


class SignalIfOftenSplit(QuantizeChunks):
    """Tries a few of the `rows`. After a ReLU, say, so many words split that int16 is quicker."""

    def emit(self, code: Code) -> None:
        depth, count = code.integer("depth"), Variable(code.index(0))
        for sample in code.range(1, 2 * _SAMPLED_ROWS, 2):
            row = code.integer("rows") * sample // (2 * _SAMPLED_ROWS)
            steps = RowSteps.of(code.pointer("source", F32) + row * depth, depth, self.asymmetric)
            for _, values in self.chunks(steps, code.constant(I32, 0), I16):
                count.value += (
                    _is_split(values, _pair_sums(values)).bit_mask().to(I64).apply("ctpop")
                )
        code.signal_if(count.value * (4 * _WORDS_TO_A_SPLIT) > _SAMPLED_ROWS * depth)


def _is_split(values: Value, pair_sums: Value) -> Value:
    excess = (values + 128 >> 8).reinterpret(I32) | (pair_sums + 128 >> 8)
    return excess.reinterpret(I64).differs(0)


def _pair_sums(values: Value) -> Value:
    """Of neighbouring int16, as int32."""
    lanes, words = values.code.target.lanes, values.reinterpret(I32)
    zero = values.code.constant(I32.vector(lanes), 0)
    parts = (words.shuffle(range(n, n + lanes)) for n in range(0, words.type.lanes, lanes))
    sums = [add_pairs(zero, part) for part in parts]
    while len(sums) > 1:
        sums = [first.joined(second) for first, second in zip(sums[::2], sums[1::2], strict=True)]
    return sums[0]


class PairProduct(PanelProduct):
    def laid_out(self, operand: Value) -> Value:
        return flip_signs(operand)

    def sums(self, code: Code, rows: list[Value]) -> list[list[Value]]:
        tile, panel = self.tile, code.scratch.cast(I32)
        starts = (code.pointer("ranges", I32)[2 * row + 1].splat(tile.lanes) for row in rows)
        sums = [[Variable(start) for _ in range(tile.vectors)] for start in starts]

        def weights_at(step: Value) -> list[Value]:
            vectors = range(0, tile.width, tile.lanes)
            return [(panel + step * tile.width + vector).load(tile.lanes) for vector in vectors]

        def add(row: list[Variable], word: Value, weights: list[Value], factor: int) -> None:
            for total, vector in zip(row, weights, strict=True):
                pairs = multiply_pairs(vector, word.splat(tile.lanes))
                total.value = add_pairs(total.value, pairs, factor).opaque()

        inputs = [self.input_of(code, row) for row in rows]
        for first in code.range(0, code.integer("steps"), 2):  # Zeros follow an odd one.
            for step in (first, first + 1):
                weights = weights_at(step)
                for row, input in zip(sums, inputs, strict=True):
                    add(row, input[step], weights, 1)
        counts = [_extra(row, 0)[0].to(I64) for row in rows]
        for passed in code.range(reduce(Value.max, counts)):
            for row, number, count in zip(sums, rows, counts, strict=True):
                entry = _extra(number, passed.min(count) + 1)
                add(row, entry[1], weights_at(entry[0].to(I64)), 1 << _LOW_BITS)
        return [[total.value for total in row] for row in sums]
