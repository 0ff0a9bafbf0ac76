"""The files of a dump, which is a folder, an archive or one file; and a trace's manifest."""

from __future__ import annotations

import json
import zipfile
from collections.abc import Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from interp.errors import InputError, reworded
from interp.formats.tflite.metadata import ZIP_ERRORS
from interp.graph import Shape
from interp.limits import Limits

MANIFEST = "trace.json"
FORMAT = "interp-trace"
VERSION = 2
INNER_FOLDER = "inner"


@dataclass(frozen=True)
class Manifest:
    """How a trace was made. A dump from a device has none, and gets these defaults."""

    version: int | None = None
    model_sha256: str | None = None
    signature: str | None = None
    stream: bool | None = None
    fresh_steps: tuple[int, ...] = (0,)  # Those before which all state was reset.
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # By file.


class DumpFiles:
    """Reads each file only when it is asked for, since a trace can be larger than memory."""

    def __init__(self, path: Path, limits: Limits, closing: ExitStack) -> None:
        self.path, self.limits = path, limits
        self._archive: zipfile.ZipFile | None = None
        self.is_lone = not (path.is_dir() or _is_archive(path))
        if path.is_dir():
            found = (file for file in sorted(path.rglob("*")) if file.is_file())
            names = [file.relative_to(path).as_posix() for file in found]
        elif self.is_lone:
            names = [path.name]
        else:
            with self._unzipping():
                self._archive = closing.enter_context(zipfile.ZipFile(path))
            names = [member.filename for member in self._archive.infolist() if not member.is_dir()]
        self.names = [name for name in names if self.is_lone or PurePosixPath(name).name[:1] != "."]
        # Zipping a folder puts its name before every file's.
        folder = "".join(self.names[0].partition("/")[:2]) if self.names else ""
        is_wrapped = folder.endswith("/") and all(name.startswith(folder) for name in self.names)
        self.common_folder = folder if is_wrapped else ""
        self.manifest = self._read_manifest(self.common_folder)

    def refusal(self, reason: str) -> InputError:
        return InputError(f"dump {str(self.path)!r}: {reason}")

    def read(self, name: str) -> bytes:
        what = f"the size of {name!r}"
        if self._archive is None:
            file = self.path if self.is_lone else self.path / name
            self.limits.check("memory", file.stat().st_size, what)
            return file.read_bytes()
        self.limits.check("memory", self._archive.getinfo(name).file_size, what)
        with self._unzipping():
            return self._archive.read(name)

    def _unzipping(self) -> AbstractContextManager[None]:
        message = "dump {path!r}: it is not a readable .npz ({error})"
        return reworded(ZIP_ERRORS, InputError, message, path=str(self.path))

    def _read_manifest(self, folder: str) -> Manifest:
        if folder + MANIFEST not in self.names or self.is_lone:
            return Manifest()
        self.names.remove(folder + MANIFEST)
        content = self.read(folder + MANIFEST)
        try:
            saved = json.loads(content)
            version = saved["version"]
            if version == 1:  # It was made with all state carried, on the first subgraph.
                saved |= {"signature": None, "stream": True, "fresh_steps": [0]}
            if version <= VERSION:
                return Manifest(
                    version,
                    saved["model_sha256"],
                    saved["signature"],
                    saved["stream"],
                    tuple(map(int, saved["fresh_steps"])),
                    {folder + t["file"]: _shape(t["shape"]) for t in saved["tensors"]},
                )
        except (ValueError, KeyError, TypeError) as error:
            raise self.refusal(f"{MANIFEST} is damaged ({error!r}); delete it") from None
        raise self.refusal(f"it is a version {version} trace; upgrade interp to read it")


def _shape(sizes: list[int]) -> Shape:
    if any(int(size) < 0 for size in sizes):
        raise ValueError(f"the shape {sizes} is negative")
    return tuple(map(int, sizes))


def _is_archive(path: Path) -> bool:
    return path.suffix.lower() in (".npz", ".zip") or zipfile.is_zipfile(path)
