"""Attention for many queries: a block of keys at a time, with a running maximum and sum.

The lanes of a vector are queries. So every key and value is read as single numbers, in whatever
layout its cache has; the softmax needs nothing across lanes; and any key can be left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce

import numpy as np

from interp.frozen import frozen
from interp.jit.emit import F32, I64, U64, Code, Index, Pointer, Type, Value, Variable
from interp.jit.emit.float_functions import quick_exp_nonpositive
from interp.jit.emit.rows import each_bit
from interp.jit.emit.shuffles import transposed
from interp.jit.ops.transformer.attending import LEAST, MASKS, QUERY, RESULT, Attend
from interp.passes.attention import Masking

_TOGETHER = 4  # Keys whose exponentials hide each other's delays.

Vectors = list[Value]  # One number for each query of a tile.
Listed = Callable[[Value], Value]  # Where in its block the nth key that is not left out lies.


@frozen
class AttendMany(Attend):
    """An item's `share` of queries is whole tiles, which use each block while it is in cache."""

    vectors: int  # Of queries, in a tile.
    span: int  # How many keys, or columns of the values, a tile takes at once.

    @property
    def block(self) -> int:
        """Whole spans and vectors of keys. With a mask, each takes a bit of one word."""
        if not self.masks:
            return 96
        return 64 if 64 % self.span == 0 else 48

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
            self._attend_to(first, present, lambda number: number, present)
            return
        wanted = (code.index(-1).to(U64) >> (64 - present).to(U64)).to(I64)
        wanted &= takes_all.select(-1, self._admitted(first))
        with code.when(wanted.differs(0)):
            listed, count = code.local(I64, kernel.block), Variable(code.index(0))
            for key in each_bit(wanted):
                listed[count.value] = key
                count.value += 1
            self._attend_to(first, present, listed.__getitem__, count.value)

    def _attend_to(self, first: Value, present: Value, listed: Listed, count: Value) -> None:
        code, kernel = self.code, self.kernel
        for n in range(len(kernel.masks)):
            self._turn_in(
                self._mask_rows(n), kernel.mask(code, n) + first, MASKS + n, present, None
            )
        self._score(first, listed, count)
        if kernel.is_capped or kernel.masks:
            self._adjust(listed, count)
        self._mix(first, listed, count, self._weigh(count))

    def _mask_rows(self, number: int) -> Pointer:
        return self._row(self.scores, self.kernel.block * (1 + number))

    def _admitted(self, first: Value) -> Value:
        """A bit for each key of the block that the last mask lets any of the queries see."""
        code, kernel, last = self.code, self.kernel, len(self.kernel.masks) - 1
        kind, mask = kernel.masks[last], kernel.mask(code, last) + first
        lanes = self.lanes if kind is Masking.ADD else 16
        starts = range(0, kernel.block, lanes)
        marks = [Variable(code.constant(Type("i", mask.element.bits, lanes), 0)) for _ in starts]
        for query in code.range((code.integer("rows") - self.row).min(self.height)):
            row = mask + self._place(MASKS + last, query)
            for mark, start in zip(marks, starts, strict=True):
                is_out = kernel.rules_out((row + start).load(lanes))
                mark.value |= is_out.select(mark.value.like(0), -1)
        bits = ((mark.value < 0).bit_mask().to(I64) for mark in marks)
        return reduce(Value.__add__, map(Value.__lshift__, bits, starts))

    def _multiply(
        self,
        sources: list[Pointer],
        rows: Pointer,
        count: Value,
        offset: Callable[[Value], Value],
    ) -> list[Vectors]:
        """For each source, the sum of numbers at `count` offsets, each times one of the rows."""
        code, totals = self.code, [list(map(Variable, self._filled(0))) for _ in sources]

        for step in code.range(count):
            vectors, at = self._load(self._row(rows, step)), offset(step)
            for row, source in zip(totals, sources, strict=True):
                number = source[at].splat(self.lanes)
                for total, vector in zip(row, vectors, strict=True):
                    added = number.multiply_add(vector, total.value)
                    total.value = added.pinned() if code.target.registers < 32 else added
        return [[total.value for total in row] for row in totals]

    def _score(self, first: Value, listed: Listed, count: Value) -> None:
        code, span, keys = (
            self.code,
            self.kernel.span,
            self.kernel.operand("keys", self.matrix, first),
        )
        for done in code.range(0, count, span):
            chosen = (listed((done + n).min(count - 1)) for n in range(span))
            sources = [keys + key * code.integer("keys_step") for key in chosen]
            sums = self._multiply(
                sources,
                self.queries,
                code.integer("depth"),
                lambda column: column * code.integer("keys_column_step"),
            )
            for n, row in enumerate(sums):
                self._store(self._row(self.scores, done + n), row)

    def _adjust(self, listed: Listed, count: Value) -> None:
        masks = list(map(self._mask_rows, range(len(self.kernel.masks))))
        for n in self.code.range(count):
            rows = self._row(self.scores, n), *(self._row(mask, listed(n)) for mask in masks)
            vectors = zip(*map(self._load, rows), strict=True)
            self._store(rows[0], [self.kernel.adjusted(own, entries) for own, *entries in vectors])

    def _weigh(self, count: Value) -> Pointer:
        """Turn the scores into weights. Gives the factors by which the earlier ones shrink."""
        code, lanes, factors = self.code, self.lanes, self.code.local(F32, self.height)
        for n in code.range(count, (count + _TOGETHER - 1) & -_TOGETHER):
            self._store(self._row(self.scores, n), self._filled(-np.inf))
        for at in code.range(0, self.height, lanes):

            def groups(at: Value = at) -> Iterator[tuple[list[Pointer], Vectors]]:
                for first in code.range(0, count, _TOGETHER):
                    places = [self._row(self.scores, first + n) + at for n in range(_TOGETHER)]
                    yield places, [place.load(lanes) for place in places]

            earlier = (self.top + at).load(lanes)
            top, total = Variable(earlier), Variable(earlier.like(0))
            for _, scores in groups():
                top.value = top.value.max(reduce(Value.max, scores))
            for places, scores in groups():
                weights = quick_exp_nonpositive(_joined([score - top.value for score in scores]))
                parts = [
                    weights.shuffle(range(n * lanes, (n + 1) * lanes)) for n in range(_TOGETHER)
                ]
                for place, part in zip(places, parts, strict=True):
                    place.store(part)
                total.value += reduce(Value.__add__, parts)
            factor = quick_exp_nonpositive(earlier - top.value)
            (factors + at).store(factor)
            (self.top + at).store(top.value)
            (self.total + at).store((self.total + at).load(lanes).multiply_add(factor, total.value))
        return factors

    def _mix(self, first: Value, listed: Listed, count: Value, factors: Pointer) -> None:
        code, span, width = self.code, self.kernel.span, self.code.integer("width")
        values, step = (
            self.kernel.operand("values", self.matrix, first),
            code.integer("values_step"),
        )
        for done in code.range(0, width, span):
            columns = ((done + n).min(width - 1) for n in range(span))
            sources = [values + column * code.integer("values_column_step") for column in columns]
            sums = self._multiply(sources, self.scores, count, lambda n: listed(n) * step)
            for n, added in enumerate(sums):
                row = self._row(self.results, done + n)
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


def _joined(vectors: Vectors) -> Value:
    half = len(vectors) // 2
    return _joined(vectors[:half]).joined(_joined(vectors[half:])) if half else vectors[0]
