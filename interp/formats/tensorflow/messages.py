"""The protocol buffers of TensorFlow that operators and checkpoints are described in."""

from collections.abc import Mapping
from functools import cache
from math import prod
from typing import Any

import numpy as np

from interp.errors import UnsupportedModelError
from interp.graph import Array, DType, Shape, storage
from interp.graph.validation import shape_fault

# The fields that matter here, by number. A star marks a repeated one.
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
    | {11: "*bool flags", 13: "*int32 halves"},
    # A checkpoint in one file.
    "Saved": {1: "Contents contents", 2: "Part part"},
    "Contents": {1: "*Listing tensors", 2: "Version version"},
    "Listing": {1: "bytes name", 2: "Shape shape", 3: "int32 dtype", 4: "*Slice slices"},
    "Part": {1: "bytes name", 2: "Slice slice", 3: "Tensor tensor"},
    "Slice": {1: "*Extent extents"},
    "Extent": {1: "int64 start", 2: "int64 length"},
    "Version": {1: "int32 producer"},
    # A checkpoint in an index and files of data.
    "BundleHeader": {1: "int32 shards", 2: "bool big_endian", 3: "Version version"},
    "BundleEntry": {1: "int32 dtype", 2: "Shape shape", 3: "int32 shard", 4: "int64 offset"}
    | {5: "int64 size", 6: "fixed32 checksum", 7: "*Slice slices"},
}
_TYPE_NAMES = """
    - FLOAT32 FLOAT64 INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL - - - BFLOAT16 - - UINT16
    COMPLEX128 FLOAT16 RESOURCE VARIANT UINT32 UINT64
"""
TYPES = {code: DType[name] for code, name in enumerate(_TYPE_NAMES.split()) if name != "-"}
TYPE_CODES = {dtype: code for code, dtype in TYPES.items()}
_MOST_REPEATS = 2**20  # A tensor may list one value for all its elements.


def message_class(name: str) -> Any:
    return _classes()[name]


@cache
def _classes() -> dict[str, Any]:
    return message_classes(_MESSAGES)


def message_classes(messages: Mapping[str, Mapping[int, str]]) -> dict[str, Any]:
    """Each message's class, from a table like the one above."""
    from google.protobuf import descriptor_pb2, message_factory  # Most models never need it.

    file = descriptor_pb2.FileDescriptorProto(name="interp.proto")
    kinds = descriptor_pb2.FieldDescriptorProto
    for message, fields in messages.items():
        described = file.message_type.add(name=message)
        for number, declaration in fields.items():
            kind, name = declaration.lstrip("*").split()
            label = kinds.LABEL_REPEATED if declaration[0] == "*" else kinds.LABEL_OPTIONAL
            field = described.field.add(name=name, number=number, label=label)
            if kind in messages:
                field.type, field.type_name = kinds.TYPE_MESSAGE, f".{kind}"
                continue
            field.type = kinds.Type.Value(f"TYPE_{kind.upper()}")
            if label == kinds.LABEL_REPEATED and kind != "bytes":
                field.options.packed = True
    return dict(message_factory.GetMessages([file]))


def shape_in(message: Any) -> Shape | None:
    return None if message.unknown_rank else tuple(axis.size for axis in message.dim)


def tensor_in(message: Any) -> Array:
    dtype, shape = TYPES[message.dtype], shape_in(message.shape) or ()
    if fault := shape_fault(shape):
        raise ValueError(fault)
    if message.content:
        return storage.decode(np.frombuffer(message.content, np.uint8), dtype, shape)
    listed = listed_values(message, dtype)
    repeats = prod(shape) - listed.size
    if not 0 <= repeats <= _MOST_REPEATS * bool(listed.size):
        raise UnsupportedModelError(f"an attribute is a {dtype}{list(shape)} that cannot be read")
    return np.concatenate([listed, listed[-1:].repeat(repeats)]).reshape(shape)


def listed_values(message: Any, dtype: DType) -> Array:
    """The elements that a tensor lists one by one."""
    listed = next((values for field, values in message.ListFields() if field.number > 4), ())
    if message.halves:
        return storage.decode(np.array(listed, "<u2").view(np.uint8), dtype, (len(listed),))
    return np.fromiter(listed, dtype.numpy, len(listed))


def listing(values: Array, dtype: DType) -> dict[str, list[Any]]:
    """The field of a tensor that lists these elements."""
    if dtype in (DType.FLOAT16, DType.BFLOAT16):
        return {"halves": storage.encode(values, dtype).view("<u2").tolist()}
    fields = {DType.FLOAT32: "floats", DType.FLOAT64: "doubles", DType.INT64: "longs"}
    fields |= {DType.STRING: "strings", DType.BOOL: "flags"}
    return {fields.get(dtype, "ints"): values.ravel().tolist()}
