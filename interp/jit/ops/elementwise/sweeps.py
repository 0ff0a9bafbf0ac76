"""One sweep over tensors that broadcast against each other, applying several operations."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from math import lcm, prod
from typing import NamedTuple

import numpy as np

from interp.graph import Array, Shape
from interp.jit.emit import Code, Index, Microkernel, Pointer, Type, Value
from interp.jit.emit.rows import store_ahead
from interp.jit.native.buffers import Address
from interp.jit.ops.elementwise.operations import Apply, Numbers, Operation
from interp.jit.ops.elementwise.translation import Arguments, Translation, prefixed
from interp.jit.ops.elementwise.vector_functions import LONG_CHAINS
from interp.jit.scope import Scope

BLOCK = 64  # Elements in an item.
_SHORT_ROW = 128


class Stream(NamedTuple):
    type: Type
    address: Address
    spans: tuple[bool, ...]  # For each axis of the sweep: whether it varies along that axis.
    known: Array | None = None


class Instruction(NamedTuple):
    """Values are numbered: first the sources, then the result of each instruction."""

    translation: Translation
    operands: tuple[int, ...]


class Sink(NamedTuple):
    type: Type
    address: Address
    value: int


class Sweep(Microkernel):
    """The sinks are dense, `total` elements long. Each item is a BLOCK of them.

    With outer axes, each item is a row of `columns` instead, and the last may be short.
    """

    lanes: int
    outer_axes: int
    one_vector: bool  # No row is longer.
    sources: tuple[tuple[Type, bool], ...]  # With whether it varies along a row.
    operations: tuple[tuple[Operation, tuple[int, ...]], ...]
    sinks: tuple[tuple[Type, int], ...]

    def emit(self, code: Code) -> None:
        lanes = self.lanes
        functions = [
            (operation.bind(Numbers(code, lanes).within(n)), operands)
            for n, (operation, operands) in enumerate(self.operations)
        ]
        sources = [code.pointer(f"source{n}", type) for n, (type, _) in enumerate(self.sources)]
        sinks = [code.pointer(f"sink{n}", type) for n, (type, _) in enumerate(self.sinks)]
        columns = code.integer("columns") if self.outer_axes else BLOCK
        stop = (code.end * columns).min(code.integer("total"))

        def run(rows: Sequence[Pointer], base: Index, offsets: Iterable[Value]) -> None:
            repeated = [row.load().splat(lanes) for row in rows]
            for column in offsets:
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
            run(sources, 0, code.range(code.begin * BLOCK, stop, lanes))
            return
        for row, starts in self._rows(code, sources):
            base = row * columns
            vectors = code.range(0, (stop - base).min(columns), lanes)
            run(starts, base, [code.index(0)] if self.one_vector else vectors)

    def _rows(
        self, code: Code, sources: Sequence[Pointer]
    ) -> Iterator[tuple[Value, Sequence[Pointer]]]:
        """Each row's number, and where it starts in the sources. Axis 0 is the innermost."""

        def moved(starts: Sequence[Pointer], axis: int, position: Value) -> list[Pointer]:
            return [at + position * strides[n][axis] for n, at in enumerate(starts)]

        axes = range(self.outer_axes)
        strides = [
            [code.integer(f"stride{n}_{axis}") for axis in axes] for n in range(len(sources))
        ]
        if self.outer_axes == 1:
            yield from ((row, moved(sources, 0, row)) for row in code.items())
            return
        height = code.integer("size0")
        for plane in code.range(code.begin // height, (code.end - 1) // height + 1):
            starts, rest, first = sources, plane, plane * height
            for axis in axes[1:-1]:
                size = code.integer(f"size{axis}")
                starts, rest = moved(starts, axis, rest % size), rest // size
            starts = moved(starts, axes[-1], rest)
            for row in code.range((code.begin - first).max(0), (code.end - first).min(height)):
                yield first + row, moved(starts, 0, row)


def sweep(
    scope: Scope,
    shape: Shape,
    sources: Sequence[Stream],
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
    lanes = scope.target.lanes * _vectors_at_once(instructions, columns)
    kernel = Sweep(
        lanes,
        len(outer),
        bool(outer) and columns <= lanes,
        tuple((source.type, varies) for source, varies in zip(sources, along_row, strict=True)),
        tuple((translation.operation, operands) for translation, operands in instructions),
        tuple((sink.type, sink.value) for sink in sinks),
    )
    work = 4 * total * (len(instructions) + len(sources) + len(sinks))
    scope.call(kernel, arguments, items=-(-total // (columns if outer else BLOCK)), work=work)


def _vectors_at_once(instructions: Sequence[Instruction], columns: int) -> int:
    operations = [instruction.translation.operation for instruction in instructions]
    names = [operation.name for operation in operations if isinstance(operation, Apply)]
    plain = len(names) == len(operations)
    return 2 if plain and columns >= 2048 and sum(name in LONG_CHAINS for name in names) == 1 else 1


def _lengthen_rows(
    scope: Scope,
    sources: Sequence[Stream],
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
    sweep(scope, (count,), [Stream(*source, (True,))], instructions, [Sink(*sink, 1)])
