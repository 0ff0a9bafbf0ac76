"""Whatever makes bytes from one tensor of bytes is a table of 256, however many nodes it takes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import numpy as np

from interp.graph import Array, DType
from interp.jit.emit import I8, U8, Code, Kernel, Pointer, Value
from interp.jit.emit.rows import store_ahead
from interp.jit.lowering import NotCompiled, lowering
from interp.jit.ops.elementwise.domains import check_domain, forbidden
from interp.jit.scope import Scope
from interp.kernels.elementwise.conversion import Cast, Conversion
from interp.kernels.elementwise.steps import Elementwise, Function, Lookup, Rescaled, unsigned
from interp.runtime.prepared import PreparedNode

_BYTES = (DType.INT8, DType.UINT8, DType.BOOL)
_BLOCK = 64
_MOST_NODES = 16
_EVERY_BYTE = np.arange(256, dtype=np.uint8)

_Map = Callable[[Value], Value]


@dataclass(frozen=True)
class ByteLookup(Kernel):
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


def needed_outside(scope: Scope, nodes: Collection[PreparedNode]) -> list[int]:
    """The outputs that must reach memory when `nodes` are done together."""
    return [
        index
        for node in nodes
        for index in node.outputs
        if index in scope.results or any(user not in nodes for user in scope.consumers(index))
    ]


def _varying(scope: Scope, node: PreparedNode) -> set[int | None]:
    return {i for i in node.inputs if scope.known(i) is None or scope.size(i) != 1}


def byte_table(scope: Scope, node: PreparedNode) -> bool:
    """Whether the node alone is quicker as a table than as arithmetic."""
    varying = _varying(scope, node)
    on_bytes = all(scope.dtype(index) in _BYTES for index in (*varying, *node.outputs))
    return isinstance(node.step, Lookup | Rescaled) and len(varying) == 1 and on_bytes


def _tabulate(scope: Scope, node: PreparedNode, tables: Mapping[int | None, Array]) -> Array:
    operands = [tables.get(i, scope.known(i)) for i in node.inputs]
    flat = [operand.ravel() for operand in operands if operand is not None]
    if isinstance(node.step, Lookup):
        return np.asarray(node.step.table.take(unsigned(flat[0])))
    with np.errstate(all="ignore"):
        return node.run(None, flat)[0]


def _functions_of(scope: Scope, first: PreparedNode, source: int | None) -> list[PreparedNode]:
    """`first`, and later nodes that depend only on `source`, such that all they leave is bytes."""
    group, derived = [first], {source, first.outputs[0]}
    for member in group:
        for user in scope.consumers(member.outputs[0]):
            fits = scope.is_pending(user) and user not in group and _never_refuses(scope, user)
            if fits and _varying(scope, user) <= derived and len(group) < _MOST_NODES:
                group.append(user)
                derived.add(user.outputs[0])
    while any(scope.dtype(index) not in _BYTES for index in needed_outside(scope, group)):
        group.pop()
    return group


def _never_refuses(scope: Scope, node: PreparedNode) -> bool:
    step = node.step
    if isinstance(step, Conversion):
        return step.quantization.per_tensor
    if isinstance(step, Function):
        return type(step) is Function and scope.dtype(node.inputs[-1]) is DType.FLOAT32
    return isinstance(step, Lookup | Rescaled | Cast) and not forbidden(scope, node)


@lowering(Elementwise, fuses=True)
def lower_byte_functions(scope: Scope, node: PreparedNode, step: Elementwise) -> None:
    source, *others = _varying(scope, node) or [None]
    is_alone = byte_table(scope, node)
    starts = source is not None and not others and scope.dtype(source) in _BYTES
    group = (
        _functions_of(scope, node, source)
        if starts and (is_alone or _never_refuses(scope, node))
        else []
    )
    if len(group) < 2 - is_alone:
        raise NotCompiled("it is not a function of one byte")
    tables = {source: _EVERY_BYTE.view(scope.dtype(source).numpy)}
    for member in group:
        tables[member.outputs[0]] = _tabulate(scope, member, tables)
    for member in group[1:]:
        scope.absorb(member)
    check_domain(scope, node)
    for index in needed_outside(scope, group):
        table, total = unsigned(tables[index]), scope.size(index)
        adds = np.array_equal(table, _EVERY_BYTE + table[0])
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
