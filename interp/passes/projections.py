"""A few queries that attend to a long sequence need no keys or values made of it.

x - FULLY_CONNECTED - keys ---\\
x - FULLY_CONNECTED - values - Attention - y      =>      queries, x - ProjectedAttention - y
                     queries -/

Since q . (W x) = (q W) . x, each query goes through its head's part of the keys' weights instead,
and attends to x itself. Its result then goes through the values' weights. A decoder's attention
to an encoder is like this, and so is pooling by a learnt query.
"""

import numpy as np

from interp.kernels.fused_activation import UNBOUNDED
from interp.kernels.products.arithmetic import FloatArithmetic
from interp.kernels.products.dense import FullyConnected
from interp.passes.attention import Attention, Masking, Matrices
from interp.passes.formulas import is_float_layer
from interp.passes.wiring import Fused, Wiring
from interp.plan.nodes import PlanNode

_LEAST_GAIN = 1.5  # In multiply-adds, which take longer in attention than in a dense layer.


class ProjectedAttention(Fused):
    attention: Attention
    keys: PlanNode
    values: PlanNode


def absorb_projections(wiring: Wiring) -> None:
    for node, step in wiring.having(Attention):
        keys, values = (_projection(wiring, cache) for cache in (step.keys, step.values))
        row_steps = step.queries.strides.step(1), step.output.strides.step(1)
        if not (keys and values) or None in row_steps:
            continue
        count, rows, _ = step.queries.strides.shape
        before = after = 0
        for layer, cache in ((keys, step.keys), (values, step.values)):
            (units, depth), (_, length, width) = wiring.shape(layer.inputs[1]), cache.strides.shape
            before += wiring.size(layer.inputs[0]) * units + count * rows * length * width
            after += count * rows * depth * (width + length)
        if after * _LEAST_GAIN < before and _can_drop_bias(wiring, keys, step):
            projected = ProjectedAttention(step, keys, values)
            wiring.fuse([keys, values, node], projected, outputs=node.outputs)


def _projection(wiring: Wiring, cache: Matrices) -> PlanNode | None:
    """The plain dense layer whose rows these matrices split into heads, for attention alone."""
    node, strides = wiring.producer(cache.tensor), cache.strides
    user = wiring.sole_consumer(cache.tensor)
    if not (node and user and isinstance(node.step, FullyConnected)):
        return None
    if node.step.arithmetic != FloatArithmetic(UNBOUNDED) or not is_float_layer(wiring, node):
        return None
    units, width = wiring.shape(node.inputs[1])[0], strides.shape[2]
    is_split = units % width == 0 and not (cache.starts % width).any()
    is_alone = user.inputs.count(cache.tensor) == 1
    is_dense = (strides.step(1), strides.step(2)) == (units, 1)
    return node if is_split and is_alone and is_dense else None


def _can_drop_bias(wiring: Wiring, keys: PlanNode, step: Attention) -> bool:
    """It adds the same to all of a query's scores, which a softmax does not notice."""
    if (bias := wiring.value(keys.inputs[2])) is None or not bias.any():
        return True
    only_added = all(mask.kind is Masking.ADD for mask in step.scoring.masks)
    return only_added and step.scoring.cap is None and bool(np.isfinite(bias).all())
