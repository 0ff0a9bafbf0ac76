"""NumPy's matrix product, in pieces short enough for Ctrl-C and the time limit to get between."""

import numpy as np

from interp.graph import Array
from interp.kernels.windows import blocks

_MULTIPLY_ADDS_AT_ONCE = 2**31
_VALUES_AT_ONCE = 2**15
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
    if (suspects := _suspects(table)) is None:
        return sums
    pieces = list(blocks(suspects.shape, max(_VALUES_AT_ONCE * len(table) // rows.size, 1)))

    def values(chosen: Array) -> Array:
        return rows[np.unravel_index(chosen, sums.shape[:-1])].reshape(len(chosen), -1)

    hashes = np.concatenate([_hashes(values(suspects[piece])) for piece in pieces])
    distinct, firsts = np.unique(hashes, return_index=True)
    for piece in pieces:
        chosen, original = suspects[piece], suspects[firsts[distinct.searchsorted(hashes[piece])]]
        same = (values(chosen) == values(original)).all(axis=1)
        table[chosen[same]] = table[original[same]]
    return sums


def _suspects(table: Array) -> Array | None:
    """The rows of sums that are within rounding of another."""
    keys = table[:, 0] + table[:, -1]
    near = _ROUNDING * (abs(keys[0]) + np.abs(table[len(table) // 2]).max())
    probed = np.sort(keys) if len(keys) <= _FEW_ROWS else keys
    if not (np.abs(probed[1:] - probed[:-1]) <= near).any():
        return None
    order = np.argsort(keys)
    is_close = np.diff(keys[order]) <= near
    return np.asarray(order[np.append(is_close, False) | np.append(False, is_close)])


def _hashes(rows: Array) -> Array:
    """Sums of integers, which do not depend on their order."""
    words = np.ascontiguousarray(rows).view(np.uint32)
    factors = np.cumprod(np.full(words.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    return np.asarray(words @ factors)
