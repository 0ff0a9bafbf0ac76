"""Hands a node's attributes to the function that declares them, and refuses any other.

A function's keyword-only parameters are the attributes that it implements. Each has the type of
its annotation or else of its default. A `Literal` lists the only values that are implemented.
One that is annotated with a dataclass stands for that class's fields, which operators can share.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from inspect import Parameter, signature
from typing import Any, Literal, TypeAlias, get_args, get_origin

import numpy as np

from interp.errors import BrokenModelError, UnsupportedModelError
from interp.formats.tflite.flex import read_attributes
from interp.formats.tflite.option_tables import tensor_type
from interp.graph import DType, Node

Declared: TypeAlias = Mapping[str, tuple[Any, Any]]  # Each attribute's type and default.
_NONE = Parameter.empty
Ints: TypeAlias = tuple[int, ...]
Padding: TypeAlias = Literal["SAME", "VALID"]
AnyPadding: TypeAlias = Literal["SAME", "VALID", "EXPLICIT"]
OnBadIndices: TypeAlias = Literal["", "DEFAULT", "ERROR"]

# These change no result: they repeat the tensors' types and counts, or advise TensorFlow's runtime.
_REDUNDANT = re.compile(
    r"_.*|[A-Z_]+|T(?!runcate)\w+|SrcT|DstT|Index|dt|out_idx|(\w+_)?d?types?|num|num_split"
    r"|num_row_partition_tensors|use_cudnn_on_gpu|grad_[abxy]|use_locking|validate_indices"
)


def declared_attributes(function: Callable[..., Any]) -> Declared:
    return {
        name: (type(each.default) if each.annotation is _NONE else each.annotation, each.default)
        for name, each in signature(function).parameters.items()
        if each.kind is each.KEYWORD_ONLY
    }


def _fields_of(group: Any) -> Declared:
    return {f.name: (f.type, _NONE if f.default is MISSING else f.default) for f in fields(group)}


def attributes_of(node: Node, declared: Declared) -> dict[str, Any]:
    found = read_attributes(node.custom_options)
    known = set[str]()
    for name, (kind, _) in declared.items():
        known.update(_fields_of(kind) if is_dataclass(kind) else [name])
    for name in found:
        if name not in known and not _REDUNDANT.fullmatch(name):
            raise UnsupportedModelError(f"its attribute {name!r:.60} is not implemented")
    return _values(found, declared)


def _values(found: Mapping[str, Any], declared: Declared) -> dict[str, Any]:
    values = {}
    for name, (kind, default) in declared.items():
        if isinstance(kind, type) and is_dataclass(kind):
            values[name] = kind(**_values(found, _fields_of(kind)))
        elif name in found:
            values[name] = _as(kind, name, found[name])
        elif default is _NONE:
            raise BrokenModelError(f"its attribute {name!r} is missing")
        else:
            values[name] = default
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
