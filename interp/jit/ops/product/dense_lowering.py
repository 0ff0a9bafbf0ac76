"""FULLY_CONNECTED."""

from dataclasses import replace

import numpy as np

from interp.graph import DType
from interp.jit.ops.product.calls import multiply_rows
from interp.jit.ops.product.factors import (
    are_constant,
    constant_factor,
    require_ordinary,
)
from interp.jit.ops.product.finishing import tail_arguments, tail_epilogue
from interp.jit.ops.product.run_time import run_time_factor
from interp.jit.ops.product.weights import tile_for_one_row
from interp.jit.scope import Scope, lowering
from interp.kernels.products.arithmetic import DynamicRangeArithmetic
from interp.kernels.products.dense import FullyConnected
from interp.passes.tails import Tail
from interp.plan.nodes import PlanNode

_SHORT_ROW, _SMALL_MATRIX = 320, 2**18


def _reads_in_place(scope: Scope, node: PlanNode, rows: int) -> bool:
    """One short row, as in a recurrent step, would spend its time adding up lanes."""
    weights = scope.tensor(node.inputs[1])
    if not weights.has_stored_rows:
        return False
    is_small = weights.shape[1] <= _SHORT_ROW and weights.size <= _SMALL_MATRIX
    can_pack = weights.dtype is DType.INT8 and are_constant(scope, *node.inputs[1:])
    return not (rows == 1 and is_small and can_pack)


@lowering(FullyConnected)
def fully_connected(
    scope: Scope, node: PlanNode, step: FullyConnected, tail: Tail | None = None
) -> None:
    require_ordinary(scope, node)
    tail = tail or Tail(node.outputs[0])
    input, weights, bias = node.inputs
    units, depth = scope.shape(weights)
    arithmetic, rows = step.arithmetic, scope.size(input) // depth
    if isinstance(arithmetic, DynamicRangeArithmetic) and _reads_in_place(scope, node, rows):
        from interp.jit.ops.product.dynamic_range_dense import dynamic_range_dense  # It is large.

        dynamic_range_dense(scope, node, step)
        return
    if are_constant(scope, weights, bias):
        stored = scope.tensor(weights)
        tile = tile_for_one_row(scope.target, arithmetic, stored, units) if rows == 1 else None
        factor = constant_factor(
            scope, arithmetic, stored, np.asarray, 1, bias, 1, tail.slopes, tile
        )
    else:
        factor = run_time_factor(scope, arithmetic, weights, bias, units, True, depth)
    factor = replace(factor, epilogue=tail_epilogue(tail, factor.epilogue))
    output, extra = tail_arguments(scope, tail)
    multiply_rows(scope, arithmetic, factor, scope.read(input), rows, depth, output, **extra)
