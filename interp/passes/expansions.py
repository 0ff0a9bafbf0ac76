"""A depthwise convolution takes its image from the convolution before it, while that is in cache.

narrow - CONV_2D - wide - DEPTHWISE_CONV_2D - y      =>      narrow - ExpandedDepthwise - y
"""

from __future__ import annotations

from math import prod

from interp.graph import DType
from interp.kernels.products.convolution import Convolution, DepthwiseConvolution
from interp.kernels.windows import Window
from interp.passes.formulas import is_float_layer
from interp.passes.tails import ProductWithTail
from interp.passes.wiring import Fused, Wiring
from interp.plan.nodes import PlanNode

_SHALLOW = 4  # Channels, as of a picture. A window on more has faster ways on its own.
_CACHED_BYTES = 3 * 2**14  # So small an image stays in cache anyway, and divides better unfused.
_DEEP = 128  # Channels. Unless it widens them, such a product gains more alone, by skipping zeros.
_WIDTHS = range(4, 513)  # Shorter rows are all overhead, and longer ones outgrow the cache.


class ExpandedDepthwise(Fused):
    """Its two parts are the convolutions, each with any padding and tail of its own."""


def fuse_expansions(wiring: Wiring) -> None:
    for node in wiring:
        if _expands(wiring, node):
            user = wiring.sole_consumer(node.outputs[0])
            if user and _slides(wiring, user) and user.inputs[0] == node.outputs[0]:
                wiring.fuse([node, user], ExpandedDepthwise(), outputs=user.outputs)


def _convolution(wiring: Wiring, node: PlanNode, kind: type) -> tuple[PlanNode, Window] | None:
    """The float convolution in the node, if its weights are constant and it adds no residual."""
    if isinstance(node.step, ProductWithTail):
        adds_residual = node.step.tail.residual is not None
        return None if adds_residual else _convolution(wiring, node.parts[0], kind)
    inner = node.parts[-1] if node.parts else node
    step = inner.step
    if not (isinstance(step, Convolution | DepthwiseConvolution) and isinstance(step, kind)):
        return None
    is_usual = wiring.dtype(inner.inputs[0]) is DType.FLOAT32 and wiring.size(inner.outputs[0])
    return (inner, step.window) if is_float_layer(wiring, inner) and is_usual else None


def _expands(wiring: Wiring, node: PlanNode) -> bool:
    found = _convolution(wiring, node, Convolution)
    if not found or isinstance(node.step, ExpandedDepthwise):
        return False
    image, weights = map(wiring.shape, found[0].inputs[:2])
    if image[-1] >= _DEEP and weights[0] <= 2 * image[-1]:
        return False
    return image[-1] == weights[-1] and (prod(found[1].size) == 1 or image[-1] <= _SHALLOW)


def _slides(wiring: Wiring, node: PlanNode) -> bool:
    if not (found := _convolution(wiring, node, DepthwiseConvolution)):
        return False
    inner, window = found
    *_, width, channels = wiring.shape(inner.outputs[0])
    is_plain = max(window.size) <= 5 and max(window.stride) <= min(*window.size, 2)
    is_plain = is_plain and 1 in (max(window.stride), max(window.dilation))
    fits = width >= window.size[1] * window.dilation[1] and width in _WIDTHS
    fits = fits and 4 * wiring.size(inner.inputs[0]) > _CACHED_BYTES
    return is_plain and fits and channels == wiring.shape(inner.inputs[0])[-1] >= 8
