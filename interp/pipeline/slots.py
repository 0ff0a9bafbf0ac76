"""What a reader is asked for, and what it gives."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import islice, repeat
from math import prod
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.formats.tflite.metadata import TensorMetadata
from interp.graph import Array, DType, Shape, Tensor
from interp.limits import Limits
from interp.pipeline.tokens import Role, Tokenizer
from interp.pipeline.vision.framing import Fit, Framing

_HOP = re.compile(r"[1-9][0-9]{0,17}|(?=.*[1-9])[0-9]{0,9}[.]?[0-9]{1,9}m?s")


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """How to turn files into inputs. The defaults follow the model's own metadata."""

    mean: Sequence[float] = ()
    """Subtracted from each value: one number, or one for each channel or column."""

    std: Sequence[float] = ()
    """What each value is then divided by."""

    rate: float | None = None
    """The sample rate that the model wants sound in, or how many rows of a table make a second."""

    hop: int | str | None = None
    """From one window's start to the next: sound's samples or rows, or seconds such as "0.5s"."""

    features: str | os.PathLike[str] | None = None
    """A model that turns the recording into frames of features first."""

    features_hop: int | str | None = None
    """From one such frame's start to the next, in the same units as `hop`."""

    columns: Sequence[str] = ()
    """The columns to take from a table, by heading or by number from 1."""

    without_columns: Sequence[str] = ()
    """Columns that are never taken unless `columns` names them, such as the one with the truth."""

    decimal: str | None = None
    """A table's decimal mark, where its numbers do not show it."""

    resize: bool = False
    """Let every dimension follow the file, not just those that the model leaves open."""

    raw: bool = False
    """Neither quantise inputs nor dequantise outputs."""

    def __post_init__(self) -> None:
        for name in ("mean", "std"):
            object.__setattr__(self, name, tuple(map(float, np.ravel(getattr(self, name)))))
        if not all(map(math.isfinite, (*self.mean, *self.std))) or 0 in self.std:
            raise InputError("mean and std must be finite numbers, and std must not be 0")
        if isinstance(self.columns, str):
            object.__setattr__(self, "columns", self.columns.split(","))
        object.__setattr__(self, "columns", tuple(map(str, self.columns)))
        for name in ("hop", "features_hop"):
            if (hop := getattr(self, name)) is not None and not _HOP.fullmatch(str(hop)):
                raise InputError(
                    f"{name} is {hop!r}, but must be a whole number of samples or rows, "
                    "or seconds such as 0.5s"
                )
        if self.features_hop and not self.features:
            raise InputError("--features-hop needs a feature model, which --features names")
        if self.rate is not None and not 0 < self.rate < math.inf:
            raise InputError(f"rate is {self.rate}, but must be a positive number of hertz")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal is {self.decimal!r}, but must be '.' or ','")

    def hop_in_rows(self, rate: float | None) -> int:
        text = str(self.hop)
        if not text.endswith("s"):
            return int(text)
        if rate is None:
            raise InputError("a hop in seconds needs --rate, the number of rows in a second")
        seconds = float(text.rstrip("ms")) / (1000 if text.endswith("ms") else 1)
        if not (rows := round(seconds * rate)):
            raise InputError(f"a hop of {text} is less than one sample at {rate:g} Hz")
        return rows


@dataclass(frozen=True)
class Slot:
    """One input of a model, to be filled."""

    name: str
    position: int
    tensor: Tensor
    metadata: TensorMetadata
    preparation: Preparation
    limits: Limits
    batched: bool  # Whether an open first dimension counts independent samples.
    stream: bool
    fit: Fit = Fit.STRETCH
    tokens: tuple[Tokenizer, Role] | None = None
    # What the first file had where the model does not say, which the later ones must share.
    precedents: dict[str, Any] = field(default_factory=dict)

    @property
    def wanted(self) -> Shape:
        """The input's shape, with -1 where any size will do."""
        shape, signature = self.tensor.shape, self.tensor.shape_signature or ()
        if len(signature) != len(shape):
            return shape
        return tuple(
            -1 if open_ < 0 else size for open_, size in zip(signature, shape, strict=True)
        )

    def check_size(self, shape: Shape, itemsize: int = 8) -> None:
        self.limits.check("memory", prod(filter(None, shape)) * itemsize, "the size of one sample")

    @property
    def takes_text(self) -> bool:
        return self.tokens is not None or self.tensor.dtype is DType.STRING

    def misfit(self, got: str, advice: str = "") -> InputError:
        sizes = ", ".join("any" if size < 0 else str(size) for size in self.wanted)
        wants = f"input {self.name!r} wants {self.tensor.dtype}[{sizes}]"
        return InputError(f"{wants}, but got {got}" + (f"; {advice}" if advice else ""))


class Kind(Enum):
    TENSOR = auto()  # Ready for the model.
    TABLE = auto()  # Measurements, which the model's metadata may normalise.
    PICTURE = auto()  # From 0 to 255.
    SOUND = auto()  # From -1 to 1.


@dataclass
class Samples:
    """What one file holds for one input. The arrays have the input's rank, and are read lazily."""

    kind: Kind
    count: int
    arrays: Iterator[Array]
    notes: list[str] = field(default_factory=list)
    typed: bool = False  # The file states the element type, so integers may be stored values.
    channel_axis: int = -1
    window: int | None = None  # How many rows, sound samples or items of a stack each array has.
    hop: int | None = None  # From one window's start to the next, on a recording.
    rate: float | None = None  # How many of those make a second.
    framing: Framing | None = None  # Where a picture lies in the array.
    warnings: list[str] = field(default_factory=list)
    padded: bool = False  # Whether the last window of a sound reaches past its end.
    captions: Iterator[str] | None = None  # For each row, its time or its sentence.

    def places(self) -> Iterator[Place]:
        if self.window is None:
            yield from repeat(Place(), self.count)
            return
        hop = self.hop or self.window
        captions = islice(self.captions or (), 0, None, hop)
        for start in range(0, self.count * hop, hop):
            span = range(start, start + self.window)
            begin, end = (start / self.rate, span.stop / self.rate) if self.rate else (None, None)
            yield Place(span, begin, end, next(captions, None), continues=self.hop is not None)


@dataclass(frozen=True)
class Place:
    """Where a sample lies in its file."""

    span: range | None = None  # The rows, the sound's samples or the stack's items, from 0.
    start_seconds: float | None = None
    end_seconds: float | None = None
    caption: str | None = None  # The time in its first row of a table, or its sentence.
    continues: bool = False  # Whether it is a window on a recording, and follows the one before.
