"""TensorFlow's two kinds of checkpoint, of whole tensors by name.

Its operator Save writes one table. SaveV2 writes a bundle: a table as an index, and files of data.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np

from interp.errors import InputError, reworded
from interp.formats.tensorflow.messages import (
    TYPE_CODES,
    TYPES,
    listed_values,
    listing,
    message_class,
    shape_in,
)
from interp.formats.tensorflow.sorted_table import Stretches, checksum, look_up, write_table
from interp.graph import Array, DType, storage

INDEX = ".index"
_VERSION = {"producer": 1}


class Saved(NamedTuple):
    values: Array
    dtype: DType

    @property
    def description(self) -> dict[str, Any]:
        shape = {"dim": [{"size": size or None} for size in self.values.shape]}
        return {"dtype": TYPE_CODES[self.dtype], "shape": shape}


def _serialized(message: str, **fields: Any) -> bytes:
    return bytes(message_class(message)(**fields).SerializeToString())


def _key(name: bytes, rank: int) -> bytes:
    """TensorFlow's ordered code for 0, the name, the rank, and (0, -1) for each whole axis."""
    escaped = b"".join({0: b"\0\xff", 255: b"\xff\0"}.get(byte, bytes([byte])) for byte in name)
    return b"\0" + escaped + b"\0\1" + (bytes([1, rank]) if rank else b"\0") + b"\x80\x7f" * rank


def write_single(tensors: Mapping[bytes, Saved]) -> bytes:
    listings, entries = [], {}
    for name, tensor in sorted(tensors.items()):
        whole: dict[str, Any] = {"extents": [{}] * tensor.values.ndim}
        listings.append({"name": name, "slices": [whole], **tensor.description})
        part = {"name": name, "slice": whole, "tensor": listing(*tensor)}
        entries[_key(name, tensor.values.ndim)] = _serialized("Saved", part=part)
    contents = _serialized("Saved", contents={"tensors": listings, "version": _VERSION})
    return write_table({b"": contents, **entries})


def read_single(read: Stretches, name: bytes) -> Saved:
    with _reading():
        listings = {each.name: each for each in _entry("Saved", read, b"").contents.tensors}
        if name not in listings:
            raise InputError(f"it has no tensor {name!r:.80}, only {[*listings]!r:.400}")
        found = listings[name]
        _require_whole(name, len(found.slices) == 1)
        shape, dtype = shape_in(found.shape) or (), TYPES[found.dtype]
        part = _entry("Saved", read, _key(name, len(shape))).part
        return Saved(listed_values(part.tensor, dtype).reshape(shape), dtype)


def shard_ending(shard: int, shards: int) -> str:
    return f".data-{shard:05}-of-{shards:05}"


def write_bundle(tensors: Mapping[bytes, Saved]) -> dict[str, bytes]:
    """Each file's content, by the ending of its name."""
    entries, data = {b"": _serialized("BundleHeader", shards=1, version=_VERSION)}, bytearray()
    for name, tensor in tensors.items():
        stored = storage.encode(*tensor).tobytes()
        place = {"offset": len(data), "size": len(stored), "checksum": checksum(stored)}
        entries[name] = _serialized("BundleEntry", **place, **tensor.description)
        data += stored
    return {INDEX: write_table(entries), shard_ending(0, 1): bytes(data)}


def read_bundle(open_file: Callable[[str], Stretches], name: bytes) -> Saved:
    """`open_file` takes the ending of a file's name."""
    with _reading():
        index = open_file(INDEX)
        header, entry = _entry("BundleHeader", index, b""), _entry("BundleEntry", index, name)
        _require_whole(name, not entry.slices)
        dtype, shape = TYPES[entry.dtype], shape_in(entry.shape) or ()
        if not dtype.bits or header.big_endian:
            raise InputError(f"{name!r:.80} is not saved as little-endian numbers")
        stored = open_file(shard_ending(entry.shard, header.shards))(entry.offset, entry.size)
        if checksum(stored) != entry.checksum:
            raise ValueError("a checksum is wrong")
        return Saved(storage.decode(np.frombuffer(stored, np.uint8), dtype, shape), dtype)


def _entry(message: str, read: Stretches, key: bytes) -> Any:
    if (found := look_up(read, key)) is None:
        raise InputError(f"it has no tensor {key!r:.80}")
    return message_class(message).FromString(found)


def _require_whole(name: bytes, is_whole: bool) -> None:
    if not is_whole:
        raise InputError(f"{name!r:.80} was saved in slices, which is not supported")


def _reading() -> AbstractContextManager[None]:
    from google.protobuf.message import DecodeError

    faults = DecodeError, ValueError, LookupError, OverflowError
    return reworded(faults, InputError, "it is damaged, or not a checkpoint: {error!s:.100}")
