"""Arrays that compiled code can use in place."""

from math import prod

import numpy as np
from numpy.typing import DTypeLike

from interp.graph.dtypes import Array, Shape

ALIGNMENT = 64
SLACK = 256  # Compiled code may read, but never write, this many bytes past an array's end.
_SMALLEST_PAGE = 4096


def allocate(shape: Shape, dtype: DTypeLike, zeroed: bool = True) -> Array:
    """An array that starts on a cache line and is followed by SLACK readable bytes."""
    size = prod(shape) * np.dtype(dtype).itemsize
    block = (np.zeros if zeroed else np.empty)(size + ALIGNMENT + SLACK, np.uint8)
    return np.ndarray(shape, dtype, block, -address_of(block) % ALIGNMENT)


def aligned_copy(values: Array) -> Array:
    if values.dtype.hasobject:  # Only Python reads these.
        return values.copy()
    copy = allocate(values.shape, values.dtype, zeroed=False)
    copy[...] = values
    return copy


def has_slack(array: Array) -> bool:
    """Whether the array is dense, and reading past its end is as safe as after `allocate`."""
    if not (array.flags.c_contiguous and array.flags.aligned and array.size):
        return False
    end, owner = address_of(array) + array.nbytes, array.base
    if (end - 1) % _SMALLEST_PAGE + SLACK < _SMALLEST_PAGE:
        return True
    is_dense = isinstance(owner, np.ndarray) and owner.flags.c_contiguous
    return is_dense and owner is not None and end + SLACK <= address_of(owner) + owner.nbytes


def with_slack(array: Array) -> Array:
    return array if array.dtype.hasobject or has_slack(array) else aligned_copy(array)


def read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])
