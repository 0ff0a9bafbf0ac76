"""How a constant's elements are laid out as bytes."""

from math import prod

import numpy as np

from interp.errors import BrokenModelError
from interp.graph.dtypes import Array, DType, Shape


def stored_size(dtype: DType, count: int) -> int:
    return (count * dtype.bits + 7) // 8


def decode(data: Array, dtype: DType, shape: Shape) -> Array:
    """The elements in `data`: a view of it, for every type that NumPy has."""
    count = prod(shape)
    if dtype is DType.STRING:
        return _decode_strings(data, count).reshape(shape)
    if dtype.bits == 0:
        return np.full(shape, None, object)
    data = data[: stored_size(dtype, count)]
    if dtype.bits < 8:
        return _unpack(data, dtype)[:count].reshape(shape)
    if dtype is DType.BFLOAT16:
        return (data.view("<u2").astype(np.uint32) << 16).view(np.float32).reshape(shape)
    if dtype is DType.BOOL:
        return np.asarray(data != 0).reshape(shape)
    return data.view(dtype.numpy).reshape(shape)


def encode(values: Array, dtype: DType) -> Array:
    flat = np.ascontiguousarray(dtype.cast(values)).reshape(-1)
    if dtype is DType.STRING:
        return _encode_strings(flat)
    if dtype.bits == 0:  # Handles are never stored.
        return np.empty(0, np.uint8)
    if dtype.bits < 8:
        return _pack(flat, dtype)
    if dtype is DType.BFLOAT16:
        flat = (flat.view(np.uint32) >> 16).astype("<u2")
    return flat.view(np.uint8)


def _unpack(data: Array, dtype: DType) -> Array:
    """Small integers share a byte, the first in its lowest bits."""
    lifts = np.arange(8 - dtype.bits, -1, -dtype.bits, dtype=np.uint8)
    at_top: Array = (data[:, None] << lifts).view(dtype.numpy)
    return (at_top >> (8 - dtype.bits)).reshape(-1)


def _pack(values: Array, dtype: DType) -> Array:
    shifts = np.arange(0, 8, dtype.bits, dtype=np.uint8)
    fields = np.pad(values.view(np.uint8), (0, -values.size % shifts.size)) & (2**dtype.bits - 1)
    return np.asarray(np.bitwise_or.reduce(fields.reshape(-1, shifts.size) << shifts, axis=1))


def _decode_strings(data: Array, count: int) -> Array:
    """A count, then where each string starts and the last ends, then the characters."""
    if data.size < 4 * (count + 2):
        raise BrokenModelError(f"{data.size} bytes cannot hold {count} strings")
    header = data[: 4 * (count + 2)].view("<i4").astype(np.int64)
    bounds = header[1:]
    if header[0] != count or bounds[0] < 0 or bounds[-1] > data.size or (np.diff(bounds) < 0).any():
        raise BrokenModelError(f"the string table does not describe {count} strings")
    strings = np.empty(count, object)
    strings[:] = [data[bounds[i] : bounds[i + 1]].tobytes() for i in range(count)]
    return strings


def _encode_strings(strings: Array) -> Array:
    bounds = np.cumsum([4 * (strings.size + 2), *map(len, strings)])
    header = np.array([strings.size, *bounds], "<i4")
    return np.frombuffer(header.tobytes() + b"".join(strings), np.uint8)
