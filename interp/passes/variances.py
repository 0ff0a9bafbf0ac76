"""The mean of squared differences, as in layer and instance norms, need not store them.

x, centres - SQUARED_DIFFERENCE - MEAN - y      =>      x, centres - Variance - y
"""

from interp.graph import DType
from interp.kernels.reductions.axes import Reduce
from interp.passes.formulas import function_name
from interp.passes.wiring import Fused, Wiring


class Variance(Fused):
    """Its operands are the values, and a centre for each result."""


def fuse_variances(wiring: Wiring) -> None:
    for node in wiring:
        if function_name(node) != "squared_difference":
            continue
        user, shape = wiring.sole_consumer(node.outputs[0]), wiring.shape(node.outputs[0])
        if not (user and isinstance(user.step, Reduce) and user.step.name == "mean"):
            continue
        axes = user.step.axes(shape, wiring.fixed_value(user.inputs[1]))
        reduced = tuple(1 if axis in axes else size for axis, size in enumerate(shape))
        fits = tuple(map(wiring.shape, node.inputs)) == (shape, reduced)
        if fits and wiring.dtype(node.inputs[0]) is DType.FLOAT32:
            wiring.fuse([node, user], Variance(), node.inputs, user.outputs)
