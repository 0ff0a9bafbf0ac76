"""Schedules attention."""

from __future__ import annotations

import numpy as np

from interp.graph import Array
from interp.jit.emit import Target
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.transformer.attending import RULED_OUT, Attend
from interp.jit.ops.transformer.few_queries import AttendFew
from interp.jit.ops.transformer.many_queries import AttendMany
from interp.jit.scope import Scope, lowering
from interp.passes.attention import Attention, Masking
from interp.plan.nodes import PlanNode

_UNDERFLOW = 104.0  # A score so far below the greatest has a weight of exactly 0.
_FEW, _MANY = 4, 288  # The most queries in an item of each microkernel.


@lowering(Attention)
def attention(scope: Scope, node: PlanNode, step: Attention) -> None:
    places = scope.read(step.queries.tensor), scope.write(step.output.tensor)
    attend(scope, step, (step.keys.starts, step.values.starts), *places)


def attend(
    scope: Scope, step: Attention, starts: tuple[Array, Array], queries: Address, output: Address
) -> None:
    """`starts` are those of each matrix of keys, and of values."""
    masks, matrices = step.scoring.masks, np.stack(starts, axis=-1)
    matrices = matrices[:: _sharing(matrices)]
    per_query = step.queries, step.output, *(mask.entries for mask in masks)
    places = np.stack([m.starts[:, None] + m.strides.offsets(1) for m in per_query], axis=-1)
    rows = places[..., 0].size // len(matrices)
    (_, length, depth), width = step.keys.strides.shape, step.values.strides.shape[2]
    arguments: dict[str, Argument] = {"scale": step.scoring.scale, "cap": step.scoring.cap or 0.0}
    for name, operand in (("keys", step.keys), ("values", step.values)):
        arguments[name] = scope.read(operand.tensor)
        arguments[f"{name}_step"] = operand.strides.step(1) or 0
        arguments[f"{name}_column_step"] = operand.strides.step(2) or 0
    for n, mask in enumerate(masks):
        arguments |= {f"mask{n}": scope.read(mask.entries.tensor), f"fill{n}": mask.fill}
    if masks and masks[-1].kind is Masking.ADD:
        arguments["floor"] = RULED_OUT / 2
    elif masks and masks[-1].fill < -2 * _UNDERFLOW:
        arguments["floor"] = max(masks[-1].fill, RULED_OUT) / 2
    kernel, sizes = _for_few(scope.target, step, rows) or _for_many(
        scope, step, rows, len(matrices)
    )
    scope.call(
        kernel,
        arguments | sizes,
        items=len(matrices) * -(-rows // sizes["share"]),
        work=len(matrices) * (rows + 4) * length * (depth + width + 16),
        scratch=4 * sizes["floats"],
        queries=queries,
        output=output,
        matrices=scope.table(matrices),
        places=scope.table(places),
        rows=rows,
        length=length,
        depth=depth,
        width=width,
    )


def _form(step: Attention) -> tuple[bool, tuple[Masking, ...], bool, bool]:
    masks = tuple(mask.kind for mask in step.scoring.masks)
    keys, values = (cache.strides.step(2) == 1 for cache in (step.keys, step.values))
    return step.scoring.cap is not None, masks, keys, values


def _for_few(target: Target, step: Attention, rows: int) -> tuple[Attend, dict[str, int]] | None:
    caches, lanes = (step.keys.strides, step.values.strides), target.lanes
    (_, length, depth), (_, _, width) = (cache.shape for cache in caches)
    has_lines = all(1 in (cache.step(1), cache.step(2)) for cache in caches)
    if rows > 2 * _FEW or depth % lanes or width % lanes or length < lanes or not has_lines:
        return None
    share = -(-rows // -(-rows // _FEW))
    kernel = AttendFew(*_form(step), share)
    return kernel, {"share": share, "floats": (share + 1) * (depth + width + length + lanes)}


def _for_many(
    scope: Scope, step: Attention, rows: int, count: int
) -> tuple[Attend, dict[str, int]]:
    kernel, lanes = AttendMany(*_form(step), *_tile(scope.target, rows)), scope.target.lanes
    depth, width = (cache.strides.shape[2] for cache in (step.keys, step.values))
    height, groups = kernel.vectors * lanes, -(-rows // _MANY)
    groups += -groups % scope.threads if count * groups % scope.threads else 0
    share = -(-rows // (groups * height)) * height
    results_row = 2 + -(-depth // lanes) * lanes
    state = results_row + -(-width // lanes) * lanes
    floats = kernel.shared_rows * height + share * state
    return kernel, {"share": share, "floats": floats, "results_row": results_row, "state": state}


def _sharing(matrices: Array) -> int:
    """How many heads in a row have the same keys and values, and so count as one matrix."""
    changes = np.flatnonzero((matrices[1:] != matrices[:-1]).any(axis=1)) + 1
    return int(np.gcd.reduce([*changes, len(matrices)]))


def _tile(target: Target, rows: int) -> tuple[int, int]:
    """The vectors and the span that take the least time over so many queries."""
    spare = 1 + (not target.has_fma)
    most = {v: (target.registers - spare - v) // v for v in (4, 3, 2, 1)}
    tiles = [(v, span) for v in most for span in (8, 6, 4) if span <= most[v]]

    def cost(tile: tuple[int, int]) -> float:
        vectors, span = tile
        return -(-rows // (vectors * target.lanes)) * (vectors + 0.5 + vectors / span / 4)

    return min(tiles, key=cost)
