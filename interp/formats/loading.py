"""Finds out what a model file is, and reads it with the files that belong to it."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from interp.errors import BrokenModelError, InputError, InterpError
from interp.formats.reader import read_tflite
from interp.formats.recent import ExternalBuffer
from interp.graph import Array, Model

_LOOKALIKES = {
    b"version https://git-lfs": "a Git LFS pointer; run `git lfs pull` to get the model",
    b"<!doctype": "an HTML page; download the raw file instead",
    b"<html": "an HTML page; download the raw file instead",
    b"pk\x03\x04": "a zip archive (or a .keras or .task file); unpack or convert it first",
    b"\x89hdf": "a Keras HDF5 file; convert it to TFLite first",
}


@dataclass(frozen=True)
class Source:
    """A model's bytes, read once, and where they came from."""

    content: bytes
    path: Path | None = None

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> "Source":
        try:
            return cls(Path(path).read_bytes(), Path(path).absolute())
        except OSError as error:
            raise InputError(f"Could not open {str(path)!r}: {error.strerror}") from None

    def parse(self) -> Model:
        try:
            if self.content[4:8] != b"TFL3":
                raise BrokenModelError(f"not a TFLite model: {_identify(self.content)}")
            return read_tflite(self.content, partial(_read_external, self.path))
        except InterpError as error:
            if self.path:
                error.add_context(repr(self.path.name))
            raise


def load_model(path: str | os.PathLike[str]) -> Model:
    return Source.from_path(path).parse()


def _identify(content: bytes) -> str:
    opening = content[:256].lstrip().lower()
    for prefix, description in _LOOKALIKES.items():
        if opening.startswith(prefix):
            return f"it seems to be {description}"
    return "it lacks the identifier TFL3" if content else "it is empty"


def _read_external(model_path: Path | None, buffer: ExternalBuffer) -> Array:
    if model_path is None:
        raise InputError(f"weights are in the file {buffer.file!r}, so open the model by its path")
    folder = model_path.parent.resolve()
    path = (folder / buffer.file).resolve()
    if not path.is_relative_to(folder) or not path.is_file():
        raise BrokenModelError(f"weights {buffer.file!r} are not a file in the model's folder")
    if buffer.offset + buffer.length > path.stat().st_size:
        raise BrokenModelError(f"{buffer.file!r} ends before byte {buffer.offset + buffer.length}")
    return np.fromfile(path, np.uint8, buffer.length, offset=buffer.offset)
