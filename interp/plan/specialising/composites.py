"""Whether a composite may be taken by its name: its decomposition is the check.

A name can mislead. `litert-torch` hides a causal mask in the decomposition of an attention that
was given none, for one. So both are run on samples, once for all the layers that are alike.
"""

from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from interp.errors import InterpError
from interp.graph import Array, Shape
from interp.kernels.control.control_flow import Composite
from interp.plan.plan import Plan
from interp.plan.program import Planner

_MOST_BYTES = 2**28  # Of the check. A larger composite is inlined, and fused by its pattern.
_TOLERANCE = 2e-5  # Of the largest result, for each unit of the samples' spread.


def goes_by_name(planner: Planner, step: Composite, operands: Sequence[Array]) -> bool:
    """The operands are stand-ins."""
    shapes = [operand.shape for operand in operands]
    if not step.fits(planner.subgraph_shapes(step.subgraph, shapes), operands):
        return False
    if step.trusts_name:
        return True
    plan = planner.called_plan(step.subgraph, shapes)
    is_plain = not plan.mutable and all(n.has_shapes and n.can_be_folded for n in plan.nodes)
    needed = plan.peak_bytes + step.named.scratch_bytes(*operands)
    if not is_plain or needed > min(_MOST_BYTES, planner.limits.memory / 4):
        return False
    key = step.named, *shapes, *_structure(plan)
    if (verdict := planner.program.recall(key)) is None:
        agrees = all(_agrees(planner, step, plan, *sample) for sample in _samples(shapes))
        verdict = planner.program.keep(key, agrees, plan.folded_bytes)
    return bool(verdict)


def _structure(plan: Plan) -> Iterator[Hashable]:
    """Each layer has a decomposition of its own, but they seldom differ."""
    yield plan.inputs, plan.outputs
    yield from (repr(node.setup.node) for node in plan.nodes)
    yield from ((t.dtype, t.quantization) for t in plan.tensors)
    yield from ((i, value.shape, value.tobytes()) for i, value in plan.fixed_values.items())


def _samples(shapes: Sequence[Shape]) -> Iterator[tuple[list[Array], float]]:
    """Mild values; then large ones, which meet any bound, with a query that sees no key."""
    rng = np.random.default_rng(0)
    for spread in (1, 16):
        operands = [(rng.random(shape, np.float32) - 0.5) * (4 * spread) for shape in shapes]
        for mask in operands[3:] if spread > 1 else ():
            mask[mask < -spread] = mask[(0,) * (mask.ndim - 1)] = -np.inf
        yield operands, _TOLERANCE * spread**2


def _agrees(
    planner: Planner, step: Composite, plan: Plan, operands: list[Array], tolerance: float
) -> bool:
    values: dict[int | None, Array] = dict(plan.fixed_values.items())
    values.update(zip(plan.inputs, operands, strict=True))
    for node, done in zip(plan.nodes, plan.last_uses, strict=True):
        planner.checkpoint()
        try:
            results = node.run(None, list(map(values.get, node.inputs)))
        except InterpError:
            return False
        values.update(zip(node.outputs, results, strict=True))
        for index in done:
            del values[index]
    expected = np.asarray(step.named.run(*operands))
    largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(values[plan.outputs[0]], expected, 0, tolerance * largest, equal_nan=True)
