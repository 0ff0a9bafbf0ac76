"""Arrays that compiled code can use in place."""

from math import prod

import numpy as np
from numpy.typing import DTypeLike

from interp.graph import Array, Shape

ALIGNMENT = 64
SLACK = 256  # Compiled code may read, but never write, this many bytes past an array's end.


def allocate(shape: Shape, dtype: DTypeLike) -> Array:
    """Zeros that start on a cache line and are followed by SLACK readable bytes."""
    size = prod(shape) * np.dtype(dtype).itemsize
    block = np.zeros(size + ALIGNMENT + SLACK, np.uint8)
    return np.ndarray(shape, dtype, block.data, -address_of(block) % ALIGNMENT)


def aligned_copy(values: Array) -> Array:
    copy = allocate(values.shape, values.dtype)
    copy[...] = values
    return copy


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])
