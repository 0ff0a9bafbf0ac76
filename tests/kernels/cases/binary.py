import numpy as np

from interp.graph import DType
from interp.graph.builder import quantization
from tests.support.cases import constant, given, random_values, result, single
from tests.support.quantized import (
    QUANTIZED_TYPES,
    every_value,
    profiles_for,
    spanning,
)

F32, F16, F64, BOOL = DType.FLOAT32, DType.FLOAT16, DType.FLOAT64, DType.BOOL
I8, I16, I32, I64 = DType.INT8, DType.INT16, DType.INT32, DType.INT64
U8, U16, U32, U64 = DType.UINT8, DType.UINT16, DType.UINT32, DType.UINT64
COMPARISONS = ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL")
PLAIN = {
    "ADD": (F32, F16, I16, I32, I64),
    "SUB": (F32, I32, I64),
    "MUL": (F32, F16, I16, I32, U32, I64, DType.COMPLEX64),
    "DIV": (F32, I32),
    "POW": (F32, I32),
    "FLOOR_DIV": (F32, I8, I16, I32),
    "FLOOR_MOD": (F32, I8, I16, I32, I64),
    "MAXIMUM": (F32, F16, I8, U8, I16, I32, I64),
    "MINIMUM": (F32, U8, I64),
    "SQUARED_DIFFERENCE": (F32, I32),
    "PRELU": (F32,),
    "BITWISE_XOR": (I8, U8, I16, U16, I32, U32),
    "RIGHT_SHIFT": (I8, U8, I16, U16, I32, U32),
    "LOGICAL_AND": (BOOL,),
    "LOGICAL_OR": (BOOL,),
    **dict.fromkeys(COMPARISONS, (F32, I32)),
    "EQUAL": (F32, F16, I16, I32, I64, BOOL, DType.STRING),
    "LESS": (F32, F16, I16, I32, I64),
}
SAME_SHAPE = {
    "ATAN2": (F32, F16, F64),
    "STABLEHLO_ADD": (F32, F16, F64, I8, U16, I32, U64, BOOL),
    "STABLEHLO_MULTIPLY": (F32, U8, I64, BOOL),
    "STABLEHLO_MAXIMUM": (F32, U32, BOOL),
    "STABLEHLO_MINIMUM": (F32, I16, BOOL),
    "STABLEHLO_AND": (I8, U64, BOOL),
    "STABLEHLO_SHIFT_LEFT": (I8, I16, I32),
}


def cases(seed=0):
    rng = np.random.default_rng(seed)
    yield from plain(rng)
    yield from broadcasting(rng)
    yield from quantized(rng)
    yield from special_quantized(rng)
    yield from selections(rng)


def plain(rng):
    for op, types in (PLAIN | SAME_SHAPE).items():
        for dtype in types:
            x = random_values(rng, (2, 3, 19), dtype)
            y = random_values(rng, x.shape if op in SAME_SHAPE else (3, 1), dtype)
            if op in COMPARISONS:
                x[0, :, :1] = y
            elif op == "POW":
                x, y = (np.abs(x), y) if dtype is F32 else (x % 9 - 4, y % 7)
            elif "SHIFT" in op:
                y = y % 7 if "LEFT" in op else np.array([[3], [-2], [40]]).astype(y.dtype)
            elif "DIV" in op or "MOD" in op:
                y = y if dtype is F32 else np.array([[3], [-7], [1]], y.dtype)
            elif op in ("ADD", "MUL") and dtype is I16:
                x, y = x // 256, y // 256
            output = result(BOOL if op in COMPARISONS else dtype)
            case = single(f"{dtype}", op, [given(x), given(y)], output)
            yield case.but(tolerance=1e-3) if dtype is F16 else case
    for dtype in (F32, I32):
        terms = [given(random_values(rng, (3, 7), dtype)) for _ in range(4)]
        yield single(f"{dtype}", "ADD_N", terms)
        for op, activation in (("ADD", "RELU"), ("SUB", "RELU_N1_TO_1"), ("MUL", "RELU6")):
            yield single(
                f"{dtype} {activation}", op, terms[:2], fused_activation_function=activation
            )


def broadcasting(rng):
    for shapes in (
        ((), ()),
        ((), (5,)),
        ((4, 1), (1, 3)),
        ((2, 1, 3, 1, 2, 1), (2, 1, 4, 1, 3)),
        ((0, 3), (1, 3)),
    ):
        yield single(f"{shapes}", "SUB", [given(random_values(rng, shape)) for shape in shapes])


def every_pair(rng, dtype, x_span, y_span):
    """All pairs of 8-bit values, or as many random pairs of wider ones."""
    x, y = (random_values(rng, (256, 256), dtype) for _ in range(2))
    if dtype.bits == 8:
        x, y = every_value(dtype)[:, None].repeat(256, 1), every_value(dtype)[None]
    return [given(x, spanning(rng, dtype, x_span)), given(y, spanning(rng, dtype, y_span))]


def quantized(rng):
    for dtype in QUANTIZED_TYPES:
        for op in ("ADD", "SUB", "MUL"):
            # The optimised int16 ADD and SUB round by processor.
            exact = ("reference", "micro") if dtype is I16 and op != "MUL" else None
            for activation, spans in (("NONE", (8, 3, 9)), ("RELU6", (2, 20, 14))):
                yield single(
                    f"quantised {dtype} {activation}",
                    op,
                    every_pair(rng, dtype, *spans[:2]),
                    result(dtype, spanning(rng, dtype, spans[2])),
                    fused_activation_function=activation,
                ).but(profiles=exact or profiles_for(dtype, I8, I16))
            x, y = (spec.values for spec in every_pair(rng, dtype, 1, 1))
            half, whole = quantization(0.5), quantization(1)
            halves = [given(x, half), given(y, half if op != "MUL" else quantization(2**-4))]
            general = {} if op == "MUL" else {"pot_scale_int16": False}
            ties = single(f"ties {dtype}", op, halves, result(dtype, whole), **general)
            yield ties.but(profiles=exact or profiles_for(dtype, I8, I16))
        output = result(dtype, spanning(rng, dtype, 8))
        x, slope = every_pair(rng, dtype, 8, 2)
        if dtype is I16:
            slope = given(random_values(rng, (256,), I8), spanning(rng, I8, 2))
        prelu = single(f"quantised {dtype}", "PRELU", [x, slope], output)
        yield prelu.but(profiles=profiles_for(dtype, I8, I16))
        for op in COMPARISONS if dtype is I8 else ("LESS",):
            pair = every_pair(rng, dtype, 0.7, 2)
            compared = single(f"quantised {dtype}", op, pair, result(BOOL))
            yield compared.but(profiles=profiles_for(dtype, I8))
        yield quotient(rng, dtype)
    for dtype, profiles in ((I8, profiles_for(I8, I8)), (I16, ("micro",))):
        output = result(dtype, spanning(rng, dtype, 20))
        pair = every_pair(rng, dtype, 5, 3)
        yield single(f"quantised {dtype}", "SQUARED_DIFFERENCE", pair, output).but(
            profiles=profiles
        )


def quotient(rng, dtype):
    """Without the numerators next to zero, which the official kernels shift by over 31 bits."""
    x, y = every_pair(rng, dtype, 8, 8)
    x_zero, y_zero = (int(spec.quantization.zero_points[0]) for spec in (x, y))
    near_zero = np.abs(x.values.astype(int) - x_zero) < 2**dtype.bits // 8
    numerators = np.where(near_zero, x.values.max(), x.values)
    divisors = np.where((y.values == y_zero) | (y.values == 0), y.values.max(), y.values)
    pair = [given(numerators, x.quantization), given(divisors, y.quantization)]
    case = single(f"quantised {dtype}", "DIV", pair, result(dtype, spanning(rng, dtype, 8)))
    return case.but(profiles=profiles_for(dtype, I8))


def special_quantized(rng):
    x, y = (random_values(rng, (500,), I16) for _ in range(2))
    pair = [given(x, quantization(2**-15)), given(y, quantization(2**-12))]
    for op in ("ADD", "SUB"):
        output = result(I16, quantization(2**-12))
        shifted = single("powers of two", op, pair, output, pot_scale_int16=True)
        yield shifted.but(profiles=profiles_for(I16, I16))
    x, y = (spec.values for spec in every_pair(rng, I16, 1, 1))
    pair = [given(x, quantization(2**-15)), given(y, quantization(2**-15))]
    for dtype in (I8, U8):
        output = result(dtype, quantization(2**-7, dtype.range[0] + 128))
        yield single(f"int16 to {dtype}", "MUL", pair, output)
    for op in ("ADD", "MUL"):
        pair, output = every_pair(rng, I8, 1e-4, 3), result(I8, spanning(rng, I8, 3))
        yield single("scales that XNNPACK leaves", op, pair, output).but(profiles=("xnnpack",))
    for op, zero_point in (("ADD", 0), ("ADD", -1), ("MUL", 3)):
        # The activation's bounds fall halfway between two steps.
        pair, output = every_pair(rng, I8, 8, 8), result(I8, quantization(0.4, zero_point))
        name = f"bounds on ties {zero_point}"
        case = single(name, op, pair, output, fused_activation_function="RELU_N1_TO_1")
        yield case.but(profiles=profiles_for(I8, I8))
    values = given(random_values(rng, (500,), I8), spanning(rng, I8, 4))
    scalar = constant(np.int8(77), spanning(rng, I8, 2))
    for op in ("ADD", "SUB", "MUL"):
        for name, pair in (("first", [scalar, values]), ("second", [values, scalar])):
            case = single(f"constant {name}", op, pair, result(I8, spanning(rng, I8, 6)))
            yield case.but(profiles=profiles_for(I8, I8))


def selections(rng):
    def select(name, op, dtype, *shapes):
        types = (BOOL, dtype, dtype)
        operands = [given(random_values(rng, *pair)) for pair in zip(shapes, types, strict=True)]
        return single(name, op, operands, result(dtype))

    for dtype in (F32, F16, F64, I8, U16, I32, I64, BOOL, DType.COMPLEX64):
        yield select(f"{dtype}", "SELECT_V2", dtype, (3, 1), (2, 1, 5), ())
    for condition in ((3, 3), (3,), ()):
        yield select(f"condition {condition}", "SELECT", F32, condition, (3, 3), (3, 3))
