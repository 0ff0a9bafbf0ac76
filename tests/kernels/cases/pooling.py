import struct

import numpy as np

from interp.graph import DType
from interp.graph.builder import GraphBuilder, quantization
from tests.support.cases import Case, given, random_values, single
from tests.support.products import ACTIVATIONS, ALL_PROFILES

# Image, window, stride, padding. Windows of 2 and 4 put many averages on a tie.
WINDOWS = [
    ((2, 6, 8, 3), (2, 2), (2, 2), "VALID"),
    ((1, 7, 9, 19), (3, 3), (2, 2), "SAME"),
    ((1, 5, 6, 4), (2, 4), (1, 3), "SAME"),
    ((1, 7, 7, 33), (7, 7), (1, 1), "VALID"),
    ((1, 2, 3, 2), (5, 6), (1, 1), "SAME"),
    ((1, 9, 9, 2), (1, 2), (4, 3), "VALID"),
]
TYPES = {
    DType.FLOAT32: (None, ("reference",)),
    DType.INT8: (quantization(2 / 21, -7), ALL_PROFILES),
    DType.UINT8: (quantization(0.05, 120), ("reference", "xnnpack")),
    DType.INT16: (quantization(0.001), ALL_PROFILES),
}


def pool(rng, op, dtype, window, activation="NONE"):
    image, size, stride, padding = window
    parameters, profiles = TYPES.get(dtype, (None, ("xnnpack",)))
    values = random_values(rng, image, dtype)
    case = single(
        f"{dtype} {window} {activation}",
        op,
        [given(values if parameters else values * 4, parameters)],
        filter_height=size[0],
        filter_width=size[1],
        stride_h=stride[0],
        stride_w=stride[1],
        padding=padding,
        fused_activation_function=activation,
    )
    return case.but(profiles=profiles)


def pool_and_unpool(rng, size):
    """XNNPACK keeps positions in a form of its own, so only their effect can be compared."""
    height, width = size
    options = struct.pack("<10i", 2, width, height, width, height, *[0] * 5)
    shape, pooled_shape = (2, 3 * height, 2 * width, 5), (2, 3, 2, 5)
    builder = GraphBuilder()
    input = builder.input(shape)
    pooled, positions = builder.tensor(pooled_shape), builder.tensor(pooled_shape)
    builder.node("MaxPoolingWithArgmax2D", [input], [pooled, positions], custom_options=options)
    output = builder.apply("MaxUnpooling2D", [pooled, positions], shape, custom_options=options)
    many_equal = np.float32(rng.integers(-3, 3, shape))
    name = f"MaxUnpooling2D-{size}"
    return Case(name, builder.model(pooled, output), [[many_equal]], peer="xnnpack")


def cases():
    rng = np.random.default_rng(0)
    for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
        for dtype in [DType.FLOAT32] if op == "L2_POOL_2D" else TYPES:
            common = dtype in (DType.FLOAT32, DType.INT8)
            yield from (pool(rng, op, dtype, w) for w in (WINDOWS if common else WINDOWS[1:3]))
            for activation in ACTIVATIONS[1:] if common else ACTIVATIONS[2:3]:
                yield pool(rng, op, dtype, WINDOWS[5], activation)
    yield pool(rng, "AVERAGE_POOL_2D", DType.FLOAT16, WINDOWS[1]).but(tolerance=1e-2)
    yield pool_and_unpool(rng, (2, 2))
    yield pool_and_unpool(rng, (2, 3))
