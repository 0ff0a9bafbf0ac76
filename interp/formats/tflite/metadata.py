"""What a model's TFLITE_METADATA says about preparing its inputs and naming its classes."""

import io
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from flatbuffers.table import Table

from interp.errors import BrokenModelError, InterpError
from interp.formats.tflite import fields
from interp.graph import Model

# How `zipfile` reports an archive that is damaged, encrypted or of a kind that it cannot read.
ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    RuntimeError,
    ValueError,
    OverflowError,
)

_AXIS_LABELS, _VALUE_LABELS = 2, 3  # Members of AssociatedFileType.
_NORMALIZATION = 1  # Of the ProcessUnitOptions union.
# Tables can be shared, so without bounds a small file could take very long to read.
_MOST, _MOST_CHANNELS = 32, 4096
_AUDIO = 4  # Of the ContentProperties union.


@dataclass(frozen=True)
class TensorMetadata:
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int = 0
    label_file: str | None = None
    labels_are_values: bool = False  # Each element is a class number, rather than a class's score.


def read_metadata(model: Model) -> dict[int, TensorMetadata]:
    """The metadata of the first subgraph's inputs and outputs, by tensor index."""
    if "TFLITE_METADATA" not in model.metadata:
        return {}
    content, main = model.metadata["TFLITE_METADATA"].tobytes(), model.subgraphs[0]
    if content[4:8] != b"M001":
        raise BrokenModelError(f"the model's metadata has the unknown format {content[4:8]!r}")
    try:
        root = Table(content, int.from_bytes(content[:4], "little"))
        return {
            index: _tensor(table)
            for subgraph in islice(fields.tables(root, 3), 1)
            for slot, indices in ((2, main.inputs), (3, main.outputs))
            for index, table in zip(indices, fields.tables(subgraph, slot), strict=False)
        }
    except fields.OUT_OF_BOUNDS:
        raise BrokenModelError("the model's metadata is damaged") from None


def _member(table: Table | None, kind: int) -> Table | None:
    """The union that opens a table, if it holds that kind."""
    return fields.child(table, 1) if table and fields.scalar(table, 0, "Uint8") == kind else None


def _tensor(table: Table) -> TensorMetadata:
    audio = _member(fields.child(table, 3), _AUDIO)
    units = (_member(unit, _NORMALIZATION) for unit in islice(fields.tables(table, 4), _MOST))
    normalization = next(filter(None, units), None)
    files = (
        f
        for f in islice(fields.tables(table, 6), _MOST)
        if fields.scalar(f, 2, "Int8") in (_AXIS_LABELS, _VALUE_LABELS)
    )
    labels = next(files, None)
    mean, std = (
        tuple(fields.vector(normalization, slot, "Float32")[:_MOST_CHANNELS].tolist())
        if normalization
        else ()
        for slot in (0, 1)
    )
    return TensorMetadata(
        mean,
        std,
        fields.scalar(audio, 0, "Uint32") if audio else 0,
        fields.vector(labels, 0, "Uint8").tobytes().decode(errors="replace") if labels else None,
        labels is not None and fields.scalar(labels, 2, "Int8") == _VALUE_LABELS,
    )


def read_packed_file(content: bytes, name: str, check_size: Callable[[int], None]) -> bytes:
    """A file from the zip archive that is appended to a model."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            member = archive.getinfo(name)
            check_size(member.file_size)
            # Only these are unpacked a piece at a time, so that the stated size is a real bound.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise BrokenModelError(f"{name!r} is packed in the model in an unusual way")
            with archive.open(member) as file:
                return file.read(member.file_size)
    except InterpError:
        raise
    except (KeyError, *ZIP_ERRORS):
        raise BrokenModelError(f"{name!r} should be packed in the model, but is not") from None
