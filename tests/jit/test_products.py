"""Compiled products beside the NumPy kernels, at sizes around every tile's edges."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from interp.graph import DType
from interp.graph.builder import GraphBuilder, quantization
from interp.jit.ops.product import convolution_lowering, partly_uniform
from interp.jit.ops.product.calls import multiply_rows
from tests.jit.harness import check_compiled
from tests.support.cases import Case, constant, given, random_values, result, single

KINDS = {
    "float32": (DType.FLOAT32, DType.FLOAT32),
    "dynamic": (DType.FLOAT32, DType.INT8),
    "int8": (DType.INT8, DType.INT8),
    "uint8": (DType.UINT8, DType.UINT8),
    "16x8": (DType.INT16, DType.INT8),
}
CHANNELS = (1, 3, 8, 15, 16, 17, 33, 48, 63, 65, 97)
PROFILES = ("reference", "micro", "xnnpack")
every_kind = pytest.mark.parametrize("kind", KINDS)


def operands(rng, kind, input_shape, weights_shape, axis=0, weights_as=constant, gain=1):
    """Input, weights, bias and output, with scales that keep most outputs in range."""
    activation, weight = KINDS[kind]
    channels = weights_shape[axis]
    depth = np.prod(weights_shape) / channels
    x, w = random_values(rng, input_shape, activation), random_values(rng, weights_shape, weight)
    if kind == "float32":
        return given(x), weights_as(w), weights_as(random_values(rng, channels)), result()
    scales = rng.uniform(0.5, 1, 1 if kind == "uint8" else channels) / 64
    weights = weights_as(w, quantization(scales, rng.integers(256) * (kind == "uint8"), axis))
    if kind == "dynamic":
        return given(x), weights, constant(random_values(rng, channels)), result()
    first, last = (0 if kind == "16x8" else rng.integers(*activation.range) for _ in range(2))
    bias = rng.integers(-3000, 3000, channels).astype(np.int64 if kind == "16x8" else np.int32)
    output = result(activation, quantization(0.1 * np.sqrt(depth) / gain, last))
    return given(x, quantization(0.05, first)), weights, weights_as(bias), output


def activation(rng):
    return {"fused_activation_function": str(rng.choice(["NONE", "RELU", "RELU6"]))}


def window(rng, dilated=True):
    options = {"padding": str(rng.choice(["SAME", "VALID"])), **activation(rng)}
    options |= {f"stride_{axis}": int(rng.integers(1, 3)) for axis in "hw"}
    return options | {
        f"dilation_{axis}_factor": int(rng.choice([1, 1, 2])) for axis in "hw" if dilated
    }


@every_kind
def test_fully_connected(target, kind):
    rng = np.random.default_rng(1)
    for n, channels in enumerate(CHANNELS):
        rows, depth = rng.choice([1, 5, 6, 7, 8, 9, 17, 130]), rng.choice([1, 3, 4, 5, 33, 1300])
        *inputs, output = operands(rng, kind, (rows, depth), (channels, depth))
        options = {"asymmetric_quantize_inputs": n % 2, **activation(rng)}
        case = single("", "FULLY_CONNECTED", inputs, output, **options)
        check_compiled(case, PROFILES[n % 3], num_threads=1 + n % 2)


@pytest.mark.parametrize("kind", ["int8", "16x8"])
def test_one_row_reads_its_weights_as_bytes(target, kind):
    rng = np.random.default_rng(16)
    for channels, depth in ((1, 1), (17, 7), (70, 1301)):
        *inputs, output = operands(rng, kind, (1, depth), (channels, depth))
        check_compiled(single("", "FULLY_CONNECTED", inputs, output))


@pytest.mark.parametrize("kind", ["float32", "int8", "uint8"])
def test_weights_given_as_inputs(target, kind):
    rng = np.random.default_rng(2)
    for channels, depth in ((1, 1), (17, 6), (65, 35)):
        *inputs, output = operands(rng, kind, (9, depth), (channels, depth), weights_as=given)
        check_compiled(single("", "FULLY_CONNECTED", inputs, output))


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("scale", [2**-9, 2**-3, 0.375, 0.5, 1.5])
def test_requantisation_ties(target, profile, scale):
    """A weight of one and a bias turn the inputs into every accumulator of a long run."""
    values = np.arange(-128, 128, dtype=np.int8).reshape(1, 16, 16, 1)
    bias = constant(np.arange(-9, 9, dtype=np.int32) * 256)
    weights = constant(np.ones((18, 1, 1, 1), np.int8), quantization(scale))
    inputs = [given(values, quantization(1.0)), weights, bias]
    output = result(DType.INT8, quantization(1.0, 3))
    check_compiled(single("", "CONV_2D", inputs, output, stride_h=1, stride_w=1), profile)


@every_kind
def test_convolution(target, kind):
    rng = np.random.default_rng(3)
    for n, channels in enumerate(CHANNELS[::2]):
        size, depth, groups = rng.integers(1, 4, 2), rng.choice([1, 3, 5, 16]), 1 + n % 3 // 2
        shape = (1 + n % 2, *rng.integers(5, 12, 2), depth * groups)
        *inputs, output = operands(rng, kind, shape, (channels * groups, *size, depth))
        case = single("", "CONV_2D", inputs, output, **window(rng))
        check_compiled(case, PROFILES[n % 3], num_threads=2)


@every_kind
def test_depthwise_convolution(target, kind):
    rng = np.random.default_rng(4)
    for n, size in enumerate([(3, 3), (5, 5), (1, 2), (4, 1), (2, 8), (1, 1)]):
        channels, multiplier = CHANNELS[n + 1], (1, 1, 2, 3, 4, 1)[n]
        shape = (1 + n % 2, 2 * size[0] + n, 2 * size[1] + rng.integers(12), channels)
        *inputs, output = operands(rng, kind, shape, (1, *size, channels * multiplier), axis=3)
        case = single("", "DEPTHWISE_CONV_2D", inputs, output, **window(rng))
        check_compiled(case, PROFILES[n % 3], num_threads=2)


@every_kind
@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
def test_threads_divide_one_long_row(target, kind, op):
    rng = np.random.default_rng(17)
    shape, axis = ((19, 1, 1, 33), 0) if op == "CONV_2D" else ((1, 1, 5, 33), 3)
    *inputs, output = operands(rng, kind, (1, 1, 1001, 33), shape, axis)
    inputs[0].values[0, 0, -1, -1] = 100  # The range of a dynamic image is set by its last piece.
    case = single("", op, inputs, output, stride_h=1, stride_w=1 + axis % 2, padding="SAME")
    check_compiled(case, num_threads=2)


@every_kind
def test_transposed_convolution(target, kind):
    rng = np.random.default_rng(5)
    for size, stride, padding in ((3, 2, "SAME"), (4, 2, "SAME"), (2, 3, "VALID"), (3, 1, "VALID")):
        input, weights, bias, output = operands(rng, kind, (2, 4, 5, 3), (17, size, size, 3))
        extra = max(size - stride, 0) * (padding == "VALID")
        shape = constant([2, 4 * stride + extra, 5 * stride + extra, 17])
        options = {"stride_h": stride, "stride_w": stride, "padding": padding}
        check_compiled(
            single("", "TRANSPOSE_CONV", [shape, weights, input, bias], output, **options)
        )


@pytest.mark.parametrize("dtype", [DType.FLOAT32, DType.INT8], ids=str)
@pytest.mark.parametrize("transposed", [False, True])
def test_batch_matmul(target, dtype, transposed):
    rng = np.random.default_rng(6)
    scaled = dtype is DType.INT8
    shallow = ((2, 1), 9, 1, 2), ((3,), 1, 1, 19), ((1, 1), 5, 1, 1)
    usual = ((2, 1), 7, 5, 17), ((3,), 13, 33, 65), ((), 1, 8, 3)
    for outer, rows, depth, channels in (*usual, *shallow):
        right_shape = (3, channels, depth) if transposed else (3, depth, channels)
        inputs = [
            given(random_values(rng, shape, dtype), quantization(0.1, zero) if scaled else None)
            for shape, zero in (((*outer, rows, depth), 9), (right_shape, -20))
        ]
        output = result(dtype, quantization(8.0, 1) if scaled else None)
        check_compiled(single("", "BATCH_MATMUL", inputs, output, adj_y=transposed))
        inputs[0] = replace(inputs[0], values=inputs[0].values.swapaxes(-1, -2))
        check_compiled(single("", "BATCH_MATMUL", inputs, output, adj_x=True, adj_y=transposed))


@pytest.mark.parametrize("transposed", [False, True])
def test_a_batch_of_dynamic_range_weights(target, transposed):
    rng = np.random.default_rng(6)
    left = given(random_values(rng, (2, 1, 7, 7), DType.FLOAT32))
    right = constant(random_values(rng, (3, 7, 7), DType.INT8), quantization(0.1))
    options = {"adj_x": transposed, "adj_y": transposed}
    check_compiled(single("", "BATCH_MATMUL", [left, right], result(DType.FLOAT32), **options))


@pytest.mark.parametrize("op", ["CONV_2D", "DEPTHWISE_CONV_2D"])
@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_padding_before_a_convolution(target, op, kind):
    rng, builder = np.random.default_rng(7), GraphBuilder()
    shape, axis = ((5, 3, 3, 5), 0) if op == "CONV_2D" else ((1, 3, 3, 5), 3)
    specs = operands(rng, kind, (2, 6, 9, 5), shape, axis)
    input, weights, bias, output = (spec.add_to(builder) for spec in specs)
    paddings = builder.constant(np.int32([[0, 0], [2, 1], [1, 4], [0, 0]]))
    padded = builder.apply("PAD", [input, paddings], (), specs[0].dtype, specs[0].quantization)
    builder.node(op, [padded, weights, bias], [output], stride_h=2, stride_w=1, padding="SAME")
    check_compiled(Case("", builder.model(output), [[specs[0].values]]))


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_winograd_convolution(target, padding):
    rng = np.random.default_rng(8)
    for shape, channels in (((1, 6, 6, 8), 16), ((2, 9, 7, 17), 33), ((1, 13, 22, 70), 65)):
        *inputs, output = operands(rng, "float32", shape, (channels, 3, 3, shape[-1]))
        case = single("", "CONV_2D", inputs, output, stride_h=1, stride_w=1, padding=padding)
        check_compiled(case, num_threads=2)


@pytest.mark.parametrize("kind", ["int8", "uint8"])
def test_winograd_convolution_of_bytes(target, kind):
    rng = np.random.default_rng(18)
    sizes = ((1, 10, 10, 8), 16), ((2, 9, 11, 17), 33), ((1, 13, 22, 70), 3)
    for n, (shape, channels) in enumerate(sizes):
        *inputs, output = operands(rng, kind, shape, (channels, 3, 3, shape[-1]))
        options = {"padding": ("VALID", "SAME")[n % 2], **activation(rng)}
        case = single("", "CONV_2D", inputs, output, stride_h=1, stride_w=1, **options)
        check_compiled(case, PROFILES[n], num_threads=2)


@pytest.mark.parametrize("depth", [917, 918])
def test_the_largest_sums_of_a_window_do_not_overflow(target, depth):
    image = given(np.full((1, 8, 8, depth), 255, np.uint8), quantization(1.0, 0))
    weights = constant(np.full((2, 3, 3, depth), 255, np.uint8), quantization(1.0, 0))
    inputs = [image, weights, constant(np.zeros(2, np.int32))]
    output = result(DType.UINT8, quantization(2.0**22, 0))
    check_compiled(single("", "CONV_2D", inputs, output, stride_h=1, stride_w=1, padding="SAME"))


@pytest.mark.parametrize(
    ("op", "weights_shape", "axis"),
    [
        ("CONV_2D", (19, 1, 1, 19), 0),
        ("CONV_2D", (19, 3, 3, 19), 0),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 19), 3),
    ],
)
@pytest.mark.parametrize("last", ["PRELU", "RELU6"])
def test_residual_and_activation_after_a_convolution(target, op, weights_shape, axis, last):
    rng, builder = np.random.default_rng(9), GraphBuilder()
    specs = operands(rng, "float32", (1, 5, 7, 19), weights_shape, axis)
    input, weights, bias, convolved = (spec.add_to(builder) for spec in specs)
    builder.node(op, [input, weights, bias], [convolved], stride_h=1, stride_w=1, padding="SAME")
    added = builder.apply("ADD", [input, convolved])
    slopes = [builder.constant(random_values(rng, (1, 1, 19)))] * (last == "PRELU")
    check_compiled(
        Case("", builder.model(builder.apply(last, [added, *slopes])), [[specs[0].values]])
    )


@pytest.mark.parametrize("spread", ["RESIZE_BILINEAR", "TILE"])
@pytest.mark.parametrize("depths", [(9,), (1, 20, 7)])
def test_channels_that_are_the_same_at_every_pixel(target, spread, depths):
    rng, builder = np.random.default_rng(14), GraphBuilder()
    values = [random_values(rng, (1, 5, 7, depth)) for depth in depths]
    values.insert(1, random_values(rng, (1, 1, 1, 11)))
    joined = [builder.input(value.shape) for value in values]
    size = builder.constant(np.int32([1, 5, 7, 1] if spread == "TILE" else [5, 7]))
    joined[1] = builder.apply(spread, [joined[1], size])
    constants = (
        builder.constant(random_values(rng, s)) for s in ((19, 1, 1, 11 + sum(depths)), 19)
    )
    options = {"stride_h": 1, "stride_w": 1, "fused_activation_function": "RELU6"}
    image = builder.apply("CONCATENATION", joined, axis=3)
    model = builder.model(builder.apply("CONV_2D", [image, *constants], **options))
    with mock.patch.object(partly_uniform, "multiply_rows", wraps=multiply_rows) as watched:
        check_compiled(Case("", model, [values]))
    assert watched.called


@every_kind
def test_a_batch_is_padded_a_few_images_at_a_time(kind, monkeypatch):
    monkeypatch.setattr(convolution_lowering, "_COPIED_BYTES", 2000)
    rng, builder = np.random.default_rng(15), GraphBuilder()
    specs = operands(rng, kind, (13, 5, 5, 4), (4, 3, 2, 4))
    input, weights, bias, output = (spec.add_to(builder) for spec in specs)
    builder.node(
        "CONV_2D", [input, weights, bias], [output], stride_h=1, stride_w=1, padding="SAME"
    )
    output = builder.apply("ADD", [input, output]) if kind == "float32" else output
    check_compiled(Case("", builder.model(output), [[specs[0].values]]))


@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_depthwise_convolution_of_one_column(target, kind):
    rng = np.random.default_rng(10)
    for size in ((3, 1), (9, 1), (3, 3)):
        *inputs, output = operands(rng, kind, (2, 23, 1, 19), (1, *size, 19), axis=3)
        options = {"stride_h": 2, "stride_w": 1, "padding": "SAME"}
        check_compiled(single("", "DEPTHWISE_CONV_2D", inputs, output, **options))


@pytest.mark.parametrize("zero_point", [0, 128, 255])
@pytest.mark.parametrize(
    ("op", "shape", "axis", "weights_as"),
    [
        ("CONV_2D", (5, 1, 1, 5), 0, constant),
        ("CONV_2D", (5, 1, 1, 5), 0, given),
        ("DEPTHWISE_CONV_2D", (1, 3, 3, 5), 3, constant),
    ],
)
def test_extreme_zero_points_of_weights(target, op, shape, axis, weights_as, zero_point):
    rng = np.random.default_rng(12)
    input, weights, bias, output = operands(
        rng, "uint8", (1, 4, 4, 5), shape, axis, weights_as, 0.2
    )
    weights = replace(weights, quantization=quantization(0.01, zero_point))
    check_compiled(single("", op, [input, weights, bias], output, stride_h=1, stride_w=1))


@pytest.mark.parametrize(
    ("op", "shape", "axis"), [("CONV_2D", (5, 3, 3, 5), 0), ("DEPTHWISE_CONV_2D", (1, 3, 3, 5), 3)]
)
def test_sums_beyond_32_bits(target, op, shape, axis):
    rng = np.random.default_rng(13)
    input, weights, _, output = operands(rng, "16x8", (1, 4, 4, 5), shape, axis, gain=1e-3)
    bias = constant(rng.integers(-(2**33), 2**33, 5))
    check_compiled(single("", op, [input, weights, bias], output, stride_h=1, stride_w=1))
