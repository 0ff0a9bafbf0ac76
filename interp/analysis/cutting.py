"""Makes a model out of some of another's nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from interp.graph import Model, Node, Subgraph, Tensor
from interp.graph.model import ABSENT
from interp.graph.renumbering import renumbered, without_uncalled


def cut(
    nodes: Sequence[Node],
    tensors: Mapping[int, Tensor] | Sequence[Tensor],
    outputs: Sequence[int],
) -> tuple[Subgraph, list[int]]:
    """A subgraph with only the tensors that `nodes` use, and the former index of each.

    What they read but do not compute becomes an input, unless it is a constant or a variable.
    """
    computed = {index for node in nodes for index in node.outputs}
    used = (i for node in nodes for i in (*node.inputs, *node.outputs, *node.intermediates))
    former = list(dict.fromkeys(index for index in used if index != ABSENT))
    now = {index: position for position, index in enumerate(former)} | {ABSENT: ABSENT}

    def renumber(indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(now[index] for index in indices)

    inputs = [
        index
        for index in dict.fromkeys(index for node in nodes for index in node.inputs)
        if index != ABSENT and index not in computed and _must_be_given(tensors[index])
    ]
    moved = tuple(
        replace(
            node,
            inputs=renumber(node.inputs),
            outputs=renumber(node.outputs),
            intermediates=renumber(node.intermediates),
        )
        for node in nodes
    )
    kept = tuple(tensors[index] for index in former)
    return Subgraph(kept, moved, renumber(inputs), renumber(outputs)), former


def _must_be_given(tensor: Tensor) -> bool:
    return not (tensor.is_constant or tensor.is_variable or tensor.size == 0)


def with_callees(main: Subgraph, model: Model) -> Model:
    """`main`, and those subgraphs of `model` that it calls, renumbered."""
    shifted = (renumbered(graph, lambda index: index + 1) for graph in (main, *model.subgraphs))
    return without_uncalled(Model(tuple(shifted)))
