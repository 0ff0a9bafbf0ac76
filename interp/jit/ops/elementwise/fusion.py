"""Gathers neighbouring elementwise nodes of one size into a single pass."""

from __future__ import annotations

from collections.abc import Collection

from interp.graph import Shape
from interp.jit.lowering import NotCompiled, lowering
from interp.jit.ops.elementwise.domains import check_domain, forbidden
from interp.jit.ops.elementwise.lookup import byte_table, needed_outside
from interp.jit.ops.elementwise.passes import Instruction, Sink, Source, run_pass
from interp.jit.ops.elementwise.translation import (
    MOST_OPERANDS,
    TYPES,
    Translation,
    element_type,
    translate,
)
from interp.jit.scope import Scope
from interp.kernels.elementwise.conversion import Cast
from interp.kernels.elementwise.steps import Elementwise
from interp.runtime.prepared import PreparedNode

_MOST_NODES = 12  # Beyond this their numbers no longer fit in registers.

Group = dict[PreparedNode, Translation]


@lowering(Elementwise, types=TYPES)
def lower_elementwise(scope: Scope, node: PreparedNode, step: Elementwise) -> None:
    if isinstance(step, Cast) and step.target is scope.dtype(node.inputs[0]):
        return scope.alias(node.outputs[0], scope.read(node.inputs[0]))
    group = {node: translate(scope, node)}
    members = [node]
    for member in members:
        for user in scope.consumers(member.outputs[0]):
            if user not in group and (grown := _joined(scope, group, user, depth=0)):
                members += [new for new in grown if new not in group]
                group = grown
    check_domain(scope, node)
    for member in members[1:]:
        scope.absorb(member)
    return _emit(scope, group)


def _joined(scope: Scope, group: Group, node: PreparedNode, depth: int) -> Group | None:
    """The group with `node` and whatever it waits for, if all of those can join."""
    if (
        len(group) + depth >= _MOST_NODES
        or not isinstance(node.step, Elementwise)
        or len(node.inputs) > MOST_OPERANDS
        or not scope.is_pending(node)
        or scope.size(node.outputs[0]) != scope.size(next(iter(group)).outputs[0])
        or any(tensor and tensor.is_variable for tensor in node.setup.inputs.values())
        or forbidden(scope, node)
        or byte_table(scope, node)
    ):
        return None
    for index in node.inputs:
        if not scope.is_ready(index) and index not in _outputs(group):
            producer = scope.producer(index)
            grown = producer and _joined(scope, group, producer, depth + 1)
            if not grown:
                return None
            group = grown
    try:
        return group | {node: translate(scope, node)}
    except NotCompiled:
        return None


def _outputs(nodes: Collection[PreparedNode]) -> list[int]:
    return [node.outputs[0] for node in nodes]


def _spans(operand: Shape, output: Shape) -> tuple[bool, ...]:
    """For each axis of the output that is longer than 1, whether the operand has it too."""
    padded = (1,) * (len(output) - len(operand)) + operand
    return tuple(own != 1 for own, size in zip(padded, output, strict=True) if size != 1)


def _emit(scope: Scope, group: Group) -> None:
    outputs = _outputs(group)
    uses: list[list[tuple[int | None, tuple[bool, ...]]]] = []
    for node in group:
        assert isinstance(node.step, Elementwise)
        shapes, output = (
            node.step.aligned(*map(scope.shape, node.inputs)),
            scope.shape(node.outputs[0]),
        )
        uses.append([(i, _spans(own, output)) for i, own in zip(node.inputs, shapes, strict=True)])
    read = list(dict.fromkeys(use for listed in uses for use in listed if use[0] not in outputs))
    sources = [
        Source(element_type(scope.dtype(index)), scope.read(index), spans, scope.known(index))
        for index, spans in read
    ]
    results: dict[int | None, int] = {index: n for n, index in enumerate(outputs, len(read))}
    instructions = [
        Instruction(translation, tuple(results.get(use[0]) or read.index(use) for use in listed))
        for translation, listed in zip(group.values(), uses, strict=True)
    ]
    sinks = [
        Sink(element_type(scope.dtype(index)), scope.write(index), results[index])
        for index in needed_outside(scope, group)
    ]
    shape = tuple(size for size in scope.shape(outputs[0]) if size != 1)
    run_pass(scope, shape, sources, instructions, sinks)
