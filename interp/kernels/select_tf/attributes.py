"""Hands a node's attributes to the function that declares them, and refuses any other.

A function's keyword-only parameters are the attributes that it implements. Each has the type of
its annotation or else of its default. A `Literal` lists the only values that are implemented.
"""

import re
from collections.abc import Callable, Mapping
from inspect import Parameter, signature
from typing import Any, Literal, TypeAlias, get_args, get_origin

import numpy as np

from interp.errors import BrokenModelError, UnsupportedModelError
from interp.formats.tflite.flex import read_attributes
from interp.formats.tflite.option_tables import tensor_type
from interp.graph import DType, Node

Ints: TypeAlias = tuple[int, ...]
Padding: TypeAlias = Literal["SAME", "VALID"]
AnyPadding: TypeAlias = Literal["SAME", "VALID", "EXPLICIT"]
OnBadIndices: TypeAlias = Literal["", "DEFAULT", "ERROR"]

# These change no result: they repeat the tensors' types and counts, or advise TensorFlow's runtime.
_REDUNDANT = re.compile(
    r"_.*|[A-Z_]+|T(?!runcate)\w+|SrcT|DstT|Index|dt|out_idx|(\w+_)?d?types?|num|num_split"
    r"|num_row_partition_tensors|use_cudnn_on_gpu|grad_[abxy]|use_locking|validate_indices"
)


def declared_attributes(function: Callable[..., Any]) -> dict[str, Parameter]:
    parameters = signature(function).parameters
    return {name: each for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}


def attributes_of(node: Node, declared: Mapping[str, Parameter]) -> dict[str, Any]:
    found = read_attributes(node.custom_options)
    for name in found:
        if name not in declared and not _REDUNDANT.fullmatch(name):
            raise UnsupportedModelError(f"its attribute {name!r:.60} is not implemented")
    values = {}
    for name, parameter in declared.items():
        is_bare = parameter.annotation is parameter.empty
        kind = type(parameter.default) if is_bare else parameter.annotation
        if name in found:
            values[name] = _as(kind, name, found[name])
        elif parameter.default is parameter.empty:
            raise BrokenModelError(f"its attribute {name!r} is missing")
        else:
            values[name] = parameter.default
    return values


def _as(kind: Any, name: str, value: Any) -> Any:
    choices, container = get_args(kind), get_origin(kind)
    if container is Literal:
        if (chosen := _as(type(choices[0]), name, value)) not in choices:
            raise UnsupportedModelError(
                f"its attribute {name!r} is {chosen!r:.60}, "
                f"but only {' or '.join(map(repr, choices))} is implemented"
            )
        return chosen
    if type(None) in choices:
        return None if value is None else _as(choices[0], name, value)
    if tuple in (kind, container) and isinstance(value, tuple):
        return tuple(_as(choices[0] if choices else int, name, item) for item in value)
    if kind is str and isinstance(value, bytes):
        return value.decode(errors="replace")
    if kind is DType and isinstance(value, int):
        return tensor_type(value)
    if kind in (int, bool, float) and isinstance(value, int):
        return kind(value)
    if isinstance(value, np.ndarray if container is np.ndarray else container or kind):
        return value
    wanted = getattr(container or kind, "__name__", kind)
    raise BrokenModelError(f"its attribute {name!r} is {value!r:.60}, not of type {wanted}")


def spatial(name: str, values: Ints, data_format: str, neutral: int = 1) -> Ints:
    """An attribute's entries for the spatial axes. Those for batch and channels must do nothing."""
    if len(values) != len(data_format):
        raise BrokenModelError(f"{name} is {list(values)}, but needs {len(data_format)} values")
    by_axis = dict(zip(data_format, values, strict=True))
    if (by_axis.pop("N"), by_axis.pop("C")) != (neutral, neutral):
        raise UnsupportedModelError(f"{name} is {list(values)}, but must spare batch and channels")
    return tuple(by_axis.values())


def explicit_margins(paddings: Ints, data_format: str) -> list[tuple[int, int]]:
    before, after = (spatial("explicit_paddings", paddings[i::2], data_format, 0) for i in (0, 1))
    return list(zip(before, after, strict=True))
