"""The attributes of a Select TF operator: a NodeDef protocol buffer inside a FlexBuffer."""

import struct
from collections.abc import Iterator
from typing import Any

from flatbuffers import flexbuffers

from interp.errors import BrokenModelError

_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_NODE_ATTRIBUTES = 5
_INTEGER, _FLAG, _TYPE, _SHAPE = 3, 5, 6, 7  # Fields of AttrValue.
_DIMENSION, _UNKNOWN_RANK = 2, 3  # Fields of TensorShapeProto.


def read_attributes(raw: bytes) -> dict[str, Any]:
    """Integers, flags and type codes as ints; shapes as tuples, or None if of unknown rank."""
    if not raw:
        return {}
    attributes: dict[str, Any] = {}
    try:
        for number, field in _fields(flexbuffers.GetRoot(raw).AsVector[1].AsStringBytes):
            if number == _NODE_ATTRIBUTES:
                entry = dict(_fields(field))
                for kind, value in _fields(entry[2]):
                    if kind in (_INTEGER, _FLAG, _TYPE, _SHAPE):
                        name = bytes.decode(entry[1])
                        attributes[name] = _shape(value) if kind == _SHAPE else int(value)
    except (struct.error, LookupError, TypeError, ValueError, OverflowError) as error:
        raise BrokenModelError(f"its {len(raw)} bytes of attributes are damaged") from error
    return attributes


def _shape(message: bytes) -> tuple[int, ...] | None:
    fields = list(_fields(message))
    if (_UNKNOWN_RANK, 1) in fields:
        return None
    return tuple(int(dict(_fields(axis)).get(1, 0)) for kind, axis in fields if kind == _DIMENSION)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    position = 0
    while position < len(message):
        tag, position = _varint(message, position)
        number, wire_type = divmod(tag, 8)
        if wire_type in (_VARINT, _DELIMITED):
            value, position = _varint(message, position)
        else:
            value = _FIXED_SIZES[wire_type]
        if wire_type == _VARINT:
            yield number, value - (value >> 63 << 64)
            continue
        if position + value > len(message):
            raise ValueError("a field runs past the end")
        yield number, bytes(message[position : position + value])
        position += value


def _varint(message: bytes, start: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (message[start + count] & 0x7F) << 7 * count
        if message[start + count] < 0x80:
            return value % 2**64, start + count + 1
    raise ValueError("a number is too long")
