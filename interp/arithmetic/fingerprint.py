"""FarmHash's Fingerprint64, for many messages of one length at once."""

import numpy as np

from interp.graph import Array

_K0, _K1, _K2 = map(np.uint64, (0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F))


def fingerprint64(messages: Array) -> Array:
    """The uint64 fingerprint of each row of bytes."""
    length = messages.shape[1]
    multiplier = np.full(1, _K2) + 2 * length

    def word(start: int, kind: str = "<u8") -> Array:
        field = messages[:, start % length :][:, : np.dtype(kind).itemsize]
        return np.ascontiguousarray(field).view(kind)[:, 0].astype(np.uint64)

    if length == 0:
        return np.full(len(messages), _K2)
    if length < 4:
        first, middle, last = (word(start, "u1") for start in (0, length // 2, -1))
        return _mix((first + (middle << 8)) * _K2 ^ ((last << 2) + length) * _K0) * _K2
    if length < 8:
        return _fold((word(0, "<u4") << 3) + length, word(-4, "<u4"), multiplier)
    if length <= 16:
        head, tail = word(0) + _K2, word(-8)
        low, high = _rotate(tail, 37) * multiplier + head, (_rotate(head, 25) + tail) * multiplier
        return _fold(low, high, multiplier)
    if length > 64:
        return _long(messages)
    head = word(0) * (_K1 if length <= 32 else _K2)
    low, high = _stir(head, word(8), word(-8) * multiplier, word(-16) * _K2, _K2)
    if length > 32:
        tail = (low + word(-32)) * multiplier
        inner = (_fold(low, high, multiplier) + word(-24)) * multiplier
        low, high = _stir(word(16) * multiplier, word(24), tail, inner, head)
    return _fold(low, high, multiplier)


def _rotate(values: Array, bits: int) -> Array:
    return values >> bits | values << (64 - bits)


def _mix(values: Array) -> Array:
    return np.asarray(values ^ values >> 47)


def _fold(low: Array, high: Array, multiplier: Array) -> Array:
    return np.asarray(_mix((high ^ _mix((low ^ high) * multiplier)) * multiplier) * multiplier)


def _stir(a: Array, b: Array, c: Array, d: Array, salt: Array | np.uint64) -> tuple[Array, Array]:
    return _rotate(a + b, 43) + _rotate(c, 30) + d, a + _rotate(b + salt, 18) + c


def _absorb(words: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """Four words into a pair of accumulators."""
    start = a + words[0]
    total = start + words[1] + words[2]
    return total + words[3], _rotate(b + start + words[3], 21) + _rotate(total, 44) + start


def _long(messages: Array) -> Array:
    """Chunks of 64 bytes. The last overlaps the one before, and is mixed with other factors."""
    count, length = messages.shape
    seed, zero = np.full(count, 81, np.uint64), np.zeros(count, np.uint64)
    y = seed * _K1 + 113
    z = _mix(y * _K2 + 113) * _K2
    x = seed * _K2 + np.ascontiguousarray(messages[:, :8]).view("<u8")[:, 0]
    v = w = (zero, zero)
    for start in range(0, length, 64):
        last = start + 64 >= length
        chunk = np.ascontiguousarray(messages[:, -64:] if last else messages[:, start : start + 64])
        words, multiplier, factor = chunk.view("<u8").T, zero + _K1, 1
        if last:
            multiplier, factor = multiplier + ((z & 0xFF) << 1), 9
            lengthened = w[0] + (length - 1) % 64
            v, w = (v[0] + lengthened, v[1]), (v[0] + 2 * lengthened, w[1])
        x = (_rotate(x + y + v[0] + words[1], 37) * multiplier) ^ (w[1] * factor)
        y = _rotate(y + v[1] + words[6], 42) * multiplier + v[0] * factor + words[5]
        z = _rotate(z + w[0], 33) * multiplier
        v, w = (
            _absorb(words[:4], v[1] * multiplier, x + w[0]),
            _absorb(words[4:], z + w[1], y + words[2]),
        )
        x, z = z, x
    low = _fold(v[0], w[0], multiplier) + _mix(y) * _K0 + z
    return _fold(low, _fold(v[1], w[1], multiplier) + x, multiplier)
