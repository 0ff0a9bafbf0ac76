"""Reads tensors that a device or `trace` saved: a folder or `.npz` of raw or `.npy` files."""

from __future__ import annotations

import io
import json
import re
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from math import prod
from pathlib import Path, PurePosixPath
from tokenize import TokenError

import numpy as np

from interp.analysis.running import Frame, Steps, holds_values
from interp.errors import InputError, InterpError
from interp.formats.tflite.metadata import ZIP_ERRORS
from interp.graph import Array, DType, Shape, Subgraph, Tensor, storage
from interp.limits import Limits

MANIFEST = "trace.json"
FORMAT = "interp-trace"
VERSION = 1
INNER_FOLDER = "inner"

_SUFFIXES = (".npy", ".bin", ".raw", ".dat")
_STEP_FOLDER = re.compile(r"step[ _-]?(\d{1,9})/(.+)", re.IGNORECASE)
_INDEXED = re.compile(r"(?:tensor|t)?[ _-]?(\d{1,9})(?:[ _.-](.*))?", re.IGNORECASE)
_NAMING = "name each after its tensor's index or name, such as 12.bin or 12.npy"


def _letters(name: str) -> str:
    """What is left of a name however it was made safe for a file system."""
    return re.sub("[^a-z0-9]", "", name.lower())


class Dump:
    def __init__(self, path: Path, graph: Subgraph, limits: Limits) -> None:
        self.path, self.graph, self.limits = path, graph, limits
        self.ignored: list[str] = []
        self._by_name: dict[str, list[int]] = defaultdict(list)
        for index, tensor in enumerate(graph.tensors):
            self._by_name[_letters(tensor.name)].append(index)
        self._files = self._load()
        self.model_digest, self._shapes = self._read_manifest()
        by_step: dict[int, dict[int, str]] = defaultdict(dict)
        for file in self._files:
            in_step = _STEP_FOLDER.fullmatch(file)
            step, name = (int(in_step[1]), in_step[2]) if in_step else (-1, file)
            found = self._tensor_named(name)
            if found is None:
                is_ours = name.startswith(f"{INNER_FOLDER}/") or name == MANIFEST
                self.ignored += [] if is_ours else [file]
            elif (other := by_step[step].setdefault(found, file)) != file:
                raise self._refusal(f"{other!r} and {file!r} are both tensor {found}; remove one")
        numbers = sorted(by_step)
        if not numbers:
            raise self._refusal(f"no file matches a tensor of the model; {_NAMING}")
        if len(numbers) > 1 and numbers[0] < 0:
            raise self._refusal("tensors lie both in step folders and beside them; move them in")
        if numbers[0] > 1 or numbers[-1] - numbers[0] >= len(numbers):
            raise self._refusal(f"it has steps {numbers}, but state needs each from the first on")
        self.steps = [by_step[number] for number in numbers]

    def _refusal(self, reason: str) -> InputError:
        return InputError(f"dump {str(self.path)!r}: {reason}")

    def _load(self) -> dict[str, bytes | Path]:
        files: dict[str, bytes | Path]
        if self.path.is_dir():
            found = (path for path in sorted(self.path.rglob("*")) if path.is_file())
            files = {path.relative_to(self.path).as_posix(): path for path in found}
        else:
            try:
                with zipfile.ZipFile(self.path) as archive:
                    members = [member for member in archive.infolist() if not member.is_dir()]
                    size = sum(member.file_size for member in members)
                    self.limits.check("memory", size, "the size of the dump")
                    files = {member.filename: archive.read(member) for member in members}
            except InterpError:
                raise
            except ZIP_ERRORS as error:
                raise self._refusal(f"it is not a folder or a readable .npz ({error})") from None
        files = {name: file for name, file in files.items() if PurePosixPath(name).name[:1] != "."}
        # Zipping a folder puts its name before every file's.
        folder = next(iter(files), "").partition("/")[0] + "/"
        is_wrapped = all(n.startswith(folder) and not _STEP_FOLDER.match(n) for n in files)
        if is_wrapped and not any(self._tensor_named(name) is not None for name in files):
            return {name.removeprefix(folder): file for name, file in files.items()}
        return files

    def _content(self, file: str) -> bytes:
        found = self._files[file]
        if isinstance(found, bytes):
            return found
        self.limits.check("memory", found.stat().st_size, f"the size of {file!r}")
        return found.read_bytes()

    def _read_manifest(self) -> tuple[str | None, dict[str, Shape]]:
        if MANIFEST not in self._files:
            return None, {}
        try:
            manifest = json.loads(self._content(MANIFEST))
            version = manifest["version"]
            if version <= VERSION:
                del self._files[MANIFEST]
                shapes = {t["file"]: tuple(map(int, t["shape"])) for t in manifest["tensors"]}
                return manifest["model_sha256"], shapes
        except (ValueError, KeyError, TypeError) as error:
            raise self._refusal(f"{MANIFEST} is damaged ({error!r}); delete it") from None
        raise self._refusal(f"it is a version {version} trace; upgrade interp to read it")

    def _tensor_named(self, file: str) -> int | None:
        name = file[:-4] if file.lower().endswith(_SUFFIXES) else file
        tensors = self.graph.tensors
        named = self._by_name.get(_letters(name), []) if _letters(name) else []
        matches = {index for index in named if tensors[index].name == name} or set(named)
        if (indexed := _INDEXED.fullmatch(name)) and int(indexed[1]) < len(tensors):
            index, rest = int(indexed[1]), indexed[2]
            if _letters(tensors[index].name).startswith(_letters(rest or "")):
                matches = matches | {index} if rest is None else {index}
        if len(matches) > 1:
            raise self._refusal(
                f"{file!r} could be any of tensors {sorted(matches)}; "
                "name it INDEX_NAME, or INDEX_ for short"
            )
        return next((index for index in matches if holds_values(tensors[index])), None)

    def inputs(self) -> Steps:
        tensors = self.graph.tensors
        for index in self.graph.inputs:
            if not all(index in files for files in self.steps):
                raise self._refusal(
                    f"it lacks input tensor {index} {tensors[index]}; add it, or give the inputs"
                )
        return [
            [self._read(files[index], tensors[index], None) for index in self.graph.inputs]
            for files in self.steps
        ]

    def frames(self, steps: Steps, ours: Sequence[Frame]) -> list[Frame]:
        return [
            {
                index: self._read(file, self.graph.tensors[index], mine[index].shape)
                for index, file in files.items()
                if index in mine
            }
            for files, mine in zip(self.steps, ours, strict=True)
        ]

    def _read(self, file: str, tensor: Tensor, shape: Shape | None) -> Array:
        """With no `shape`, the file is an input and may choose its own."""
        content = self._content(file)
        try:
            if content.startswith(np.lib.format.MAGIC_PREFIX) or file.lower().endswith(".npy"):
                value = _as_stored(_parse_npy(content), tensor)
                if shape is None and value.ndim == len(tensor.shape):
                    return value
                return _reshaped(value, tensor.shape if shape is None else shape)
            declared = self._shapes.get(file) or _shape_for_size(tensor, len(content))
            return _parse_raw(content, tensor, declared if shape is None else shape)
        except InterpError as error:
            raise self._refusal(f"{file!r}: {error}") from None


def _parse_npy(content: bytes) -> Array:
    try:
        return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError, OverflowError, SyntaxError, TokenError) as error:
        raise InputError(f"it is not a plain .npy file ({error})") from None


def _reshaped(value: Array, shape: Shape) -> Array:
    """Flat values and axes of size 1 are unambiguous; any other shape may be another layout."""
    sizes = [size for size in shape if size != 1]
    if list(value.squeeze().shape) not in (sizes, [prod(shape)]):
        raise InputError(f"it has shape {list(value.shape)}, but the tensor has {list(shape)}")
    return value.reshape(shape)


def _shape_for_size(tensor: Tensor, size: int) -> Shape:
    """The declared shape, with its one open dimension (if it has one) fitted to `size` bytes."""
    signature = tensor.shape_signature or ()
    unit = storage.stored_size(tensor.dtype, -prod(signature))
    if signature.count(-1) != 1 or unit <= 0:
        return tensor.shape
    return tuple(size // unit if length < 0 else length for length in signature)


def _parse_raw(content: bytes, tensor: Tensor, shape: Shape) -> Array:
    needed = storage.stored_size(tensor.dtype, prod(shape))
    if min(shape, default=0) < 0 or (tensor.dtype is not DType.STRING and len(content) != needed):
        raise InputError(
            f"it has {len(content)} bytes, but {tensor.name!r} is {tensor.dtype}{list(shape)} "
            f"and takes {needed}; raw files hold just the little-endian elements"
        )
    return storage.decode(np.frombuffer(content, np.uint8), tensor.dtype, shape)


def _as_stored(value: Array, tensor: Tensor) -> Array:
    """`value` in the tensor's type, if that changes nothing but the width of its numbers."""
    given, wanted = value.dtype.kind, tensor.dtype.numpy.kind
    if wanted == "O" and given in "OSU":
        words = [word.encode() if isinstance(word, str) else word for word in value.flat]
        return np.array(words, object).reshape(value.shape)
    if given == wanted or (given in "iub" and wanted in "iub"):
        stored = tensor.dtype.cast(value)
        if wanted in "fc" or np.array_equal(stored, value):
            return stored
        raise InputError(
            f"it has values from {value.min()} to {value.max()}, which {tensor} cannot hold"
        )
    advice = "; give the stored integers, not real values" if given == "f" else ""
    raise InputError(f"it is {value.dtype}, but the tensor is {tensor}{advice}")
