"""What users hand in: paths, open files, PIL images, arrays and plain values."""

from __future__ import annotations

import atexit
import io
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from interp.errors import InputError, error_context

# How a file without a name begins. The readers of pictures and sound tell their formats apart.
_OPENINGS = {
    rb"\x93NUMPY": ".npy",
    rb"PK\x03\x04": ".npz",
    rb"\x89PNG|\xff\xd8|GIF8|BM.{4}\0|II[*+]\0|MM\0[*+]": ".png",
    rb"RIFF.{4}WEBP|.{4}ftypavi|P[1-6]\s+[\d#]": ".png",
    rb"RIFF|RF64|FORM|fLaC|OggS|ID3[\x02-\x04]|\xff[\xe2-\xfd]|\.snd|caff\0": ".wav",
    rb"\s*(\[\s*[-\d\[\"]|\{\s*\")": ".json",
    rb"\xff\xfe|\xfe\xff|[^\0-\x08\x0e-\x19]*\Z": ".txt",
}
_BLOCK = 2**16


class TemporaryCopy:
    """What was left in an open file or a pipe, as a temporary file: readers go over it twice."""

    def __init__(self, file: IO[Any], name: str | None = None) -> None:
        own = getattr(file, "name", None)
        self.name = name or (own if isinstance(own, str) else f"<{type(file).__name__}>")
        handle, self._path = tempfile.mkstemp(prefix="interp-")
        weakref.finalize(self, _remove, self._path)
        with open(handle, "w+b") as copy:
            opening = file.read(_BLOCK)
            if not opening and getattr(file, "seekable", bool)():  # It has just been written.
                file.seek(0)
                opening = file.read(_BLOCK)
            if isinstance(opening, str):
                copy.write(opening.encode(errors="replace"))
                while text := file.read(_BLOCK):
                    copy.write(text.encode(errors="replace"))
            else:
                copy.write(opening)
                shutil.copyfileobj(file, copy)
            copy.seek(0)
            head = copy.read(512)
        guesses = (
            suffix for start, suffix in _OPENINGS.items() if re.match(start, head, re.DOTALL)
        )
        named = Path(self.name).suffix.lower()
        self.suffix = (
            named if named not in ("", ".gz", ".bz2", ".xz", ".tmp") else next(guesses, ".bin")
        )

    def __fspath__(self) -> str:
        return self._path


def _remove(path: str) -> None:
    try:
        os.unlink(path)
    except PermissionError:  # Windows refuses while a reader that was not run to its end has it.
        atexit.register(_remove, path)


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


def is_image(source: Any) -> bool:
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(source, pillow.Image)


def is_one(files: Any) -> bool:
    """Whether it is one source, not several."""
    is_content = isinstance(files, np.ndarray | bytes) or is_image(files)
    return is_content or is_path(files) or hasattr(files, "read")


def settled(source: Any) -> Any:
    """The source in a form that can be read at any time, and more than once."""
    source = io.BytesIO(source) if isinstance(source, bytes) else source
    with naming(source):
        if hasattr(source, "read"):
            try:
                return TemporaryCopy(source)
            except ValueError as error:  # It is closed, or not text.
                raise InputError(f"cannot read {source!r}: {error}") from None
        if is_path(source) and Path(source).is_fifo():
            with open(source, "rb") as pipe:
                return TemporaryCopy(pipe, os.fspath(source))
    return source


def name_of(source: Any) -> str:
    """What to call it in results and errors. An array has no name."""
    if isinstance(source, TemporaryCopy):
        return source.name
    if is_image(source):
        name = getattr(source, "filename", "")
        return os.fsdecode(name) if name else "<image>"
    return os.fspath(source) if is_path(source) else ""


def suffix_of(source: Any) -> str:
    if isinstance(source, TemporaryCopy):
        return source.suffix
    return Path(source).suffix.lower() if is_path(source) else ""


@contextmanager
def naming(source: Any) -> Iterator[None]:
    """Says which file an error is about."""
    try:
        with error_context(name_of(source)):
            yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else error  # Windows has its own words.
        raise InputError(f"{name_of(source) or source}: {reason}") from None
