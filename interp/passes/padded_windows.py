"""A border of zeros round an image only moves a convolution's window.

image - PAD - CONV_2D - result      =>      image - PaddedConvolution - result
"""

import numpy as np

from interp.graph import Shape
from interp.kernels.movement.padding import Pad
from interp.kernels.products.arithmetic import IntegerArithmetic
from interp.kernels.products.convolution import Convolution, Convolution3D, DepthwiseConvolution
from interp.passes.wiring import Fused, Wiring

CONVOLUTIONS = (Convolution, DepthwiseConvolution, Convolution3D)


class PaddedConvolution(Fused):
    """Its operands are the convolution's, with the image before it is padded."""

    before: Shape  # The zeros in front of it, along each axis of space.


def absorb_padding(wiring: Wiring) -> None:
    for node, pad in wiring.having(Pad):
        (source, paddings, border), (padded,) = node.inputs, node.outputs
        user = wiring.sole_consumer(padded)
        if user is None or not isinstance(user.step, CONVOLUTIONS) or padded in user.inputs[1:]:
            continue
        arithmetic, amounts = user.step.arithmetic, np.asarray(wiring.value(paddings), np.int64)
        zero = arithmetic.input_zero_point if isinstance(arithmetic, IntegerArithmetic) else 0
        is_border = border is None and pad.zero == zero and not amounts[[0, -1]].any()
        if is_border and wiring.size(source):
            step = PaddedConvolution(tuple(amounts[1:-1, 0].tolist()))
            wiring.fuse([node, user], step, [source, *user.inputs[1:]], user.outputs)
