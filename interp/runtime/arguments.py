"""Checks the indices, shapes and values that callers pass."""

import operator
from typing import Any

import numpy as np

from interp.errors import ArgumentTypeError, InputError
from interp.graph import Array, DType, Shape, Tensor
from interp.graph.validation import MAX_RANK


def checked_index(index: Any, count: int, what: str) -> int:
    try:
        position = operator.index(index)
    except TypeError:
        raise ArgumentTypeError(f"a {what} index must be an integer, not {index!r}") from None
    if not 0 <= position < count:
        raise InputError(f"Invalid {what} index {position}: there are {count} {what}s")
    return position


def checked_shape(sizes: Any) -> Shape:
    try:
        shape = tuple(map(int, sizes))
    except (TypeError, ValueError, OverflowError):
        raise ArgumentTypeError(f"a shape must be a sequence of integers, not {sizes!r}") from None
    if len(shape) > MAX_RANK or not all(0 <= size < 2**31 for size in shape):
        raise InputError(
            f"cannot resize to {list(shape)}: a shape has at most {MAX_RANK} sizes, "
            "each from 0 to 2**31 - 1"
        )
    return shape


def fits(allowed: Shape, shape: Shape) -> bool:
    """`allowed` has -1 where any size will do."""
    pairs = zip(allowed, shape, strict=True)
    return len(allowed) == len(shape) and all(fixed in (-1, size) for fixed, size in pairs)


def require_dynamic(tensor: Tensor, present: Shape, shape: Shape) -> None:
    """A strict resize may change only the dimensions that the model leaves open."""
    if not fits(allowed := tensor.shape_signature or present, shape):
        raise InputError(
            f"cannot resize {tensor.name!r} to {list(shape)} with strict=True: "
            f"only the -1 dimensions of {list(allowed)} may change"
        )


def checked_value(tensor: Tensor, value: Any, adopt_type: bool = False) -> Array:
    """`value` as the tensor holds it. With `adopt_type`, Python values take the tensor's type."""
    dtype = tensor.dtype
    if (
        type(value) is np.ndarray
        and value.dtype == dtype.numpy
        and dtype.bits == 8 * value.itemsize
    ):
        return value
    try:
        array = np.asarray(value, object if dtype is DType.STRING else None)
    except ValueError as error:
        raise _refusal(tensor, f"the value is not an array: {error}") from None
    if dtype is DType.STRING:
        if not adopt_type and isinstance(value, list | tuple):
            raise _refusal(tensor, "strings must come in a NumPy array, not a list")
        return _encoded(tensor, array)
    if dtype.bits == 0:
        raise _refusal(tensor, f"a {dtype} handle cannot be given from Python")
    adoptable = adopt_type and not hasattr(value, "dtype") and _same_kind(array, dtype)
    # Names ignore byte order, which the cast then puts right.
    if not adoptable and array.dtype.name not in (dtype.numpy.name, str(dtype)):
        raise _refusal(
            tensor,
            f"Got value of type {array.dtype.name.upper()} but expected type {dtype.name}; "
            + _how_to_convert(tensor),
        )
    if array.dtype.name.startswith("float8"):
        return array.view(dtype.numpy)
    if dtype.numpy.kind in "iu" and (adoptable or dtype.bits < 8) and array.size:
        lowest, highest = dtype.range
        if int(array.min()) < lowest or int(array.max()) > highest:
            raise _refusal(tensor, f"{dtype} holds only {lowest} to {highest}")
    return dtype.cast(array)


def _how_to_convert(tensor: Tensor) -> str:
    name, quantization = tensor.dtype.numpy.name, tensor.quantization
    if tensor.dtype.numpy.kind not in "iu" or quantization is None:
        return f"convert it with .astype(numpy.{name})"
    if not quantization.per_tensor:
        return "quantise real values with the scales and zero points in get_input_details()"
    scale, zero_point, (low, high) = tensor.scale, tensor.zero_point, tensor.dtype.range
    return (
        f"it is quantised with scale {scale:.9g} and zero point {zero_point}, so give "
        f"numpy.{name}(numpy.clip(numpy.round(x / {scale:.9g}) + {zero_point}, {low}, {high})) "
        "for real values x, or use interp.pipeline.run_files, which quantises them"
    )


def require_shape(tensor: Tensor, value: Array, shape: Shape) -> None:
    if value.shape != shape:
        raise _refusal(
            tensor, f"Dimension mismatch. Got {list(value.shape)} but expected {list(shape)}"
        )


def _same_kind(array: Array, dtype: DType) -> bool:
    sources = {"b": "b", "i": "biu", "u": "biu", "f": "biuf", "c": "biufc"}[dtype.numpy.kind]
    return array.dtype.kind in sources or not array.size


def _encoded(tensor: Tensor, texts: Array) -> Array:
    encoded = np.empty(texts.size, object)
    for position, text in enumerate(texts.flat):
        if not isinstance(text, str | bytes):
            kind = type(text).__name__.upper()
            raise _refusal(tensor, f"Got value of type {kind} but expected type STRING")
        encoded[position] = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    return encoded.reshape(texts.shape)


def _refusal(tensor: Tensor, reason: str) -> InputError:
    return InputError(f"Cannot set tensor: {reason} (tensor {tensor.name!r})")
