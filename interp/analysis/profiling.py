"""Where the time of an invoke goes."""

from __future__ import annotations

import time
from dataclasses import dataclass
from statistics import median

from interp.analysis.stopwatch import session
from interp.plan.nodes import Place

_MOST_RUNS = 25
_SECONDS = 0.5


@dataclass(frozen=True)
class NodeTime:
    subgraph: int
    position: int
    op: str
    seconds: float  # Fused nodes are charged to their largest product, or else their first.
    not_compiled: str | None  # Why it runs on NumPy.


def profile_session(subgraph: int) -> tuple[NodeTime, ...]:
    """Profile the model that `stopwatch.start` opened in this process."""
    opened = session().interpreter.session
    runs: list[dict[Place, float]] = []
    deadline = time.monotonic() + _SECONDS
    while not runs or (len(runs) < _MOST_RUNS and time.monotonic() < deadline):
        runs.append(opened.profile(opened.bindings[subgraph]))
    reasons, graphs = opened.uncompiled(opened.bindings[subgraph]), opened.model.subgraphs
    return tuple(
        NodeTime(
            place[0],
            place[1],
            graphs[place[0]].nodes[place[1]].op,
            median(run.get(place, 0.0) for run in runs),
            reasons.get(place),
        )
        for place in sorted(set(reasons).union(*runs))
    )
