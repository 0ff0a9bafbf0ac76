"""Looks bytes up in a table of 256."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from interp.jit.emit import I8, U8, Code, Microkernel, Pointer, Value
from interp.jit.emit.rows import store_ahead
from interp.jit.ops.elementwise.domains import check_domain
from interp.jit.scope import Scope, lowering
from interp.passes.byte_tables import EVERY_BYTE, ByteTables
from interp.plan.nodes import PlanNode

_BLOCK = 64

_Map = Callable[[Value], Value]


class ByteLookup(Microkernel):
    adds: bool  # The table only adds its first entry, as between int8 and uint8.

    def emit(self, code: Code) -> None:
        target, table = code.target, code.pointer("table", U8)
        look_up = _by_shuffles if target.is_x86 else _by_neon_tables
        look_up = _by_adding if self.adds else _by_permutes if target.permutes_bytes else look_up
        apply = look_up(table)
        input, output = code.pointer("input", U8), code.pointer("output", U8)
        stop = (code.end * _BLOCK).min(code.integer("total"))
        for start in code.range(code.begin * _BLOCK, stop, target.vector_bytes):
            results = apply((input + start).load(target.vector_bytes))
            store_ahead(output + start, results, stop - start)


def _by_adding(table: Pointer) -> _Map:
    addend = table[0].splat(table.code.target.vector_bytes)
    return lambda x: x + addend


def _by_permutes(table: Pointer) -> _Map:
    first, second, third, fourth = ((table + start).load(64) for start in range(0, 256, 64))

    def apply(x: Value) -> Value:
        low, high = (
            table.code.call("llvm.x86.avx512.vpermi2var.qi.512", x.type, left, x, right)
            for left, right in ((first, second), (third, fourth))
        )
        return (x < 128).select(low, high)

    return apply


def _by_shuffles(table: Pointer) -> _Map:
    """A shuffle picks among 16 bytes, or gives 0 for a negative index.

    In each half of the table, an index is lowered by 16 after each row until it turns negative.
    Rows are XORed with the row before, so all but the index's own cancel out.
    """
    code, width = table.code, table.code.target.vector_bytes
    name = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}[width]
    rows = [(table + 16 * n).load(16).shuffle(list(range(16)) * (width // 16)) for n in range(16)]
    changes = [row ^ rows[n - 1] if n % 8 else row for n, row in enumerate(rows)]

    def apply(x: Value) -> Value:
        result = x.like(0)
        for half, index in enumerate((x.to(I8), (x ^ 128).to(I8))):
            for change in changes[8 * half : 8 * half + 8]:
                result ^= code.call(f"llvm.x86.{name}", x.type, change, index)
                index = index.apply("ssub.sat", 16)
        return result

    return apply


def _by_neon_tables(table: Pointer) -> _Map:
    """TBX picks among 64 bytes, and leaves a lane alone if its index is beyond them."""
    rows = [(table + 16 * n).load(16) for n in range(16)]

    def apply(x: Value) -> Value:
        result = x
        for first in range(0, 16, 4):
            operands = (result, *rows[first : first + 4], x - 16 * first)
            result = table.code.call("llvm.aarch64.neon.tbx4.v16i8", x.type, *operands)
        return result

    return apply


@lowering(ByteTables)
def lower_byte_tables(scope: Scope, node: PlanNode, step: ByteTables) -> None:
    (source,), total = node.inputs, scope.size(node.inputs[0])
    check_domain(scope, node.parts[0])
    for index, table in zip(node.outputs, step.tables, strict=True):
        adds = np.array_equal(table, EVERY_BYTE + table[0])
        if adds and not table[0]:
            scope.alias(index, scope.read(source))
            continue
        scope.call(
            ByteLookup(adds),
            items=-(-total // _BLOCK),
            work=2 * total,
            input=scope.read(source),
            output=scope.write(index),
            table=scope.table(table),
            total=total,
        )
