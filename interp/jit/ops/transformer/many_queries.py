"""Attention for many queries: a block of keys at a time, with a running maximum and sum.

The lanes of a vector are queries. So every key and value is read as single numbers, in whatever
layout its cache has; the softmax needs nothing across lanes; and any key can be left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from math import lcm

import numpy as np

from interp.jit.emit import F32, I64, U64, Code, Index, Pointer, Type, Value, Variable
from interp.jit.emit.float_functions import quick_exp_nonpositive
from interp.jit.emit.rows import each_bit
from interp.jit.emit.shuffles import transposed
from interp.jit.ops.transformer.attending import LEAST, MASKS, QUERY, RESULT, Attend
from interp.passes.attention import Masking

_SHORT = 4  # The least span. It divides every vector.

Vectors = list[Value]  # One number for each query of a tile.
Listed = Callable[[Value], Value]  # Where in its block the nth key that is not left out lies.


class AttendMany(Attend):
    """An item's `share` of queries is whole tiles, which use each block while it is in cache."""

    vectors: int  # Of queries, in a tile.
    span: int  # How many keys, or columns of the values, a tile takes at once.

    @property
    def block(self) -> int:
        """Whole vectors of keys. With a mask, each takes a bit of one word."""
        return 64 if self.masks else 96

    @property
    def shared_rows(self) -> int:
        """Of scratch memory: a block of scores, and one of each mask."""
        return self.block * (1 + len(self.masks))

    def attend(self, matrix: Value, first: Value, takes_all: Value) -> Value:
        code = matrix.code
        count = (code.integer("rows") - first).min(code.integer("share"))

        def tiles() -> Iterator[_Queries]:
            for row in code.range(0, count, self.vectors * code.target.lanes):
                yield _Queries(self, code, matrix, first + row, row)

        for tile in tiles():
            tile.start()
        for key in code.range(0, code.integer("length"), self.block):
            for tile in tiles():
                tile.attend(key, takes_all)
        least = Variable(code.constant(F32, np.inf))
        for tile in tiles():
            least.value = least.value.min(tile.finish())
        return least.value


class _Queries:
    """One tile. Its memory is rows with one number for each query.

    Its own `state` rows are the maximum, the sum, the queries' columns and the results'.
    """

    def __init__(
        self, kernel: AttendMany, code: Code, matrix: Value, row: Value, slot: Value
    ) -> None:
        self.kernel, self.code, self.lanes = kernel, code, code.target.lanes
        self.height, self.matrix, self.row = kernel.vectors * self.lanes, matrix, row
        self.greatest = code.local(F32, self.height)  # So far, with the block's scores.
        self.scores = code.scratch.cast(F32)
        self.top = self._row(self.scores, kernel.shared_rows) + slot * code.integer("state")
        self.total, self.queries = self._row(self.top, 1), self._row(self.top, 2)
        self.results = self._row(self.top, code.integer("results_row"))

    def _row(self, start: Pointer, number: Index) -> Pointer:
        return start + number * self.height

    def _load(self, row: Pointer) -> Vectors:
        return [(row + at).load(self.lanes) for at in range(0, self.height, self.lanes)]

    def _store(self, row: Pointer, vectors: Sequence[Value]) -> None:
        for n, vector in enumerate(vectors):
            (row + n * self.lanes).store(vector)

    def _filled(self, number: float) -> Vectors:
        return [self.code.constant(F32.vector(self.lanes), number)] * self.kernel.vectors

    def _place(self, column: int, query: Index) -> Value:
        return self.kernel.place(self.matrix, self.row + query, column)

    def _turn_in(
        self, target: Pointer, source: Pointer, column: int, count: Index, scale: Value | None
    ) -> None:
        """Lay out `count` numbers of each query as rows."""
        for first in self.code.range(0, self.height, self.lanes):
            starts = [source + self._place(column, first + n) for n in range(self.lanes)]
            for at in self.code.range(0, count, self.lanes):
                read = [(start + at).load(self.lanes).to(F32) for start in starts]
                for n, vector in enumerate(transposed(read)):
                    place = self._row(target, at + n) + first
                    place.store(vector if scale is None else vector * scale)

    def start(self) -> None:
        code, queries = self.code, self.code.pointer("queries", F32)
        self._turn_in(self.queries, queries, QUERY, code.integer("depth"), code.real("scale"))
        self._store(self.top, self._filled(LEAST))
        self._store(self.total, self._filled(0))
        for column in code.range(code.integer("state") - code.integer("results_row")):
            self._store(self._row(self.results, column), self._filled(0))

    def attend(self, first: Value, takes_all: Value) -> None:
        code, kernel = self.code, self.kernel
        present = (code.integer("length") - first).min(kernel.block)
        if not code.has("floor"):
            self._attend_to(first, present, lambda number: number, present, code.index(1))
            return
        wanted = (code.index(-1).to(U64) >> (64 - present).to(U64)).to(I64)
        wanted &= takes_all.select(
            -1, self._survey(first, lambda entries: ~kernel.rules_out(entries))
        )
        with code.when(wanted.differs(0)):
            listed, count = code.local(I64, kernel.block), Variable(code.index(0))
            for key in each_bit(wanted):
                listed[count.value] = key
                count.value += 1
            is_alone = len(kernel.masks) == 1 and not kernel.is_capped
            changed = self._survey(first, kernel.changes) if is_alone else -1
            self._attend_to(first, present, listed.__getitem__, count.value, wanted & changed)

    def _attend_to(
        self, first: Value, present: Value, listed: Listed, count: Value, changed: Value
    ) -> None:
        """With none of the scores `changed`, as in most blocks, the mask is not read again."""
        code, kernel = self.code, self.kernel
        self._score(first, listed, count)
        if kernel.is_capped or kernel.masks:
            with code.when(changed.differs(0)):
                for n in range(len(kernel.masks)):
                    mask = kernel.mask(code, n) + first
                    self._turn_in(self._mask_rows(n), mask, MASKS + n, present, None)
                self._adjust(listed, count)
        self._mix(first, listed, count, self._weigh(count))

    def _mask_rows(self, number: int) -> Pointer:
        return self._row(self.scores, self.kernel.block * (1 + number))

    def _survey(self, first: Value, test: Callable[[Value], Value]) -> Value:
        """A bit for each key of the block: whether the last mask passes the test for any query."""
        code, kernel, last = self.code, self.kernel, len(self.kernel.masks) - 1
        kind, mask = kernel.masks[last], kernel.mask(code, last) + first
        lanes = self.lanes if kind is Masking.ADD else 16
        starts = range(0, kernel.block, lanes)
        marks = [Variable(code.constant(Type("i", mask.element.bits, lanes), 0)) for _ in starts]
        for query in code.range((code.integer("rows") - self.row).min(self.height)):
            row = mask + self._place(MASKS + last, query)
            for mark, start in zip(marks, starts, strict=True):
                mark.value |= test((row + start).load(lanes)).select(mark.value.like(-1), 0)
        bits = ((mark.value < 0).bit_mask().to(I64) for mark in marks)
        return reduce(Value.__add__, map(Value.__lshift__, bits, starts))

    def _spans(self, count: Value) -> Iterator[list[Value]]:
        """Long spans and then short ones, which end at the next multiple of a short one."""
        code, span = self.code, self.kernel.span
        period = lcm(span, _SHORT)
        middle = count if span == _SHORT else (count + _SHORT - 1 & -_SHORT) // period * period
        for done in code.range(0, middle, span):
            yield [done + n for n in range(span)]
        for done in code.range(middle, count, _SHORT) if span > _SHORT else ():
            yield [done + n for n in range(_SHORT)]

    def _multiply(
        self,
        sources: list[Pointer],
        rows: Pointer,
        count: Value,
        offset: Callable[[Value], Value],
    ) -> list[Vectors]:
        """For each source, the sum of numbers at `count` offsets, each times one of the rows."""
        code, totals = self.code, [list(map(Variable, self._filled(0))) for _ in sources]
        # With one vector nothing can spill, and pinning would cost a copy of every sum.
        pins = code.target.registers < 32 and self.kernel.vectors > 1
        for step in code.range(count):
            vectors, at = self._load(self._row(rows, step)), offset(step)
            for row, source in zip(totals, sources, strict=True):
                number = source[at].splat(self.lanes)
                for total, vector in zip(row, vectors, strict=True):
                    added = number.multiply_add(vector, total.value)
                    total.value = added.pinned() if pins else added

        return [[total.value for total in row] for row in totals]

    def _score(self, first: Value, listed: Listed, count: Value) -> None:
        code, keys = self.code, self.kernel.operand("keys", self.matrix, first)
        step = 1 if self.kernel.keys_are_lines else code.integer("keys_column_step")
        self._store(self.greatest, self._load(self.top))
        for span in self._spans(count):
            sources = [keys + listed(n.min(count - 1)) * code.integer("keys_step") for n in span]
            sums = self._multiply(sources, self.queries, code.integer("depth"), lambda n: n * step)
            self._keep(span, sums)

    def _keep(self, keys: list[Value], scores: list[Vectors]) -> None:
        for n, column in enumerate(zip(*scores, strict=True)):
            greatest = self.greatest + n * self.lanes
            top = greatest.load(self.lanes)
            for key, score in zip(keys, column, strict=True):
                (self._row(self.scores, key) + n * self.lanes).store(score)
                top = top.max(score).pinned()
            greatest.store(top)

    def _adjust(self, listed: Listed, count: Value) -> None:
        masks = list(map(self._mask_rows, range(len(self.kernel.masks))))
        self._store(self.greatest, self._load(self.top))
        for n in self.code.range(count):
            rows = self._row(self.scores, n), *(self._row(mask, listed(n)) for mask in masks)
            vectors = zip(*map(self._load, rows), strict=True)
            self._keep([n], [[self.kernel.adjusted(own, entries) for own, *entries in vectors]])

    def _weigh(self, count: Value) -> Pointer:
        """Turn the scores into weights. Gives the factors by which the earlier ones shrink."""
        factors = self.code.local(F32, self.height)

        def exponentials(row: Pointer) -> Vectors:
            excesses = map(Value.__sub__, self._load(row), self._load(self.greatest))
            self._store(row, found := list(map(quick_exp_nonpositive, excesses)))
            return found

        self._store(factors, shrunk := exponentials(self.top))
        self._store(self.top, self._load(self.greatest))
        totals = list(map(Variable, map(Value.__mul__, self._load(self.total), shrunk)))
        for n in self.code.range(count):
            for total, weights in zip(totals, exponentials(self._row(self.scores, n)), strict=True):
                total.value += weights
        self._store(self.total, [total.value for total in totals])
        return factors

    def _mix(self, first: Value, listed: Listed, count: Value, factors: Pointer) -> None:
        code, width = self.code, self.code.integer("width")
        values, step = (
            self.kernel.operand("values", self.matrix, first),
            code.integer("values_step"),
        )
        for span in self._spans(width):
            if self.kernel.values_are_lines:
                sources = [values + n for n in span]
            else:
                sources = [
                    values + n.min(width - 1) * code.integer("values_column_step") for n in span
                ]
            sums = self._multiply(sources, self.scores, count, lambda n: listed(n) * step)
            for n, added in zip(span, sums, strict=True):
                row = self._row(self.results, n)
                self._store(
                    row, list(map(Value.multiply_add, self._load(row), self._load(factors), added))
                )

    def finish(self) -> Value:
        """Write the results, and give the least of the queries' greatest scores."""
        code, lanes, width = self.code, self.lanes, self.code.integer("width")
        present = (code.integer("rows") - self.row).min(self.height)
        for first in code.range(0, present, lanes):
            inverse = 1.0 / (self.total + first).load(lanes)
            places = [self._place(RESULT, first + n) for n in range(lanes)]
            for at in code.range(0, width, lanes):
                rows = (self._row(self.results, at + n) + first for n in range(lanes))
                turned = transposed([row.load(lanes) * inverse for row in rows])
                output = code.pointer("output", F32) + at
                output.store_rows(places, [[vector] for vector in turned], width - at)
        return reduce(Value.min, self._load(self.top)).reduce(Value.min)
