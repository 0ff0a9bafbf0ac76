import struct
from dataclasses import replace

import numpy as np

from interp.graph import DType
from interp.graph.builder import quantization
from tests.support import products as schemes
from tests.support.cases import constant, given, random_values, result, single
from tests.support.products import ACTIVATIONS, FLOAT, INT8_CHANNELS, TIE_FACTORS, Scheme

# Name, image, window, stride, dilation, padding.
WINDOWS = [
    ("3x3", (2, 7, 9), (3, 3), (1, 1), (1, 1), "SAME"),
    ("pointwise", (1, 5, 7), (1, 1), (1, 1), (1, 1), "VALID"),
    ("even and strided", (1, 8, 9), (2, 4), (2, 3), (1, 1), "SAME"),
    ("dilated", (1, 9, 11), (3, 2), (1, 1), (2, 3), "SAME"),
    ("dilated and strided", (1, 11, 10), (3, 3), (2, 1), (3, 2), "VALID"),
    ("stride past the window", (1, 7, 7), (1, 2), (3, 4), (1, 1), "SAME"),
    ("wider than the image", (1, 2, 1), (5, 5), (1, 1), (1, 1), "SAME"),
    ("whole image", (3, 4, 5), (4, 5), (1, 1), (1, 1), "VALID"),
]
COMMON = [schemes.UINT8, schemes.INT8, schemes.INT16, schemes.DYNAMIC_CHANNELS]


def options(stride=(1, 1), dilation=None, padding="SAME", axes="hw", **others):
    strides = {f"stride_{axis}": step for axis, step in zip(axes, stride, strict=True)}
    steps = zip(axes, dilation or (), strict=False)
    return strides | {f"dilation_{a}_factor": d for a, d in steps} | {"padding": padding} | others


def forward(rng, op, scheme, window, depth=5, channels=7, groups=1, hold=constant, **others):
    name, image, size, *placement = window
    shape, axis = (channels, *size, depth // groups), 0
    if op == "DEPTHWISE_CONV_2D":
        shape, axis = (1, *size, channels), 3
        others["depth_multiplier"] = channels // depth
    *operands, output = scheme.operands(rng, (*image, depth), shape, axis, hold)
    name = f"{scheme} {name} {depth}-{channels}/{groups} {hold.__name__} {others or ''}"
    case = single(name, op, operands, output, **options(*placement, **others))
    return case.but(profiles=scheme.profiles if hold is constant else ("reference",))


def conv_2d(rng):
    op = "CONV_2D"
    for window in WINDOWS:
        yield from (forward(rng, op, scheme, window) for scheme in (FLOAT, INT8_CHANNELS))
    rarer = [schemes.INT4_CHANNELS, schemes.INT16_NARROW, schemes.INT16_INT4]
    for scheme in [*COMMON, *rarer, schemes.DYNAMIC, schemes.DYNAMIC_INT4]:
        yield forward(rng, op, scheme, WINDOWS[2], fused_activation_function="RELU6")
    for scheme in [FLOAT, *COMMON]:
        yield forward(rng, op, scheme, WINDOWS[0], depth=6, channels=9, groups=3)
        yield forward(rng, op, scheme, WINDOWS[3], hold=given)
    yield forward(rng, op, FLOAT, WINDOWS[0], depth=3, channels=6, groups=3)
    yield forward(rng, op, FLOAT, WINDOWS[0], depth=1)
    yield schemes.in_half_precision(forward(rng, op, schemes.HALF, WINDOWS[0]))
    for activation in ACTIVATIONS[1:]:
        for scheme in (FLOAT, schemes.UINT8):
            yield forward(rng, op, scheme, WINDOWS[1], fused_activation_function=activation)
    long_row = ("in several blocks", (2, 2, 1100), (1, 9), (1, 1), (1, 1), "SAME")
    yield forward(rng, op, schemes.INT8, long_row, depth=16, channels=17)
    yield forward(rng, op, schemes.INT8, WINDOWS[7], depth=400, channels=3)
    yield forward(rng, op, FLOAT, ("no output", (1, 2, 4), (5, 3), (2, 1), (1, 1), "VALID"))
    yield forward(rng, op, FLOAT, ("no batch", (0, 4, 4), (3, 3), (1, 1), (1, 1), "SAME"))


def depthwise(rng):
    op = "DEPTHWISE_CONV_2D"
    for window in WINDOWS:
        for scheme in (FLOAT, INT8_CHANNELS):
            yield forward(rng, op, scheme, window, depth=19, channels=19)
    for scheme in [FLOAT, *COMMON, schemes.INT4_CHANNELS]:
        yield forward(rng, op, scheme, WINDOWS[2], 3, 6, fused_activation_function="RELU6")
        yield forward(rng, op, scheme, WINDOWS[0], 4, 4, hold=given)
    yield forward(rng, op, INT8_CHANNELS, WINDOWS[0], depth=1, channels=8)
    yield schemes.in_half_precision(forward(rng, op, schemes.HALF, WINDOWS[0], 4, 4))


def misread_officially(rng):
    """Each beside a model that means the same, and that the official runtime gets right."""
    shapes, settings = ((1, 5, 5, 4), (1, 3, 3, 4), 3), options(depth_multiplier=1)
    op = "DEPTHWISE_CONV_2D"
    input, weights, bias, output = schemes.INT16_INT4.operands(rng, *shapes)
    same = single("", op, [input, replace(weights, dtype=DType.INT8), bias], output, **settings)
    case = single("int16 x int4", op, [input, weights, bias], output, **settings)
    yield case.but(equivalent=same.model)
    for scheme in (FLOAT, INT8_CHANNELS):
        for op, shape, axis in (("DEPTHWISE_CONV_2D", shapes[1], 3), ("CONV_2D", (3, 2, 2, 4), 0)):
            settings = options(depth_multiplier=1) if axis else options()
            input, weights, bias, output = scheme.operands(rng, shapes[0], shape, axis)
            zeros = replace(bias, values=bias.values * 0)
            same = single("", op, [input, weights, zeros], output, **settings)
            case = single(f"{scheme} without bias", op, [input, weights], output, **settings)
            yield case.but(equivalent=same.model)


def transposed(rng):
    def build(scheme, space, size, stride, padding, hold=constant, biased=True, **others):
        starts = space if padding == "SAME" else np.subtract(space, size) + 1
        image = (2, *-(-np.asarray(starts) // stride), 5)
        input, weights, bias, output = scheme.operands(rng, image, (3, *size, 5), 0, hold)
        operands = [hold([2, *space, 3]), weights, input, *[bias] * biased]
        name = f"{scheme} {space} {size} {stride} {padding} {hold.__name__} {biased} {others or ''}"
        settings = options(stride, None, padding, **others)
        case = single(name, "TRANSPOSE_CONV", operands, output, **settings)
        return case.but(profiles=scheme.profiles if hold is constant else ("reference",))

    for scheme in (FLOAT, INT8_CHANNELS):
        yield build(scheme, (8, 6), (2, 2), (2, 2), "SAME")
        yield build(scheme, (7, 10), (3, 4), (2, 3), "SAME", biased=False)
        yield build(scheme, (8, 9), (3, 2), (2, 3), "VALID")
        yield build(scheme, (4, 5), (3, 3), (1, 1), "SAME", hold=given)
    narrow = replace(schemes.INT16_NARROW, profiles=("reference",))
    for scheme in [FLOAT, *COMMON, narrow, schemes.DYNAMIC]:
        yield build(scheme, (6, 7), (3, 3), (2, 2), "SAME", fused_activation_function="RELU")


def mediapipe(rng):
    for code, space, size in ((1, (8, 6), 2), (1, (8, 6), 4), (1, (7, 5), 3), (2, (9, 7), 3)):
        *operands, _ = FLOAT.operands(rng, (1, 4, 3, 5), (3, size, size, 5), 0)
        output = replace(result(), values=np.zeros((1, *space, 3)))
        case = single(
            f"{code} {space} {size}",
            "Convolution2DTransposeBias",
            operands,
            output,
            custom_options=struct.pack("<3i", code, 2, 2),
        )
        yield case.but(peer="xnnpack")


def three_dimensional(rng):
    for stride, dilation, padding in [
        ((1, 1, 1), (1, 1, 1), "SAME"),
        ((2, 1, 3), (1, 1, 1), "SAME"),
        ((1, 2, 1), (2, 1, 3), "VALID"),
    ]:
        name, space, size = f"{stride} {dilation} {padding}", (5, 6, 7), (2, 3, 2)
        settings = options(stride, dilation, padding, "dhw", fused_activation_function="RELU6")
        *operands, _ = FLOAT.operands(rng, (2, *space, 3), (*size, 3, 4), 4)
        yield single(name, "CONV_3D", operands[: 2 + (padding == "SAME")], **settings)
        starts = np.subtract(space, np.subtract(size, 1) * dilation * (padding == "VALID"))
        image = (2, *-(-starts // stride), 3)
        input, weights, bias, output = FLOAT.operands(rng, image, (*size, 4, 3), 3)
        operands = [constant([2, *space, 4]), weights, input, bias]
        yield single(name, "CONV_3D_TRANSPOSE", operands, output, **settings)


def ties(rng):
    count = 96
    for scheme in (schemes.UINT8, INT8_CHANNELS, schemes.INT16, schemes.INT16_NARROW):
        for factor in TIE_FACTORS:
            name = f"{scheme} ties at {factor}"
            *operands, output = scheme.near_ties(rng, (1, 1, 2, 4), (count, 1, 1, 4), 0, factor)
            case = single(name, "CONV_2D", operands, output, **options())
            yield case.but(profiles=scheme.profiles)
            if scheme is schemes.INT16_NARROW or factor not in TIE_FACTORS[1::2]:
                continue
            operands = [constant([1, 1, 2, count]), operands[1], operands[0], operands[2]]
            case = single(name, "TRANSPOSE_CONV", operands, output, **options())
            yield case.but(profiles=scheme.profiles)
            *operands, output = scheme.near_ties(rng, (1, 1, 2, count), (1, 1, 1, count), 3, factor)
            settings = options(depth_multiplier=1)
            case = single(name, "DEPTHWISE_CONV_2D", operands, output, **settings)
            yield case.but(profiles=scheme.profiles)
    for factor in (1.0, 4.0, 2.7):
        *operands, output = INT8_CHANNELS.near_ties(rng, (1, 1, 1, 4), (count, 1, 1, 4), 0, factor)
        case = single(f"rescaled up by {factor}", "CONV_2D", operands, output, **options())
        yield case.but(profiles=INT8_CHANNELS.profiles)
    *operands, _ = INT8_CHANNELS.operands(rng, (1, 4, 4, 4), (8, 1, 1, 4), 0)
    output = result(DType.INT8, quantization(2 / 21, 1))
    settings = options(fused_activation_function="RELU_N1_TO_1")
    case = single("bounds on a tie", "CONV_2D", operands, output, **settings)
    yield case.but(profiles=INT8_CHANNELS.profiles)


def old_dynamic_range(rng):
    """Early converters stored signed weights under the type uint8."""
    input, weights, bias, _ = Scheme(DType.FLOAT32, DType.INT8).operands(
        rng, (1, 4, 4, 4), (3, 2, 2, 4), 0
    )
    weights = constant(weights.values.view(np.uint8), weights.quantization)
    yield single("signed weights called uint8", "CONV_2D", [input, weights, bias], **options())
    silent = given(random_values(rng, (2, 4, 4, 4)) * np.float32([0, 1]).reshape(2, 1, 1, 1))
    yield single("an image of zeros", "CONV_2D", [silent, weights, bias], **options())


def cases():
    rng = np.random.default_rng(0)
    tables = (conv_2d, depthwise, misread_officially, transposed, mediapipe, three_dimensional)
    for table in (*tables, ties, old_dynamic_range):
        yield from table(rng)
