import numpy as np

from interp.graph import DType
from tests.support.cases import constant, given, random_values, single
from tests.support.quantized import LITERT, QUANTIZED_TYPES, profiles_for, spanning

ALIGNMENTS = ({}, {"align_corners": True}, {"half_pixel_centers": True})
SIZES = (((2, 5, 7, 3), [13, 4]), ((1, 4, 6, 17), [8, 12]), ((1, 9, 1, 2), [1, 3]))


def cases(seed=0):
    rng = np.random.default_rng(seed)
    for shape, size in SIZES:
        for options in ALIGNMENTS:
            for dtype in (DType.FLOAT32, *QUANTIZED_TYPES):
                scaled = None if dtype is DType.FLOAT32 else spanning(rng, dtype, 4)
                operands = [given(random_values(rng, shape, dtype), scaled), constant(size)]
                case = single(f"{dtype} {size} {options}", "RESIZE_BILINEAR", operands, **options)
                yield case.but(profiles=profiles_for(dtype, DType.INT8)) if scaled else case
        for options in (*ALIGNMENTS, ALIGNMENTS[1] | ALIGNMENTS[2]):
            operands = [given(random_values(rng, shape)), constant(size)]
            yield single(f"{size} {options}", "RESIZE_NEAREST_NEIGHBOR", operands, **options)
    for dtype in (*QUANTIZED_TYPES, DType.FLOAT16, DType.INT32, DType.BOOL):
        operands = [given(random_values(rng, (1, 3, 14, 2), dtype)), given([7, 46])]
        yield single(f"{dtype}", "RESIZE_NEAREST_NEIGHBOR", operands).but(profiles=LITERT)
    image = given(random_values(rng, (1, 3, 4, 5), DType.INT8), spanning(rng, DType.INT8, 4))
    yield single("size as input", "RESIZE_BILINEAR", [image, given([7, 9])]).but(profiles=LITERT)
