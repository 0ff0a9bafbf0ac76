"""LevelDB's table file, without compression: the container of TensorFlow's checkpoints.

    blocks of entries | an empty block | an index, with an entry for each block | a footer

A damaged table raises `ValueError` or `IndexError`.
"""

import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from io import BytesIO

import numpy as np

from interp.graph import Array

MAGIC = struct.pack("<Q", 0xDB4775248B80FB57)
_FOOTER_BYTES = 48
_LONGEST_KEY = 4096  # Keys share their beginnings, so a small block could list gigabytes of them.

Stretches = Callable[[int, int], bytes]
"""Gives at most so many bytes of a file, from an offset. A negative one counts from the end."""


def write_table(entries: Mapping[bytes, bytes]) -> bytes:
    file = BytesIO()

    def block(pairs: Iterable[tuple[bytes, bytes]]) -> bytes:
        """Append a block, and give its place. Its one restart point is at its start."""
        body = b"".join(_varints(0, len(key), len(value)) + key + value for key, value in pairs)
        body += struct.pack("<II", 0, 1)
        place = _varints(file.tell(), len(body))
        file.write(body + struct.pack("<BI", 0, checksum(body + b"\0")))
        return place

    index = [(key, block([(key, entries[key])])) for key in sorted(entries)]
    footer = block([]) + block(index)
    return file.getvalue() + footer.ljust(_FOOTER_BYTES - len(MAGIC), b"\0") + MAGIC


def look_up(read: Stretches, key: bytes) -> bytes | None:
    if not (footer := read(-_FOOTER_BYTES, _FOOTER_BYTES)).endswith(MAGIC):
        raise ValueError("it does not end as one does")
    for bound, place in _entries(read, *_numbers(BytesIO(footer), 4)[2:]):
        if key <= bound:
            entries = _entries(read, *_numbers(BytesIO(place), 2))
            return next((value for listed, value in entries if listed == key), None)
    return None


def _entries(read: Stretches, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    block = read(offset, size + 1)
    if len(block) <= size or struct.pack("<I", checksum(block)) != read(offset + size + 1, 4):
        raise ValueError("a checksum is wrong")
    if block[-1]:
        raise ValueError("it is compressed")
    restarts = int.from_bytes(block[-5:-1], "little")
    stream, key = BytesIO(block), b""
    while stream.tell() < size - 4 * (restarts + 1):
        shared, own, length = _numbers(stream, 3)
        if shared + own > _LONGEST_KEY or length > size:
            raise ValueError("an entry is too long")
        key = key[:shared] + stream.read(own)
        yield key, stream.read(length)


def _varints(*numbers: int) -> bytes:
    written = bytearray()
    for number in numbers:
        while number > 127:
            written.append(number & 127 | 128)
            number >>= 7
        written.append(number)
    return bytes(written)


def _numbers(stream: BytesIO, count: int) -> list[int]:
    numbers = [0] * count
    for position in range(count):
        for shift in range(0, 64, 7):
            byte = stream.read(1)[0]
            numbers[position] |= (byte & 127) << shift
            if byte < 128:
                break
    return numbers


def checksum(data: bytes) -> int:
    """CRC-32C, rotated and offset as LevelDB stores it."""
    value = crc32c(data)
    return ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF


def crc32c(data: bytes) -> int:
    """A CRC is linear, so the remainders of neighbouring stretches are joined, pair by pair."""
    # `advance[k, b]` is what byte `b` at place `k` of a remainder becomes after one stretch.
    advance: Array = np.arange(256, dtype="<u4") << np.arange(0, 32, 8, dtype="<u4")[:, None]
    for _ in range(8):
        advance = advance >> 1 ^ (advance & 1) * np.uint32(0x82F63B78)
    # The first four bytes leave the remainder of all ones with which the CRC starts.
    remainders = advance[0, np.frombuffer(b"\x54\x64\x1f\x64" + data, np.uint8)]
    while remainders.size > 1:
        odd = remainders.size % 2
        joined = _advanced(advance, remainders[odd::2]) ^ remainders[odd + 1 :: 2]
        remainders = np.concatenate([remainders[:odd], joined])
        advance = _advanced(advance, advance)
    return int(remainders[0]) ^ 0xFFFFFFFF


def _advanced(advance: Array, values: Array) -> Array:
    low = advance[0, values & 255] ^ advance[1, values >> 8 & 255]
    return np.asarray(low ^ advance[2, values >> 16 & 255] ^ advance[3, values >> 24])
