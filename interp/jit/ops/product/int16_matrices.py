"""Products of two int16 matrices, as in 16x8 attention. Float64 holds their sums exactly."""

from functools import partial

import numpy as np

from interp.graph import Array, DType
from interp.jit.emit import F64, I16, I32, I64, Code, Microkernel, Variable
from interp.jit.emit.vector_requantize import Rescaler, narrow
from interp.jit.ops.movement.strided import oriented
from interp.jit.scope import Scope
from interp.kernels.products.arithmetic import IntegerArithmetic
from interp.kernels.products.dense import BatchMatmul
from interp.plan.nodes import PlanNode

_ROWS = 4
_DEEPEST = 2**21


class MultiplyInt16(Microkernel):
    """An item is a few rows of one matrix. `batch` says which left and right matrix each has."""

    rescaler: Rescaler

    def emit(self, code: Code) -> None:
        rows, depth, channels = map(code.integer, ("rows", "depth", "channels"))
        lanes, groups = code.target.lanes, (rows + _ROWS - 1) // _ROWS
        factors = self.rescaler.load(code.pointer("factors", I32), lanes)
        limits = [code.integer(name, I32) for name in ("zero_point", "low", "high")]
        for item in code.items():
            batch = code.pointer("batch", I64) + item // groups * 2
            right = code.pointer("right", I16) + batch[1] * depth * channels
            chosen = [(item % groups * _ROWS + n).min(rows - 1) for n in range(_ROWS)]
            lefts = code.scratch.cast(F64)
            for n, row in enumerate(chosen):
                left = code.pointer("left", I16) + (batch[0] * rows + row) * depth
                for k in code.range(depth):
                    lefts[k * _ROWS + n] = left[k].to(F64) - code.integer("left_zero").to(F64)
            for first in code.range(0, channels, lanes):
                sums = [Variable(code.constant(F64.vector(lanes), 0)) for _ in chosen]
                for k in code.range(depth):
                    stored = (right + k * channels + first).load(lanes).to(I32)
                    weights = stored.to(F64) - code.integer("right_zero").to(F64)
                    for n, total in enumerate(sums):
                        total.value = weights.multiply_add(lefts[k * _ROWS + n], total.value)
                rescaled = (self.rescaler.apply(total.value.to(I64), factors) for total in sums)
                results = [
                    [narrow([row], limits[0], limits[1], limits[2], I16)] for row in rescaled
                ]
                offsets = [(item // groups * rows + row) * channels + first for row in chosen]
                code.pointer("output", I16).store_rows(offsets, results, channels - first)


def multiply_int16(scope: Scope, node: PlanNode, step: BatchMatmul, batch: Array) -> None:
    arithmetic, turned = step.arithmetic, (step.transpose_left, step.transpose_right)
    left, right = map(partial(oriented, scope), node.inputs, turned)
    assert isinstance(arithmetic, IntegerArithmetic)
    rows, channels = scope.shape(node.outputs[0])[-2:]
    depth = scope.shape(node.inputs[1])[-1 if step.transpose_right else -2]
    requantizer, lanes = arithmetic.requantizer, scope.target.lanes
    assert requantizer is not None
    rescaler = Rescaler.of(requantizer)
    scope.call(
        MultiplyInt16(rescaler),
        items=len(batch) * -(-rows // _ROWS),
        work=4 * len(batch) * rows * depth * channels,
        scratch=8 * _ROWS * depth,
        left=left,
        right=right,
        output=scope.write(node.outputs[0]),
        batch=scope.table(batch.astype(np.int64)),
        factors=scope.table(rescaler.table(requantizer, lanes, lanes, scope.target)),
        rows=rows,
        depth=depth,
        channels=channels,
        left_zero=arithmetic.input_zero_point,
        right_zero=arithmetic.weight_zero_point,
        zero_point=requantizer.zero_point,
        low=requantizer.low,
        high=requantizer.high,
    )


def is_int16_product(scope: Scope, node: PlanNode, step: BatchMatmul) -> bool:
    arithmetic = step.arithmetic
    if not isinstance(arithmetic, IntegerArithmetic) or arithmetic.requantizer is None:
        return False
    types = set(map(scope.dtype, (*node.inputs, *node.outputs)))
    is_shallow = max(scope.shape(node.inputs[1])[-2:]) < _DEEPEST
    return types == {DType.INT16} and arithmetic.requantizer.scale.size == 1 and is_shallow
