import numpy as np

from interp.graph import DType
from tests.support.cases import constant, given, random_values, single


def cases():
    rng = np.random.default_rng(0)
    for dtype in (DType.FLOAT32, DType.INT8, DType.INT64, DType.BOOL, DType.STRING):
        values = given(random_values(rng, (2, 3, 4), dtype))
        yield single(f"{dtype}", "RESHAPE", [values, constant([4, -1])])
    values = given(random_values(rng, (2, 3, 4)))
    yield single("shape as input", "RESHAPE", [values, given([-1, 2, 2])])
    yield single("shape as option", "RESHAPE", [values], new_shape=(6, 4))
    yield single("to scalar", "RESHAPE", [given([[1.5]])], new_shape=(0,))
    yield single("empty", "RESHAPE", [given(np.zeros((0, 6), "f4")), constant([0, 2, -1])])
    yield single("empty, inferred", "RESHAPE", [given(np.zeros((0, 6), "f4")), constant([-1, 2])])
    for dtype in (DType.FLOAT32, DType.UINT8, DType.STRING):
        values = given(random_values(rng, (1, 3, 1, 2), dtype))
        for axes in ((), (0,), (-2, 0, 2)):
            yield single(f"{dtype} {axes}", "SQUEEZE", [values], squeeze_dims=axes)
        for axis in (constant(0), constant([-1]), given(2), constant(np.int64(4))):
            yield single(f"{dtype} {axis.values}", "EXPAND_DIMS", [values, axis])
    yield single("to scalar", "SQUEEZE", [given([[2.5]])])
