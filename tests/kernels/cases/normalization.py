import numpy as np

from interp.graph import DType
from interp.graph.builder import quantization
from tests.support.cases import given, random_values, result, single
from tests.support.quantized import QUANTIZED_TYPES, profiles_for, spanning

I8, U8, I16 = QUANTIZED_TYPES


def cases(seed=0):
    rng = np.random.default_rng(seed)
    yield from floats(rng)
    for shape, span in (((2000, 3), 8), ((30, 400), 60), ((200, 10), 0.1)):
        for dtype, target in ((I8, I8), (U8, U8), (I16, I16), (I8, I16), (U8, I16)):
            operand = given(random_values(rng, shape, dtype), spanning(rng, dtype, span))
            scaled = quantization(2.0**-target.bits, target.range[0])
            output = result(target, quantization(2**-15) if dtype is I16 else scaled)
            case = single(f"{dtype} to {target} {shape}", "SOFTMAX", [operand], output, beta=0.9)
            yield case.but(profiles=profiles_for(dtype, I8, I16))
        for dtype in (I8, U8):
            operand = given(random_values(rng, shape, dtype), spanning(rng, dtype, span))
            for op, scale, zero_point in (
                ("LOG_SOFTMAX", 1 / 16, dtype.range[1]),
                ("L2_NORMALIZATION", 1 / 128, dtype.range[0] + 128),
            ):
                output = result(dtype, quantization(scale, zero_point))
                case = single(f"{dtype} {shape}", op, [operand], output)
                yield case.but(profiles=profiles_for(dtype, I8))


def floats(rng):
    for shape in ((1,), (3, 2), (2, 3, 37), (0, 4)):
        operand = given(20 * random_values(rng, shape))
        yield single(f"{shape}", "SOFTMAX", [operand], beta=0.3)
        yield single(f"{shape}", "LOG_SOFTMAX", [operand])
        yield single(f"{shape}", "L2_NORMALIZATION", [operand])
    halves = given(random_values(rng, (3, 9), DType.FLOAT16))
    yield single("float16", "SOFTMAX", [halves], beta=1.0).but(tolerance=2e-3)
    yield single("tiny rows", "L2_NORMALIZATION", [given([[0, 0], [3e-8, 4e-8]])])
    image = given(random_values(rng, (2, 2, 3, 7)))
    for radius, beta in ((0, 1.0), (2, 0.75), (20, 0.5)):
        options = {"radius": radius, "bias": 1.5, "alpha": 0.4, "beta": beta}
        case = single(f"radius {radius}", "LOCAL_RESPONSE_NORMALIZATION", [image], **options)
        yield case.but(peer="optimized")  # The reference kernel's window is one short.
