"""Turns a `.npy` file, or raw little-endian bytes, into a tensor's stored values."""

from __future__ import annotations

import io
from math import prod
from tokenize import TokenError

import numpy as np

from interp.errors import InputError, reworded
from interp.graph import Array, DType, Shape, Tensor, storage


def read_array(content: bytes, tensor: Tensor) -> Array:
    """In the tensor's type, if that changes nothing but the width of its numbers."""
    faults = ValueError, MemoryError, OverflowError, SyntaxError, TokenError
    with reworded(faults, InputError, "it is not a plain .npy file ({error})"):
        value = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    given, wanted = value.dtype.kind, tensor.dtype.numpy.kind
    if wanted == "O" and given in "OSU":
        words = [word.encode() if isinstance(word, str) else word for word in value.flat]
        return np.array(words, object).reshape(value.shape)
    if given == wanted or (given in "iub" and wanted in "iub"):
        stored = tensor.dtype.cast(value)
        if wanted in "fc" or np.array_equal(stored, value):
            return stored
        raise InputError(
            f"it has values from {value.min()} to {value.max()}, which {tensor} cannot hold"
        )
    advice = "; give the stored integers, not real values" if given == "f" else ""
    raise InputError(f"it is {value.dtype}, but the tensor is {tensor}{advice}")


def read_elements(content: bytes, tensor: Tensor, shape: Shape | None) -> Array:
    """Flat, unless the bytes are just those of `shape`."""
    data, dtype = np.frombuffer(content, np.uint8), tensor.dtype
    if dtype is DType.STRING:
        return storage.decode(data, dtype, tensor.shape if shape is None else shape)
    if shape is not None and data.size == storage.stored_size(dtype, prod(shape)):
        return storage.decode(data, dtype, shape)
    if not dtype.bits or 8 * data.size % dtype.bits:
        raise InputError(
            f"it has {data.size} bytes, which is no whole number of {dtype} values; "
            "raw files hold just the little-endian elements"
        )
    return storage.decode(data, dtype, (8 * data.size // dtype.bits,))
