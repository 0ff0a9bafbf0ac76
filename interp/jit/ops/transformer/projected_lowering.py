"""Attention to a dense layer's input, with each head's weights applied to the queries' side."""

from dataclasses import replace

import numpy as np

from interp.graph import Array
from interp.jit.native.buffers import Address
from interp.jit.ops.product.calls import multiply
from interp.jit.ops.product.factors import constant_factor, require_ordinary
from interp.jit.ops.product.run_time import run_time_factor
from interp.jit.ops.transformer.attention_lowering import attend
from interp.jit.scope import Scope, lowering
from interp.kernels.products.dense import FullyConnected
from interp.passes.attention import Matrices
from interp.passes.projections import ProjectedAttention
from interp.passes.strides import Strides
from interp.plan.nodes import PlanNode


class _Side:
    """The keys or the values, and the temporary rows of the queries or results that meet them."""

    def __init__(self, scope: Scope, layer: PlanNode, cache: Matrices, rows: int) -> None:
        require_ordinary(scope, layer)
        assert isinstance(layer.step, FullyConnected)
        self.arithmetic, (source, self.weights, self.bias) = layer.step.arithmetic, layer.inputs
        assert source is not None
        units, self.depth = scope.shape(self.weights)
        count, length, self.width = cache.strides.shape
        self.heads, self.head = units // self.width, cache.starts % units // self.width
        self.starts: Array = cache.starts // units * self.depth
        self.source = Matrices(source, Strides.of((count, length, self.depth), (0, self.depth, 1)))
        self.rows = Matrices(source, Strides.dense((count, rows, self.depth)))
        self.address = Address.temporary(4 * count * rows * self.depth)


@lowering(ProjectedAttention)
def projected_attention(scope: Scope, node: PlanNode, step: ProjectedAttention) -> None:
    whole = step.attention
    queries, output, rows = whole.queries, whole.output, whole.queries.strides.shape[1]
    keys = _Side(scope, step.keys, whole.keys, rows)
    values = _Side(scope, step.values, whole.values, rows)
    backwards = run_time_factor(
        scope, keys.arithmetic, keys.weights, None, keys.depth, False, keys.width
    )
    weights = scope.tensor(values.weights)
    forwards = constant_factor(
        scope, values.arithmetic, weights, np.asarray, 1, values.bias, values.heads
    )
    multiply(
        scope,
        backwards,
        rows,
        np.stack([4 * queries.starts, keys.head, keys.rows.starts], axis=-1),
        input=scope.read(queries.tensor),
        input_stride=4 * (queries.strides.step(1) or 0),
        output=keys.address,
        output_stride=keys.depth,
    )
    inner = replace(
        whole, queries=keys.rows, keys=keys.source, values=values.source, output=values.rows
    )
    attend(scope, inner, (keys.starts, values.starts), keys.address, values.address)
    multiply(
        scope,
        forwards,
        rows,
        np.stack([4 * values.rows.starts, values.head, output.starts], axis=-1),
        input=values.address,
        input_stride=4 * values.depth,
        output=scope.write(output.tensor),
        output_stride=output.strides.step(1) or 0,
    )
