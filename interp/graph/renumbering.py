"""Renumbers a model's subgraphs."""

from collections.abc import Callable
from dataclasses import replace

from interp.graph.model import Model, Node, Subgraph


def renumbered(graph: Subgraph, now: Callable[[int], int]) -> Subgraph:
    """With each call made to the subgraph's new number."""

    def renumber(node: Node) -> Node:
        named = (name for name in node.options if name.endswith("subgraph_index"))
        calls: dict[str, object] = {name: now(node.options[name]) for name in named}
        if branches := node.options.get("branch_subgraph_indices"):
            calls["branch_subgraph_indices"] = tuple(map(now, branches))
        return replace(node, options={**node.options, **calls}) if calls else node

    return replace(graph, nodes=tuple(map(renumber, graph.nodes)))


def without_uncalled(model: Model) -> Model:
    """Only the first subgraph, the signatures' and those that they call."""
    kept = model.reachable_from(*model.entry_points)
    now = {index: position for position, index in enumerate(kept)}
    return replace(
        model,
        subgraphs=tuple(renumbered(model.subgraphs[index], now.__getitem__) for index in kept),
        signatures={k: replace(s, subgraph=now[s.subgraph]) for k, s in model.signatures.items()},
    )


def with_callees(main: Subgraph, model: Model) -> Model:
    """`main`, and those subgraphs of `model` that it calls, renumbered."""
    shifted = (renumbered(graph, lambda index: index + 1) for graph in (main, *model.subgraphs))
    return without_uncalled(Model(tuple(shifted)))
