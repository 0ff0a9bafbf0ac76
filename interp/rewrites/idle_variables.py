"""Drops resource variables on which no output depends, such as the seeds of Keras's dropout."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from interp.graph import Node, Subgraph
from interp.rewrites.editing import live_nodes


def without_idle_variables(graphs: Sequence[Subgraph]) -> list[Subgraph]:
    """Starts with none, and takes in each variable that the remaining nodes turn out to use."""
    used: set[object] = set()
    while True:
        kept = [_assigning_only(graph, used) for graph in graphs]
        found = {name for graph in kept for name in _variables_used(graph)}
        if found <= used:
            break
        used |= found

    def is_empty_start(node: Node) -> bool:
        return node.op == "CALL_ONCE" and not kept[node.called_subgraphs[0]].nodes

    return [replace(g, nodes=tuple(n for n in g.nodes if not is_empty_start(n))) for g in kept]


def _assigning_only(graph: Subgraph, variables: Collection[object]) -> Subgraph:
    idle = {index for index, name in graph.variable_handles.items() if name not in variables}
    nodes = [n for n in graph.nodes if n.op != "ASSIGN_VARIABLE" or n.inputs[0] not in idle]
    return replace(graph, nodes=tuple(live_nodes(nodes, graph.tensors, graph.outputs)))


def _variables_used(graph: Subgraph) -> Iterator[object]:
    """Those that are read, or whose handles go where they cannot be followed."""
    handles = graph.variable_handles
    taken = (index for node in graph.nodes for index in node.inputs)
    return (handles[index] for index in (*taken, *graph.outputs) if index in handles)
