"""NumPy's matrix product, in pieces short enough for Ctrl-C and the time limit to get between."""

import numpy as np

from interp.graph import Array
from interp.kernels.windows import blocks

_MULTIPLY_ADDS_AT_ONCE = 2**31
_FEW_ROWS, _ROUNDING = 1024, np.float32(2**-18)


def matmul(left: Array, right: Array) -> Array:
    product: Array
    if right.ndim == 2 and left.size * right.shape[1] <= _MULTIPLY_ADDS_AT_ONCE:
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


def settle_ties(rows: Array, sums: Array) -> Array:
    """Give equal rows equal sums, in place. `rows` starts with the leading axes of `sums`.

    BLAS sums a row in an order that depends on its place, and an argmax over a flat image would
    then pick by that rounding. Many rows are searched only if two equal ones are adjacent.
    """
    if sums.ndim < 2 or not rows.size or sums.size < 2 * sums.shape[-1] or not sums.size:
        return sums
    table = sums.reshape(-1, sums.shape[-1])
    keys = table[:, 0] + table[:, -1]
    near = _ROUNDING * (abs(keys[0]) + np.abs(table[len(table) // 2]).max())
    probed = np.sort(keys) if len(keys) <= _FEW_ROWS else keys
    if not (np.abs(probed[1:] - probed[:-1]) <= near).any():
        return sums
    order = np.argsort(keys)
    pairs = np.flatnonzero(np.diff(keys[order]) <= near)
    suspects = order[np.union1d(pairs, pairs + 1)]
    firsts: dict[bytes, int] = {}
    for piece in np.array_split(suspects, len(suspects) // _FEW_ROWS + 1):
        values = rows[np.unravel_index(piece, sums.shape[:-1])]
        found = zip(map(np.ndarray.tobytes, values), piece.tolist(), strict=True)
        table[piece] = table[[firsts.setdefault(*row) for row in found]]
    return sums
