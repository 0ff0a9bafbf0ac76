"""Whatever makes bytes from one tensor of bytes is a table of 256, however many nodes it takes.

int8 - DEQUANTIZE - LOGISTIC - MUL - QUANTIZE - int8      =>      int8 - ByteTables - int8
                 \\_____________/
"""

from collections.abc import Mapping

import numpy as np

from interp.graph import Array, DType
from interp.kernels.elementwise.conversion import Cast, Conversion
from interp.kernels.elementwise.steps import Function, Lookup, Rescaled, unsigned
from interp.passes.formulas import forbidden
from interp.passes.wiring import Fused, Wiring
from interp.plan.nodes import PlanNode

EVERY_BYTE = np.arange(256, dtype=np.uint8)
_BYTES = (DType.INT8, DType.UINT8, DType.BOOL)
_MOST_NODES = 16


class ByteTables(Fused):
    """Only its first part may refuse an operand."""

    tables: tuple[Array, ...]  # For each output.


def tabulate_bytes(wiring: Wiring) -> None:
    for node in wiring:
        if not isinstance(node.step, Lookup | Rescaled | Conversion | Cast | Function):
            continue
        source, *others = _varying(wiring, node) or [None]
        if source is None or others or wiring.dtype(source) not in _BYTES:
            continue
        # Alone, only these are quicker as a table than as arithmetic.
        alone = isinstance(node.step, Lookup | Rescaled) and wiring.dtype(node.outputs[0]) in _BYTES
        group = _functions_of(wiring, node, source) if alone or _never_refuses(wiring, node) else []
        if len(group) >= 2 - alone:
            tables: dict[int | None, Array] = {source: EVERY_BYTE.view(wiring.dtype(source).numpy)}
            for member in group:
                tables[member.outputs[0]] = _tabulate(wiring, member, tables)
            needed = tuple(unsigned(tables[index]) for index in wiring.needed_outside(group))
            wiring.fuse(group, ByteTables(needed), [source])


def _varying(wiring: Wiring, node: PlanNode) -> set[int | None]:
    return {i for i in node.inputs if not wiring.is_known(i) or wiring.size(i) != 1}


def _tabulate(wiring: Wiring, node: PlanNode, tables: Mapping[int | None, Array]) -> Array:
    flat = [np.ravel(tables[i] if i in tables else wiring.fixed_value(i)) for i in node.inputs]
    if isinstance(node.step, Lookup):
        return np.asarray(node.step.table.take(unsigned(flat[0])))
    return node.run(None, flat)[0]


def _functions_of(wiring: Wiring, first: PlanNode, source: int) -> list[PlanNode]:
    """`first`, and later nodes that depend only on `source`, such that all they leave is bytes."""
    group, derived = [first], {source, first.outputs[0]}
    for member in group:
        for user in wiring.consumers(member.outputs[0]):
            fits = user not in group and wiring.is_movable(user) and _never_refuses(wiring, user)
            if fits and _varying(wiring, user) <= derived and len(group) < _MOST_NODES:
                group.append(user)
                derived.add(user.outputs[0])
    while any(wiring.dtype(index) not in _BYTES for index in wiring.needed_outside(group)):
        group.pop()
    return sorted(group, key=wiring.position)


def _never_refuses(wiring: Wiring, node: PlanNode) -> bool:
    step = node.step
    if isinstance(step, Conversion):
        return step.quantization.per_tensor
    if isinstance(step, Function):
        return type(step) is Function and wiring.dtype(node.inputs[-1]) is DType.FLOAT32
    return isinstance(step, Lookup | Rescaled | Cast) and not forbidden(wiring, node)
