"""What a model's TFLITE_METADATA says about preparing its inputs and naming its classes."""

import io
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import islice

from interp.errors import BrokenModelError, reworded
from interp.formats.tflite.fields import OUT_OF_BOUNDS, FlatTable
from interp.graph import Model
from interp.limits import Limits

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

_AXIS_LABELS, _VALUE_LABELS, _CALIBRATION_TABLE = 2, 3, 4  # Members of AssociatedFileType.
_NORMALIZATION, _CALIBRATION, _BERT, _SENTENCEPIECE, _REGEX = 1, 2, 4, 5, 6  # ProcessUnitOptions.
_AUDIO = 4  # Of the ContentProperties union.
# Tables can be shared, so without bounds a small file could take very long to read.
_MOST, _MOST_FILES, _MOST_CHANNELS, _LONGEST_TEXT = 32, 128, 4096, 4096


class ScoreTransform(Enum):
    IDENTITY, LOG, INVERSE_LOGISTIC = range(3)


class TokenizerKind(Enum):
    REGEX, WORDPIECE, SENTENCEPIECE = "regular expression", "WordPiece", "SentencePiece"


@dataclass(frozen=True)
class CalibrationMetadata:
    file: str
    transform: ScoreTransform
    default_score: float


@dataclass(frozen=True)
class TokenizerMetadata:
    kind: TokenizerKind
    file: str  # The vocabulary, or the SentencePiece model.
    delimiter: str = ""


@dataclass(frozen=True)
class TensorMetadata:
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    sample_rate: int = 0
    label_file: str | None = None
    labels_are_values: bool = False  # Each element is a class number, rather than a class's score.
    calibration: CalibrationMetadata | None = None
    tokenizer: TokenizerMetadata | None = None
    translations: Mapping[str, str] = field(default_factory=dict)  # Label files, by locale.
    channels: int = field(default=0, compare=False)
    name: str = field(default="", compare=False)


def read_metadata(model: Model) -> dict[int, TensorMetadata]:
    """The metadata of the first subgraph's inputs and outputs, by tensor index."""
    if "TFLITE_METADATA" not in model.metadata:
        return {}
    content, main = model.metadata["TFLITE_METADATA"].tobytes(), model.subgraphs[0]
    if content[4:8] != b"M001":
        raise BrokenModelError(f"the model's metadata has the unknown format {content[4:8]!r}")
    found: dict[int, TensorMetadata] = {}
    try:
        root = FlatTable(content)
        for subgraph in islice(root.tables(3), 1):
            for slot, indices in ((2, main.inputs), (3, main.outputs)):
                described = zip(indices, subgraph.tables(slot), strict=False)
                found |= {index: _tensor(table) for index, table in described}
            # BERT's tokenizer fills several inputs, so the subgraph holds it.
            for index in main.inputs if (shared := _tokenizer(subgraph, 5)) else ():
                found[index] = replace(found.get(index, TensorMetadata()), tokenizer=shared)
    except OUT_OF_BOUNDS:
        raise BrokenModelError("the model's metadata is damaged") from None
    return found


def _member(table: FlatTable | None, kind: int) -> FlatTable | None:
    """The union that opens a table, if it holds that kind."""
    return table.child(1) if table and table.scalar(0, "Uint8") == kind else None


def _unit(table: FlatTable, slot: int, kind: int) -> FlatTable | None:
    units = (_member(unit, kind) for unit in islice(table.tables(slot), _MOST))
    return next(filter(None, units), None)


def _text(table: FlatTable, slot: int) -> str:
    return table.vector(slot, "Uint8")[:_LONGEST_TEXT].tobytes().decode(errors="replace")


def _first_file(table: FlatTable, slot: int) -> str:
    return next((_text(file, 0) for file in table.tables(slot)), "")


def _tokenizer(table: FlatTable, slot: int) -> TokenizerMetadata | None:
    if unit := _unit(table, slot, _REGEX):
        return TokenizerMetadata(TokenizerKind.REGEX, _first_file(unit, 1), _text(unit, 0))
    if unit := _unit(table, slot, _BERT):
        return TokenizerMetadata(TokenizerKind.WORDPIECE, _first_file(unit, 0))
    if unit := _unit(table, slot, _SENTENCEPIECE):
        return TokenizerMetadata(TokenizerKind.SENTENCEPIECE, _first_file(unit, 0))
    return None


def _tensor(table: FlatTable) -> TensorMetadata:
    audio = _member(table.child(3), _AUDIO)
    normalization, calibration = _unit(table, 4, _NORMALIZATION), _unit(table, 4, _CALIBRATION)
    files = [(f.scalar(2, "Int8"), f) for f in islice(table.tables(6), _MOST_FILES)]
    labels = [(kind, file) for kind, file in files if kind in (_AXIS_LABELS, _VALUE_LABELS)]
    sigmoids = next((file for kind, file in files if kind == _CALIBRATION_TABLE), None)
    mean, std = (
        tuple(normalization.vector(slot, "Float32")[:_MOST_CHANNELS].tolist())
        if normalization
        else ()
        for slot in (0, 1)
    )
    return TensorMetadata(
        mean=mean,
        std=std,
        sample_rate=audio.scalar(0, "Uint32") if audio else 0,
        channels=audio.scalar(1, "Uint32") if audio else 0,
        label_file=_text(labels[0][1], 0) if labels else None,
        labels_are_values=bool(labels) and labels[0][0] == _VALUE_LABELS,
        translations={locale: _text(f, 0) for _, f in reversed(labels) if (locale := _text(f, 3))},
        calibration=_calibration(calibration, sigmoids) if calibration and sigmoids else None,
        tokenizer=_tokenizer(table, 4),
        name=_text(table, 0),
    )


def _calibration(options: FlatTable, file: FlatTable) -> CalibrationMetadata:
    transform = ScoreTransform(options.scalar(0, "Int8"))
    return CalibrationMetadata(_text(file, 0), transform, options.scalar(1, "Float32"))


def read_packed_file(content: bytes, name: str, limits: Limits) -> bytes:
    """A file from the zip archive that is appended to a model."""
    missing = "{name!r} should be packed in the model, but is not"
    with (
        reworded((KeyError, *ZIP_ERRORS), BrokenModelError, missing, name=name),
        zipfile.ZipFile(io.BytesIO(content)) as archive,
    ):
        member = archive.getinfo(name)
        limits.check("metadata", member.file_size, f"the size of the model's {name!r}")
        # Only these are unpacked a piece at a time, so that the stated size is a real bound.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise BrokenModelError(f"{name!r} is packed in the model in an unusual way")
        with archive.open(member) as file:
            return file.read(member.file_size)
