"""Twins of TensorFlow's layers: products, convolutions, pooling and normalisation."""

from collections.abc import Sequence
from math import inf, prod
from typing import Any, Literal, TypeAlias

import numpy as np

from interp.errors import UnsupportedModelError
from interp.frozen import frozen
from interp.graph import DType, Shape
from interp.kernels.checks import FLOATS, require_type
from interp.kernels.select_tf.attributes import AnyPadding, Ints, Padding, explicit_margins, spatial
from interp.kernels.select_tf.twin_graph import Symbol, TwinGraph, twin

Format2D: TypeAlias = Literal["NHWC", "NCHW"]
Format3D: TypeAlias = Literal["NDHWC", "NCDHW"]
AnyFormat: TypeAlias = Literal[Format2D, Format3D]


def _product(g: TwinGraph, x: Symbol, y: Symbol, adj_x: bool, adj_y: bool) -> list[Symbol]:
    require_type("x", x.tensor, FLOATS)  # To the builtin, integers are quantised.
    return g.last("BATCH_MATMUL", x, y, adj_x=adj_x, adj_y=adj_y)


twin("MatMul")(
    lambda g, a, b, *, transpose_a=False, transpose_b=False: _product(
        g, a, b, transpose_a, transpose_b
    )
)
twin("BatchMatMul BatchMatMulV2 BatchMatMulV3")(
    lambda g, x, y, *, adj_x=False, adj_y=False: _product(g, x, y, adj_x, adj_y)
)


@twin("Einsum")
def einsum(g: TwinGraph, *operands: Symbol, equation: str) -> Symbol:
    """Two operands, as a product of [shared, own, summed] and [shared, summed, own] axes."""
    left, right, result = _plain_equation(equation, operands)
    x, y = operands
    require_type("an operand", x.tensor, FLOATS)
    shared = [axis for axis in result if axis in left and axis in right]
    summed = [axis for axis in left if axis not in result]
    rows, columns = ([a for a in result if a not in other] for other in (right, left))
    labels = left + right
    sizes = g.op("CONCATENATION", x.sizes(), y.sizes(), [1], shape=(len(labels) + 1,), axis=0)
    declared = dict(zip(labels, x.shape + y.shape, strict=False))

    def regrouped(tensor: Symbol, *groups: Sequence[str]) -> Symbol:
        """With one axis for each group. Sizes are read from the operands, so they may change."""
        width = max(1, *map(len, groups))
        places = [[labels.index(a) for a in group] for group in groups]
        padded = [each + [len(labels)] * (width - len(each)) for each in places]
        factors = g.op("GATHER", sizes, padded, shape=(len(groups), width))
        guess = tuple(prod(declared.get(a, 1) for a in group) for group in groups)
        return tensor.reshaped(g.op("REDUCE_PROD", factors, [1], shape=(len(groups),)), guess)

    x = regrouped(x.transposed(*map(left.index, shared + rows + summed)), shared, rows, summed)
    y = regrouped(
        y.transposed(*map(right.index, shared + summed + columns)), shared, summed, columns
    )
    product = g.op("BATCH_MATMUL", x, y, shape=(*x.shape[:2], y.shape[2]))
    order = shared + rows + columns
    return regrouped(product, *order).transposed(*map(order.index, result))


def _plain_equation(equation: str, operands: Sequence[Symbol]) -> list[str]:
    """The axes of both operands and the result, if each axis is in at least two of them."""
    terms = equation.replace("->", ",").split(",")
    if len(operands) == 2 and len(terms) == 3 and equation.count("...") == 2 and "..." in terms[2]:
        position = int("..." in terms[1])
        count = len(operands[position].shape) - len(terms[position]) + 3
        if operands[position].shape and 0 <= count <= 10:
            terms = [term.replace("...", "0123456789"[:count]) for term in terms]
    axes = "".join(terms)
    if (
        (len(operands), len(terms)) != (2, 3)
        or not all(term.isalnum() and len(set(term)) == len(term) for term in terms)
        or any(axes.count(axis) < 2 for axis in axes)
    ):
        raise UnsupportedModelError(f"the equation {equation!r:.60} is not one matrix product")
    return terms


def _channels_last(image: Symbol, data_format: str) -> Symbol:
    rank = len(data_format)
    return image if data_format[-1] == "C" else image.transposed(0, *range(2, rank), 1)


def _in_format(g: TwinGraph, data_format: str, op: str, *operands: Any, **options: Any) -> Symbol:
    """The builtin's result, with its channels put back where the file has them."""
    if data_format[-1] == "C":
        return g.node(op, operands, g.outputs[:1] or [operands[0].tensor], **options)[0]
    shape = g.outputs[0].shape if g.outputs else ()
    guess = (*shape[:1], *shape[2:], *shape[1:2])
    result = g.op(op, *operands, dtype=g.output_type, shape=guess, **options)
    return result.transposed(0, len(data_format) - 1, *range(1, len(data_format) - 1))


def _window(data_format: str, padding: str, strides: Ints, dilations: Ints = ()) -> dict[str, Any]:
    axes = "dhw"[2 - len(data_format) :]
    options: dict[str, Any] = {"padding": "VALID" if padding == "EXPLICIT" else padding}
    for axis, stride in zip(axes, spatial("strides", strides, data_format), strict=True):
        options[f"stride_{axis}"] = stride
    if dilations:
        for axis, factor in zip(axes, spatial("dilations", dilations, data_format), strict=True):
            options[f"dilation_{axis}_factor"] = factor
    return options


def _padded(image: Symbol, data_format: str, paddings: Ints, fill: float = 0) -> Symbol:
    require_type("input", image.tensor, FLOATS)
    image = _channels_last(image, data_format)
    if not paddings:
        return image
    margins = [(0, 0), *explicit_margins(paddings, data_format), (0, 0)]
    guess = tuple(size + sum(pair) for size, pair in zip(image.shape, margins, strict=False))
    return image.graph.op("PADV2", image, margins, fill, shape=guess)


def _no_bias(filter: Symbol, channels: int) -> list[Symbol]:
    """The official convolutions need a bias, unless the filter's size is left open."""
    if -1 in (filter.tensor.shape_signature or ()) or not 0 < channels < 2**20:
        return []
    return [filter.graph.constant(np.zeros(channels), filter.dtype)]


def _filter_shape(filter: Symbol) -> Shape:
    if len(filter.shape) != 4:
        raise UnsupportedModelError("the file must declare the filter's four dimensions")
    return filter.shape


@frozen
class _Conv2D:
    strides: Ints
    padding: AnyPadding
    explicit_paddings: Ints = ()
    data_format: Format2D = "NHWC"
    dilations: Ints = (1, 1, 1, 1)

    def write(self, op: str, input: Symbol, *parameters: Symbol, **options: Any) -> Symbol:
        image = _padded(input, self.data_format, self.explicit_paddings)
        options |= _window(self.data_format, self.padding, self.strides, self.dilations)
        return _in_format(input.graph, self.data_format, op, image, *parameters, **options)


@twin("Conv2D")
def conv_2d(g: TwinGraph, input: Symbol, filter: Symbol, *, window: _Conv2D) -> Symbol:
    bias = _no_bias(filter, _filter_shape(filter)[3])
    return window.write("CONV_2D", input, filter.transposed(3, 0, 1, 2), *bias)


@twin("DepthwiseConv2dNative")
def depthwise(g: TwinGraph, input: Symbol, filter: Symbol, *, window: _Conv2D) -> Symbol:
    height, width, channels, multiplier = _filter_shape(filter)
    weights = filter.reshaped((1, height, width, channels * multiplier))
    bias = _no_bias(filter, channels * multiplier)
    return window.write("DEPTHWISE_CONV_2D", input, weights, *bias, depth_multiplier=multiplier)


@twin("Conv3D")
def conv_3d(
    g: TwinGraph,
    input: Symbol,
    filter: Symbol,
    *,
    strides: Ints,
    padding: Padding,
    data_format: Format3D = "NDHWC",
    dilations: Ints = (1, 1, 1, 1, 1),
) -> Symbol:
    image = _channels_last(input, data_format)
    options = _window(data_format, padding, strides, dilations)
    return _in_format(g, data_format, "CONV_3D", image, filter, **options)


@twin("Conv2DBackpropInput")
def transposed_conv_2d(
    g: TwinGraph,
    input_sizes: Symbol,
    filter: Symbol,
    out_backprop: Symbol,
    *,
    strides: Ints,
    padding: Padding,
    explicit_paddings: Ints = (),
    data_format: Literal["NHWC"] = "NHWC",
    dilations: Ints = (1, 1, 1, 1),
) -> list[Symbol]:
    is_grouped = g.outputs and g.outputs[0].shape[3:] != _filter_shape(filter)[2:3]
    if set(dilations) != {1} or is_grouped or input_sizes.shape == (2,):
        raise UnsupportedModelError("the builtin has neither dilations nor groups")
    options = _window(data_format, padding, strides)
    weights = filter.transposed(2, 0, 1, 3)
    return g.last("TRANSPOSE_CONV", input_sizes, weights, out_backprop, **options)


@twin("Conv3DBackpropInputV2")
def transposed_conv_3d(
    g: TwinGraph,
    input_sizes: Symbol,
    filter: Symbol,
    out_backprop: Symbol,
    *,
    strides: Ints,
    padding: Padding,
    data_format: Literal["NDHWC"] = "NDHWC",
    dilations: Ints = (1, 1, 1, 1, 1),
) -> list[Symbol]:
    options = _window(data_format, padding, strides, dilations)
    sizes = input_sizes.cast(DType.INT32)
    return g.last("CONV_3D_TRANSPOSE", sizes, filter, out_backprop, **options)


def _pool(
    op: str, image: Symbol, ksize: Ints, strides: Ints, padding: str, data_format: str
) -> Symbol:
    height, width = spatial("ksize", ksize, data_format)
    options = _window(data_format, padding, strides)
    options |= {"filter_height": height, "filter_width": width}
    return _in_format(image.graph, data_format, op, image, **options)


@twin("AvgPool")
def average_pool(
    g: TwinGraph,
    value: Symbol,
    *,
    ksize: Ints,
    strides: Ints,
    padding: Padding,
    data_format: Format2D = "NHWC",
) -> Symbol:
    image = _padded(value, data_format, ())
    return _pool("AVERAGE_POOL_2D", image, ksize, strides, padding, data_format)


@twin("MaxPool")
def max_pool(
    g: TwinGraph,
    input: Symbol,
    *,
    ksize: Ints,
    strides: Ints,
    padding: AnyPadding,
    explicit_paddings: Ints = (),
    data_format: Format2D = "NHWC",
) -> Symbol:
    image = _padded(input, data_format, explicit_paddings, -inf)
    return _pool("MAX_POOL_2D", image, ksize, strides, padding, data_format)


@twin("MaxPoolV2")
def max_pool_by_operands(
    g: TwinGraph,
    input: Symbol,
    ksize: Symbol,
    strides: Symbol,
    *,
    padding: Padding,
    data_format: Format2D = "NHWC",
) -> Symbol:
    size, steps = ksize.integers("ksize"), strides.integers("strides")
    return max_pool(g, input, ksize=size, strides=steps, padding=padding, data_format=data_format)


def _rearranging(name: str, op: str) -> None:
    @twin(name)
    def write(
        g: TwinGraph, input: Symbol, *, block_size: int, data_format: Format2D = "NHWC"
    ) -> Symbol:
        image = _channels_last(input, data_format)
        return _in_format(g, data_format, op, image, block_size=block_size)


_rearranging("SpaceToDepth", "SPACE_TO_DEPTH")
_rearranging("DepthToSpace", "DEPTH_TO_SPACE")

twin("LRN")(
    lambda g, input, *, depth_radius=5, bias=1.0, alpha=1.0, beta=0.5: g.last(
        "LOCAL_RESPONSE_NORMALIZATION",
        input,
        radius=depth_radius,
        bias=bias,
        alpha=alpha,
        beta=beta,
    )
)


def _by_channel(vector: Symbol, rank: int, data_format: str) -> Symbol:
    return vector if data_format[-1] == "C" else vector.reshaped((-1, *[1] * (rank - 2)))


@twin("BiasAdd")
def bias_add(
    g: TwinGraph, value: Symbol, bias: Symbol, *, data_format: Format2D = "NHWC"
) -> Symbol:
    if data_format == "NCHW" and len(value.shape) < 2:
        raise UnsupportedModelError("with NCHW, the file must declare the input's dimensions")
    return value + _by_channel(bias, len(value.shape), data_format)


@twin("FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3")
def batch_norm(
    g: TwinGraph,
    x: Symbol,
    scale: Symbol,
    offset: Symbol,
    mean: Symbol,
    variance: Symbol,
    *,
    epsilon: float = 1e-4,
    exponential_avg_factor: float = 1.0,
    data_format: AnyFormat = "NHWC",
    is_training: bool = True,
) -> list[Symbol]:
    """Gives the result, the new moving averages, and the moments that were used."""
    rank, values = len(data_format), x.cast(scale.dtype)
    others = [axis for axis, letter in enumerate(data_format) if letter != "C"]
    averages = [mean, variance]
    if is_training:
        mean = g.op("MEAN", values, others, shape=scale.shape)
    centred = values - _by_channel(mean, rank, data_format)
    if is_training:
        variance = g.op("MEAN", g.op("SQUARE", centred), others, shape=scale.shape)
        sizes = g.op("GATHER", x.sizes(), others, shape=(rank - 1,))
        count = g.op("REDUCE_PROD", sizes, [0], shape=()).cast(scale.dtype)
        latest = [mean, variance * (count / g.op("MAXIMUM", count - 1, 1))]
        share = exponential_avg_factor
        pairs = zip(averages, latest, strict=True)
        averages = [new if share == 1 else (1 - share) * old + share * new for old, new in pairs]
    factor = _by_channel(scale * g.op("RSQRT", variance + epsilon), rank, data_format)
    y = (centred * factor + _by_channel(offset, rank, data_format)).cast(x.dtype)
    return [y, *averages, mean, variance, g.constant(0, scale.dtype)][: max(len(g.outputs), 5)]


@twin("BiasAddGrad")
def bias_gradient(g: TwinGraph, dy: Symbol, *, data_format: Literal["NHWC"] = "NHWC") -> Symbol:
    channels = g.op("GATHER", dy.sizes(), g.op("RANK", dy, dtype=DType.INT32, shape=()) - [1])
    rows = dy.reshaped(g.op("CONCATENATION", [-1], channels, shape=(2,), axis=0))
    return g.op("SUM", rows, [0], shape=dy.shape[-1:])


@twin("FusedBatchNormGrad FusedBatchNormGradV2 FusedBatchNormGradV3")
def batch_norm_gradient(
    g: TwinGraph,
    dy: Symbol,
    x: Symbol,
    scale: Symbol,
    mean: Symbol,
    variance: Symbol,
    *reserved: Symbol,
    epsilon: float = 1e-4,
    data_format: AnyFormat = "NHWC",
    is_training: bool = True,
) -> list[Symbol]:
    """The gradients of x, the scale and the offset."""
    others = [axis for axis, letter in enumerate(data_format) if letter != "C"]

    def spread(vector: Symbol) -> Symbol:
        return _by_channel(vector, len(data_format), data_format)

    def over_others(op: str, values: Symbol) -> Symbol:
        return g.op(op, values, others, shape=scale.shape)

    inverse_deviation = spread(g.op("RSQRT", variance + epsilon))
    normal, own = (x - spread(mean)) * inverse_deviation, dy
    if is_training:  # The moments depend on x too.
        own -= spread(over_others("MEAN", dy)) + normal * spread(over_others("MEAN", dy * normal))
    dx, unused = own * spread(scale) * inverse_deviation, g.constant([], scale.dtype)
    return [dx, over_others("SUM", dy * normal), over_others("SUM", dy), unused, unused]
