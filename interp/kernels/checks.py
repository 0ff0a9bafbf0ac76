"""Type groups and checks that operators of every family share."""

from collections.abc import Collection

from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.graph import Array, DType, Tensor

FLOATS = frozenset({DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16, DType.FLOAT64})
COMPLEX = frozenset({DType.COMPLEX64, DType.COMPLEX128})
QUANTIZED = frozenset({DType.INT8, DType.UINT8, DType.INT16})
INDICES = frozenset({DType.INT16, DType.INT32, DType.INT64})
INTEGERS = QUANTIZED | INDICES | {DType.UINT16, DType.UINT32, DType.UINT64}
NUMBERS = FLOATS | INTEGERS
DATA = frozenset(DType) - {DType.RESOURCE, DType.VARIANT}


def require_type(name: str, tensor: Tensor, allowed: Collection[DType]) -> None:
    if tensor.dtype not in allowed:
        accepted = ", ".join(sorted(map(str, allowed)))
        raise UnsupportedModelError(f"{name} is {tensor.dtype}, but must be one of {accepted}")


def require_same_type(first: Tensor, *others: Tensor | None) -> None:
    for other in others:
        if other is not None and other.dtype is not first.dtype:
            raise BrokenModelError(f"{first} and {other} must have the same type")


def require_positive(**options: int) -> None:
    for name, value in options.items():
        if value < 1:
            raise BrokenModelError(f"{name} is {value}, but must be at least 1")


def require_rank(name: str, array: Array | Tensor, *ranks: int) -> None:
    if len(array.shape) not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise InputError(f"{name} has shape {list(array.shape)}, but needs {wanted} dimensions")


def require_shape(name: str, array: Array | Tensor, *shape: int) -> None:
    if array.shape != shape:
        raise InputError(f"{name} has shape {list(array.shape)}, but needs {list(shape)}")


def single_value(name: str, array: Array) -> Array:
    """An operand that must hold exactly one element, as a scalar array."""
    if array.size != 1:
        raise InputError(f"{name} has shape {list(array.shape)}, but must hold one value")
    return array.reshape(())


def normalize_axis(axis: int, rank: int, name: str = "axis") -> int:
    if not -rank <= axis < rank:
        raise InputError(f"{name} {axis} is out of range for {rank} dimensions")
    return int(axis) % rank


def one_axis(axis: Array, rank: int) -> int:
    """From an operand that names it."""
    return normalize_axis(int(single_value("axis", axis)), rank)
