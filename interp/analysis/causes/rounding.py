"""Whether another arithmetic profile reproduces the other side, and whether that is rounding."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from interp.analysis.blame import suspects
from interp.analysis.findings import Cause, NodeComparison, describe_size, listed
from interp.analysis.running import Runner
from interp.analysis.scale_faults import scale_faults
from interp.analysis.subject import Subject
from interp.analysis.tallies import Judge, Tally, follow
from interp.arithmetic.profiles import PROFILE_NAMES, Fault, Profile, Runtime
from interp.errors import UnsupportedModelError

# Past both of these, a node's own difference is more than any choice of rounding gives.
_MOST_STEPS, _MOST_SHARE = 2, 0.06
_FAULTS_SHOWN = 3


class Attempt(NamedTuple):
    """The own differences under a profile, and the faults of its runtime that the model meets."""

    own: Tally
    faults: list[Fault]


def is_beyond_rounding(node: NodeComparison) -> bool:
    own = node.own
    if own is None or own.agrees:
        return False
    return not own.real or (own.relative > _MOST_SHARE and (own.steps or 2**63) > _MOST_STEPS)


def in_likely_order(against: str) -> list[str]:
    """A runtime's own profile first. A dump is most likely from a microcontroller."""
    return sorted(
        PROFILE_NAMES, key=lambda name: (name != against, name != "micro", name == "xnnpack")
    )


def runner_under(subject: Subject, name: str, faults: list[Fault]) -> Runner | None:
    """It reproduces that runtime's faults, and lists them instead of warning."""
    with suppress(UnsupportedModelError):
        return subject.with_profile(Profile(Runtime(name), faults.append)).runner()
    return None


def try_profiles(judge: Judge, against: str, own: Tally) -> dict[str, Attempt]:
    """Up to the first that reproduces every node. The one in use comes with its `own`."""
    subject, attempts = judge.subject, {}
    for name in in_likely_order(against):
        faults: list[Fault] = []
        if runner := runner_under(subject, name, faults):
            is_ours = name == subject.rounding
            is_same = is_ours and (subject.arithmetic or not faults)
            attempts[name] = Attempt(own if is_same else judge.tally(runner, follow), faults)
            if attempts[name].own.agrees(_computed(own)):
                break
    return attempts


def _computed(tally: Tally) -> set[int]:
    return tally.by_tensor.keys() - set(tally.graph.inputs)


def explaining_profile(attempts: dict[str, Attempt]) -> str | None:
    return next((k for k, (own, _) in attempts.items() if own.agrees(_computed(own))), None)


def causes(
    subject: Subject, against: str, nodes: Sequence[NodeComparison], attempts: dict[str, Attempt]
) -> Iterator[Cause]:
    blamed = [node for node in nodes if node.is_blamed]
    faults = [*_runtime_faults(subject, against, blamed, attempts), *_model_faults(subject, blamed)]
    yield from faults[:_FAULTS_SHOWN]
    if (name := explaining_profile(attempts)) is None:
        return
    positions = tuple(node.position for node in blamed)
    reproduces = f"it reproduces {against} at every node"
    # With unseen nodes between, rounding adds up to any size.
    large = [node for node in blamed if is_beyond_rounding(node) and not node.includes]
    if faults:
        text = f"With --arithmetic {name}, interp gives the same as {against} at every node."
        yield Cause(faults[0].kind, positions, text)
    elif large:
        assert large[0].own
        yield Cause(
            "model_fault",
            tuple(node.position for node in large),
            f"The {name} arithmetic explains it: {reproduces}; use --arithmetic {name}. But "
            f"{large[0]} moves by {describe_size(large[0].own)}, which is too much to put down "
            "to rounding: check its scales, and compare the model with its float original.",
        )
    else:
        yield Cause(
            "rounding",
            positions,
            f"The {name} arithmetic explains it: {reproduces}. "
            f"This is rounding, not a bug; use --arithmetic {name}.",
        )


def _positions(subject: Subject, among: Collection[int], subgraph: int, node: int) -> list[int]:
    """Those of the nodes that are this one, or that call its subgraph."""
    if subgraph == subject.interface.subgraph:
        return [node] if node in among else []
    calls = ((p, subject.graph.nodes[p].called_subgraphs) for p in sorted(among))
    return [p for p, callees in calls if subgraph in subject.model.reachable_from(*callees)][:1]


def _runtime_faults(
    subject: Subject, against: str, blamed: Sequence[NodeComparison], attempts: dict[str, Attempt]
) -> Iterator[Cause]:
    ours: list[Fault] = []
    if subject.arithmetic:
        runner_under(subject, subject.arithmetic, ours)
    told: set[int] = set()
    for node in blamed:
        # LiteRT's optimised kernels have no profile, but share the faults of the others.
        names = node.explained_by or (["reference"] if against == "optimized" else [])
        theirs = [
            fault for name in names[:1] if name in attempts for fault in attempts[name].faults
        ]
        for fault in (*theirs, *ours):
            found = _positions(subject, suspects([node]) - told, fault.subgraph, fault.node)
            if not found or any(
                fault.what == f.what and fault.node == f.node
                for f in (ours if fault in theirs else theirs)
            ):
                continue
            told.update(found)
            where = f"node {listed(found)} ({subject.graph.nodes[found[0]].op})"
            what = f"the {fault.runtime.value} runtime {fault.what}"
            if fault in theirs:
                text = f"{against} is the wrong one at {where}: {what}. "
                text += "interp follows the operator's definition."
            else:
                text = f"The {subject.arithmetic} arithmetic is the wrong one at {where}: {what}."
            yield Cause("runtime_fault", tuple(found), text)


def _model_faults(subject: Subject, blamed: Sequence[NodeComparison]) -> Iterator[Cause]:
    for fault in scale_faults(subject.model):
        if fault.node is None:
            continue
        if found := _positions(subject, suspects(blamed), fault.subgraph, fault.node):
            yield Cause("model_fault", tuple(found), f"The model has a fault in {fault.text}.")
