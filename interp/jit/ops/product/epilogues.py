"""What happens to a tile of sums before it is stored.

An epilogue's numbers for each channel are in `columns`: [vectors, slots, lanes] of 32-bit words.
The first slot is where the sums start.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from math import inf
from typing import NamedTuple

from interp.frozen import Frozen
from interp.jit.emit import F32, I32, I64, Code, Index, Pointer, Target, Type, Value
from interp.jit.emit.vector_requantize import Rescaler, narrow
from interp.kernels.fused_activation import Bounds


class Destination(NamedTuple):
    """One row of a tile."""

    row: Index
    offset: Value  # Of its first channel, in elements of the output.


Sums = Sequence[Sequence[Value]]  # By row, then by vector of channels.


class Epilogue(Frozen):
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
    finishers = [finisher(vector) for vector in range(len(sums[0]))]

    def finish(row: int, vector: int, value: Value) -> Value:
        place = rows[row]
        return finishers[vector](value, Destination(place.row, place.offset + vector * lanes))

    output.store_rows([place.offset for place in rows], sums, count, finish)
    if output.code.has("output_ahead"):  # A store to a line that is not in cache stalls.
        ahead, lines = output.code.integer("output_ahead"), 64 // output.element.size
        with output.code.when(ahead > 0):
            for place, line in product(rows, range(0, len(sums[0]) * lanes, lines)):
                (output + ahead + place.offset + line).prefetch()


def finite_bounds(bounds: Bounds, prefix: str = "") -> dict[str, float]:
    """An infinite bound is left out, since a clamp takes as long as a multiplication."""
    ends = zip(("low", "high"), map(float, bounds), (-inf, inf), strict=True)
    return {prefix + end: bound for end, bound, idle in ends if bound != idle}


def _clamper(code: Code, lanes: int, prefix: str = "") -> Callable[[Value], Value]:
    low, high = (
        code.real(name).splat(lanes) if code.has(name) else None
        for name in (f"{prefix}low", f"{prefix}high")
    )

    def clamp(value: Value) -> Value:
        if not code.target.is_x86:  # These keep a NaN too, and are one instruction each on Arm.
            value = value if low is None else value.apply("maximum", low)
            return value if high is None else value.apply("minimum", high)
        value = value if low is None else value.max(low)
        return value if high is None else value.min(high)

    return clamp


class FloatEpilogue(Epilogue):
    """Clamps; then perhaps adds a `residual` and clamps again; then perhaps scales negatives."""

    residual: bool = False
    slopes: bool = False

    def slots(self, target: Target) -> int:
        return 1 + self.slopes

    def store(
        self, code: Code, sums: Sums, columns: Pointer, rows: Sequence[Destination], count: Value
    ) -> None:
        finisher = partial(self.finisher, columns, lanes=sums[0][0].type.lanes)
        _store_vectors(code.pointer("output", F32), sums, rows, count, finisher)

    def finisher(
        self, columns: Pointer, vector: int, lanes: int
    ) -> Callable[[Value, Destination], Value]:
        """Loads the numbers for one vector of channels, and gives what finishes its sums."""
        code = columns.code
        clamp, clamp_again = _clamper(code, lanes), _clamper(code, lanes, "residual_")
        residual = code.pointer("residual" if self.residual else "output", F32)
        slopes = self.slot(columns, vector, 1, lanes).cast(F32).load(lanes)

        def finish(value: Value, place: Destination) -> Value:
            value = clamp(value)
            if self.residual:
                value = clamp_again(value + (residual + place.offset).load(lanes))
            return (value < 0).select(value * slopes, value) if self.slopes else value

        return finish


class DynamicRangeEpilogue(Epilogue):
    """Slots: zero, the weights' sums, their scales, the bias. `ranges` is from `QuantizeRows`."""

    def slots(self, target: Target) -> int:
        return 4

    def store(
        self, code: Code, sums: Sums, columns: Pointer, rows: Sequence[Destination], count: Value
    ) -> None:
        lanes = sums[0][0].type.lanes
        clamp = _clamper(code, lanes)

        def finisher(vector: int) -> Callable[[Value, Destination], Value]:
            totals, scales, bias = (
                self.slot(columns, vector, slot, lanes).cast(type).load(lanes)
                for slot, type in enumerate((sums[0][0].type.scalar, F32, F32), 1)
            )

            def finish(value: Value, place: Destination) -> Value:
                pair = code.pointer("ranges", I32) + code.integer("range_step") * place.row
                centred = (value - totals * pair[1].to(totals.type.scalar)).to(F32)
                # Unfused, so that the next layer quantises the very floats that NumPy gives it.
                return clamp(centred * (scales * pair.cast(F32)[0]) + bias)

            return finish

        _store_vectors(code.pointer("output", F32), sums, rows, count, finisher)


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
