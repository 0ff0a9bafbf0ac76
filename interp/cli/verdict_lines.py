"""A verdict in words, for `inspect` and `convert`."""

from collections.abc import Iterator, Sequence

from interp.analysis.verdict import Firmware, Verdict
from interp.cli.terminal_tables import format_bytes
from interp.devices import DEVICES
from interp.plan.nodes import Place

_RESETS = {
    "never": "no need; nothing carries over from one Invoke() to the next",
    "between windows": "call interpreter.Reset() between windows, or each starts from the last",
    "between streams": "not between windows, since the model streams; start anew for each stream",
}


def places(nodes: Sequence[Place]) -> str:
    (subgraph, position), more = nodes[0], len(nodes) - 1
    return f"subgraph {subgraph}, node {position}" + f" and {more} more" * bool(more)


def verdict_lines(verdict: Verdict) -> Iterator[str]:
    title = DEVICES[verdict.target].title
    yield f"{title} runs this model." if verdict.runs else f"{title} does not run this model:"
    for blocker in verdict.blockers:
        yield f"  {blocker.op} ({places(blocker.nodes)}): {blocker.reason}"
        yield f"    Remedy: {blocker.remedy}"
    if verdict.firmware:
        yield from _firmware_lines(verdict.firmware)
    yield from (f"Warning: {warning}" for warning in verdict.warnings)


def _firmware_lines(needs: Firmware) -> Iterator[str]:
    arena = needs.arena
    startup = f", {arena.startup} more to start" if arena.startup else ""
    yield (
        f"  Arena: {arena.total} bytes ({format_bytes(arena.total)}): {arena.tensors} for tensors "
        f"and scratch, {arena.persistent} persistent{startup}"
    )
    flash = needs.flash_bytes
    yield f"  Flash: {flash} bytes ({format_bytes(flash)}), and the kernels' code"
    yield f"  Reset: {_RESETS[needs.reset]}"
    if needs.resource_variables:
        yield f"  Give the interpreter MicroResourceVariables for {needs.resource_variables}"
    yield from (f"    {line}" for line in needs.resolver)
