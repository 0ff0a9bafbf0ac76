"""Finds out what a model file is, and reads it with the files that belong to it."""

import io
import os
import re
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from interp.errors import BrokenModelError, InputError, error_context, reworded
from interp.formats import bundles
from interp.formats.c_arrays import is_c_source, model_in_c
from interp.formats.tflite.reader import read_tflite
from interp.formats.tflite.schema_additions import ExternalBuffer
from interp.frozen import frozen
from interp.graph import Array, Model
from interp.graph.memory import aligned_copy, allocate, keep_heap
from interp.graph.validation import require_finite_scales
from interp.limits import Limits

_XML = re.compile(rb"(\xef\xbb\xbf)?\s*<|\xff\xfe<\0|\xfe\xff\0<")
_HTML = rb"\W*(\?xml[^<]*<)?(!doctype html|html|head|body)"
_WORTH_MAPPING = 2**22
_ZIP_END = 2**16 + 22  # The record that ends a zip file lies within so many bytes of its end.
_LOOKALIKES = {
    rb"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to get the model",
    _HTML: "an HTML page; download the raw file instead",
    rb"\x1f\x8b|.{257}ustar": "a gzip or tar archive; unpack it first",
    rb"\x89HDF": "a Keras HDF5 file; convert it to TFLite first",
    rb"\x08\x01\x12": "a TensorFlow SavedModel; convert it to TFLite first",
    rb"\x08[\x02-\x20][\x12\x1a\x22\x28\x32\x3a]": "an ONNX model; convert it to TFLite first",
    rb"\x93NUMPY": "a NumPy array; the model comes before its inputs",
    rb"\s*\{\s*\"": "JSON, perhaps a server's error message; download the raw file instead",
}


@frozen
class Source:
    """A model's bytes, read once, and where they came from."""

    content: bytes
    path: Path | None = None
    weights: bytes = b""  # The .bin file of an OpenVINO network.
    part: str = ""  # For a model from a bundle, which has no path of its own: BUNDLE/NAME.

    @property
    def name(self) -> str:
        return self.path.name if self.path else self.part

    @classmethod
    def from_bytes(cls, content: bytes) -> "Source":
        return cls._from_bundle(content, "") if bundles.is_bundle(content[:128]) else cls(content)

    @classmethod
    def _from_bundle(cls, file: Path | bytes, name: str, mapped: bool = False) -> "Source":
        outer = file.name if isinstance(file, Path) else "bundle"
        with error_context(repr(outer)), bundles.open_bundle(file) as bundle:
            part = bundle.model(name)
            if mapped and isinstance(file, Path) and part.start is not None:
                view = memoryview(read_file(file, mapped))[part.start :][: part.size]
                return cls(cast(bytes, view), part=f"{outer}/{part.name}")
            return cls(part.read(), part=f"{outer}/{part.name}")

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], mapped: bool = False) -> "Source":
        """A large file that is `mapped` is read only where it is looked at. Do not keep it."""
        if located := bundles.locate(path):
            return cls._from_bundle(*located, mapped)
        source = cls(read_file(path, mapped), Path(path).absolute())
        weights = Path(path).with_suffix(".bin")
        if source.is_openvino and weights.is_file():
            return replace(source, weights=read_file(weights))
        with error_context(repr(source.name)):
            return cls(model_in_c(bytes(source.content)), source.path) if source._is_c else source

    @property
    def _is_c(self) -> bool:
        opening = bytes(self.content[:4096])
        if opening[4:8] == b"TFL3" or self.is_openvino:
            return False
        is_known = any(re.match(kind, opening, re.I | re.S) for kind in _LOOKALIKES)
        return not is_known and is_c_source(opening)

    @property
    def is_openvino(self) -> bool:
        opening = bytes(self.content[:512])
        is_xml = opening[4:8] != b"TFL3" and _XML.match(opening) is not None
        return is_xml and not re.match(_HTML, opening, re.IGNORECASE)

    def parse(
        self, limits: Limits | None = None, own: bool = False, to_describe: bool = False
    ) -> Model:
        """Weights are views of the content, unless the model is to `own` a copy of each."""
        with error_context(self.name and repr(self.name)):
            if self.is_openvino:
                from interp.formats.openvino import read_openvino  # Most users never need XML.

                return read_openvino(bytes(self.content), self.weights)
            if self.content[4:8] != b"TFL3":
                raise BrokenModelError(f"not a TFLite model: {_identify(self.content)}")
            external = _ExternalWeights(self.path, not (own or isinstance(self.content, bytes)))
            if own:
                keep_heap(2 * len(self.content))  # The copies, and then their packed forms.
            keep = self._copy if own else np.asarray
            model = read_tflite(self.content, external, keep, limits)
            if not to_describe:
                require_finite_scales(model)
            return replace(model, archive=_appended_archive(self.content))

    def _copy(self, part: Array) -> Array:
        copy, mapping = aligned_copy(part), memoryview(self.content).obj
        if hasattr(mapping, "madvise") and part.size > 2**16:
            import mmap

            mapping.madvise(mmap.MADV_DONTNEED)  # Or the file's pages would count as a second copy.
        return copy


def _appended_archive(content: bytes) -> bytes:
    tail = bytes(content[-_ZIP_END:])
    if b"PK\x05\x06" not in tail:
        return b""
    import zipfile

    try:
        file = cast(BinaryIO, content) if hasattr(content, "seek") else io.BytesIO(content)
        with zipfile.ZipFile(file) as z:
            return bytes(content[max(0, min(member.header_offset for member in z.infolist())) :])
    except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError):
        return b""  # Weights can look like that record. A file that is missed is named when needed.


def load_model(path: str | os.PathLike[str]) -> Model:
    return Source.from_path(path).parse()


def _opening(name: str) -> AbstractContextManager[None]:
    return reworded((OSError,), InputError, "Could not open {name!r}: {error.strerror}", name=name)


def read_file(path: str | os.PathLike[str], mapped: bool = False) -> bytes:
    with _opening(str(path)), open(path, "rb") as file:
        if mapped and os.fstat(file.fileno()).st_size > _WORTH_MAPPING:
            import mmap  # Not every Python has it.

            # The map closes with the last array that views it.
            return cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return file.read()


def _identify(content: bytes) -> str:
    for pattern, description in _LOOKALIKES.items():
        if re.match(pattern, content[:512], re.IGNORECASE | re.DOTALL):
            return f"it seems to be {description}"
    return "it lacks the identifier TFL3" if content else "it is empty"


class _ExternalWeights:
    """Reads ranges from files that lie inside the model's folder; or maps them."""

    def __init__(self, model_path: Path | None, mapped: bool) -> None:
        self._map = cache(lambda path: np.memmap(path, np.uint8, "r")) if mapped else None
        self._folder = model_path.parent.resolve() if model_path else None
        self._bytes_read: Counter[int] = Counter()  # By file.

    def __call__(self, buffer: ExternalBuffer) -> Array:
        with _opening(buffer.file):
            return self._load(buffer)

    def _load(self, buffer: ExternalBuffer) -> Array:
        name, end = buffer.file, buffer.offset + buffer.length
        if self._folder is None:
            raise InputError(f"weights are in the file {name!r}, so open the model by its path")
        path = Path(os.path.realpath(self._folder / name.replace("\0", "?")))
        if not path.is_relative_to(self._folder) or not path.is_file():
            raise BrokenModelError(f"weights {name!r} are not a file in the model's folder")
        status = path.stat()
        self._bytes_read[status.st_ino] += buffer.length
        if end > status.st_size:
            raise BrokenModelError(f"{name!r} ends before byte {end}")
        if self._bytes_read[status.st_ino] > 2 * status.st_size:
            raise BrokenModelError(f"the buffers in {name!r} overlap")
        if self._map and buffer.length:
            return np.asarray(self._map(path)[buffer.offset : end])
        stored = allocate((buffer.length,), np.uint8)
        with path.open("rb") as file:
            file.seek(buffer.offset)
            file.readinto(stored.data)
        return stored
