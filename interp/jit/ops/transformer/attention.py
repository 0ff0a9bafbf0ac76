"""Attention, a block of keys at a time, with a running maximum and sum for the softmax.

The lanes of a vector are queries. So every key and value is read as single numbers, in whatever
layout its cache has; the softmax needs nothing across lanes; and any key can be left out.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from interp.graph import Array
from interp.jit.emit import (
    F32,
    I64,
    U8,
    U64,
    Code,
    Index,
    Kernel,
    Pointer,
    Target,
    Type,
    Value,
    Variable,
)
from interp.jit.emit.rows import each_bit
from interp.jit.emit.shuffles import transposed
from interp.jit.emit.transcendental import exp_nonpositive, tanh
from interp.jit.native.schedule import Argument
from interp.jit.scope import Scope, lowering
from interp.passes.attention import Attention, Masking, Matrices
from interp.plan.nodes import PlanNode

RULED_OUT = -1e9  # Adding so much to a float32 score leaves nothing of it.
_UNDERFLOW = 104.0  # A score so far below the greatest has a weight of exactly 0.
_LEAST = float(np.finfo(np.float32).min)
_ROWS_IN_ITEM = 144  # They share each block of keys while it is in cache.
_LINE = 16  # Floats.
_UNROLLED = 4
_TOGETHER = 4  # Keys whose exponentials hide each other's delays.
_QUERY, _RESULT, _MASKS = range(3)  # The columns of `places`.

Vectors = list[Value]  # One number for each query of a tile.


@dataclass(frozen=True)
class Attend(Kernel):
    """An item is up to `tiles` tiles of one matrix's `rows` queries.

    `matrices` has each matrix's offsets into the keys and values, and `places` each query's
    offsets into the queries, the output and each mask. A key is left out of a tile if the last
    mask rules it out for all its queries; and if that leaves a query with no score above `floor`,
    the item is done again with every key.
    """

    vectors: int  # Of queries, in a tile.
    span: int  # How many keys, or columns of the values, a tile takes at once.
    is_capped: bool
    masks: tuple[Masking, ...]

    @property
    def block(self) -> int:
        return 64 if 64 % self.span == 0 else 48

    def emit(self, code: Code) -> None:
        height, rows = self.vectors * code.target.lanes, code.integer("rows")
        share = code.integer("tiles") * height
        groups = (rows + share - 1) // share
        for item in code.items():
            matrix, first = item // groups, item % groups * share

            def tiles(matrix: Value = matrix, first: Value = first) -> Iterator[_Queries]:
                for row in code.range(0, (rows - first).min(share), height):
                    yield _Queries(self, code, matrix, first + row, row)

            attempts = Variable(code.index(1))
            for attempt in code.range(2 if code.has("floor") else 1):
                with code.when(attempt < attempts.value):
                    for tile in tiles():
                        tile.start()
                    for key in code.range(0, code.integer("length"), self.block):
                        fetched = Variable(code.index(0))
                        for tile in tiles():
                            tile.attend(key, attempt > 0, fetched)
                    for tile in tiles():
                        tile.finish()
                        if code.has("floor"):
                            attempts.value |= 2 * tile.is_starved().to(I64)

    def scratch_floats(self, lanes: int, tiles: int, state: int) -> int:
        return self.vectors * lanes * (self.shared_rows + tiles * state)

    @property
    def shared_rows(self) -> int:
        """Of scratch memory: a block of scores, and one of each mask."""
        return self.block * (1 + len(self.masks))


class _Queries:
    """One tile. Its memory is rows with one number for each query.

    Its own `state` rows are the maximum, the sum, the queries' columns and the results'.
    """

    def __init__(self, kernel: Attend, code: Code, matrix: Value, row: Value, slot: Value) -> None:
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
        """The last query stands in for those beyond it."""
        code, rows = self.code, self.code.integer("rows")
        number = self.matrix * rows + (self.row + query).min(rows - 1)
        return code.pointer("places", I64)[number * (_MASKS + len(self.kernel.masks)) + column]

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
        self._turn_in(self.queries, queries, _QUERY, code.integer("depth"), code.real("scale"))
        self._store(self.top, self._filled(_LEAST))
        self._store(self.total, self._filled(0))
        for column in code.range(code.integer("state") - code.integer("results_row")):
            self._store(self._row(self.results, column), self._filled(0))

    def attend(self, first: Value, takes_all: Value, fetched: Variable) -> None:
        """`fetched` has a bit for each key of the block that an earlier tile has used."""
        code, kernel = self.code, self.kernel
        present = (code.integer("length") - first).min(kernel.block)
        wanted = (code.index(-1).to(U64) >> (64 - present).to(U64)).to(I64)
        if code.has("floor"):
            wanted &= takes_all.select(-1, self._admitted(first))
        with code.when(wanted.differs(0)):
            self._fetch(first, wanted & ~fetched.value)
            fetched.value |= wanted
            listed, count = code.local(I64, kernel.block), Variable(code.index(0))
            for key in each_bit(wanted):
                listed[count.value] = key
                count.value += 1
            for n in range(len(kernel.masks)):
                self._turn_in(self._mask_rows(n), self._mask(n) + first, _MASKS + n, present, None)
            self._score(first, listed, count.value)
            self._mix(first, listed, count.value, self._weigh(count.value))

    def _fetch(self, first: Value, wanted: Value) -> None:
        """Ask for keys and values in order, since the products would wait for each in turn."""
        code = self.code
        for number, (name, size) in enumerate((("keys", "depth"), ("values", "width"))):
            start, columns = self._operand(name, number, first), code.integer(size)
            column_step = code.integer(f"{name}_column_step")
            with code.when(column_step.equals(1)):
                for key in each_bit(wanted):
                    row = start + key * code.integer(f"{name}_step")
                    if name == "values" and code.has("copies_row"):
                        for at in code.range(0, columns, self.lanes):
                            (self._copies() + key * code.integer("copies_step") + at).store((row + at).load(self.lanes))
                    else:
                        for at in code.range(0, columns, _LINE):
                            (row + at).prefetch()
            with code.when(column_step.differs(1) & wanted.differs(0)):
                for column in code.range(columns):
                    for at in range(0, self.kernel.block, _LINE):
                        (start + column * column_step + at).prefetch()

    def _copies(self) -> Pointer:
        return self._row(self.scores, self.code.integer("copies_row"))

    def _mask(self, number: int) -> Pointer:
        is_real = self.kernel.masks[number] is Masking.ADD
        return self.code.pointer(f"mask{number}", F32 if is_real else U8)

    def _mask_rows(self, number: int) -> Pointer:
        return self._row(self.scores, self.kernel.block * (1 + number))

    def _admitted(self, first: Value) -> Value:
        """A bit for each key of the block that the last mask lets any of the queries see."""
        code, kernel, last = self.code, self.kernel, len(self.kernel.masks) - 1
        kind, mask = kernel.masks[last], self._mask(last) + first
        lanes = self.lanes if kind is Masking.ADD else 16
        starts = range(0, kernel.block, lanes)
        marks = [Variable(code.constant(Type("i", mask.element.bits, lanes), 0)) for _ in starts]
        for query in code.range((code.integer("rows") - self.row).min(self.height)):
            row = mask + self._place(_MASKS + last, query)
            for mark, start in zip(marks, starts, strict=True):
                entries = (row + start).load(lanes)
                if kind is Masking.ADD:
                    is_out = entries <= RULED_OUT
                else:
                    is_out = entries.equals(0) if kind is Masking.KEEP else entries.differs(0)
                mark.value |= is_out.select(mark.value.like(0), -1)
        bits = ((mark.value < 0).bit_mask().to(I64) for mark in marks)
        return reduce(
            Value.__or__, (part << start for part, start in zip(bits, starts, strict=True))
        )

    def _operand(self, name: str, column: int, first: Value) -> Pointer:
        code = self.code
        start = code.pointer("matrices", I64)[2 * self.matrix + column]
        return code.pointer(name, F32) + start + first * code.integer(f"{name}_step")

    def _multiply(
        self,
        sums: list[Vectors],
        sources: list[Pointer],
        rows: Pointer,
        count: Value,
        offset: Callable[[Value], Value],
    ) -> list[Vectors]:
        """Add to each source's sums its numbers at `count` offsets, each times one of the rows."""
        code, totals = self.code, [[Variable(vector) for vector in row] for row in sums]

        def add(step: Value) -> None:
            vectors, at = self._load(self._row(rows, step)), offset(step)
            for row, source in zip(totals, sources, strict=True):
                number = source[at].splat(self.lanes)
                for total, vector in zip(row, vectors, strict=True):
                    added = number.multiply_add(vector, total.value)
                    total.value = added.pinned() if code.target.registers < 32 else added

        for step in code.range(0, count & -_UNROLLED, _UNROLLED):
            for n in range(_UNROLLED):
                add(step + n)
        for step in code.range(count & -_UNROLLED, count):
            add(step)
        return [[total.value for total in row] for row in totals]

    def _score(self, first: Value, listed: Pointer, count: Value) -> None:
        code, span, keys = self.code, self.kernel.span, self._operand("keys", 0, first)
        for done in code.range(0, count, span):
            chosen = (listed[(done + n).min(count - 1)] for n in range(span))
            sources = [keys + key * code.integer("keys_step") for key in chosen]
            sums = self._multiply(
                [self._filled(0)] * span,
                sources,
                self.queries,
                code.integer("depth"),
                lambda column: column * code.integer("keys_column_step"),
            )
            for n, row in enumerate(sums):
                self._store(self._row(self.scores, done + n), row)
        for n in code.range(count) if self.kernel.is_capped or self.kernel.masks else ():
            row = self._row(self.scores, n)
            self._store(row, self._adjusted(self._load(row), listed[n]))

    def _adjusted(self, scores: Vectors, key: Value) -> Vectors:
        if self.kernel.is_capped:
            scores = [tanh(score) * self.code.real("cap") for score in scores]
        for n, kind in enumerate(self.kernel.masks):
            pairs = zip(scores, self._load(self._row(self._mask_rows(n), key)), strict=True)
            if kind is Masking.ADD:
                scores = [score + entry for score, entry in pairs]
            else:
                stays = Value.differs if kind is Masking.KEEP else Value.equals
                fill = self.code.real(f"fill{n}")
                scores = [stays(entry, 0).select(score, fill) for score, entry in pairs]
        return scores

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
                weights = exp_nonpositive(_joined([score - top.value for score in scores]))
                parts = [weights.shuffle(range(n * lanes, (n + 1) * lanes)) for n in range(_TOGETHER)]
                for place, part in zip(places, parts, strict=True):
                    place.store(part)
                total.value += reduce(Value.__add__, parts)
            factor = exp_nonpositive(earlier - top.value)
            (factors + at).store(factor)
            (self.top + at).store(top.value)
            (self.total + at).store((self.total + at).load(lanes).multiply_add(factor, total.value))
        return factors

    def _mix(self, first: Value, listed: Pointer, count: Value, factors: Pointer) -> None:
        code, span, width = self.code, self.kernel.span, self.code.integer("width")
        values, step = self._operand("values", 1, first), code.integer("values_step")
        if code.has("copies_row"):
            values, step = self._copies(), code.integer("copies_step")
        for n in code.range(count):
            listed[n] *= step
        for done in code.range(0, width, span):
            columns = ((done + n).min(width - 1) for n in range(span))
            sources = [values + column * code.integer("values_column_step") for column in columns]
            sums = self._multiply(
                [self._filled(0)] * span, sources, self.scores, count, listed.__getitem__
            )
            for n, added in enumerate(sums):
                row = self._row(self.results, done + n)
                self._store(
                    row, list(map(Value.multiply_add, self._load(row), self._load(factors), added))
                )

    def finish(self) -> None:
        code, lanes, width = self.code, self.lanes, self.code.integer("width")
        present = (code.integer("rows") - self.row).min(self.height)
        for first in code.range(0, present, lanes):
            inverse = 1.0 / (self.total + first).load(lanes)
            places = [self._place(_RESULT, first + n) for n in range(lanes)]
            for at in code.range(0, width, lanes):
                rows = (self._row(self.results, at + n) + first for n in range(lanes))
                turned = transposed([row.load(lanes) * inverse for row in rows])
                output = code.pointer("output", F32) + at
                output.store_rows(places, [[vector] for vector in turned], width - at)

    def is_starved(self) -> Value:
        return reduce(Value.min, self._load(self.top)).reduce(Value.min) < self.code.real("floor")


def _joined(vectors: Vectors) -> Value:
    half = len(vectors) // 2
    return _joined(vectors[:half]).joined(_joined(vectors[half:])) if half else vectors[0]


@lowering(Attention)
def attention(scope: Scope, node: PlanNode, step: Attention) -> None:
    masks, lanes = step.scoring.masks, scope.target.lanes
    matrices = np.stack([_starts(step.keys), _starts(step.values)], axis=-1)
    per_query = step.queries, step.output, *(mask.entries for mask in masks)
    places = np.stack([_starts(m)[:, None] + m.strides.offsets(1) for m in per_query], axis=-1)
    matrices = matrices[:: _sharing(matrices)]
    rows = places[..., 0].size // len(matrices)
    (_, length, depth), width = step.keys.strides.shape, step.values.strides.shape[2]
    vectors, span = _tile(scope.target, rows)
    kernel = Attend(vectors, span, step.scoring.cap is not None, tuple(m.kind for m in masks))
    height = vectors * lanes
    groups = -(-rows // max(_ROWS_IN_ITEM, height))
    tiles = -(-rows // (groups * height))
    results_row = 2 + -(-depth // lanes) * lanes
    state = results_row + max(-(-width // unit) * unit for unit in (lanes, span))
    arguments: dict[str, Argument] = {"scale": step.scoring.scale, "cap": step.scoring.cap or 0.0}
    for name, operand in (("keys", step.keys), ("values", step.values)):
        arguments[name] = scope.read(operand.tensor)
        arguments[f"{name}_step"] = operand.strides.step(1) or 0
        arguments[f"{name}_column_step"] = operand.strides.step(2) or 0
    for n, mask in enumerate(masks):
        arguments |= {f"mask{n}": scope.read(mask.entries.tensor), f"fill{n}": mask.fill}
    if masks and masks[-1].kind is Masking.ADD:
        arguments["floor"] = RULED_OUT / 2
    elif masks and masks[-1].fill < -2 * _UNDERFLOW:
        arguments["floor"] = max(masks[-1].fill, RULED_OUT) / 2
    scratch = kernel.scratch_floats(lanes, tiles, state)
    if tiles > 1 and step.values.strides.step(2) == 1:
        padded = (-(-width // _LINE) | 1) * _LINE
        arguments |= {"copies_row": scratch // height, "copies_step": padded}
        scratch += kernel.block * padded
    scope.call(
        kernel,
        arguments,
        items=len(matrices) * -(-rows // (tiles * height)),
        work=len(matrices) * -(-rows // height) * height * length * (depth + width + 16),
        scratch=4 * scratch,
        queries=scope.read(step.queries.tensor),
        output=scope.write(step.output.tensor),
        matrices=scope.table(matrices),
        places=scope.table(places),
        rows=rows,
        tiles=tiles,
        length=length,
        depth=depth,
        width=width,
        results_row=results_row,
        state=state,
    )


def _starts(matrices: Matrices) -> Array:
    return matrices.strides.start + matrices.strides.offsets(0)


def _sharing(matrices: Array) -> int:
    """How many heads in a row have the same keys and values, and so count as one matrix."""
    changes = np.flatnonzero((matrices[1:] != matrices[:-1]).any(axis=1)) + 1
    return int(np.gcd.reduce([*changes, len(matrices)]))


def _tile(target: Target, rows: int) -> tuple[int, int]:
    """The vectors and the span that take the least time over so many queries."""
    spare = 1 + (not target.has_fma)
    most = {v: (target.registers - spare - v) // v for v in (4, 3, 2, 1)}
    tiles = [(v, span) for v in most for span in (8, 6, 4) if span <= most[v]]

    def cost(tile: tuple[int, int]) -> float:
        vectors, span = tile
        return -(-rows // (vectors * target.lanes)) * (vectors + (vectors + span) / span / 4)

    return min(tiles, key=cost)
