"""Makes out what the user means by the truth, and opens it."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interp.analysis.evaluation import truths
from interp.analysis.evaluation.class_names import ClassNames
from interp.analysis.evaluation.truth_tables import TruthTable
from interp.errors import InputError
from interp.pipeline import Prediction, tables
from interp.pipeline.sources import naming

_ARRAYS = (".npy", ".npz", ".json")


@dataclass(frozen=True)
class TruthOrigin:
    """Where the truth is."""

    values: Any = None
    path: Path | None = None
    column: str | None = None
    is_in_data: bool = False

    @classmethod
    def of(cls, truth: Any, sources: Sequence[Any]) -> TruthOrigin:
        if not isinstance(truth, str | os.PathLike):
            return cls(truth)
        text = os.fspath(truth)
        file, _, column = text.rpartition(":")
        paths = [Path(source) for source in sources if isinstance(source, str | os.PathLike)]
        if os.path.isfile(text):
            return cls(path=Path(text))
        if os.path.isfile(file):
            path = Path(file)
            if not any(source.exists() and path.samefile(source) for source in paths):
                return cls(path=path, column=column)
            text = column
        if len(paths) == 1 and paths[0].suffix.lower() in _ARRAYS[1:] and "." not in text:
            return cls(path=paths[0], column=text, is_in_data=True)
        suffixes = tables.SUFFIXES.split()
        has_columns = paths and all(p.is_dir() or p.suffix.lower() in suffixes for p in paths)
        if not has_columns or Path(file or text).suffix.lower() in (*_ARRAYS, *suffixes):
            raise InputError(f"the truth {text!r} is neither a file nor a column of a data file")
        return cls(column=text, is_in_data=True)

    def is_stray(self, source: str, given: Collection[str]) -> bool:
        """A file of truths may lie in a folder of the data, and is then no sample."""
        if self.path is None or not source or source in given:
            return False
        return os.path.realpath(source) == os.path.realpath(self.path)

    def open(
        self, first: Prediction, names: ClassNames, width: int, sources: Sequence[Any]
    ) -> truths.Truths:
        if self.path is None and self.column is not None:
            with naming(first.source):
                return truths.InColumn(self.column, first)
        if self.path is None:
            return truths.InOrder(truths.as_rows(self.values, width))
        with naming(os.fspath(self.path)):
            if self.path.suffix.lower() in _ARRAYS:
                values = truths.load_array(self.path, self.column)
                return truths.InOrder(truths.as_rows(values, width))
            table = TruthTable(self.path, self.column, names, width)
            several = len(sources) > 1 or (bool(first.source) and os.path.isdir(sources[0]))
            return truths.truths_in_table(table, first, several)
