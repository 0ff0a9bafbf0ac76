"""What a reader is asked for, and what it gives."""

from __future__ import annotations

import importlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from math import prod
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.formats.tflite.metadata import TensorMetadata
from interp.graph import Array, Shape, Tensor
from interp.limits import Limits
from interp.pipeline.vision.framing import Fit, Framing


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """How to turn files into inputs. The defaults follow the model's own metadata."""

    mean: Sequence[float] = ()
    """Subtracted from each value: one number, or one for each channel or column."""

    std: Sequence[float] = ()
    """What each value is then divided by."""

    rate: int | None = None
    """The sample rate that the model wants sound in."""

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
        if self.rate is not None and self.rate < 1:
            raise InputError(f"rate is {self.rate}, but must be a positive number of hertz")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal is {self.decimal!r}, but must be '.' or ','")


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
    hop: int | None = None  # From one window's start to the next, if they do not just touch.
    rate: float | None = None  # How many of those make a second.
    framing: Framing | None = None  # Where a picture lies in the array.

    def span(self, position: int) -> range | None:
        if self.window is None:
            return None
        start = position * (self.hop or self.window)
        return range(start, start + self.window)

    def start(self, position: int) -> float | None:
        span = self.span(position)
        return span.start / self.rate if span and self.rate else None


def media_module(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError):
        raise InputError(
            "pictures and sound need the extra [media]: pip install pillow soundfile soxr"
        ) from None
