"""The attributes of a TensorFlow operator.

A Select TF node keeps its name and a NodeDef protocol buffer in a FlexBuffer vector. A node that
the converter left as a custom operator keeps the same attributes in a FlexBuffer map.
"""

from collections.abc import Mapping
from typing import Any

from flatbuffers import flexbuffers

from interp.errors import BrokenModelError, UnsupportedModelError
from interp.formats.tensorflow.messages import TYPES, message_class, shape_in, tensor_in
from interp.formats.tflite.flexbuffer import DAMAGE, read_options

PREFIX = "Flex"


def read_attributes(raw: bytes) -> dict[str, Any]:
    """Numbers, flags, `bytes`, `DType`s and arrays, or tuples of them.

    A shape is a tuple with -1 for an unknown size, or None if its rank is unknown.
    """
    from google.protobuf.message import DecodeError  # Most models never need protobuf.

    if not raw:
        return {}
    try:
        root = flexbuffers.GetRoot(raw)
        if root.IsMap:
            return {name: _from_map(value) for name, value in read_options(raw).items()}
        node = message_class("NodeDef").FromString(bytes(root.AsVector[1].AsStringBytes))
        return {entry.key.decode(): _attribute(entry.value) for entry in node.attr}
    except UnsupportedModelError:
        raise
    except (DecodeError, *DAMAGE) as error:
        raise BrokenModelError(f"its {len(raw)} bytes of attributes are damaged") from error


def write_attributes(op: str, attributes: Mapping[str, Any]) -> bytes:
    """A Select TF node's options, from numbers, flags, `bytes`, and tuples of them."""
    node = message_class("NodeDef")(op=op.encode())
    fields = {bool: "b", int: "i", float: "f", bytes: "s"}
    for name, value in attributes.items():
        if isinstance(value, tuple):
            held: Any = {"list": {fields[type(value[0])]: value} if value else {}}
        else:
            held = {fields[type(value)]: value}
        node.attr.add(key=name.encode(), value=held)
    return wrap_node_def(op, node.SerializeToString())


def wrap_node_def(op: str, node_def: bytes) -> bytes:
    # The library writes only text as a string, but a blob differs from one only in its tag.
    builder = flexbuffers.Builder()
    builder.VectorFromElements([op, node_def])
    raw = bytearray(builder.Finish())
    tag = len(raw) - 2 - raw[-1]
    tag -= int.from_bytes(raw[tag:-2], "little") - 2 * (1 << (raw[-2] & 3)) - 1
    raw[tag] = flexbuffers.Type.STRING << 2 | raw[tag] & 3
    return bytes(raw)


def _from_map(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_from_map, value))
    return value.encode() if isinstance(value, str) else value


def _attribute(message: Any) -> Any:
    ((field, value),) = message.ListFields()
    if field.name != "list":
        return _value(field.name, value)
    return tuple(_value(kind.name, item) for kind, items in value.ListFields() for item in items)


def _value(kind: str, value: Any) -> Any:
    match kind:
        case "type":
            return TYPES.get(value)
        case "shape":
            return shape_in(value)
        case "tensor":
            return tensor_in(value)
        case "func":
            return value.name
    return value
