"""Philox and Threefry, the counter-based generators of Salmon et al. (SC 2011).

Each maps a 64-bit key and an array of 64-bit counters to a row of uint32 words for each counter.
"""

import numpy as np

from interp.graph import Array

_WORD = 2**32 - 1


def counters(first: int, count: int) -> Array:
    return np.arange(count, dtype=np.uint64) + np.uint64(first % 2**64)


def philox(key: int, counter: Array, counter_high: int) -> Array:
    """Philox4x32-10. `counter_high` is the upper half of its 128-bit counter."""
    keys: Array = np.array([[key & _WORD], [key >> 32 & _WORD]], np.uint64)
    bumps = np.array([[0x9E3779B9], [0xBB67AE85]], np.uint64)
    multipliers = np.array([[0xD2511F53], [0xCD9E8D57]], np.uint64)
    halves = np.stack([counter, np.full_like(counter, counter_high % 2**64)])
    even, odd = halves & _WORD, halves >> 32
    for _ in range(10):
        products = (even * multipliers)[::-1]
        even, odd = (products >> 32) ^ odd ^ keys, products & _WORD
        keys = (keys + bumps) & _WORD
    return np.stack([even[0], odd[0], even[1], odd[1]], axis=1).astype(np.uint32)


def threefry(key: int, counter: Array) -> Array:
    """Threefry2x32-20."""
    low, high = key & _WORD, key >> 32 & _WORD
    schedule = np.array([low, high, low ^ high ^ 0x1BD11BDA], np.uint32)
    left = counter.astype(np.uint32) + schedule[0]
    right = (counter >> 32).astype(np.uint32) + schedule[1]
    for injection in range(1, 6):
        for turn in (13, 15, 26, 6) if injection % 2 else (17, 29, 16, 24):
            left += right
            right = (right << turn | right >> (32 - turn)) ^ left
        left += schedule[injection % 3]
        right += schedule[(injection + 1) % 3]
        right += injection
    return np.stack([left, right], axis=1)
