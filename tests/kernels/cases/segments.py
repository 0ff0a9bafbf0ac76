import numpy as np

from interp.graph import DType
from tests.support.cases import constant, given, random_values, result, single


def cases():
    rng = np.random.default_rng(0)
    for dtype in (DType.FLOAT32, DType.INT32):
        data = given(random_values(rng, (5, 2, 3), dtype))
        yield single(f"{dtype}", "SEGMENT_SUM", [data, given([0, 0, 1, 2, 2])])
        for kind in ("SUM", "PROD", "MAX", "MIN"):
            op = f"UNSORTED_SEGMENT_{kind}"
            yield single(f"{dtype}", op, [data, given([3, -1, 0, 3, 3]), constant(5)])
            grid = constant(rng.integers(-1, 3, (5, 2)), dtype=DType.INT32)
            yield single(f"{dtype} ids in a grid", op, [data, grid, given([3])])

    for dtype in (DType.FLOAT32, DType.INT32, DType.INT64, DType.INT8, DType.UINT8):
        for index_type in (DType.INT32, DType.INT64):
            operands = [
                given([[0, 1, 2], [1, 0, 0]], dtype=index_type),
                constant([2, 2, 3], dtype=index_type),
                given([5, 6], dtype=dtype),
                given(9, dtype=dtype),
            ]
            yield single(f"{dtype} {index_type}", "SPARSE_TO_DENSE", operands, result(dtype))
    for name, indices in {"scalar index": 2, "list of indices": [0, 3]}.items():
        operands = [given(indices), given([5]), given(1.5), given(-1.0)]
        yield single(name, "SPARSE_TO_DENSE", operands, result())

    operands = [
        given([1, 3, 0, 3]),
        given([[0, 0, 0], [0, 0, 1], [1, 1, 0], [2, 0, 1]]),
        given([3, 2, 2]),
        given([1.0, 2.0, 4.0, -0.5]),
        constant(random_values(rng, (4, 3, 2))),
    ]
    for combiner in ("SUM", "MEAN", "SQRTN"):
        yield single(combiner, "EMBEDDING_LOOKUP_SPARSE", operands, result(), combiner=combiner)
