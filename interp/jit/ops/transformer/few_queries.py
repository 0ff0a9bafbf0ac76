"""Attention for a few queries, as in decoding: the keys and then the values stream past once.

A cache is read along its *lines*, whose numbers are adjacent: either each key is a line, or each
column is. So each of the two products takes one of two forms, `_dot` or `_combine`. Keys are left
out a vector at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np

from interp.jit.emit import F32, I32, I64, Pointer, Value, Variable
from interp.jit.emit.float_functions import quick_exp_nonpositive
from interp.jit.ops.transformer.attending import LEAST, MASKS, QUERY, RESULT, Attend

_KEYS_AHEAD, _COLUMNS_AHEAD = 8, 2  # How many lines are asked for before they are needed.


class _KeyExtent(NamedTuple):
    """The keys that are not left out, or the columns. Each query has a number for each."""

    size: Value  # Whole vectors of them.
    position: Callable[[Value], Value]  # In the cache, of the one with this number.
    numbers: list[Pointer]


class AttendFew(Attend):
    """Needs at least a vector of keys, and a depth and a width of whole vectors."""

    share: int

    def attend(self, matrix: Value, first: Value, takes_all: Value) -> Value:
        code, lanes = matrix.code, matrix.code.target.lanes
        depth, width, length = map(code.integer, ("depth", "width", "length"))
        size, rows = depth + width + length + lanes, range(self.share)
        memory = [code.scratch.cast(F32) + row * size for row in range(self.share + 1)]
        places = [
            [self.place(matrix, first + row, column) for column in range(MASKS + len(self.masks))]
            for row in rows
        ]
        masks = [[self.mask(code, n) + at for n, at in enumerate(own[MASKS:])] for own in places]
        starts = memory.pop().cast(I32)  # Of the vectors of keys. The last may overlap another.
        count = self._list_keys(starts, masks, takes_all)

        def key_at(number: Value) -> Value:
            return starts[number >> lanes.bit_length() - 1].to(I64).min(length - lanes) + (
                number & lanes - 1
            )

        queries = _KeyExtent(depth, lambda number: number, memory)
        results = _KeyExtent(width, lambda number: number, [row + depth for row in memory])
        scores = _KeyExtent(count, key_at, [row + depth + width for row in memory])
        for row, own in zip(queries.numbers, places, strict=True):
            for at in code.range(0, depth, lanes):
                query = code.pointer("queries", F32) + own[QUERY] + at
                (row + at).store(query.load(lanes) * code.real("scale"))
        keys, values = self.operand("keys", matrix), self.operand("values", matrix)
        if self.keys_are_lines:
            self._dot(keys, code.integer("keys_step"), _KEYS_AHEAD, scores, queries)
        else:
            self._combine(keys, code.integer("keys_column_step"), _COLUMNS_AHEAD, queries, scores)
        weighed = [
            self._weigh(scores, row, starts, own)
            for row, own in zip(scores.numbers, masks, strict=True)
        ]
        if self.values_are_lines:
            self._combine(values, code.integer("values_step"), _KEYS_AHEAD, scores, results)
        else:
            self._dot(values, code.integer("values_column_step"), _COLUMNS_AHEAD, results, scores)
        for row, own, (_, total) in zip(results.numbers, places, weighed, strict=True):
            for at in code.range(0, width, lanes):
                output = code.pointer("output", F32) + own[RESULT] + at
                output.store((row + at).load(lanes) * (1.0 / total))
        return reduce(Value.min, (top for top, _ in weighed))

    def _list_keys(self, starts: Pointer, masks: list[list[Pointer]], takes_all: Value) -> Value:
        code, lanes = starts.code, starts.code.target.lanes
        count = Variable(code.index(0))
        for start in code.range(0, code.integer("length"), lanes):
            starts[count.value] = start.to(I32)
            is_wanted = takes_all | int(not code.has("floor"))
            if code.has("floor"):
                at = start.min(code.integer("length") - lanes)
                outs = (self.rules_out((own[-1] + at).load(lanes)) for own in masks)
                is_wanted |= (~reduce(Value.__and__, outs)).any()
            count.value += is_wanted.to(I64)
        return count.value * lanes

    def _weigh(
        self, keys: _KeyExtent, scores: Pointer, starts: Pointer, masks: list[Pointer]
    ) -> tuple[Value, Value]:
        """Turn one query's scores into weights. Gives the greatest score, and the weights' sum."""
        code, lanes = scores.code, scores.code.target.lanes
        tops, totals = (Variable(code.constant(F32.vector(lanes), n)) for n in (LEAST, 0))
        for at in code.range(0, keys.size, lanes):
            key = keys.position(at)
            entries = [(mask + key).load(lanes) for mask in masks]
            is_repeat = code.first_lanes(starts[at // lanes].to(I64) - key, lanes)
            adjusted = is_repeat.select(-np.inf, self.adjusted((scores + at).load(lanes), entries))
            (scores + at).store(adjusted)
            tops.value = tops.value.max(adjusted)
        top = tops.value.reduce(Value.max)
        for at in code.range(0, keys.size, lanes):
            weights = quick_exp_nonpositive((scores + at).load(lanes) - top)
            (scores + at).store(weights)
            totals.value += weights
        return top, totals.value.reduce(Value.__add__)

    def _groups(
        self, cache: Pointer, step: Value, ahead: int, lines: _KeyExtent
    ) -> Iterator[tuple[list[Value], Callable[[Value], Iterator[Value]]]]:
        """A few lines' numbers, and a function that reads their vectors at a position.

        They are far apart, since one core gets more from memory when it reads in several places.
        """
        lanes = cache.code.target.lanes
        together = 4 if 5 * self.share < cache.code.target.registers else 2
        part = lines.size // together
        for first in cache.code.range(part):
            numbers = [first + n * part for n in range(together)]
            starts = [cache + lines.position(number) * step for number in numbers]

            def read(position: Value, starts: list[Pointer] = starts) -> Iterator[Value]:
                for start in starts:
                    (start + position + ahead * step).prefetch()
                    yield (start + position).load(lanes)

            yield numbers, read

    def _dot(
        self, cache: Pointer, step: Value, ahead: int, lines: _KeyExtent, along: _KeyExtent
    ) -> None:
        """Set each line's number to its dot product with the numbers along it."""
        code, lanes = cache.code, cache.code.target.lanes
        for numbers, read in self._groups(cache, step, ahead, lines):
            zero = code.constant(F32.vector(lanes), 0)
            sums = [[Variable(zero) for _ in along.numbers] for _ in numbers]
            for at in code.range(0, along.size, lanes):
                factors = [(row + at).load(lanes) for row in along.numbers]
                for totals, vector in zip(sums, read(along.position(at)), strict=True):
                    for total, factor in zip(totals, factors, strict=True):
                        total.value = vector.multiply_add(factor, total.value).pinned()
            for row, own in zip(lines.numbers, zip(*sums, strict=True), strict=True):
                found = _totals([total.value for total in own])
                for lane, number in enumerate(numbers):
                    row[number] = found.lane(lane)

    def _combine(
        self, cache: Pointer, step: Value, ahead: int, lines: _KeyExtent, along: _KeyExtent
    ) -> None:
        """Set the numbers along the lines to the sum of the lines, each times its number."""
        code, lanes = cache.code, cache.code.target.lanes
        for row in along.numbers:
            for at in code.range(0, along.size, lanes):
                (row + at).store(code.constant(F32.vector(lanes), 0))
        for numbers, read in self._groups(cache, step, ahead, lines):
            factors = [[row[n].splat(lanes) for row in lines.numbers] for n in numbers]
            for at in code.range(0, along.size, lanes):
                sums = [(row + at).load(lanes) for row in along.numbers]
                for own, vector in zip(factors, read(along.position(at)), strict=True):
                    sums = list(map(vector.multiply_add, own, sums))
                for row, total in zip(along.numbers, sums, strict=True):
                    (row + at).store(total)


def _totals(vectors: list[Value]) -> Value:
    """The sum of each vector's lanes, side by side."""
    count = len(vectors)
    while len(vectors) > 1:
        lanes = vectors[0].type.lanes
        # Neighbours are added within each run of four lanes, as one instruction can.
        evens = [
            run + n + side * lanes for run in range(0, lanes, 4) for side in (0, 1) for n in (0, 2)
        ]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [a.shuffle(evens, b) + a.shuffle([n + 1 for n in evens], b) for a, b in pairs]
    runs = range(0, vectors[0].type.lanes, 4)
    four = reduce(Value.__add__, (vectors[0].shuffle(range(run, run + 4)) for run in runs))
    return four if count == 4 else four.shuffle([0, 2]) + four.shuffle([1, 3])
