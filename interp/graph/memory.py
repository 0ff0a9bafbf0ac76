"""Arrays that compiled code can use in place."""

from functools import cache
from math import prod

import numpy as np
from numpy.typing import DTypeLike

from interp.graph.dtypes import Array, Shape

ALIGNMENT = 64
SLACK = 256  # Compiled code may read, but never write, this many bytes past an array's end.
_SMALLEST_PAGE = 4096
_MOST_KEPT = 30 * 2**20  # glibc ignores a block of 32 MiB.


def allocate(shape: Shape, dtype: DTypeLike, zeroed: bool = True) -> Array:
    """An array that starts on a cache line and is followed by SLACK zeros.

    Other bytes could be denormal floats, which stall Intel's cores even in lanes that are dropped.
    """
    size = prod(shape) * np.dtype(dtype).itemsize
    block = (np.zeros if zeroed else np.empty)(size + ALIGNMENT + SLACK, np.uint8)
    block[size:] = 0
    return np.ndarray(shape, dtype, block, -address_of(block) % ALIGNMENT)


def keep_heap(size: int) -> None:
    """Spares most page faults for about so many bytes of arrays. They can take a third of a run."""
    _free_twice(min(1 << size.bit_length(), _MOST_KEPT))


@cache
def _free_twice(size: int) -> None:
    """glibc keeps blocks in its heap up to the largest that was ever freed.

    So the second comes from there, and NumPy asks for huge pages for that part of the heap.
    """
    for _ in range(2):
        np.empty(size, np.uint8)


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
