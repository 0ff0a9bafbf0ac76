"""Channels that are the same at every pixel meet a pointwise convolution once, and become its bias.

pixel - RESIZE - CONCATENATION - CONV_2D - y      =>      pixel - PartlyUniformConvolution - y
                   |                                                |
                 images                                           images

That is how segmenters join a summary of the whole picture to its details.
"""

from __future__ import annotations

from math import prod

from interp.graph import DType
from interp.kernels.images.resize import Resize
from interp.kernels.movement.joining import Concatenation
from interp.kernels.movement.reordering import BroadcastTo, Tiling
from interp.kernels.products.convolution import Convolution
from interp.passes.formulas import is_float_layer
from interp.passes.wiring import Fused, Wiring
from interp.plan.nodes import PlanNode


class PartlyUniformConvolution(Fused):
    """Its operands are the images that were joined, but for the pixel."""

    uniform: int  # Which operand is the pixel.


def fold_uniform_channels(wiring: Wiring) -> None:
    for node, joining in wiring.having(Concatenation):
        user = wiring.sole_consumer(node.outputs[0]) if joining.axis in (-1, 3) else None
        if user is None or len(node.inputs) < 2 or not _is_pointwise(wiring, user):
            continue
        for position, index in enumerate(node.inputs):
            spread = wiring.producer(index) if node.inputs.count(index) == 1 else None
            if spread and _spreads_a_pixel(wiring, spread):
                operands = [spread.inputs[0] if i == index else i for i in node.inputs]
                step = PartlyUniformConvolution(position)
                if wiring.fuse([spread, node, user], step, operands, user.outputs):
                    break


def _is_pointwise(wiring: Wiring, node: PlanNode) -> bool:
    return (
        isinstance(node.step, Convolution)
        and is_float_layer(wiring, node)
        and wiring.shape(node.inputs[1])[1:] == (1, 1, wiring.shape(node.inputs[0])[-1])
        and prod(node.step.window.stride) == 1
    )


def _spreads_a_pixel(wiring: Wiring, node: PlanNode) -> bool:
    if not isinstance(node.step, Resize | BroadcastTo | Tiling):
        return False
    pixel, channels = node.inputs[0], wiring.shape(node.outputs[0])[-1:]
    is_pixel = wiring.shape(pixel)[-1:] == channels == (wiring.size(pixel),)
    return is_pixel and wiring.dtype(pixel) is DType.FLOAT32
