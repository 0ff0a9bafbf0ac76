"""A quantised sum or mean: whole sums, and then their rescaling."""

from __future__ import annotations

from interp.graph import DType
from interp.jit.emit import I32, Type
from interp.jit.native.buffers import Address
from interp.jit.ops.elementwise.operations import ToStored
from interp.jit.ops.elementwise.sweeps import map_elements
from interp.jit.ops.elementwise.translation import Translation, rescaled, stored_arguments
from interp.jit.ops.reduction.reduce import reduce_into, terms_in
from interp.jit.scope import Scope, lowering
from interp.kernels.elementwise.steps import rescaled_to
from interp.kernels.reductions.axes import QuantizedSum, SumScaling
from interp.plan.nodes import PlanNode


@lowering(QuantizedSum)
def lower_quantized_sum(scope: Scope, node: PlanNode, step: QuantizedSum) -> None:
    count, size, dtype = terms_in(scope, node), scope.size(node.outputs[0]), step.output.dtype
    sums = Address.temporary(4 * size)
    reduce_into(scope, node, "sum", DType.INT32, sums)
    if step.scaling is SumScaling.FIXED_POINT:
        rescaling = rescaled_to(step.output, step.fixed_point(count))
        finish = rescaled(scope, rescaling, DType.INT32, dtype)
    else:
        factor, offset = step.factor_and_offset(count)
        to_even = step.scaling is SumScaling.TO_EVEN
        arguments = stored_arguments(dtype, factor, 0 if to_even else step.output.zero_point)
        operation = ToStored(Type.of(dtype), divides=False, to_even=to_even, offsets=True)
        finish = Translation(operation, arguments | {"offset": offset})
    map_elements(scope, finish, size, (I32, sums), (Type.of(dtype), scope.write(node.outputs[0])))
