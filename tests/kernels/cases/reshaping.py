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
