"""One elementwise node, or a chain of them, as a single sweep."""

from __future__ import annotations

from collections.abc import Sequence

from interp.graph import Shape
from interp.jit.ops.elementwise.domains import check_domain
from interp.jit.ops.elementwise.sweeps import Instruction, Sink, Stream, sweep
from interp.jit.ops.elementwise.translation import TYPES, element_type, translate
from interp.jit.scope import Scope, lowering
from interp.kernels.elementwise.conversion import Cast
from interp.kernels.elementwise.steps import Elementwise
from interp.passes.chains import Chain
from interp.plan.nodes import PlanNode


@lowering(Elementwise, Chain, types=TYPES)
def lower_elementwise(scope: Scope, node: PlanNode, step: Elementwise | Chain) -> None:
    if isinstance(step, Cast) and step.target is scope.dtype(node.inputs[0]):
        scope.alias(node.outputs[0], scope.read(node.inputs[0]))
    else:
        _emit(scope, node.parts if isinstance(step, Chain) else [node], node.outputs)


def _spans(operand: Shape, output: Shape) -> tuple[bool, ...]:
    """For each axis of the output that is longer than 1, whether the operand has it too."""
    padded = (1,) * (len(output) - len(operand)) + operand
    return tuple(own != 1 for own, size in zip(padded, output, strict=True) if size != 1)


def _emit(scope: Scope, nodes: Sequence[PlanNode], needed: Sequence[int]) -> None:
    translations = [translate(scope, node) for node in nodes]
    check_domain(scope, nodes[0])
    outputs = [node.outputs[0] for node in nodes]
    uses: list[list[tuple[int | None, tuple[bool, ...]]]] = []
    for node in nodes:
        assert isinstance(node.step, Elementwise)
        shapes = node.step.aligned(*map(scope.shape, node.inputs))
        spans = (_spans(own, scope.shape(node.outputs[0])) for own in shapes)
        uses.append(list(zip(node.inputs, spans, strict=True)))
    read = list(dict.fromkeys(use for listed in uses for use in listed if use[0] not in outputs))
    sources = [
        Stream(
            element_type(scope.dtype(i)),
            scope.read(i),
            spans,
            None if all(spans) else scope.value(i),
        )
        for i, spans in read
    ]
    results: dict[int | None, int] = {index: n for n, index in enumerate(outputs, len(read))}
    instructions = [
        Instruction(translation, tuple(results.get(use[0]) or read.index(use) for use in listed))
        for translation, listed in zip(translations, uses, strict=True)
    ]
    # A sweep by rows stores past the end of each, so only a flat one can work in place.
    is_flat = len(needed) == 1 and all(all(spans) or not any(spans) for _, spans in read)
    operands = [index for index, _ in read] if is_flat else []
    sinks = [
        Sink(element_type(scope.dtype(i)), scope.write_over(operands, i), results[i])
        for i in needed
    ]
    shape = tuple(size for size in scope.shape(outputs[0]) if size != 1)
    sweep(scope, shape, sources, instructions, sinks)
