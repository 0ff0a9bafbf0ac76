"""What happens to a tile of sums before it is stored.

An epilogue's numbers for each channel are in `columns`: [vectors, slots, lanes] of 32-bit words.
The first slot is where the sums start.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, product
from math import inf
from typing import NamedTuple

import numpy as np

from interp.jit.emit import F32, I32, I64, Code, Index, Pointer, Target, Type, Value, Variable
from interp.jit.emit.requantize import Rescaler, narrow


class Destination(NamedTuple):
    """One row of a tile."""

    row: Index
    offset: Value  # Of its first channel, in elements of the output.


Sums = Sequence[Sequence[Value]]  # By row, then by vector of channels.


class Epilogue(ABC):
    @abstractmethod
    def slots(self, target: Target) -> int: ...

    @abstractmethod
    def store(
        self, code: Code, sums: Sums, columns: Pointer, rows: Sequence[Destination], count: Value
    ) -> None:
        """Write the first `count` channels of each row."""

    def slot(self, columns: Pointer, vector: int, slot: int, lanes: int) -> Pointer:
        return columns + (vector * self.slots(columns.code.target) + slot) * lanes


def _store_vectors(
    output: Pointer,
    sums: Sums,
    rows: Sequence[Destination],
    count: Value,
    finisher: Callable[[int], Callable[[Value, Destination], Value]],
) -> None:
    lanes = sums[0][0].type.lanes
    finished: list[list[Value]] = [[] for _ in rows]
    for vector in range(len(sums[0])):
        finish = finisher(vector)
        for done, values, (row, offset) in zip(finished, sums, rows, strict=True):
            done.append(finish(values[vector], Destination(row, offset + vector * lanes)))
    _store(output, rows, finished, count)


def _store(output: Pointer, rows: Sequence[Destination], values: Sums, count: Value) -> None:
    output.store_rows([place.offset for place in rows], values, count)
    if output.code.has("output_ahead"):  # A store to a line that is not in cache stalls.
        ahead = output + output.code.integer("output_ahead")
        width = len(values[0]) * values[0][0].type.lanes
        for place, line in product(rows, range(0, width, 64 // output.element.size)):
            (ahead + place.offset + line).prefetch()


def _clamped(code: Code, value: Value) -> Value:
    return value.clamp(code.real("low"), code.real("high"))


@dataclass(frozen=True)
class FloatEpilogue(Epilogue):
    """Clamps; then perhaps adds a `residual` and clamps again; then perhaps scales negatives."""

    residual: bool = False
    slopes: bool = False

    def slots(self, target: Target) -> int:
        return 1 + self.slopes

    def store(
        self, code: Code, sums: Sums, columns: Pointer, rows: Sequence[Destination], count: Value
    ) -> None:
        lanes, values = sums[0][0].type.lanes, _within(code, sums, "low", "high")
        if self.residual:
            starts = [code.pointer("residual", F32) + place.offset for place in rows]
            added = [
                [value + (start + n * lanes).load(lanes) for n, value in enumerate(row)]
                for row, start in zip(values, starts, strict=True)
            ]
            values = _within(code, added, "residual_low", "residual_high")
        if self.slopes:
            vectors = range(len(sums[0]))
            slopes = [self.slot(columns, n, 1, lanes).cast(F32).load(lanes) for n in vectors]
            values = [
                [(x < 0).select(x * slope, x) for x, slope in zip(row, slopes, strict=True)]
                for row in values
            ]
        _store(code.pointer("output", F32), rows, values, count)


def _within(code: Code, sums: Sums, low: str, high: str) -> Sums:
    """Clamped to the bounds of these names. An infinite one is skipped: it would cost as much."""
    held = [[Variable(value) for value in row] for row in sums]
    for name, limit, far in ((low, Value.max, -inf), (high, Value.min, inf)):
        with code.when(code.integer(name).differs(int(np.float64(far).view(np.int64)))):
            for variable in chain.from_iterable(held):
                variable.value = limit(variable.value, code.real(name))
    return [[variable.value for variable in row] for row in held]


@dataclass(frozen=True)
class DynamicRangeEpilogue(Epilogue):
    """Slots: zero, the weights' sums, their scales, the bias. `ranges` is from `QuantizeRows`."""

    def slots(self, target: Target) -> int:
        return 4

    def store(
        self, code: Code, sums: Sums, columns: Pointer, rows: Sequence[Destination], count: Value
    ) -> None:
        lanes = sums[0][0].type.lanes

        def finisher(vector: int) -> Callable[[Value, Destination], Value]:
            totals, scales, bias = (
                self.slot(columns, vector, slot, lanes).cast(type).load(lanes)
                for slot, type in enumerate((sums[0][0].type.scalar, F32, F32), 1)
            )

            def finish(value: Value, place: Destination) -> Value:
                pair = code.pointer("ranges", I32) + code.integer("range_step") * place.row
                centred = (value - totals * pair[1].to(totals.type.scalar)).to(F32)
                # Unfused, so that the next layer quantises the very floats that NumPy gives it.
                return _clamped(code, centred * (scales * pair.cast(F32)[0]) + bias)

            return finish

        _store_vectors(code.pointer("output", F32), sums, rows, count, finisher)


@dataclass(frozen=True)
class IntegerEpilogue(Epilogue):
    """Slots: the bias, the rescaler's, and if `wide` two for a 64-bit bias instead of the first."""

    rescaler: Rescaler | None  # None stores the sums themselves.
    output: Type
    wide: bool = False

    def slots(self, target: Target) -> int:
        return 1 + (self.rescaler.slots(target) if self.rescaler else 0) + 2 * self.wide

    def store(
        self, code: Code, sums: Sums, columns: Pointer, rows: Sequence[Destination], count: Value
    ) -> None:
        lanes, output = sums[0][0].type.lanes, code.pointer("output", self.output)
        if self.rescaler is None:
            _store_vectors(
                output, sums, rows, count, lambda _: lambda value, _: value.to(self.output)
            )
            return
        rescaled: list[list[Value]] = [[] for _ in rows]
        for vector in range(len(sums[0])):
            numbers = self.rescaler.load(self.slot(columns, vector, 1, lanes), lanes)
            bias = self.slot(columns, vector + 1, -2, lanes).cast(I64).load(lanes)
            for done, row in zip(rescaled, sums, strict=True):
                done.append(
                    self.rescaler.apply(
                        row[vector].to(I64) + bias if self.wide else row[vector], numbers
                    )
                )
        # Narrowing costs the same for four vectors as for one, so short rows go several at once.
        zero, low, high = (code.integer(name, I32) for name in ("zero_point", "low", "high"))
        together = 4 // len(sums[0])
        width = 4 // together * lanes
        values = []
        for start in range(0, len(rows), together):
            chosen = rescaled[start : start + together]
            packed = narrow(
                [value for row in chosen for value in row], zero, low, high, self.output
            )
            values += [
                [packed.shuffle(range(n * width, n * width + len(sums[0]) * lanes))]
                for n in range(len(chosen))
            ]
        output.store_rows([place.offset for place in rows], values, count)
