"""One pass over tensors that broadcast against each other, applying several operations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from math import lcm, prod
from typing import NamedTuple

import numpy as np

from interp.graph import Array, Shape
from interp.jit.elementwise.operations import Numbers, Operation
from interp.jit.elementwise.translation import Arguments, Translation, prefixed
from interp.jit.emit import Code, Index, Kernel, Type, Value, Variable
from interp.jit.emit.rows import store_ahead
from interp.jit.native.buffers import Address
from interp.jit.scope import Scope

BLOCK = 64  # Elements in an item.
_SHORT_ROW = 128


class Source(NamedTuple):
    type: Type
    address: Address
    spans: tuple[bool, ...]  # For each axis of the pass: whether it varies along that axis.
    known: Array | None = None


class Instruction(NamedTuple):
    """Values are numbered: first the sources, then the result of each instruction."""

    translation: Translation
    operands: tuple[int, ...]


class Sink(NamedTuple):
    type: Type
    address: Address
    value: int


@dataclass(frozen=True)
class Pass(Kernel):
    """The sinks are dense rows of `columns` elements, `total` in all. The last may be short."""

    outer_axes: int
    sources: tuple[tuple[Type, bool], ...]  # With whether it varies along a row.
    operations: tuple[tuple[Operation, tuple[int, ...]], ...]
    sinks: tuple[tuple[Type, int], ...]

    def emit(self, code: Code) -> None:
        lanes = code.target.lanes
        functions = [
            (operation.bind(Numbers(code, lanes).within(n)), operands)
            for n, (operation, operands) in enumerate(self.operations)
        ]
        sources = [code.pointer(f"source{n}", type) for n, (type, _) in enumerate(self.sources)]
        sinks = [code.pointer(f"sink{n}", type) for n, (type, _) in enumerate(self.sinks)]
        start, stop = code.begin * BLOCK, (code.end * BLOCK).min(code.integer("total"))

        def run(offsets: Sequence[Index], base: Index, first: Value, last: Value) -> None:
            rows = [source + offset for source, offset in zip(sources, offsets, strict=True)]
            repeated = [row.load().splat(lanes) for row in rows]
            for column in code.range(first, last, lanes):
                values = [
                    (row + column).load(lanes) if varies else same
                    for row, same, (_, varies) in zip(rows, repeated, self.sources, strict=True)
                ]
                for function, operands in functions:
                    values.append(function(*(values[n] for n in operands)))
                position = column + base
                for sink, (_, value) in zip(sinks, self.sinks, strict=True):
                    store_ahead(sink + position, values[value], stop - position)

        if not self.outer_axes:
            return run([0] * len(sources), 0, start, stop)
        columns = code.integer("columns")
        row = Variable(start // columns)
        for base in code.range(row.value * columns, stop, columns):
            offsets = self._offsets(code, row.value)
            run(offsets, base, (start - base).max(0), (stop - base).min(columns))
            row.value += 1
        return None

    def _offsets(self, code: Code, row: Value) -> list[Value]:
        """Axis 0 is the innermost of the outer axes."""
        offsets = [code.index(0)] * len(self.sources)
        for axis in range(self.outer_axes):
            position = row
            if axis < self.outer_axes - 1:
                size = code.integer(f"size{axis}")
                position, row = row % size, row // size
            offsets = [
                offset + position * code.integer(f"stride{n}_{axis}")
                for n, offset in enumerate(offsets)
            ]
        return offsets


def run_pass(
    scope: Scope,
    shape: Shape,
    sources: Sequence[Source],
    instructions: Sequence[Instruction],
    sinks: Sequence[Sink],
) -> None:
    if not (total := prod(shape)):
        return
    # Neighbouring axes along which the same sources vary are one axis.
    by_axis = [tuple(source.spans[axis] for source in sources) for axis in range(len(shape))]
    axes = [
        (spans, prod(size for _, size in group))
        for spans, group in groupby(zip(by_axis, shape, strict=True), lambda axis: axis[0])
    ]
    (along_row, columns), *outer = axes[::-1] or [((False,) * len(sources), 1)]
    addresses = [source.address for source in sources]
    if len(outer) == 1 and columns < _SHORT_ROW:
        columns *= _lengthen_rows(scope, sources, addresses, columns, along_row, outer[0][0])
    arguments: Arguments = {"total": total, "columns": columns}
    arguments |= {f"size{axis}": size for axis, (_, size) in enumerate(outer)}
    for n, address in enumerate(addresses):
        arguments[f"source{n}"] = address
        stride = columns if along_row[n] else 1
        for axis, (spans, size) in enumerate(outer):
            arguments[f"stride{n}_{axis}"] = stride * spans[n]
            stride *= size if spans[n] else 1
    for n, instruction in enumerate(instructions):
        arguments |= prefixed(n, instruction.translation.arguments)
    arguments |= {f"sink{n}": sink.address for n, sink in enumerate(sinks)}
    kernel = Pass(
        len(outer),
        tuple((source.type, varies) for source, varies in zip(sources, along_row, strict=True)),
        tuple((translation.operation, operands) for translation, operands in instructions),
        tuple((sink.type, sink.value) for sink in sinks),
    )
    work = 4 * total * (len(instructions) + len(sources) + len(sinks))
    scope.call(kernel, arguments, items=-(-total // BLOCK), work=work)


def _lengthen_rows(
    scope: Scope,
    sources: Sequence[Source],
    addresses: list[Address],
    columns: int,
    along_row: Sequence[bool],
    down_rows: Sequence[bool],
) -> int:
    """Join short rows, if only constants tell them apart: those are repeated. Gives how many."""
    differing = [n for n in range(len(sources)) if along_row[n] != down_rows[n]]
    constants = {n: value for n in differing if (value := sources[n].known) is not None}
    if any(down_rows[n] or n not in constants for n in differing):
        return 1
    whole_vectors = lcm(columns, scope.target.lanes)
    count = whole_vectors // columns * -(-2 * _SHORT_ROW // whole_vectors)
    for n, value in constants.items():
        addresses[n] = scope.table(np.tile(value.ravel(), count))
    return count


def map_elements(
    scope: Scope,
    translation: Translation,
    count: int,
    source: tuple[Type, Address],
    sink: tuple[Type, Address],
) -> None:
    instructions = [Instruction(translation, (0,))]
    run_pass(scope, (count,), [Source(*source, (True,))], instructions, [Sink(*sink, 1)])
