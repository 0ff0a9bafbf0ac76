"""BATCH_MATMUL."""

from math import prod

import numpy as np

from interp.graph import Array
from interp.jit.emit import F32
from interp.jit.ops.movement.strided import oriented
from interp.jit.ops.product.calls import Activations, Factor, multiply, multiply_rows, widened
from interp.jit.ops.product.factors import (
    are_constant,
    constant_factor,
    require_ordinary,
)
from interp.jit.ops.product.int16_matrices import is_int16_product, multiply_int16
from interp.jit.ops.product.run_time import run_time_factor
from interp.jit.ops.product.weights import stored_activation
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.products.arithmetic import DynamicRangeArithmetic, FloatArithmetic
from interp.kernels.products.dense import BatchMatmul
from interp.plan.nodes import PlanNode

_MOST_IN_TURN = 256  # Each is a call or two, which must be planned.


@lowering(BatchMatmul)
def batch_matmul(scope: Scope, node: PlanNode, step: BatchMatmul) -> None:
    require_ordinary(scope, node)
    (left, right), arithmetic = node.inputs, step.arithmetic
    *outer, rows, channels = scope.shape(node.outputs[0])
    depth = scope.shape(right)[-1 if step.transpose_right else -2]
    if depth == 1 and isinstance(arithmetic, FloatArithmetic):
        _outer_product(scope, node)
        return
    lefts, rights = (
        np.arange(prod(shape[:-2])).reshape(shape[:-2]) for shape in map(scope.shape, node.inputs)
    )
    if is_int16_product(scope, node, step):
        pairs = np.stack(np.broadcast_arrays(lefts, rights), axis=-1)
        multiply_int16(scope, node, step, pairs.reshape(-1, 2))
        return
    if rights.size > 1 and isinstance(arithmetic, DynamicRangeArithmetic):
        _multiply_in_turn(scope, node, step, np.broadcast(lefts, rights))
        return
    if are_constant(scope, right) and rights.size == 1:
        factor = _constant_matrix(scope, step, right, 0)
    else:
        factor = run_time_factor(
            scope, arithmetic, right, None, channels, step.transpose_right, depth
        )
    source, output = oriented(scope, left, step.transpose_left), scope.write(node.outputs[0])
    if rights.size == 1:
        multiply_rows(scope, arithmetic, factor, source, prod(outer) * rows, depth, output)
        return
    stored = Activations(source, stored_activation(arithmetic))
    values = widened(scope, factor.tile.dot, stored, scope.size(left))
    row_bytes = depth * values.element.size
    outputs = np.arange(prod(outer)).reshape(outer) * (rows * channels)
    batch = np.stack(np.broadcast_arrays(lefts * (rows * row_bytes), rights, outputs), axis=-1)
    multiply(
        scope,
        factor,
        rows,
        batch.reshape(-1, 3),
        input=values.address,
        input_stride=row_bytes,
        output=output,
        output_stride=channels,
    )


def _outer_product(scope: Scope, node: PlanNode) -> None:
    """With a depth of 1 there is nothing to sum, and a tile's time would all go on storing."""
    from interp.jit.ops.elementwise.operations import Apply
    from interp.jit.ops.elementwise.sweeps import Instruction, Sink, Stream, sweep
    from interp.jit.ops.elementwise.translation import Translation

    shape, sources = scope.shape(node.outputs[0]), []
    for index, matrix in zip(node.inputs, ((True, False), (False, True)), strict=True):
        batch = ((1,) * len(shape) + scope.shape(index))[-len(shape) : -2]
        sources.append(Stream(F32, scope.read(index), (*(size > 1 for size in batch), *matrix)))
    product = Instruction(Translation(Apply("multiply", "f"), {}), (0, 1))
    sweep(scope, shape, sources, [product], [Sink(F32, scope.write(node.outputs[0]), 2)])


def _constant_matrix(scope: Scope, step: BatchMatmul, right: int | None, number: int) -> Factor:
    def arrange(weights: Array) -> Array:
        matrix: Array = weights.reshape(-1, *weights.shape[-2:])[number]
        return matrix if step.transpose_right else matrix.T

    return constant_factor(scope, step.arithmetic, scope.tensor(right), arrange, 1, None)


def _multiply_in_turn(scope: Scope, node: PlanNode, step: BatchMatmul, pairs: np.broadcast) -> None:
    """Each pair numbers a float matrix on the left, and one of integer weights on the right."""
    left, right = node.inputs
    if not are_constant(scope, right) or pairs.size > _MOST_IN_TURN:
        raise NotCompiled("its batch of dynamic-range weights is large, or not constant")
    *_, rows, channels = scope.shape(node.outputs[0])
    depth = scope.shape(right)[-1 if step.transpose_right else -2]
    factors = [(first, _constant_matrix(scope, step, right, second)) for first, second in pairs]
    source, output = oriented(scope, left, step.transpose_left), scope.write(node.outputs[0])
    for position, (first, factor) in enumerate(factors):
        input, place = source + 4 * first * rows * depth, output + 4 * position * rows * channels
        multiply_rows(scope, step.arithmetic, factor, input, rows, depth, place)
