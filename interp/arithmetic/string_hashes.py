"""The 64-bit hashes with which text models number words, besides the fingerprint."""

_WORD = 2**64 - 1
_MURMUR = 0xC6A4A7935BD1E995


def _words(text: bytes) -> list[int]:
    """Each eight bytes as a number, and then what is left, even if that is nothing."""
    return [int.from_bytes(text[at : at + 8], "little") for at in range(0, len(text) + 1, 8)]


def murmur64(text: bytes, seed: int) -> int:
    """MurmurHash64A."""

    def mixed(value: int) -> int:
        product = value * _MURMUR & _WORD
        return product ^ product >> 47

    *whole, rest = _words(text)
    state = (seed ^ len(text) * _MURMUR) & _WORD
    for word in whole:
        state = (state ^ mixed(word) * _MURMUR) * _MURMUR & _WORD
    if len(text) % 8:
        state = (state ^ rest) * _MURMUR & _WORD
    return mixed(state ^ state >> 47)


def siphash24(text: bytes, key: tuple[int, ...]) -> int:
    """SipHash-2-4, with its key as two words."""
    starts = (
        int.from_bytes(b"somepseudorandomlygeneratedbytes"[i : i + 8], "big")
        for i in (0, 8, 16, 24)
    )
    v = [(start ^ half) & _WORD for start, half in zip(starts, key * 2, strict=True)]

    def rounds(count: int) -> None:
        for to, source, bits, swaps in [
            (0, 1, 13, 1),
            (2, 3, 16, 0),
            (0, 3, 21, 0),
            (2, 1, 17, 1),
        ] * count:
            total = v[to] + v[source] & _WORD
            v[source] = (v[source] << bits & _WORD | v[source] >> 64 - bits) ^ total
            v[to] = total << 32 & _WORD | total >> 32 if swaps else total

    *whole, rest = _words(text)
    for word in (*whole, rest | len(text) % 256 << 56):
        v[3] ^= word
        rounds(2)
        v[0] ^= word
    v[2] ^= 0xFF
    rounds(4)
    return v[0] ^ v[1] ^ v[2] ^ v[3]
