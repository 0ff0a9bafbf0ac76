"""What an official runtime itself does wrong: it hangs, varies, or stands alone."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from interp.analysis.blame import Results
from interp.analysis.causes.rounding import is_beyond_rounding, runner_under
from interp.analysis.exposure import OfficialRun
from interp.analysis.findings import Cause, NodeComparison
from interp.analysis.peer import PeerCrashError, PeerError, PeerHangError, is_installed
from interp.analysis.tallies import Judge, follow
from interp.arithmetic.profiles import Fault

_WITNESSES = ("reference", "xnnpack", "micro")


def failure(official: OfficialRun, crash: PeerCrashError) -> Cause:
    position, hangs = official.find_failing_node(), isinstance(crash, PeerHangError)
    where = "" if position is None else f" at node {position} ({official.graph.nodes[position].op})"
    return Cause(
        "hang" if hangs else "crash",
        () if position is None else (position,),
        f"{official.runtime} {'hangs' if hangs else 'crashes'}{where}, which interp runs: {crash}.",
    )


def unrepeatable(official: OfficialRun, results: Results) -> Cause | None:
    varying = official.find_varying()
    position = next((p for p, indices in results.items() if varying.intersection(indices)), None)
    if position is None:
        return None
    return Cause(
        "not_repeatable",
        (position,),
        f"{official.runtime} is not repeatable at node {position} "
        f"({official.graph.nodes[position].op}): with the same inputs, its result changes from "
        f"one load of the model to the next. So {official.runtime} is the wrong one, and what it "
        "gives from there on means nothing.",
    )


def outvoted(
    judge: Judge, official: OfficialRun, nodes: Sequence[NodeComparison], results: Results
) -> Cause | None:
    """Ask the other runtimes about the first large difference that nothing explains."""
    node = next((n for n in nodes if is_beyond_rounding(n) and not n.explained_by), None)
    if node is None:
        return None
    for name in filter(is_installed, (name for name in _WITNESSES if name != official.runtime)):
        faults: list[Fault] = []
        runner = runner_under(judge.subject, name, faults)
        if runner is None or faults:
            continue
        with suppress(PeerError), tempfile.TemporaryDirectory() as folder:
            witness = OfficialRun(name, judge.subject, runner, judge.runs, Path(folder))
            witness.expose()
            own = Judge(judge.subject, judge.runs, witness, judge.tolerance).tally(runner, follow)
            if own.of(node.tensor) and own.agrees(results[node.position]):
                return Cause(
                    "runtime_fault",
                    (node.position,),
                    f"{official.runtime} is the wrong one at {node}: "
                    f"the {name} runtime and interp agree there.",
                )
    return None
