"""The attributes of a TensorFlow operator.

A Select TF node keeps its name and a NodeDef protocol buffer in a FlexBuffer vector. A node that
the converter left as a custom operator keeps the same attributes in a FlexBuffer map.
"""

from collections.abc import Mapping
from functools import cache
from math import prod
from typing import Any

import numpy as np
from flatbuffers import flexbuffers

from interp.errors import BrokenModelError, UnsupportedModelError
from interp.formats.tflite.flexbuffer import DAMAGE, read_options
from interp.graph import Array, DType, Shape, storage
from interp.graph.validation import shape_fault

PREFIX = "Flex"

# The fields of TensorFlow's messages that matter here, by number. A star marks a repeated one.
_VALUES = {2: "bytes s", 3: "int64 i", 4: "float f", 5: "bool b", 6: "int32 type"}
_VALUES |= {7: "Shape shape", 8: "Tensor tensor"}
_MESSAGES = {
    "NodeDef": {1: "bytes name", 2: "bytes op", 5: "*Entry attr"},
    "Entry": {1: "bytes key", 2: "AttrValue value"},
    "AttrValue": {1: "List list", **_VALUES, 9: "bytes placeholder", 10: "Function func"},
    "List": {number: f"*{field}" for number, field in (_VALUES | {9: "Function func"}).items()},
    "Function": {1: "bytes name"},
    "Shape": {2: "*Dimension dim", 3: "bool unknown_rank"},
    "Dimension": {1: "int64 size"},
    "Tensor": {1: "int32 dtype", 2: "Shape shape", 4: "bytes content", 5: "*float floats"}
    | {6: "*double doubles", 7: "*int32 ints", 8: "*bytes strings", 10: "*int64 longs"}
    | {11: "*bool flags"},
}
_TYPE_NAMES = """
    - FLOAT32 FLOAT64 INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL - - - BFLOAT16 - - UINT16
    COMPLEX128 FLOAT16 RESOURCE VARIANT UINT32 UINT64
"""
_TYPES = {code: DType[name] for code, name in enumerate(_TYPE_NAMES.split()) if name != "-"}
_MOST_REPEATS = 2**20  # A tensor attribute may list one value for all its elements.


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
        node = _node_def().FromString(bytes(root.AsVector[1].AsStringBytes))
        return {entry.key.decode(): _attribute(entry.value) for entry in node.attr}
    except UnsupportedModelError:
        raise
    except (DecodeError, *DAMAGE) as error:
        raise BrokenModelError(f"its {len(raw)} bytes of attributes are damaged") from error


def write_attributes(op: str, attributes: Mapping[str, Any]) -> bytes:
    """A Select TF node's options, from numbers, flags, `bytes`, and tuples of them."""
    node = _node_def()(op=op.encode())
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


@cache
def _node_def() -> Any:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="node_def.proto")
    kinds = descriptor_pb2.FieldDescriptorProto
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for number, declaration in fields.items():
            kind, name = declaration.lstrip("*").split()
            label = kinds.LABEL_REPEATED if declaration[0] == "*" else kinds.LABEL_OPTIONAL
            field = described.field.add(name=name, number=number, label=label)
            if kind in _MESSAGES:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("NodeDef"))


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
            return _TYPES.get(value)
        case "shape":
            return _shape(value)
        case "tensor":
            return _tensor(value)
        case "func":
            return value.name
    return value


def _shape(message: Any) -> Shape | None:
    return None if message.unknown_rank else tuple(axis.size for axis in message.dim)


def _tensor(message: Any) -> Array:
    dtype, shape = _TYPES[message.dtype], _shape(message.shape) or ()
    if fault := shape_fault(shape):
        raise ValueError(fault)
    if message.content:
        return storage.decode(np.frombuffer(message.content, np.uint8), dtype, shape)
    listed = [v for field, values in message.ListFields() if field.number > 4 for v in values]
    if not 0 <= prod(shape) - len(listed) <= _MOST_REPEATS * bool(listed):
        raise UnsupportedModelError(f"an attribute is a {dtype}{list(shape)} that cannot be read")
    return np.array(listed + listed[-1:] * (prod(shape) - len(listed)), dtype.numpy).reshape(shape)
