"""Files that hold models with what belongs to them: LiteRT-LM's, and MediaPipe's zip archives.

A part is named as if the bundle were a folder: `face_landmarker.task/face_detector.tflite`.
"""

from __future__ import annotations

import io
import os
import re
import struct
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from interp.errors import BrokenModelError, InputError, UnsupportedModelError, reworded
from interp.formats.tflite.fields import OUT_OF_BOUNDS, FlatTable
from interp.frozen import frozen

MODEL = "model"
SENTENCEPIECE, HUGGING_FACE = "SentencePiece tokenizer", "Hugging Face tokenizer"
LITERT_LM_SETTINGS, MEDIAPIPE_SETTINGS = "LiteRT-LM settings", "MediaPipe settings"

_LITERT_LM = b"LITERTLM"
_ZIP = re.compile(rb"\0{0,63}PK\x03\x04")  # MediaPipe pads the start, to align the first model.
_PREAMBLE = struct.Struct("<8sI12xQ")  # The magic, the major version and the end of the header.
_SECTIONS = {  # By number: the kind, and the name of a section that has none of its own.
    3: (MODEL, "model"),
    4: (SENTENCEPIECE, "tokenizer"),
    5: (LITERT_LM_SETTINGS, "llm_metadata"),
    6: (HUGGING_FACE, "tokenizer"),
    7: ("weights", "weights"),
    8: ("data", "embedding_metadata"),
    9: ("data", "executor_metadata"),
}
_MEMBERS = {"TOKENIZER_MODEL": SENTENCEPIECE, "METADATA": MEDIAPIPE_SETTINGS}
_STRING_VALUE = 9
_MAIN_MODEL = "tf_lite_prefill_decode"
_DEEPEST, _MOST_PARTS, _MOST_INFLATED = 2, 4096, 2**31
_LARGEST_CHECKED = 2**26  # A larger member is used where it lies, without its checksum.


@frozen
class Part:
    name: str
    kind: str
    size: int
    read: Callable[[], bytes]  # While the bundle is open.
    start: int | None = None  # In the file, if it can be used where it lies.


@frozen
class Bundle:
    parts: tuple[Part, ...]

    def of_kind(self, *kinds: str) -> list[Part]:
        return [part for part in self.parts if part.kind in kinds]

    def model(self, name: str = "", or_first: bool = False) -> Part:
        """The model of this name, with or without `.tflite`; or else the only or the main one."""
        models = self.of_kind(MODEL)
        if not models:
            raise BrokenModelError(
                "not a TFLite model: it is a zip archive or a bundle with no model in it; "
                "convert a .keras or .pt file to TFLite first"
            )
        wanted = (name or _MAIN_MODEL).lower().removesuffix(".tflite")
        for part in sorted(models, key=lambda part: part.name != name):
            if part.name.lower().removesuffix(".tflite") == wanted:
                return part
        if not name and (or_first or len(models) == 1):
            return models[0]
        fault = f"it has no model {name!r}" if name else "it has several models"
        names = ", ".join(repr(part.name) for part in models)
        raise InputError(f"{fault}; choose one of {names} with --part NAME, or as BUNDLE/NAME")


def holding_file(path: str | os.PathLike[str]) -> Path:
    """The file that is read for a path: itself, or the bundle that it leads into."""
    located = locate(path)
    return located[0] if located else Path(path)


def is_bundle(opening: bytes) -> bool:
    return opening.startswith(_LITERT_LM) or _ZIP.match(opening) is not None


def locate(path: str | os.PathLike[str]) -> tuple[Path, str] | None:
    """The bundle that a path names or leads into, and the name of the part, if any."""
    whole = Path(path)
    file = next((place for place in (whole, *whole.parents) if os.path.isfile(place)), None)
    if file is None or not os.access(file, os.R_OK):
        return None
    with file.open("rb") as stream:
        found = is_bundle(stream.read(128))
    return (file, "/".join(whole.relative_to(file).parts)) if found else None


@contextmanager
def open_bundle(source: Path | bytes) -> Iterator[Bundle]:
    with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
        is_litert_lm = file.read(len(_LITERT_LM)) == _LITERT_LM
        parts: list[Part] = []
        seen: Counter[str] = Counter()
        with _as_damage():
            for part in _sections(file) if is_litert_lm else _members(file, 0):
                if len(parts) == _MOST_PARTS:
                    raise BrokenModelError(f"the bundle has more than {_MOST_PARTS} parts")
                seen[part.name] += 1
                suffix = f"_{seen[part.name]}" if seen[part.name] > 1 else ""
                parts.append(replace(part, name=part.name + suffix))
        yield Bundle(tuple(parts))


def _as_damage() -> AbstractContextManager[None]:
    import zipfile  # Most users never need it.
    import zlib

    faults = *OUT_OF_BOUNDS, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError
    message = "the bundle or zip archive is damaged or cut short ({error}); download it again"
    return reworded(faults, BrokenModelError, message)


def _sections(file: IO[bytes]) -> Iterator[Part]:
    def read(start: int, end: int) -> bytes:
        file.seek(start)
        return file.read(end - start)

    size = file.seek(0, os.SEEK_END)
    _, version, header_end = _PREAMBLE.unpack(read(0, _PREAMBLE.size))
    if version != 1:
        raise UnsupportedModelError(f"it is a LiteRT-LM bundle of version {version}, not 1")
    header = read(_PREAMBLE.size, min(max(header_end, _PREAMBLE.size), size))
    listed = FlatTable(header).child(1)
    for section in listed.tables(0) if listed else ():
        start, end = (section.scalar(slot, "Uint64") for slot in (1, 2))
        if not start <= end <= size:
            raise EOFError(f"a part ends at byte {end:,} of {size:,}")
        kind, name = _SECTIONS.get(section.scalar(3, "Uint8"), ("data", "data"))
        name = _model_type(section) or name if kind == MODEL else name
        yield Part(name, kind, end - start, partial(read, start, end), start)


def _model_type(section: FlatTable) -> str:
    for pair in section.tables(0):
        is_text, value = pair.scalar(1, "Uint8") == _STRING_VALUE, pair.child(2)
        if pair.vector(0, "Uint8").tobytes() == b"model_type" and is_text and value:
            return value.vector(0, "Uint8").tobytes().decode(errors="replace")
    return ""


def _members(file: IO[bytes], depth: int) -> Iterator[Part]:
    import zipfile

    archive = zipfile.ZipFile(file)

    def read(member: zipfile.ZipInfo) -> bytes:
        if member.file_size > max(member.compress_size, _MOST_INFLATED):
            raise BrokenModelError(f"{member.filename!r} would inflate to over 2 GiB")
        with _as_damage():
            return archive.read(member)

    for member in (member for member in archive.infolist() if not member.is_dir()):
        name = member.filename
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnsupportedModelError(f"{name!r} is compressed in a way that bundles are not")
        with archive.open(member) as stream:
            start, opening = file.tell(), stream.read(128)
        if _ZIP.match(opening) and depth < _DEEPEST:
            inner = _members(io.BytesIO(read(member)), depth + 1)
            yield from (replace(part, name=f"{name}/{part.name}") for part in inner)
        else:
            kind = MODEL if opening[4:8] == b"TFL3" else _MEMBERS.get(name, "data")
            is_plain = member.compress_type == zipfile.ZIP_STORED and not depth
            in_place = is_plain and member.file_size > _LARGEST_CHECKED
            yield Part(
                name, kind, member.file_size, partial(read, member), start if in_place else None
            )
