"""Collects results into a .npz or a .csv without holding them in memory."""

from __future__ import annotations

import os
import pickle
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from interp.errors import InputError
from interp.formats.files import atomic_write
from interp.graph import Array, Shape
from interp.pipeline.predictions import Failure, Prediction
from interp.pipeline.reprs import sample_name
from interp.pipeline.spreadsheets import Sheet

SOURCES, PARTIAL = "_sources", "_partial"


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
    def __init__(self, scratch: Callable[[], IO[bytes]]) -> None:
        self._scratch = scratch
        self.spools: dict[tuple[bool, str], _Spool] = {}  # Whether it is an output, and its name.
        self.several = False  # Whether the run had more than one sample, good or bad.

    @property
    def is_empty(self) -> bool:
        return not self.spools

    def add(self, prediction: Prediction | Failure) -> None:
        self.several |= prediction.progress < 1
        if isinstance(prediction, Failure):
            return
        arrays = {(True, name): output.values for name, output in prediction.outputs.items()}
        arrays[False, SOURCES] = np.array(sample_name(prediction.source, prediction.sample))
        for key, values in arrays.items():
            if values.dtype.hasobject:  # Saving objects would need pickle to load them.
                values = values.astype(np.bytes_)
            if key not in self.spools:
                self.spools[key] = _Spool(self._scratch(), values.dtype, values.shape)
            self.spools[key].add(values)

    def write(self, file: IO[bytes], partial: bool) -> None:
        taken = {SOURCES, PARTIAL}
        with zipfile.ZipFile(file, "w") as archive:
            if partial:
                with archive.open(f"{PARTIAL}.npy", "w") as member:
                    np.save(member, np.True_)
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


@contextmanager
def saving(path: str | os.PathLike[str]) -> Iterator[Collection | Sheet]:
    """Write what the block collects, marked as partial if the block is broken off.

    With no prediction, `path` is untouched.
    """
    target = Path(os.path.realpath(path))
    if (suffix := Path(path).suffix.lower()) not in (".npz", ".csv") or target.is_dir():
        raise InputError(f"cannot save to {os.fspath(path)!r}: its name must end in .npz or .csv")
    with ExitStack() as files:

        def scratch() -> IO[bytes]:
            # Beside the target, as the system's temporary folder may be held in memory.
            folder = None if target.exists() and not target.is_file() else target.parent
            try:
                return files.enter_context(tempfile.TemporaryFile(dir=folder))
            except OSError as error:
                error.filename = os.fspath(path)
                raise

        scratch().close()  # A folder that cannot be written to is refused before the work.
        collection, partial = Collection(scratch) if suffix == ".npz" else Sheet(scratch), True
        try:
            yield collection
            partial = False
        finally:
            if not collection.is_empty:
                with atomic_write(path) as file:
                    collection.write(file, partial)


def save_results(results: Iterable[Prediction | Failure], path: str | os.PathLike[str]) -> None:
    """Save what `run_files` yields, as `interp run -o` does."""
    with saving(path) as collection:
        for result in results:
            collection.add(result)
