"""Collects predictions into a .npz without holding them in memory."""

from __future__ import annotations

import pickle
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from typing import IO, Any

import numpy as np

from interp.formats.files import atomic_write
from interp.graph import Array, Shape
from interp.pipeline.predictions import Failure, Prediction

SOURCES = "_sources"


@dataclass
class _Spool:
    """The values of one output so far, in a private temporary file."""

    file: IO[bytes]
    dtype: np.dtype[Any]
    shape: Shape | None  # None once two of them have differed.
    count: int = 0

    def add(self, values: Array) -> None:
        pickle.dump(values, self.file)
        self.dtype = np.promote_types(self.dtype, values.dtype)
        self.shape = self.shape if values.shape == self.shape else None
        self.count += 1

    def write(self, archive: zipfile.ZipFile, name: str, stacked: bool) -> None:
        self.file.seek(0)
        arrays = (pickle.load(self.file) for _ in range(self.count))
        if self.shape is None or not stacked:
            for position, values in enumerate(arrays):
                key = f"{name}.{position}" if stacked else name
                with archive.open(f"{key}.npy", "w", force_zip64=True) as member:
                    np.save(member, values, allow_pickle=False)
            return
        # A batch axis of size 1 becomes the axis of the stack.
        shape = (self.count, *self.shape[self.shape[:1] == (1,) :])
        header = {"descr": self.dtype.str, "fortran_order": False, "shape": shape}
        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for values in arrays:
                member.write(values.astype(self.dtype).tobytes())


class Collection:
    def __init__(self) -> None:
        self.spools: dict[tuple[bool, str], _Spool] = {}  # Whether it is an output, and its name.
        self.several = False  # Whether the run had more than one sample, good or bad.

    def add(self, prediction: Prediction | Failure) -> None:
        self.several |= prediction.progress < 1
        if isinstance(prediction, Failure):
            return
        sample = "" if prediction.sample is None else f"[{prediction.sample}]"
        arrays = {(True, name): output.values for name, output in prediction.outputs.items()}
        for key, values in (
            arrays | {(False, SOURCES): np.array(prediction.source + sample)}
        ).items():
            if values.dtype.hasobject:  # Saving objects would need pickle to load them.
                values = values.astype(np.bytes_)
            if key not in self.spools:
                file = tempfile.TemporaryFile()  # noqa: SIM115
                self.spools[key] = _Spool(file, values.dtype, values.shape)
            self.spools[key].add(values)

    def write(self, file: IO[bytes]) -> None:
        taken = {SOURCES}
        with zipfile.ZipFile(file, "w") as archive:
            for (is_output, name), spool in self.spools.items():
                if is_output:
                    name = _member_name(name)
                    while name in taken:
                        name += "_"
                    taken.add(name)
                if is_output or self.several:
                    spool.write(archive, name, self.several)


def _member_name(name: str) -> str:
    """A name that stays inside the folder if someone unzips the file."""
    parts = re.sub(r"[^\w:;./ -]", "_", name[:200]).split("/")
    return "/".join(part if part.strip(". ") else "_" for part in parts)


class _NothingToSave(Exception):
    pass


@contextmanager
def saving(path: str | PathLike[str]) -> Iterator[Collection]:
    """Write what the block collects when it ends well. With no prediction, `path` is untouched."""
    collection = Collection()
    try:
        with suppress(_NothingToSave), atomic_write(path) as file:
            yield collection
            if not collection.spools:
                raise _NothingToSave
            collection.write(file)
    finally:
        for spool in collection.spools.values():
            spool.file.close()
