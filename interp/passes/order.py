"""The passes, in their order."""

from collections.abc import Callable
from functools import partial

import numpy as np

from interp.passes.attention import fuse_attention
from interp.passes.byte_tables import tabulate_bytes
from interp.passes.chains import chain_elementwise
from interp.passes.expansions import fuse_expansions
from interp.passes.hoisting import hoist
from interp.passes.norms import fuse_norms
from interp.passes.padded_windows import absorb_padding
from interp.passes.recurrences import recognise_recurrences
from interp.passes.rotary import fuse_rotary
from interp.passes.tails import attach_tails
from interp.passes.uniform_channels import fold_uniform_channels
from interp.passes.variances import fuse_variances
from interp.passes.wiring import Fusion, fuse_blocks
from interp.plan.budget import Budget
from interp.plan.nodes import PlanNode
from interp.plan.plan import Plan

# An earlier one has the first choice of nodes, so the wider patterns come first.
FUSIONS: tuple[Fusion, ...] = (
    recognise_recurrences,
    fuse_attention,
    absorb_padding,
    fold_uniform_channels,
    attach_tails,
    fuse_expansions,
    tabulate_bytes,
    fuse_rotary,
    fuse_norms,
    fuse_variances,
    chain_elementwise,
)


def run_passes(plan: Plan, budget: Budget, can_lower: Callable[[Plan, PlanNode], bool]) -> Plan:
    """The plan must be specialised. `can_lower` says whether the target compiles a node."""
    with np.errstate(all="ignore"):
        plan = hoist(plan, budget)
        return fuse_blocks(plan, FUSIONS, partial(can_lower, plan))
