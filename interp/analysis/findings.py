"""What a comparison found, as data and in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from interp.analysis.differences import Difference, Element

_POSITIONS_SHOWN = 12


@dataclass(frozen=True)
class TensorComparison:
    index: int
    name: str
    difference: Difference | None  # None if the other side did not show it.


@dataclass(frozen=True)
class NodeComparison:
    position: int
    op: str
    name: str  # Of its first output.
    total: Difference | None  # With all that it inherits. None if the other side did not show it.
    own: Difference | None  # When it is fed the other side's values.
    includes: tuple[int, ...]  # If it is blamed: unseen nodes before it, which share the blame.
    explained_by: tuple[str, ...]  # If it is blamed: the arithmetic profiles under which it agrees.

    @property
    def is_blamed(self) -> bool:
        return self.own is not None and not self.own.agrees

    def __str__(self) -> str:
        return f"node {self.position} ({self.op})"


@dataclass(frozen=True)
class Comparison:
    model: str
    against: str
    arithmetic: str
    samples: int
    steps: int
    tolerance: float
    verdict: Literal["agree", "differ", "crashed"] = "agree"
    summary: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    blamed: tuple[int, ...] = ()  # Positions of the nodes whose own difference is too large.
    explained_by: str | None = None  # The arithmetic profile under which no node is blamed.
    inputs: tuple[TensorComparison, ...] = ()
    outputs: tuple[TensorComparison, ...] = ()
    nodes: tuple[NodeComparison, ...] = ()

    @property
    def agrees(self) -> bool:
        return self.verdict == "agree"

    @property
    def output_difference(self) -> Difference | None:
        seen = [output.difference for output in self.outputs if output.difference]
        return sum(seen, Difference()) if seen else None


def describe_size(difference: Difference) -> str:
    if difference.steps:
        return f"{difference} ({difference.real:.4g} in real units)"
    return f"{difference.real:.4g} ({difference} of the largest value)"


def describe_element(element: Element, result: Comparison) -> str:
    def value(stored: int | float | str, real: float | None) -> str:
        text = f"{stored:.8g}" if isinstance(stored, float) else str(stored)
        return text if real is None or real == stored or real != real else f"{text} ({real:.6g})"

    when = f", sample {element.sample}" * (result.samples > 1)
    when += f", step {element.step}" * (result.steps > 1)
    return (
        f"tensor {element.tensor} at {list(element.position)}{when}: "
        f"interp has {value(element.ours, element.ours_real)}, "
        f"{result.against} has {value(element.theirs, element.theirs_real)}"
    )


def summarize(result: Comparison) -> Iterator[str]:
    outputs = result.output_difference
    if result.agrees:
        seen = [node.total for node in result.nodes if node.total] + [outputs or Difference()]
        exact = not any(difference.real for difference in seen)
        how = "exactly" if exact else f"within {result.tolerance:g} of each tensor's largest value"
        yield f"interp and {result.against} agree {how} on the {len(seen) - 1} nodes compared."
        return
    for given in result.inputs:
        if given.difference and given.difference.first:
            where = describe_element(given.difference.first, result)
            yield f"The two sides did not get the same input {given.name!r}: {where}."
    if blamed := [node for node in result.nodes if node.is_blamed]:
        yield from _blame(result, blamed)
    elif drifted := next((n for n in result.nodes if n.total and not n.total.agrees), None):
        yield f"The first difference is at {drifted}, but it is inherited."
        yield "Every node agrees when it is fed the other side's values."
    else:
        yield "The NumPy kernels agree at every node, but the chosen backend's outputs do not."
    if outputs and outputs.agrees:
        yield "The model's outputs agree all the same."
    elif outputs:
        yield f"The model's outputs differ{_extent(outputs)}."


def _extent(difference: Difference) -> str:
    size = f" by up to {describe_size(difference)}," if difference.real else ""
    return f"{size} in {difference.differing:,} of {difference.elements:,} values"


def _blame(result: Comparison, blamed: list[NodeComparison]) -> Iterator[str]:
    first = blamed[0]
    assert first.own and first.own.first
    yield f"The first to differ is {first}{_extent(first.own)}."
    yield f"First element: {describe_element(first.own.first, result)}."
    if first.includes:
        yield f"The cause may also be in the unseen node(s) {_listed(first.includes)} before it."
    if len(blamed) > 1:
        yield f"{len(blamed)} nodes differ on their own: {_listed(result.blamed)}."
    else:
        yield "No other node differs on its own."
    if result.explained_by:
        yield (
            f"The {result.explained_by} arithmetic explains it: it reproduces {result.against} "
            f"at every node. This is rounding, not a bug; use --arithmetic {result.explained_by}."
        )
    elif unexplained := [node.position for node in blamed if not node.explained_by]:
        yield f"No arithmetic profile reproduces node(s) {_listed(unexplained)}."
    else:
        yield "Each of them is reproduced by some arithmetic profile, but no one fits them all."


def _listed(positions: Sequence[int]) -> str:
    shown = [str(position) for position in positions[:_POSITIONS_SHOWN]]
    return ", ".join(shown + ["..."] * (len(positions) > len(shown)))
