"""What a comparison found, as data and in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from interp.analysis.differences import Difference, Element
from interp.pipeline.reprs import Viewable

_OUTPUTS_SHOWN = 3


@dataclass(frozen=True)
class TensorComparison:
    index: int
    name: str
    difference: Difference | None  # None if the other side did not show it.


@dataclass(frozen=True)
class NodeComparison:
    position: int
    op: str
    tensor: int  # The one that the figures are of: the farthest off of its outputs, or its state.
    name: str
    total: Difference | None  # With all that it inherits. None if the other side did not show it.
    own: Difference | None  # When it is fed the other side's values. None if that cannot be done.
    includes: tuple[int, ...] = ()  # If it is blamed: unseen nodes before it, which share that.
    explained_by: tuple[str, ...] = ()  # If it is blamed: the profiles under which it agrees.

    @property
    def is_blamed(self) -> bool:
        return self.own is not None and not self.own.agrees

    def __str__(self) -> str:
        return f"node {self.position} ({self.op})"


@dataclass(frozen=True)
class Cause:
    kind: Literal[
        "rounding",
        "drift",
        "runtime_fault",
        "model_fault",
        "not_repeatable",
        "hang",
        "crash",
        "state",
        "input_zero_point",
    ]
    nodes: tuple[int, ...]
    text: str


@dataclass(frozen=True, repr=False)
class Comparison(Viewable):
    model: str
    against: str
    arithmetic: str
    signature: str | None
    samples: int  # Runs from a fresh state.
    steps: int  # Invokes in the longest of them.
    tolerance: float
    verdict: Literal["agree", "differ", "crashed"] = "agree"
    summary: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    causes: tuple[Cause, ...] = ()  # Those that were recognised. The summary has their text.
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
    return f"{difference.real:.4g} ({difference.relative:.1e} of its largest value)"


def describe_extent(difference: Difference) -> str:
    size = f"by up to {describe_size(difference)}, " if difference.real else ""
    return f"{size}in {difference.differing:,} of {difference.elements:,} values"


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


def listed(items: Sequence[object], most: int = 12) -> str:
    more = len(items) - most
    return ", ".join(map(str, items[:most])) + f" and {more} more" * (more > 0)


def summarize(result: Comparison) -> Iterator[str]:
    causes = [cause.text for cause in result.causes]
    if result.verdict == "crashed":
        yield from causes
        return
    if result.agrees and not causes:
        seen = [node.total for node in result.nodes if node.total]
        exact = not any(d.real for d in (*seen, result.output_difference or Difference()))
        how = "exactly" if exact else f"within {result.tolerance:g} of each tensor's largest value"
        yield f"interp and {result.against} agree {how} on the {len(seen)} nodes compared."
        return
    for given in result.inputs:
        if given.difference and given.difference.first:
            where = describe_element(given.difference.first, result)
            yield f"The two sides did not get the same input {given.name!r}: {where}."
    if not result.agrees and all(cause.kind != "not_repeatable" for cause in result.causes):
        yield from _where(result)
    yield from causes
    yield from _outputs(result)


def _where(result: Comparison) -> Iterator[str]:
    blamed = [node for node in result.nodes if node.is_blamed]
    if not blamed:
        if drifted := next((n for n in result.nodes if n.total and not n.total.agrees), None):
            yield f"The first difference is at {drifted}, but it is inherited."
            yield "Every node agrees when it is fed the other side's values."
        elif result.output_difference and not result.output_difference.agrees:
            yield "The NumPy kernels agree at every node, but the chosen backend's outputs do not."
        return
    first = blamed[0]
    assert first.own and first.own.first
    if first.includes and len(first.includes) + 1 == len(result.nodes):
        yield (
            f"No node can be blamed, since {result.against} shows nothing between the input and "
            "the output. Add some of the tensors between them to narrow it down."
        )
    else:
        extent = describe_extent(first.own)
        yield f"The first to differ is {first}: its tensor {first.tensor} is off {extent}."
    yield f"First element: {describe_element(first.own.first, result)}."
    if len(first.includes) + 1 < len(result.nodes):
        if first.includes:
            yield f"The cause may also be in the unseen node(s) {listed(first.includes)} before it."
        if len(blamed) > 1:
            yield f"{len(blamed)} nodes differ on their own: {listed(result.blamed)}."
        else:
            yield "No other node differs on its own."
    if result.explained_by or any(c.kind in ("state", "input_zero_point") for c in result.causes):
        return
    covered = {position for cause in result.causes for position in cause.nodes}
    if unexplained := [n.position for n in blamed if not (n.explained_by or n.position in covered)]:
        which = f"node(s) {listed(unexplained)}" if result.blamed else "it"
        yield f"No arithmetic profile reproduces {which}."
    elif not covered:
        yield "Each of them is reproduced by some arithmetic profile, but no one fits them all."


def _outputs(result: Comparison) -> Iterator[str]:
    seen = [(output.name, output.difference) for output in result.outputs if output.difference]
    differing = sorted((p for p in seen if not p[1].agrees), key=lambda p: -p[1].relative)
    if seen and not differing:
        yield "The model's outputs agree all the same."
    for name, difference in differing[:_OUTPUTS_SHOWN]:
        yield f"Output {name!r} differs {describe_extent(difference)}."
    if len(differing) > _OUTPUTS_SHOWN:
        yield f"{len(differing) - _OUTPUTS_SHOWN} other output(s) differ by less."
