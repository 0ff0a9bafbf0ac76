"""Reads a table of numbers, however a spreadsheet saved it, a row at a time."""

from __future__ import annotations

import csv
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from statistics import fmean

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.pipeline.numerals import MARKS, parse_number, possible_marks
from interp.pipeline.shapes import cut_rows, require_cut
from interp.pipeline.slots import Kind, Samples, Slot
from interp.pipeline.text import encoding_of

SUFFIXES = ".csv .tab .tsv .txt"
_SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_COLUMNS_NAMED = 8
_OPENING_LINES = 100  # How far to look for the separator, the headings and the first numbers.


@dataclass(frozen=True)
class _Row:
    line: int
    cells: dict[int, str]  # Those that are not empty, by column from 0.

    def numbers(self) -> list[int]:
        return [column for column, cell in self.cells.items() if possible_marks(cell)]


def _lines(path: Path) -> Generator[str, None, None]:
    with path.open("rb") as file:
        encoding = encoding_of(file.read(4))
    # Only headings can hold other letters, so a legacy code page does no harm.
    with path.open(encoding=encoding, errors="replace") as file:
        yield from file


def _split(lines: Iterable[str], separator: str) -> Iterator[_Row]:
    """The rows that are neither empty nor comments."""
    lines = ("" if line.startswith("# ") else line for line in lines)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for record in reader:
            stripped = (cell.strip().strip("\x1a\ufeff") for cell in record)
            cells = {column: cell for column, cell in enumerate(stripped) if cell}
            if cells:
                yield _Row(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not part of a text table: {error}") from None


def _separator(opening: Sequence[str]) -> str:
    def merit(separator: str) -> tuple[float, bool, int]:
        """How much of the table reads as numbers, then how evenly, then in how many columns."""
        rows = [row for row in _split(opening, separator) if row.numbers()][-10:]
        widths = {len(row.cells) for row in rows}
        share = fmean(
            [len(row.numbers()) / len(row.cells) for row in rows[len(rows) // 2 :]] or [0]
        )
        return share, len(widths) == 1, min(widths, default=0)

    # Unlike commas, these never turn up inside a number.
    last = next((line for line in reversed(opening) if any(map(str.isdigit, line))), "")
    return max([mark for mark in ";\t|" if mark in last.strip()] or _SEPARATORS, key=merit)


class _Table:
    def __init__(self, path: Path, wanted: Sequence[str], unwanted: Sequence[str] = ()) -> None:
        self.path, self.chosen = path, bool(wanted or unwanted)
        with closing(_lines(path)) as lines:
            opening = list(islice(lines, _OPENING_LINES))
        self.separator = _separator(opening)
        rows = list(_split(opening, self.separator))
        start = _first_data_row(rows)
        self.first = rows[start]
        above = rows[start - 1].cells if start else {}
        self.headings = above if len(above) >= len(self.first.cells) - 1 else {}
        self.columns = [self._column(name) for name in wanted] or [
            column
            for column in self._measurements(rows[start:])
            if column not in map(self._column, unwanted)
        ]

    def _measurements(self, rows: Sequence[_Row]) -> list[int]:
        """The columns that hold numbers, less the row numbers that a data frame saves."""
        columns = sorted({column for row in rows for column in row.numbers()})
        unheaded = [column for column in columns if column not in self.headings]
        counts = all(row.cells.get(columns[0], "").isdigit() for row in rows)
        return columns[1:] if counts and unheaded == columns[:1] and columns[1:] else columns

    def describe(self, count: int) -> str:
        def listed(columns: Sequence[int]) -> str:
            names = [self.headings.get(column, f"column {column + 1}") for column in columns]
            return ", ".join(names[:_COLUMNS_NAMED] + ["..."] * (len(names) > _COLUMNS_NAMED))

        text = f"{count} rows of {len(self.columns)} columns"
        text += f" ({listed(self.columns)})" * bool(self.headings) + f" from line {self.first.line}"
        text += f", separated by {_SEPARATORS[self.separator]}" * (len(self.first.cells) > 1)
        unused = sorted({*self.first.cells, *self.headings} - {*self.columns})
        return text + f", leaving out {listed(unused)}" * bool(unused)

    def _column(self, name: str) -> int:
        found = [k for k, text in self.headings.items() if text.casefold() == name.casefold()]
        if len(found) == 1:
            return found[0]
        if not found and name.isdecimal() and int(name) - 1 in self.first.cells:
            return int(name) - 1
        fault = "several columns are" if found else "no column is"
        raise InputError(f"{fault} called {name!r}; the headings are {[*self.headings.values()]}")

    def place(self, row: _Row, column: int) -> str:
        heading = f" ({self.headings[column]})" if column in self.headings else ""
        return f"line {row.line}, column {column + 1}{heading}"

    def rows(self) -> Iterator[_Row]:
        rows = _split(_lines(self.path), self.separator)
        return (row for row in rows if row.line >= self.first.line)

    def survey(self, decimal: str | None) -> tuple[int, str]:
        """Check every cell, so that a fault stops the file before any result. Gives the number
        of rows and the decimal mark."""
        count, marks, doubtful = 0, {decimal} if decimal else set(MARKS), ""
        for row in self.rows():
            count += 1
            for column in () if self.chosen else sorted(row.cells.keys() - set(self.columns)):
                if column > self.columns[0] and possible_marks(row.cells[column]):
                    raise InputError(f"{self.place(row, column)} has a number, unlike those above")
            for column in self.columns:
                marks &= self._marks(row, column, marks)
                cell = row.cells[column]
                if len(marks) > 1 and not doubtful and self._is_doubtful(cell):
                    doubtful = f"{self.place(row, column)}: {cell!r}"
        if len(marks) > 1 and doubtful:
            raise InputError(
                f"{doubtful} could be a fraction or thousands; "
                "give the decimal mark with --decimal . or --decimal ,"
            )
        return count, max(marks)

    def _is_doubtful(self, cell: str) -> bool:
        return "," in cell or ("." in cell and self.separator == ";")

    def _marks(self, row: _Row, column: int, so_far: set[str]) -> set[str]:
        cell = row.cells.get(column, "")
        marks = possible_marks(cell)
        if marks & so_far:
            return marks
        if not cell:
            raise InputError(
                f"{self.place(row, column)} is empty, taking {_SEPARATORS[self.separator]} to "
                "separate the columns; fill it in, delete the row, or use --columns"
            )
        if marks:
            fault = f"does not use the decimal mark {max(so_far)!r} as the rest of the table does"
        else:
            fault = "is not a number; correct it, or choose other columns with --columns"
        raise InputError(f"{self.place(row, column)}: {cell[:40]!r} {fault}")


def _first_data_row(rows: Sequence[_Row]) -> int:
    """Titles and headings come first. A row that might be faulty data is never skipped."""
    numeric = [row for row in rows if row.numbers()]
    if not numeric:
        raise InputError("it has no rows of numbers")
    usual = len(numeric[len(numeric) // 2].numbers())
    width = min(len(row.cells) for row in numeric if len(row.numbers()) >= usual)
    for position, row in enumerate(rows):
        count, later = len(row.numbers()), rows[position + 1 : position + 3]
        like_data = count and (
            count == len(row.cells) or 2 * count > usual or len(row.cells) >= width
        )
        if like_data and not _are_default_headings(row, later) and not _is_caption(row, later):
            return position
    return rows.index(numeric[0])


def _are_default_headings(row: _Row, later: Sequence[_Row]) -> bool:
    """A data frame without names heads its columns 0, 1, 2..."""
    if not later or len(row.cells) < 2:
        return False
    counting = list(row.cells.values()) == [str(number) for number in range(len(row.cells))]
    below = later[0].cells
    has_fractions = not all(cell.lstrip("-").isdigit() for cell in below.values())
    return counting and (has_fractions or (0 in below and 0 not in row.cells))


def _is_caption(row: _Row, later: Sequence[_Row]) -> bool:
    """Such as "Rate,100": it has words, and the headings are still to come."""
    return len(row.numbers()) < len(row.cells) and any(not below.numbers() for below in later[:-1])


def read_column(path: Path, name: str) -> Iterator[str]:
    """The text of one column, by heading or number, for each row that `read_table` counts."""
    table = _Table(path, [name])
    return (row.cells.get(table.columns[0], "") for row in table.rows())


def read_table(path: Path, slot: Slot) -> Samples:
    table = _Table(path, slot.preparation.columns, slot.preparation.without_columns)
    count, mark = table.survey(slot.preparation.decimal)
    shape = (count, len(table.columns))
    described = table.describe(count)
    advice = "--columns chooses among them" if shape[1] > 1 else ""
    cut = require_cut(cut_rows(*shape, slot), slot, described, advice)
    notes = [described] + ["with decimal commas"] * (mark == ",")

    def arrays() -> Iterator[Array]:
        cells = ([row.cells.get(k, "") for k in table.columns] for row in table.rows())
        numbers = (parse_number(cell, mark) for cell in chain.from_iterable(cells))
        try:
            yield from cut.arrays(lambda size: np.array(list(islice(numbers, size))))
        except ValueError:
            raise InputError("it changed while it was being read") from None

    return Samples(
        Kind.TABLE, cut.count, arrays(), notes + cut.notes(shape), window=count // cut.count
    )
