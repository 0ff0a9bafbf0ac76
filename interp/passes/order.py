"""The passes, in their order."""

from collections.abc import Callable
from functools import partial
from importlib import import_module

import numpy as np

from interp.passes.chains import chain_elementwise
from interp.passes.padded_windows import absorb_padding
from interp.passes.tails import attach_tails
from interp.passes.wiring import Fusion, Wiring, fuse_blocks
from interp.plan.budget import Budget
from interp.plan.nodes import PlanNode
from interp.plan.plan import Plan
from interp.plan.structures import Structure


def _run(name: str, wiring: Wiring) -> None:
    module, function = name.split(":")
    getattr(import_module(f"interp.passes.{module}"), function)(wiring)


def _if_any(step: str, name: str) -> Fusion:
    """A fusion that is imported, with the kernels that it knows, only for such a class of step."""

    def fusion(wiring: Wiring) -> None:
        if any(base.__name__ == step for each in wiring.kinds for base in each.__mro__):
            _run(name, wiring)

    return fusion


def _if_any_bytes(wiring: Wiring) -> None:
    if any(tensor.dtype.bits == 8 and not tensor.is_constant for tensor in wiring.tensors):
        _run("byte_tables:tabulate_bytes", wiring)


# An earlier one has the first choice of nodes, so the wider patterns come first.
FUSIONS: tuple[Fusion, ...] = (
    _if_any("CountedLoop", "recurrences:recognise_recurrences"),
    _if_any("BatchMatmul", "attention:fuse_attention"),
    _if_any("ScaledAttention", "attention:fuse_named"),
    _if_any("Attention", "unused_queries:drop_unused_queries"),
    _if_any("Attention", "projections:absorb_projections"),
    absorb_padding,
    _if_any("Concatenation", "uniform_channels:fold_uniform_channels"),
    attach_tails,
    _if_any("DepthwiseConvolution", "expansions:fuse_expansions"),
    _if_any_bytes,
    _if_any("Concatenation", "rotary:fuse_rotary"),
    _if_any("Reduce", "norms:fuse_norms"),
    _if_any("Reduce", "variances:fuse_variances"),
    _if_any("Transpose", "transposes:merge_transposes"),
    chain_elementwise,
)


def run_passes(plan: Plan, budget: Budget, can_lower: Callable[[Plan, PlanNode], bool]) -> Plan:
    """The plan must be specialised. `can_lower` says whether the target compiles a node."""
    with np.errstate(all="ignore"):
        if any(isinstance(node.step, Structure) for node in plan.nodes):
            from interp.passes.hoisting import hoist

            plan = hoist(plan, budget)
        ops = {node.op for node in plan.nodes}
        if "FULLY_CONNECTED" in ops and not ops.isdisjoint(("SLICE", "STRIDED_SLICE")):
            from interp.passes.unused_rows import drop_unused_rows

            plan = drop_unused_rows(plan, budget)
        return fuse_blocks(plan, FUSIONS, partial(can_lower, plan))
