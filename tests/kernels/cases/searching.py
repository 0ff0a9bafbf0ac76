import numpy as np

from interp.graph import DType
from tests.support.cases import constant, given, random_values, result, single

F32, I8, U8, I16, I32, I64 = (
    DType[name] for name in ("FLOAT32", "INT8", "UINT8", "INT16", "INT32", "INT64")
)


def cases():
    rng = np.random.default_rng(0)
    for dtype in (F32, I8, U8, I16, I32, I64):
        tied = given(rng.integers(0, 4, (2, 3, 9)), dtype=dtype)
        both = [result(dtype), result(I32)]
        yield single(f"{dtype} ties", "TOPK_V2", [tied, constant(4)], both)
        yield single(f"{dtype}", "UNIQUE", [given(tied.values.ravel())], both, idx_out_type=I32)
        yield single(f"{dtype}", "MATRIX_DIAG", [tied])
        diagonal = given(random_values(rng, (2, 3), dtype))
        yield single(f"{dtype} wide", "MATRIX_SET_DIAG", [tied, diagonal])
    tall = [given(random_values(rng, (4, 2))), given([7.0, 8.0])]
    yield single("tall", "MATRIX_SET_DIAG", tall)

    both = [result(), result(I32)]
    long_rows = given(rng.integers(-40, 40, (3, 500)), dtype=F32)
    for k in (1, 20, 500):
        yield single(f"{k} of long tied rows", "TOPK_V2", [long_rows, given(k)], both)
    extremes = [given([0, -128, 127, -128], dtype=I8), constant(4, dtype=I16)]
    yield single("extremes", "TOPK_V2", extremes, [result(I8), result(I16)])
    wide = [result(), result(I64)]
    yield single("int64 indices", "UNIQUE", [given([2.0, 1.0, 2.0])], wide, idx_out_type=I64)

    for dtype in (DType.BOOL, F32, I8, U8, I32, I64, DType.UINT32):
        mask = given(rng.integers(0, 2, (2, 3, 4)), dtype=dtype)
        yield single(f"{dtype}", "WHERE", [mask], result(I64))
    # The official Python class cannot return an empty tensor.
    nothing = single("none", "WHERE", [given(np.zeros((2, 2), bool))], result(I64))
    yield nothing.but(expected=[[np.empty((0, 2), np.int64)]])
    for dtype in (F32, DType.FLOAT64, I32, I64):
        values = given([[-5, 0, 1], [10, 2**24 + 3, 99]], dtype=dtype)
        boundaries = (0.0, 1.0, 1.0, 10.5, 2.0**24 + 4)
        yield single(f"{dtype}", "BUCKETIZE", [values], result(I32), boundaries=boundaries)
