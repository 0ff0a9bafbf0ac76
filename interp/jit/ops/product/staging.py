"""Kernels that bring activations into the product's form."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from interp.arithmetic.dynamic_range import GREATEST_FACTOR
from interp.jit.emit import (
    F32,
    F64,
    I32,
    I64,
    U8,
    Code,
    Index,
    Microkernel,
    Pointer,
    Type,
    Value,
    Variable,
)

LINE_FLOATS = 16
_ROWS_AT_ONCE = 8


class Widen(Microkernel):
    """Each item is an element."""

    source: Type
    target: Type

    def emit(self, code: Code) -> None:
        source, target = code.pointer("source", self.source), code.pointer("target", self.target)
        convert(target + code.begin, source + code.begin, code.end - code.begin)


class Border(Microkernel):
    """Each item is a row of the padded image: `length` elements inside `before` and `after`.

    Bytes that change signedness move by 128, and so does the border.
    `rows` gives the source row of each, or -1. `fill` points to the border's value, as an int32.
    """

    source: Type
    target: Type

    def emit(self, code: Code) -> None:
        before, length, after = (code.integer(name) for name in ("before", "length", "after"))
        lanes = code.target.vector_bytes // self.target.size
        fill = _converted(code.pointer("fill", I32)[0].to(self.source), self.target).splat(lanes)
        for item in code.items():
            target = code.pointer("target", self.target) + item * (before + length + after)
            row = code.pointer("rows", I32)[item].to(I64)
            for start, count in (
                (0, (row < 0).select(before + length, before)),
                (before + length, after),
            ):
                for done in code.range(0, count, lanes):
                    (target + start + done).store(fill, count - done)
            with code.when(row >= 0):
                convert(target + before, code.pointer("source", self.source) + row * length, length)


def _converted(values: Value, element: Type) -> Value:
    flips = element.bits == 8 and element.kind != values.type.kind
    return values.to(element) ^ 0x80 if flips else values.to(element)


def convert(target: Pointer, source: Pointer, count: Value, less: Index | None = None) -> None:
    code = target.code
    lanes = code.target.vector_bytes // target.element.size

    def values(done: Value) -> Value:
        converted = _converted((source + done).load(lanes), target.element)
        return converted if less is None else converted - less

    whole = count & -lanes
    for done in code.range(0, whole, lanes):
        (target + done).store(values(done))
    with code.when(whole < count):
        (target + whole).store(values(whole), count - whole)


def _round_half_away(value: Value, half: float = 0.5) -> Value:
    return (value + value.like(half).apply("copysign", value)).to(I32)


class Extremes(Microkernel):
    """Each item is `depth` of the `total` floats. Its least and greatest fill a cache line."""

    def emit(self, code: Code) -> None:
        for item in code.items():
            start, count = _piece(code, item)
            least, greatest = _extremes(code.pointer("source", F32) + start, count)
            line = least.splat(LINE_FLOATS).with_lane(0, greatest)
            (code.pointer("extremes", F32) + item * LINE_FLOATS).store(line)


def _piece(code: Code, item: Value) -> tuple[Value, Value]:
    depth = code.integer("depth")
    return item * depth, depth.min(code.integer("total") - item * depth)


class QuantizeRows(Microkernel):
    """`dynamic_range.quantize_rows`. Each item is a row of `depth` floats at `source`.

    Writes the row to `target`, and its float32 scale and int32 zero point to `ranges`. Unsigned
    bytes are 128 higher, as is their zero point. Floats are the real values of the steps.
    With so many floats `measured` in `extremes`, the items are the pieces of a single row.
    """

    asymmetric: bool
    target: Type

    def emit(self, code: Code) -> None:
        lanes, in_pieces = code.target.lanes, code.has("extremes")
        for row in code.items():
            start, depth = row * code.integer("depth"), code.integer("depth")
            measured = None
            if in_pieces:
                start, depth = _piece(code, row)
                measured = code.pointer("extremes", F32), code.integer("measured")
            source = code.pointer("source", F32) + start
            steps = RowSteps.of(source, depth, self.asymmetric, measured)
            zero = steps.stored_zero(self.target)
            target = code.pointer("target", self.target) + start
            for done in code.range(0, depth, lanes):
                centred = steps.at(done, lanes)
                stored = centred.to(F32) * steps.scale if self.target == F32 else centred + zero
                (target + done).store(stored.to(self.target), depth - done)
            with code.when(row.equals(0 if in_pieces else row)):
                steps.store_range(code.pointer("ranges", I32) + 2 * row, zero)


class QuantizeChunks(Microkernel):
    """As `QuantizeRows`, but in whole `chunks`, each in this `order`, and with zeros at the end.

    Words hold the steps less their zero point.
    """

    asymmetric: bool
    element: Type
    order: tuple[int, ...]

    def emit(self, code: Code) -> None:
        size = len(self.order)
        for row, steps in _measured_items(code, self.asymmetric):
            target = code.pointer("target", self.element) + row * code.integer("chunks") * size
            zero = self.write_row(row, steps, target)
            steps.store_range(code.pointer("ranges", I32) + 2 * row, zero)

    def write_row(self, row: Value, steps: RowSteps, target: Pointer) -> Value:
        """Gives the number that goes beside the row's scale."""
        zero = (
            steps.stored_zero(self.element) if self.element.bits == 8 else steps.zero_point.like(0)
        )
        for done, values in self.chunks(steps, zero, self.element):
            (target + done).store(values)
        return zero

    def chunks(self, steps: RowSteps, zero: Value, element: Type) -> Iterator[tuple[Value, Value]]:
        """Where each chunk starts, and its steps."""
        code, size, depth = zero.code, len(self.order), zero.code.integer("depth")
        whole = depth & -size
        for done in code.range(0, whole, size):
            yield done, (steps.at(done, size) + zero).to(element).shuffle(self.order)
        with code.when(whole < depth):
            rest = (steps.at(whole, size) + zero).to(element)
            yield whole, code.first_lanes(depth - whole, size).select(rest, 0).shuffle(self.order)


class RowSteps:
    """A row of floats, measured and ready to be quantised."""

    def __init__(self, source: Pointer, asymmetric: bool, grid: Sequence[Value]) -> None:
        self.source, (self.scale, inverse, self.zero_point) = source, grid
        self.inverse = inverse.min(float(GREATEST_FACTOR))
        lowest = -128 if asymmetric else -127
        self.ends = [(end - self.zero_point).to(F32) for end in (lowest, 127)]

    @classmethod
    def of(
        cls,
        source: Pointer,
        depth: Value,
        asymmetric: bool,
        measured: tuple[Pointer, Value] | None = None,
    ) -> RowSteps:
        """Other floats with the same extremes may be `measured` instead."""
        return cls(source, asymmetric, _range(*_extremes(*measured or (source, depth)), asymmetric))

    def at(self, offset: Value, lanes: int) -> Value:
        """The steps, less the zero point."""
        scaled = (self.source + offset).load(lanes) * self.inverse
        return _round_half_away(scaled.clamp(*self.ends))

    def stored_zero(self, element: Type) -> Value:
        return self.zero_point + 128 * (element == U8)

    def store_range(self, pair: Pointer, zero: Value) -> None:
        pair.cast(F32)[0], pair[1] = self.scale, zero


def _measured_items(code: Code, asymmetric: bool) -> Iterator[tuple[Value, RowSteps]]:
    """A native loop over the rows. A few share each division, which a short row would wait for."""
    source, depth = code.pointer("source", F32), code.integer("depth")
    for first in code.range(code.begin, code.end, _ROWS_AT_ONCE):
        count = (code.end - first).min(_ROWS_AT_ONCE)
        ends = [Variable(code.constant(F32.vector(_ROWS_AT_ONCE), 0)) for _ in range(2)]
        for n in code.range(count):
            for kept, end in zip(ends, _extremes(source + (first + n) * depth, depth), strict=True):
                is_earlier = code.first_lanes(n, _ROWS_AT_ONCE)
                kept.value = is_earlier.select(kept.value, end.splat(_ROWS_AT_ONCE))
        ranges = _range(ends[0].value, ends[1].value, asymmetric)
        for n in code.range(count):
            own = [values.lane(n) for values in ranges]
            yield first + n, RowSteps(source + (first + n) * depth, asymmetric, own)


def _range(least: Value, greatest: Value, asymmetric: bool) -> tuple[Value, Value, Value]:
    """The scale, its inverse and the zero point."""
    if not asymmetric:
        largest = greatest.max(-least)
        largest = largest.equals(0).select(127, largest)
        return largest / 127, 127 / largest, least.like(0).to(I32)
    low, high = least.to(F64), greatest.to(F64)
    scale = low.equals(high).select(1, (greatest - least).to(F64) / 255)
    below, above = -low / scale, high / scale
    exact_zero = (128 + below < 127 + above).select(below - 128, 127 - above)
    return (
        scale.to(F32),
        1 / scale.to(F32),
        _round_half_away(exact_zero.clamp(-128, 127), float(np.nextafter(0.5, 0))),
    )


def _extremes(source: Pointer, depth: Value) -> tuple[Value, Value]:
    """The least and greatest of a row and zero; NaN if the row holds one."""
    code, lanes = source.code, source.code.target.lanes
    least, greatest, poison = (Variable(code.constant(F32.vector(lanes), 0)) for _ in range(3))

    def include(values: Value) -> None:
        least.value, greatest.value = least.value.min(values), greatest.value.max(values)
        poison.value = values.differs(values).select(values, poison.value)

    whole = depth & -lanes
    for done in code.range(0, whole, lanes):
        include((source + done).load(lanes))
    with code.when(whole < depth):
        include(code.first_lanes(depth - whole, lanes).select((source + whole).load(lanes), 0))
    nan_or_zero = poison.value.differs(0).any().select(code.constant(F32, np.nan), 0)
    low, high = least.value.reduce(Value.min), greatest.value.reduce(Value.max)
    return low + nan_or_zero, high + nan_or_zero
