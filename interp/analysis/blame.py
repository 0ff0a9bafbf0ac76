"""From each tensor's differences to the nodes that are responsible for them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence

from interp.analysis.differences import Difference
from interp.analysis.findings import NodeComparison
from interp.analysis.tallies import Tally
from interp.graph import Subgraph
from interp.graph.model import reached

Results = Mapping[int, Sequence[int]]  # The tensors that each node decides, by its position.


def downstream(graph: Subgraph, positions: Collection[int]) -> set[int]:
    """Those nodes, and all that depend on them."""
    found: set[int] = set()
    affected: set[int] = set()
    for position, node in enumerate(graph.nodes):
        if position in positions or not affected.isdisjoint(node.inputs):
            found.add(position)
            affected.update(node.outputs)
    return found


def compare_nodes(
    results: Results, total: Tally, own: Tally, unjudged: Collection[int] = ()
) -> tuple[NodeComparison, ...]:
    """`unjudged` nodes were not given the same values on both sides."""
    graph, nodes = total.graph, []
    producers = {i: p for p in results for i in graph.nodes[p].outputs}
    # Tensors that are wrong on the other side, which showed too little of them to follow.
    unfollowed: set[int] = set()
    for position, indices in results.items():
        node = graph.nodes[position]
        index = max(indices, key=lambda i: _severity(own.of(i), total.of(i), i in node.outputs))
        is_off, inherits = not own.agrees(indices), not unfollowed.isdisjoint(node.inputs)
        if is_off or inherits:
            unfollowed.update(i for i in indices if i in own.in_part or own.of(i) is None)
        is_judged = not is_off or not (inherits or position in unjudged)
        nodes.append(
            NodeComparison(
                position,
                node.op,
                index,
                graph.tensors[index].name,
                total.of(index),
                own.of(index) if is_judged else None,
                _unseen_before(position, producers, own) if is_off and is_judged else (),
            )
        )
    return tuple(nodes)


def _severity(
    own: Difference | None, total: Difference | None, is_output: bool
) -> tuple[float, ...]:
    if own is None or total is None:
        return (-1, is_output)
    return (not own.agrees, not total.agrees, is_output, own.relative, total.relative)


def _unseen_before(position: int, producers: Mapping[int, int], tally: Tally) -> tuple[int, ...]:
    """The nodes that feed this one through tensors that the other side did not show."""

    def unseen(user: int) -> list[int]:
        inputs = tally.graph.nodes[user].inputs
        return [producers[i] for i in inputs if i in producers and tally.of(i) is None]

    return tuple(sorted(reached(unseen(position), unseen)))


def suspects(nodes: Iterable[NodeComparison]) -> set[int]:
    """The blamed nodes, with the unseen ones that share their blame."""
    return {p for node in nodes if node.is_blamed for p in (node.position, *node.includes)}
