from itertools import product

import numpy as np

from interp.graph import DType
from tests.support.cases import constant, given, random_values, result, single
from tests.support.quantized import LITERT, QUANTIZED_TYPES, profiles_for, spanning

I8, U8, I16 = QUANTIZED_TYPES
F32, I32, I64, BOOL = DType.FLOAT32, DType.INT32, DType.INT64, DType.BOOL
TYPES = {
    "MEAN": (F32, I32, I64),
    "SUM": (F32, I32, I64, BOOL),
    "REDUCE_PROD": (F32, I32, I64, I8, BOOL),
    "REDUCE_MAX": (F32, I32, I64, I8, U8, I16, BOOL),
    "REDUCE_MIN": (F32, I32, U8),
    "REDUCE_ANY": (BOOL,),
    "REDUCE_ALL": (BOOL,),
}


def cases(seed=0):
    rng = np.random.default_rng(seed)
    yield from plain(rng)
    yield from quantized(rng)
    yield from positions(rng)
    for dtype, exclusive, reverse in product((F32, I32, I64), (False, True), (False, True)):
        operands = [given(random_values(rng, (2, 5, 3), dtype)), constant(-2)]
        name = f"{dtype} {exclusive=} {reverse=}"
        yield single(name, "CUMSUM", operands, exclusive=exclusive, reverse=reverse)


def plain(rng):
    for op, types in TYPES.items():
        for dtype in types:
            yield single(f"{dtype}", op, [given(random_values(rng, (4, 3, 5), dtype)), constant(1)])
        empty = given(random_values(rng, (2, 0, 3), types[0]))
        yield single("of nothing", op, [empty, constant([1])])
    values = given(random_values(rng, (2, 3, 4, 5)))
    for axes, keep_dims in product(([], [-1], [1, 2], [0, 2], [3, -1, 1], [0, 1, 2, 3]), (0, 1)):
        operands = [values, constant(np.int32(axes))]
        yield single(f"{axes} {keep_dims=}", "MEAN", operands, keep_dims=bool(keep_dims))
    yield single("axes as input", "SUM", [values, given([0, 2])])
    yield single("scalar", "SUM", [given(1.5), constant([0])])


def quantized(rng):
    for dtype, op in product(QUANTIZED_TYPES, ("MEAN", "SUM")):
        for shape, axes, keep_dims in (
            ((1, 7, 7, 1000), [1, 2], True),
            ((1, 2, 2, 1000), [1, 2], False),
            ((3000, 6), [1], False),
        ):
            values, scaled = random_values(rng, shape, dtype), spanning(rng, dtype, 8)
            output = spanning(rng, dtype, 6 if op == "MEAN" else 100)
            # Four values at one scale give many ties.
            output = scaled if shape[1] == 2 else output
            operands = [given(values, scaled), constant(axes)]
            case = single(
                f"{dtype} {shape}", op, operands, result(dtype, output), keep_dims=keep_dims
            )
            yield case.but(profiles=profiles_for(dtype, I8, I16))
    for dtype in (I8, I16):
        operands = [given(random_values(rng, (3, 99, 2), dtype), spanning(rng, dtype, 3))]
        output = result(dtype, spanning(rng, dtype, 2))
        multiplied = single(f"quantised {dtype}", "REDUCE_PROD", [*operands, constant([0])], output)
        yield multiplied.but(profiles=LITERT)
        for op in ("REDUCE_MAX", "REDUCE_MIN"):
            extreme = single(f"quantised {dtype}", op, [*operands, constant([0, 2])])
            yield extreme.but(profiles=profiles_for(dtype, I8))


def positions(rng):
    for op, dtype in product(("ARG_MAX", "ARG_MIN"), (F32, I8, U8, I32, BOOL)):
        values = dtype.cast(random_values(rng, (3, 20, 37), dtype) // 2)
        for axis, index_type in ((-1, I32), (1, I64)):
            operands = [given(values), constant(axis, dtype=index_type)]
            output = result(index_type)
            yield single(f"{dtype} axis {axis}", op, operands, output, output_type=index_type)
    holes = given([[1, np.nan, 2], [np.nan, 3, 1]])
    yield single("NaN", "ARG_MAX", [holes, constant(1)], result(I32), output_type=I32)
    yield single("NaN", "REDUCE_MAX", [holes, constant(1)])
