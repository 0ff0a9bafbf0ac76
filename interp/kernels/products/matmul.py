"""NumPy's matrix product, in pieces short enough for Ctrl-C and the time limit to get between."""

import numpy as np

from interp.graph import Array
from interp.kernels.windows import blocks

_MULTIPLY_ADDS_AT_ONCE = 2**31


def matmul(left: Array, right: Array) -> Array:
    product: Array
    is_paired = right.ndim == 2 or left.shape[:-2] == right.shape[:-2]
    if is_paired and left.size * right.shape[-1] <= _MULTIPLY_ADDS_AT_ONCE:
        # `dot` has less overhead, but takes a lone weight of 0 to cancel even a NaN.
        product = left.dot(right) if left.ndim < 3 and len(right) > 1 else left @ right
        return product
    if left.ndim == 1:
        return matmul(left[None], right).squeeze(0)
    batch = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    left, right = (np.broadcast_to(side, batch + side.shape[-2:]) for side in (left, right))
    product = np.empty((*left.shape[:-1], right.shape[-1]), np.result_type(left, right))
    row_work = max(right.shape[-2] * right.shape[-1], 1)
    for rows in blocks(left.shape[:-1], max(_MULTIPLY_ADDS_AT_ONCE // row_work, 1)):
        np.matmul(left[rows], right[rows[: len(batch)]], out=product[rows])
    return product
