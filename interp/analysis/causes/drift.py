"""Whether values differ only because the model amplifies the last bits of its floats.

A node that rounds its float input to integers turns a last-place difference into a whole step.
Every later layer spreads that step, and makes more of them. How far that can go is measured, by
shaking those inputs by less than the tolerance, as any correct runtime might.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Sequence

import numpy as np

from interp.analysis.blame import downstream
from interp.analysis.differences import DEFAULT_TOLERANCE, Sighting, measure
from interp.analysis.findings import Cause, NodeComparison, listed
from interp.analysis.running import Runner
from interp.analysis.tallies import Judge, Steer, Tally, follow
from interp.devices.objections import Use, uses_in
from interp.graph import Array, Model, Node, Subgraph

_MARGIN = 4  # Two runs that amplify different noise can end this much apart.


def _rounds_activations(model: Model, graph: Subgraph, node: Node) -> bool:
    callees = (model.subgraphs[index] for index in model.reachable_from(*node.called_subgraphs))
    return any(
        use.is_dynamic_range
        or (use.node.op in ("QUANTIZE", "FAKE_QUANT") and use.inputs[0].dtype.numpy.kind == "f")
        for use in (Use(node, graph.tensors), *uses_in(*callees))
    )


def amplified_rounding(
    judge: Judge, runner: Runner, nodes: Sequence[NodeComparison], total: Tally, outputs: Tally
) -> Cause | None:
    """`outputs` are those of the chosen backend, which must drift no more than can be explained."""
    model, graph = judge.subject.model, judge.subject.graph
    rounding = {
        n.position for n in nodes if _rounds_activations(model, graph, graph.nodes[n.position])
    }
    reached = downstream(graph, rounding)
    drifting = [node for node in nodes if node.total and not node.total.agrees]
    blamed = [node for node in nodes if node.is_blamed]
    if not rounding or any(node.position not in reached for node in drifting):
        return None
    if blamed and not _amplify_within(judge, runner, blamed, rounding):
        return None
    if not _drifts_no_more(outputs, total):
        shaken = judge.tally(runner, _shaking(graph, rounding))
        if not _drifts_no_more(outputs, total, shaken):
            return None
    but = f", but for rounding inside node(s) {listed([n.position for n in blamed])}" * bool(blamed)
    start = f" from {drifting[0]} on" if drifting else " of the chosen backend"
    return Cause(
        "drift",
        tuple(node.position for node in blamed or drifting[:1]),
        f"Every node agrees on its own, when it is fed the other side's values{but}. The drift"
        f"{start} is only amplified rounding, not a bug: {len(rounding)} node(s) round floats to "
        "integers as they run, where a difference in the last bit can move a whole step.",
    )


def _shaking(graph: Subgraph, positions: Collection[int]) -> Steer:
    shaken = {index for position in positions for index in graph.nodes[position].inputs}
    rng = np.random.default_rng(0)

    def shake(index: int, value: Array, _: Sighting | None) -> Array:
        if index not in shaken or value.dtype.kind != "f":
            return value
        noise = DEFAULT_TOLERANCE * (rng.random(value.shape, np.float32) - 0.5)
        return np.asarray(value * (1 + noise), value.dtype)

    return shake


def _amplify_within(
    judge: Judge, runner: Runner, blamed: Sequence[NodeComparison], rounding: Collection[int]
) -> bool:
    """A loop or a recurrent layer rounds its own results again, and so drifts even on its own."""
    graph = judge.subject.graph
    if any(node.position not in rounding or node.own is None or node.own.steps for node in blamed):
        return False
    steady: dict[int, deque[Array]] = {node.tensor: deque() for node in blamed}
    moved: dict[int, float] = defaultdict(float)
    shake = _shaking(graph, [node.position for node in blamed])

    def keep(index: int, ours: Array, theirs: Sighting | None) -> Array | None:
        if index in steady:
            steady[index].append(ours.copy())
        return follow(index, ours, theirs)

    def shake_and_measure(index: int, ours: Array, theirs: Sighting | None) -> Array | None:
        if index in steady:
            found = measure(index, graph.tensors[index], ours, steady[index].popleft())
            moved[index] = max(moved[index], found.relative)
        guide = follow(index, ours, theirs)
        return shake(index, ours if guide is None else guide, theirs)

    judge.tally(runner, keep)
    judge.tally(runner, shake_and_measure)
    return all(
        node.own and 0 < node.own.relative <= _MARGIN * moved[node.tensor] for node in blamed
    )


def _drifts_no_more(outputs: Tally, *references: Tally) -> bool:
    def reach(index: int) -> float:
        return max(found.relative if (found := tally.of(index)) else 0 for tally in references)

    return all(
        found.agrees
        or found == references[0].of(index)
        or 0 < found.relative <= _MARGIN * reach(index)
        for index, found in outputs.by_tensor.items()
    )
