"""Where the time of an invoke goes."""

from __future__ import annotations

import time
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from interp.analysis.stopwatch import session
from interp.runtime.entry import Entry
from interp.runtime.prepared import PreparedNode

_MOST_RUNS = 25
_SECONDS = 0.5

Place = tuple[int, int]


@dataclass(frozen=True)
class NodeTime:
    subgraph: int
    position: int
    op: str
    seconds: float  # Fused nodes are charged to the first of them.
    not_compiled: str | None  # Why it runs on NumPy.


def profile_session(subgraph: int) -> tuple[NodeTime, ...]:
    """Profile the model that `stopwatch.start` opened in this process."""
    entry: Entry = session().interpreter._entry(subgraph)
    compiled = getattr(entry.backend, "profile", None)
    runs: list[dict[Place, float]] = []
    deadline = time.monotonic() + _SECONDS
    while not runs or (len(runs) < _MOST_RUNS and time.monotonic() < deadline):
        runs.append(compiled(subgraph) if compiled else _profile_numpy(entry))
    reasons, graphs = entry.uncompiled(), entry.executor.model.subgraphs
    return tuple(
        NodeTime(
            *place,
            graphs[place[0]].nodes[place[1]].op,
            median(run.get(place, 0.0) for run in runs),
            reasons.get(place),
        )
        for place in sorted(set(reasons).union(*runs))
    )


def _profile_numpy(entry: Entry) -> dict[Place, float]:
    seconds: dict[Place, float] = defaultdict(float)
    last = time.perf_counter()

    def after_node(node: PreparedNode, *_: object) -> None:
        nonlocal last
        seconds[node.subgraph, node.position] += time.perf_counter() - last
        last = time.perf_counter()

    entry.executor.observer = after_node
    entry.invoke()
    entry.executor.observer = None
    return seconds
