"""Finds the truth for each sample: in an array, a file, a column of the data, or folder names."""

from __future__ import annotations

import os
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

import numpy as np

from interp.analysis.evaluation.class_names import ClassNames
from interp.analysis.evaluation.truth_tables import TruthTable
from interp.errors import InputError
from interp.graph import Array
from interp.pipeline import Prediction
from interp.pipeline.arrays import load_json, names_in, numpy_errors
from interp.pipeline.folders import files_in, is_hidden, natural_order
from interp.pipeline.sources import naming
from interp.pipeline.tables import read_column

_OPENING_ROWS = 1000


def _text(rows: Sequence[Sequence[str]], width: int = 1) -> Array:
    return np.array(rows, object).reshape(len(rows), width)


class InOrder:
    """One truth after another, for the samples in the order that they run."""

    def __init__(self, rows: Array | TruthTable) -> None:
        self._rows, self._taken = rows, 0
        self._stream = rows.rows() if isinstance(rows, TruthTable) else iter(())
        self.opening = self._next(_OPENING_ROWS)
        self._taken, self._stream = 0, rows.rows() if isinstance(rows, TruthTable) else iter(())

    def _next(self, count: int) -> Array:
        if isinstance(table := self._rows, TruthTable):
            cells = [table.truth_in(row) for row in islice(self._stream, count)]
            taken = _text(cells, len(table.columns))
        else:
            taken = np.array(table[self._taken : self._taken + count])
        self._taken += len(taken)
        return taken

    def take(self, result: Prediction | None, rows: int) -> Array:
        if len(taken := self._next(rows)) < rows:
            raise InputError(
                f"the truth ends after {self._taken} values, but the data goes on; "
                "give one for each sample, in the same order"
            )
        return taken

    def check_spent(self) -> None:
        used = self._taken
        while len(self._next(_OPENING_ROWS)):
            pass
        if self._taken > used:
            is_one_more = self._taken == used + 1 and isinstance(self._rows, TruthTable)
            heading = "; a heading must be a word" * is_one_more
            raise InputError(
                f"the truth has {self._taken} values, but the data makes only {used}; "
                f"give one for each sample, in the same order{heading}"
            )


class ByFileName:
    """A table with a row for each file, which it may name by its path, its name or its stem."""

    def __init__(self, table: TruthTable, column: int) -> None:
        self._truths: dict[str, set[tuple[str, ...]]] = defaultdict(set)
        for row in table.rows():
            self._truths[_file_key(row.cells.get(column, ""))].add(tuple(table.truth_in(row)))
        self._by_name: dict[str, list[str]] = defaultdict(list)
        for key in self._truths:
            self._by_name[key.rpartition("/")[2]].append(key)
        opening = [min(truths) for truths in islice(self._truths.values(), _OPENING_ROWS)]
        self.opening = _text(opening, len(table.columns))

    def find(self, source: str) -> set[tuple[str, ...]]:
        """The truths of the rows that share the longest ending with the file's path."""
        path = _file_key(os.path.abspath(source))
        for spelled in (path, os.path.splitext(path)[0]):
            if keys := self._by_name.get(spelled.rpartition("/")[2]):
                shared = {key: _shared_ending(key, spelled) for key in keys}
                most = max(shared.values())
                return {truth for key in keys if shared[key] == most for truth in self._truths[key]}
        return set()

    def take(self, result: Prediction, rows: int) -> Array:
        if len(found := self.find(result.source)) != 1:
            fault = "rows that disagree" if found else "no row"
            raise InputError(f"the table of truths has {fault} for this file")
        return _text([*found] * rows, self.opening.shape[1])


def _file_key(name: str) -> str:
    return name.replace("\\", "/").casefold()


def _shared_ending(first: str, second: str) -> int:
    pairs = zip(reversed(first.split("/")), reversed(second.split("/")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def truths_in_table(table: TruthTable, first: Prediction, several_files: bool) -> Truths:
    if several_files or (first.source and first.sample is None):
        for column in table.other_columns:
            if (keyed := ByFileName(table, column)).find(first.source):
                return keyed
        if table.names_files:
            raise InputError(f"it names files, but not {first.source}")
    return InOrder(table)


class InColumn:
    """A column of the tables that are also the data. A window has the truth of its rows."""

    def __init__(self, column: str, first: Prediction) -> None:
        self._column, self._source = column, ""
        self._cells: Iterator[str] = iter(())
        self._recent: deque[str] = deque()
        self._read = 0
        opening = islice(read_column(Path(first.source), column), _OPENING_ROWS)
        self.opening = _text([[cell] for cell in opening])
        self.takes_last = False  # A window's truth is its last row's, not that of most rows.
        self.mixed = 0  # Windows whose rows differ.

    def take(self, result: Prediction, rows: int) -> Array:
        span = result.span or range(1)
        if result.source != self._source or (result.sample or 0) == 0:
            self._source, self._read = result.source, 0
            self._cells = read_column(Path(result.source), self._column)
            self._recent = deque(maxlen=len(span))
        self._recent.extend(islice(self._cells, span.stop - self._read))
        self._read = span.stop
        cells = list(self._recent)[-len(span) :]
        if rows == len(cells):
            return _text([[cell] for cell in cells])
        if rows > 1:
            raise InputError(f"the model gives {rows} results for these {len(cells)} rows")
        counts = Counter(cell for cell in reversed(cells) if cell) or Counter([""])
        self.mixed += len(counts) > 1
        return _text([[cells[-1] if self.takes_last else counts.most_common(1)[0][0]]])


class ClassFolders:
    """Each folder is named after the class of the files in it."""

    def __init__(self, given: Sequence[Any]) -> None:
        if not given or not all(
            isinstance(p, str | os.PathLike) and os.path.isdir(p) for p in given
        ):
            raise InputError(
                "nothing says what is right; give --truth with an array, a file or a column's "
                "name, or give a folder that has a folder for each class"
            )
        self.folders: list[str] = []
        self.passed_over: list[str] = []
        for root in map(os.fspath, given):
            names = sorted((n for n in os.listdir(root) if not is_hidden(n)), key=natural_order)
            inside = [os.path.join(root, name) for name in names]
            folders = list(filter(os.path.isdir, inside))
            self.folders += folders or [root]
            self.passed_over += [path for path in inside if folders and path not in folders]
        self.classes = sorted({os.path.basename(os.path.abspath(f)) for f in self.folders})
        self.folders = [folder for folder in self.folders if files_in(folder, ())[1]]
        if not self.folders:
            raise InputError(f"there is no file in the class folders of {os.fspath(given[0])}")
        self._prefixes = {
            os.path.join(folder, ""): os.path.basename(os.path.abspath(folder))
            for folder in self.folders
        }
        self.opening = _text([[name] for name in self._prefixes.values()])

    def check(self, names: ClassNames) -> None:
        for prefix, name in self._prefixes.items():
            with naming(f"the class folder {prefix}"):
                names.require(name)

    def take(self, result: Prediction, rows: int) -> Array:
        prefix = next(prefix for prefix in self._prefixes if result.source.startswith(prefix))
        return _text([[self._prefixes[prefix]]] * rows)


# Each has the `opening` rows, which show what kind of truth it is, and `take` for a sample's own.
# The arrays have a row for each truth. They hold numbers, or text as objects.
Truths = InOrder | ByFileName | InColumn | ClassFolders


def load_array(path: Path, key: str | None) -> Any:
    if path.suffix.lower() == ".json":
        values = load_json(path)
        return values[_key(list(values), key)] if isinstance(values, dict) else values
    with numpy_errors():
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r")
        key = _key(names_in(path), key)
        with np.load(path) as archive:
            return archive[key]


def _key(keys: Sequence[str], key: str | None) -> str:
    if key in keys or (key is None and len(keys) == 1):
        return key or keys[0]
    raise InputError(f"name one of its arrays {list(keys)[:20]}, as in --truth FILE:NAME")


def as_rows(given: Any, width: int) -> Array:
    """One truth in each row, unless its last axis is as wide as the model's output."""
    try:
        values = np.asarray(given)
    except ValueError:
        raise InputError("the rows of the truth differ in length") from None
    if values.dtype.kind in "OSU":
        items = (v.decode(errors="replace") if isinstance(v, bytes) else v for v in values.flat)
        return _text([[str(item).strip()] for item in items])
    if values.dtype.kind not in "biuf":
        raise InputError(f"the truth is of the type {values.dtype}, not numbers or names")
    return values.reshape(-1, width if values.ndim > 1 and values.shape[-1] == width else 1)
