"""Gives equal rows of a matrix product equal sums.

BLAS sums a row in an order that depends on its place, whatever the matrices' shapes, and an argmax
over a flat image would then pick by that rounding. Rows are compared by hashes: sums of integers,
which do not depend on their order.
"""

from functools import lru_cache
from math import prod

import numpy as np

from interp.graph import Array, Shape
from interp.kernels.windows import blocks

_VALUES_AT_ONCE = 2**15
_SAMPLED, _LEAST_SAMPLE = 2**11, 16  # Values to hash at first: in all, and of each row.


def settle_ties(rows: Array, sums: Array) -> Array:
    """`rows` are float32, and start with the leading axes of `sums`, which may be overwritten."""
    if not rows.size or sums.size <= sums.shape[-1]:
        return sums
    suspects = _repeated(_keys(rows, sums.ndim - 1))
    return _copy_among_equals(rows, sums, suspects) if len(suspects) else sums


def _repeated(keys: Array) -> Array:
    """The positions of the keys that occur more than once."""
    ordered = np.sort(keys)  # Quicker than `argsort`, which is needed only if some are equal.
    (firsts,) = (ordered[1:] == ordered[:-1]).nonzero()
    if not len(firsts):
        return np.asarray(firsts)
    is_repeated = np.zeros(len(keys), bool)
    is_repeated[firsts] = is_repeated[firsts + 1] = True
    return np.asarray(keys.argsort()[is_repeated])


def _keys(rows: Array, leading: int) -> Array:
    """A quick hash of enough of each row to tell most apart."""
    sample, formula, factors = _sampling(rows.shape, leading)
    return np.asarray(np.einsum(formula, rows[sample].view(np.uint32), factors)).ravel()


@lru_cache(maxsize=1024)
def _sampling(shape: Shape, leading: int) -> tuple[tuple[slice, ...], str, Array]:
    """The values in the middle of a row, since a window's edges may be padding."""
    wanted = max(_LEAST_SAMPLE, _SAMPLED // prod(shape[:leading]))
    counts: Shape = ()
    for size in reversed(shape[leading:]):
        counts = (min(size, max(wanted // prod(counts), 1)), *counts)
    taken = zip(shape, shape[:leading] + counts, strict=True)
    sample = tuple(slice((size - count + 1) // 2, (size + count + 1) // 2) for size, count in taken)
    axes = "ijkl"[: len(counts)]
    return sample, f"...{axes},{axes}", _factors(counts, np.uint32)


def _copy_among_equals(rows: Array, sums: Array, suspects: Array) -> Array:
    table = sums.reshape(-1, sums.shape[-1])
    depth = rows.size // len(table)
    pieces = list(blocks(suspects.shape, max(_VALUES_AT_ONCE // depth, 1)))

    def words(chosen: Array) -> Array:
        return rows[np.unravel_index(chosen, sums.shape[:-1])].reshape(-1, depth).view(np.uint32)

    factors = _factors((depth,), np.uint64)
    hashes = np.concatenate([words(suspects[piece]) @ factors for piece in pieces])
    distinct, firsts = np.unique(hashes, return_index=True)
    for piece in pieces:
        chosen, original = suspects[piece], suspects[firsts[distinct.searchsorted(hashes[piece])]]
        same = (words(chosen) == words(original)).all(axis=1)
        table[chosen[same]] = table[original[same]]
    return table.reshape(sums.shape)


@lru_cache(maxsize=64)
def _factors(shape: Shape, dtype: type) -> Array:
    powers = np.cumprod(np.full(prod(shape), 0x9E3779B97F4A7C15, np.uint64))
    return powers.astype(dtype).reshape(shape)
