"""Memory that a `CompiledModel` reads and writes in place."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from interp.errors import InputError
from interp.graph import Array, Shape

# Any buffer is read and written as these, whatever it holds, as the official class allows.
_ANY_BUFFER = ("float32", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool")


class TensorBuffer:
    def __init__(self, array: Array) -> None:
        self._array: Array | None = array

    @classmethod
    def create_from_host_memory(cls, data_array: Array) -> TensorBuffer:
        """A buffer that is the array's own memory, however that is aligned."""
        _require_array(data_array)
        dtype = data_array.dtype
        if dtype.kind not in "biuf" or dtype == np.float64 or not dtype.isnative:
            raise InputError(f"Unsupported dtype: {dtype}")
        if not data_array.flags.c_contiguous:
            raise InputError("data_array must be C-contiguous, since it is bound and not copied")
        return cls(data_array.reshape(-1))

    @property
    def array(self) -> Array:
        """The buffer itself, to read and write with no copy."""
        if self._array is None:
            raise InputError("TensorBuffer has been destroyed")
        return self._array

    def as_tensor(self, shape: Shape, dtype: DTypeLike) -> Array:
        """The buffer's first bytes, as an array of this shape and type."""
        array = self.array
        if array.shape == shape and array.dtype == dtype:
            return array
        size = prod(shape) * np.dtype(dtype).itemsize
        if size > array.nbytes:
            raise InputError(
                f"{np.dtype(dtype)}{list(shape)} is larger than the tensor buffer, "
                f"which holds {array.dtype}{list(array.shape)}"
            )
        return array.reshape(-1).view(np.uint8)[:size].view(dtype).reshape(shape)

    def write(self, data_array: Array) -> None:
        """Copy the array's bytes to the start of the buffer."""
        _require_array(data_array)
        self.as_tensor(data_array.shape, self._checked(data_array.dtype))[...] = data_array

    def read(self, num_elements: int, output_dtype: DTypeLike) -> Array:
        if num_elements < 0:
            raise InputError(f"num_elements is {num_elements}, but must not be negative")
        return self.as_tensor((int(num_elements),), self._checked(output_dtype)).copy()

    def get_tensor_details(self) -> dict[str, Any]:
        return {"dtype": self.array.dtype.name, "shape": list(self.array.shape)}

    def destroy(self) -> None:
        self._array = None

    def _checked(self, dtype: DTypeLike) -> np.dtype[Any]:
        try:
            given = np.dtype(dtype)
        except TypeError:
            raise InputError(f"Unsupported dtype: {dtype!r}") from None
        if given != self.array.dtype and (given.name not in _ANY_BUFFER or not given.isnative):
            raise InputError(f"Unsupported dtype: {given}; the buffer holds {self.array.dtype}")
        return given


def _require_array(value: object) -> None:
    if not isinstance(value, np.ndarray):
        raise InputError(f"data_array must be a NumPy array, not {type(value).__name__}")
