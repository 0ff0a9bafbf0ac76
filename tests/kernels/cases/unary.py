import numpy as np

from interp.graph import DType
from interp.graph.builder import quantization
from tests.support.cases import given, random_values, result, single
from tests.support.quantized import QUANTIZED_TYPES, every_value, profiles_for, spanning

I8, U8, I16 = QUANTIZED_TYPES
F16, F64, I32 = DType.FLOAT16, DType.FLOAT64, DType.INT32
ROOTS = ("SQRT", "RSQRT")
FLOAT_ONLY = """
    SQUARE SQRT RSQRT EXP LOG CEIL RELU RELU6 RELU_N1_TO_1 RELU_0_TO_1 LEAKY_RELU ELU HARD_SWISH
"""
OTHER_TYPES = {
    **dict.fromkeys(FLOAT_ONLY.split(), ()),
    **dict.fromkeys(("SIN", "COS", "FLOOR", "ROUND", "GELU", "LOGISTIC", "TANH"), (F16,)),
    "ABS": (I16, I32),
    "NEG": (F16, I8, I16, I32, DType.INT64),
    "SIGN": (F64, I32),
}
# The types that LiteRT and TFLite Micro take, and the spans of the input and output.
QUANTIZED = {
    "ABS": ((I8, I16), (I8, I16), 8, 7),
    "SQRT": ((I8, I16), (), 30, 9),
    "RSQRT": ((I8, I16), (I8, I16), 8, 8),
    "EXP": ((I8, I16), (), 6, 20),
    "LOG": ((I8, I16), (), 20, 8),
    "ELU": ((I8,), (I8,), 8, 5),
    "GELU": (QUANTIZED_TYPES, (), 8, 5),
    "RELU": (QUANTIZED_TYPES, (I8, I16), 8, 7),
    "RELU6": (QUANTIZED_TYPES, (I8, I16), 20, 16),
    "RELU_N1_TO_1": ((I8, U8), (), 4, 3),
    "RELU_0_TO_1": ((I8, U8), (), 4, 3),
    "LEAKY_RELU": (QUANTIZED_TYPES, (I8, I16), 8, 7),
    "HARD_SWISH": ((I8, U8), (I8,), 12, 9),
    "LOGISTIC": (QUANTIZED_TYPES, (I8, I16), 16, 1),
    "TANH": (QUANTIZED_TYPES, (I8, I16), 8, 2),
}
VARIANTS = {
    "GELU": ({"approximate": False}, {"approximate": True}),
    "LEAKY_RELU": ({"alpha": 0.2}, {"alpha": -1.7}, {"alpha": 0.001}),
}


def cases(seed=0):
    rng = np.random.default_rng(seed)
    yield from plain(rng)
    yield from quantized(rng)
    for op, exponent in (("LOGISTIC", -12), ("TANH", -12), ("TANH", -11), ("TANH", -9)):
        operand = given(every_value(I16), quantization(2.0**exponent))
        case = single(f"scale 2**{exponent}", op, [operand], result(I16, quantization(2**-15)))
        yield case.but(profiles=profiles_for(I16, I16))
    for span in (0.5, 200):
        operand = given(every_value(I8), spanning(rng, I8, span))
        output = result(I8, spanning(rng, I8, span))
        yield single(f"span {span}", "HARD_SWISH", [operand], output)


def plain(rng):
    reals = np.concatenate([3 * random_values(rng, (50,)), np.arange(-3, 3, 0.5)])
    for op, others in OTHER_TYPES.items():
        for dtype in (DType.FLOAT32, *others):
            values = dtype.cast(np.abs(reals) + 0.01 if op in (*ROOTS, "LOG") else reals)
            for options in VARIANTS.get(op, [{}]):
                case = single(f"{dtype} {options or ''}", op, [given(values)], **options)
                yield case.but(tolerance=1e-3 if dtype is F16 else 1e-6)
    yield single("bool", "LOGICAL_NOT", [given(random_values(rng, (9,), DType.BOOL))])
    for op in ("REAL", "IMAG", "COMPLEX_ABS"):
        for dtype, part in ((DType.COMPLEX64, DType.FLOAT32), (DType.COMPLEX128, F64)):
            yield single(f"{dtype}", op, [given(random_values(rng, (3, 7), dtype))], result(part))


def quantized(rng):
    for op, (types, micro_types, input_span, output_span) in QUANTIZED.items():
        for dtype in types:
            for options in VARIANTS.get(op, [{}]):
                values, scaled = every_value(dtype), spanning(rng, dtype, input_span)
                if op in ROOTS:
                    values = values[values >= scaled.zero_points[0]]
                output = spanning(rng, dtype, output_span)
                if op in ("LOGISTIC", "TANH"):
                    zero_point = dtype.range[0] + 128 * (op == "TANH")
                    output = quantization(output_span / 256, zero_point)
                    output = quantization(2**-15) if dtype is I16 else output
                yield single(
                    f"quantised {dtype} {options or ''}",
                    op,
                    [given(values, scaled)],
                    result(dtype, output),
                    **options,
                ).but(profiles=profiles_for(dtype, *micro_types))
