"""NumPy's matrix product, in pieces short enough for Ctrl-C and the time limit to get between."""

import numpy as np

from interp.graph import Array
from interp.kernels.windows import blocks

_MULTIPLY_ADDS_AT_ONCE = 2**31
_VALUES_AT_ONCE = 2**15
_FEW_ROWS, _FEW_TWINS, _ROUNDING = 1024, 64, np.float32(2**-18)
_LEEWAY = 16  # A second test may be lax, so that it loses no true pair.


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
    near = _ROUNDING * (abs(keys[0]) + abs(table[len(table) // 2]).max())
    if len(keys) > _FEW_ROWS:
        (twins,) = (abs(keys[1:] - keys[:-1]) <= near).nonzero()
        gaps = abs(table[twins[:_FEW_TWINS]] - table[twins[:_FEW_TWINS] + 1]).max(axis=1)
        if len(twins) <= _FEW_TWINS and (gaps > _LEEWAY * near).all():
            return None
    if (close := _close(keys, near)) is None:
        return None
    # Among hundreds of rows a few keys are close by chance, but hardly in two ways at once.
    others = table[close, table.shape[1] // 2] + table[close, table.shape[1] // 3]
    closer = _close(others, _LEEWAY * near)
    return None if closer is None else close[closer]


def _close(keys: Array, near: float) -> Array | None:
    ordered = np.sort(keys)  # Quicker than `argsort`, which is needed only if some are close.
    (firsts,) = (ordered[1:] - ordered[:-1] <= near).nonzero()
    if not len(firsts):
        return None
    is_close = np.zeros(len(keys), bool)
    is_close[firsts] = is_close[firsts + 1] = True
    return np.asarray(keys.argsort()[is_close])


def _hashes(rows: Array) -> Array:
    """Sums of integers, which do not depend on their order."""
    words = np.ascontiguousarray(rows).view(np.uint32)
    factors = np.cumprod(np.full(words.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    return np.asarray(words @ factors)
