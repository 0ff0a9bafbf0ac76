"""What the tables of cases are written with. A case is the outputs of a small TensorFlow graph."""

from collections.abc import Iterator
from inspect import signature
from typing import Any, TypeAlias

import numpy as np
import tensorflow as tf

Cases: TypeAlias = Iterator[Any]

FED: dict[Any, Any] = {}
RNG = np.random.default_rng(0)


def given(values: Any, dtype: Any = None) -> Any:
    """An input of the model. Any other operand is a constant."""
    array = np.asarray(values, dtype)
    if array.dtype.kind in "US":
        array = np.array(values, object)
    elif dtype is None and not isinstance(values, np.ndarray):
        array = array.astype({"f": "f4", "i": "i4"}.get(array.dtype.kind, array.dtype))
    placeholder = tf.compat.v1.placeholder(tf.as_dtype(array.dtype), array.shape)
    FED[placeholder] = array
    return placeholder


def normal(*shape: int, dtype: str = "f4") -> Any:
    """Values in steps of 1/64, which keep the recorded file small."""
    parts = np.round(RNG.standard_normal((2, *shape)) * 64) / 64
    return np.asarray(parts[0] + 1j * parts[1] if dtype[0] == "c" else parts[0], dtype)


def floats(*shape: int, dtype: str = "f4") -> Any:
    return given(normal(*shape, dtype=dtype))


def positive(*shape: int, dtype: str = "f4") -> Any:
    return given(np.asarray(np.abs(normal(*shape)) + 0.125, dtype))


def integers(*shape: int, low: int = -9, high: int = 9, dtype: str = "i4") -> Any:
    return given(np.asarray(RNG.integers(low, high, shape), dtype))


def flags(*shape: int) -> Any:
    return given(np.asarray(RNG.random(shape) < 0.5))


def op(name: str, /, *operands: Any, **attributes: Any) -> Any:
    function = getattr(tf.raw_ops, name)
    return function(
        **dict(zip(signature(function).parameters, operands, strict=False)), **attributes
    )
