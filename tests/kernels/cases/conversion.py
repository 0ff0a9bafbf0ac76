import numpy as np

from interp.graph import DType
from interp.graph.builder import GraphBuilder, quantization
from tests.support.cases import Case, constant, given, random_values, result, single
from tests.support.quantized import QUANTIZED_TYPES, every_value, profiles_for, spanning

I8, U8, I16 = QUANTIZED_TYPES
F32, I32 = DType.FLOAT32, DType.INT32
CASTABLE = """
    FLOAT16 FLOAT64 INT8 UINT8 INT16 UINT16 UINT32 INT64 BOOL COMPLEX64
"""
REQUANTIZED = {I8: (I8, U8, I16), U8: (I8, U8), I16: (I8, I16, I32), I32: (I8, I16)}


def cases(seed=0):
    rng = np.random.default_rng(seed)
    yield from casts(rng)
    yield from quantizing(rng)
    yield from dequantizing(rng)
    for low, high, bits in ((-1.0, 2.2, 8), (0.3, 2.0, 4), (-3.0, -0.5, 16)):
        operand = given(2 * random_values(rng, (200,)))
        yield single(f"{low} to {high}", "FAKE_QUANT", [operand], min=low, max=high, num_bits=bits)


def casts(rng):
    reals = np.float32([0, -0.6, 0.6, 2.5, -130, 300, 7e4, 2**31, -3e9, 1e19, np.inf, np.nan])
    wholes = np.int32([0, 1, -1, 256, -129, 40000, 2**24 + 1, -(2**31)])
    for dtype in (F32, I32, *(DType[name] for name in CASTABLE.split())):
        yield single(f"float32 to {dtype}", "CAST", [given(reals)], result(dtype)).but(tolerance=0)
        yield single(f"int32 to {dtype}", "CAST", [given(wholes)], result(dtype)).but(tolerance=0)
        for target in (F32, I32) if dtype not in (F32, I32) else ():
            operand = given(random_values(rng, (2, 9), dtype))
            yield single(f"{dtype} to {target}", "CAST", [operand], result(target))
    for dtype in (DType.INT4, DType.UINT4, DType.INT2):
        operand = constant(every_value(dtype), dtype=dtype)
        yield single(f"{dtype} to float32", "CAST", [operand], result(F32))
    halves = np.float32(np.ldexp(np.arange(-64, 64)[:, None], np.arange(-22, 12))).ravel()
    for dtype in (DType.BFLOAT16, DType.INT4, DType.UINT4, DType.INT2):
        builder = GraphBuilder()
        values = np.concatenate([halves, reals, random_values(rng, (50,))])
        narrow = builder.apply("CAST", [builder.input(values.shape)], values.shape, dtype)
        model = builder.model(builder.apply("CAST", [narrow], values.shape))
        yield Case(f"CAST-through {dtype}", model, [[values]], tolerance=0)


def quantizing(rng):
    for dtype in QUANTIZED_TYPES:
        for name, scaled in (("", spanning(rng, dtype, 6)), (" ties", quantization(0.25))):
            # Each side of every boundary between two steps.
            halves = np.float32((np.arange(-300, 300) + 0.5) * scaled.scales[0])
            values = np.stack([np.nextafter(halves, halves + side) for side in (-1, 0, 1)])
            case = single(f"to {dtype}{name}", "QUANTIZE", [given(values)], result(dtype, scaled))
            yield case.but(profiles=profiles_for(dtype, I8, I16))
        zero_points = [0, 0, 0] if dtype is I16 else [1, 20, 100]
        scaled = quantization([0.01, 0.1, 0.03], zero_points, axis=1)
        builder, values = GraphBuilder(), random_values(rng, (2, 3, 5))
        stored = builder.apply("QUANTIZE", [builder.input((2, 3, 5))], (2, 3, 5), dtype, scaled)
        yield Case(f"QUANTIZE-per channel {dtype}", builder.model(stored), [[values]])
    for dtype in (DType.INT4, DType.UINT4):
        builder = GraphBuilder()
        stored = builder.apply(
            "QUANTIZE", [builder.input((41,))], (41,), dtype, quantization(0.2, 1)
        )
        model = builder.model(builder.apply("DEQUANTIZE", [stored], (41,)))
        yield Case(f"QUANTIZE-through {dtype}", model, [[random_values(rng, (41,))]])
    for source, targets in REQUANTIZED.items():
        values = every_value(source) if source is not I32 else rng.integers(-(2**31), 2**31, 4096)
        for target in targets:
            for name, span in (("", 5), (" much finer", 0.01)):
                if name and (source is not I8 or target is not I8):
                    continue
                operand = given(values, spanning(rng, source, 4), source)
                output = result(target, spanning(rng, target, span))
                case = single(f"{source} to {target}{name}", "QUANTIZE", [operand], output)
                in_micro = (source, target) != (U8, U8)
                yield case.but(profiles=profiles_for(in_micro, True))


def dequantizing(rng):
    for dtype in QUANTIZED_TYPES:
        operand = given(every_value(dtype), spanning(rng, dtype, 5))
        case = single(f"{dtype}", "DEQUANTIZE", [operand], result(F32))
        yield case.but(profiles=profiles_for(dtype, *QUANTIZED_TYPES), tolerance=0)
    per_channel = quantization([0.5, 0.01, 3], [1, 0, 1], axis=1)
    for dtype in (I8, U8, DType.INT4, DType.UINT4, DType.INT2):
        role = given if dtype.bits == 8 else constant
        operand = role(random_values(rng, (2, 3, 4), dtype), per_channel, dtype)
        yield single(f"per channel {dtype}", "DEQUANTIZE", [operand], result(F32))
    halves = given(random_values(rng, (37,), DType.FLOAT16))
    yield single("float16", "DEQUANTIZE", [halves], result(F32))
