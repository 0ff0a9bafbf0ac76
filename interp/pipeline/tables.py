"""Reads a table, however a spreadsheet saved it, a row at a time."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.pipeline import numerals
from interp.pipeline.columns import BOOKKEEPING, CLOCK, option_for, require_order, runs_backwards
from interp.pipeline.headings import (
    ONE_COLUMN,
    SEPARATORS,
    TableRow,
    comma_in_doubt,
    find_separator,
    split_headings,
    split_rows,
)
from interp.pipeline.reprs import some
from interp.pipeline.shape_fitting import cut_rows, require_cut, taking
from interp.pipeline.slots import Kind, Preparation, Samples, Slot
from interp.pipeline.text import read_lines

SUFFIXES = ".csv .tab .tsv .txt"
_COLUMNS_NAMED = 8
# How far to look for the separator, the headings and the first numbers.
_OPENING_LINES, _FEWEST_LINES, _OPENING_CHARACTERS = 100, 6, 2**18
_TOTAL = re.compile(r"(grand )?totals?:?|sum", re.IGNORECASE)


def _opening(path: Path) -> list[str]:
    opening, size = [], 0
    with closing(read_lines(path, words_matter=False)) as lines:
        for line in lines:
            opening.append(line)
            size += len(line)
            if len(opening) >= (_OPENING_LINES if size < _OPENING_CHARACTERS else _FEWEST_LINES):
                break
    return opening


class _Table:
    def __init__(self, path: Path, preparation: Preparation, may_be_pairs: bool = True) -> None:
        """`may_be_pairs` says whether two columns would do, which 0,5 may be."""
        self.path, self.decimal = path, preparation.decimal
        wanted, unwanted = preparation.columns, preparation.without_columns
        self.chosen = bool(wanted or unwanted)
        names = [name for name in (*wanted, *unwanted) if not name.isdecimal()]
        opening = _opening(path)
        data = self._split(opening, find_separator(opening, names), names)
        if self.separator == "," and self._has_decimal_commas(opening, may_be_pairs):
            data = self._split(opening, ONE_COLUMN, names)
        left_out = set(map(self._column, unwanted))
        self.columns = [self._column(name) for name in wanted] or [
            column for column in self._measurements(data) if column not in left_out
        ]
        if not self.columns:
            raise InputError(
                "it has no rows of numbers; for sentences, name a column with --columns"
            )

    def _split(
        self, opening: Sequence[str], separator: str, names: Sequence[str]
    ) -> Sequence[TableRow]:
        self.separator = separator
        self.above, data = split_headings(list(split_rows(opening, separator)), names)
        if not data:
            raise InputError("it has no rows of numbers")
        self.first, self.early = data[0], data
        self.present = {column for row in data for column in row.cells}
        # Of a row of groups, one of names and one of units, the names differ the most.
        self.above.sort(key=lambda row: (-len(set(row.cells.values())), -row.line))
        self.headings = self.above[0].cells if self.above else {}
        return data

    def _has_decimal_commas(self, opening: Sequence[str], may_be_pairs: bool) -> bool:
        """Whether the commas that seem to separate two columns are those of one."""
        doubt = comma_in_doubt(opening, self.first.line)
        if doubt is None or self.decimal == ".":
            return False
        headed = len(max(self.above, key=lambda row: row.line).cells) if self.above else 0
        if self.decimal or headed == 1:
            return True
        if may_be_pairs or self.chosen:
            return False
        raise InputError(
            f"line {doubt[0]}: {doubt[1]!r} could be one number or two; "
            "give the decimal mark with --decimal , or --decimal ."
        )

    def _measurements(self, rows: Sequence[TableRow]) -> list[int]:
        """The columns that hold numbers, less the row numbers that a data frame saves."""
        blank = (k for k, cell in rows[0].cells.items() if numerals.is_not_finite(cell))
        columns = sorted({*blank, *(column for row in rows for column in row.numbers)})
        unheaded = [k for k in columns if self.headings.get(k, "Unnamed: 0") == "Unnamed: 0"]
        if len(columns) < 2 or unheaded != columns[:1]:
            return columns
        counts = all(row.cells.get(columns[0], "").isdigit() for row in rows)
        return columns[1:] if counts else columns

    def headed(self, pattern: re.Pattern[str]) -> list[int]:
        return [column for column, name in self.headings.items() if pattern.fullmatch(name)]

    def names(self, columns: Sequence[int]) -> list[str]:
        """As --columns takes them."""
        names = [self.headings.get(column, ",") for column in columns]
        counts = Counter(name.casefold() for name in self.headings.values())
        return [
            name if counts[name.casefold()] == 1 and "," not in name else str(column + 1)
            for column, name in zip(columns, names, strict=True)
        ]

    def describe(self, count: int) -> str:
        def listed(columns: Sequence[int]) -> str:
            return some([self.headings.get(k, f"column {k + 1}") for k in columns], _COLUMNS_NAMED)

        text = f"{count} rows of {len(self.columns)} columns"
        text += f" ({listed(self.columns)})" * bool(self.headings) + f" from line {self.first.line}"
        if len(self.first.cells) > 1:
            text += f", separated by {SEPARATORS[self.separator]}"
        unused = sorted({*self.first.cells, *self.headings} - {*self.columns})
        return text + f", leaving out {listed(unused)}" * bool(unused)

    def _column(self, name: str) -> int:
        found = next(filter(None, (row.find(name) for row in self.above)), [])
        if len(found) == 1:
            return found[0]
        if not found and name.isdecimal() and int(name) - 1 in self.present:
            return int(name) - 1
        fault = "several columns are" if found else "no column is"
        known = f"the headings are {[*self.headings.values()][:50]}"
        if not self.headings:
            known = "no headings were found, so give its number, from 1"
        raise InputError(f"{fault} called {name!r}; {known}")

    def place(self, row: TableRow, column: int) -> str:
        heading = f" ({self.headings[column]})" if column in self.headings else ""
        return f"line {row.line}, column {column + 1}{heading}"

    def rows(self, words_matter: bool = False) -> Iterator[TableRow]:
        rows = split_rows(read_lines(self.path, words_matter), self.separator, whole=True)
        return (row for row in rows if row.line >= self.first.line)

    def cells(self, row: TableRow) -> list[str]:
        return [row.cells.get(column, "") for column in self.columns]

    def survey(self) -> tuple[int, str]:
        """Check every cell, so that a fault stops the file before any result. Gives the number
        of rows and the decimal mark."""
        count, doubtful = 0, ""
        marks = {self.decimal} if self.decimal else set(numerals.MARKS)
        known = {*self.columns, *range(self.columns[0]), *self.headed(BOOKKEEPING)}
        for row in self.rows():
            count += 1
            for column in () if self.chosen else sorted(row.cells.keys() - known):
                if numerals.possible_marks(row.cells[column]):
                    raise InputError(f"{self.place(row, column)} has a number, unlike those above")
            cells = self.cells(row)
            if not all(numerals.are_plain_numbers(cells, mark) for mark in marks):
                for column in self.columns:
                    marks &= self._marks(row, column, marks)
            if len(marks) > 1 and not doubtful and self._is_doubtful("".join(cells)):
                column = next(k for k in self.columns if self._is_doubtful(row.cells[k]))
                doubtful = f"{self.place(row, column)}: {row.cells[column]!r}"
        column, last = min(row.cells.items())
        if _TOTAL.fullmatch(last) and sum(r.cells.get(column) == last for r in self.early) < 2:
            raise InputError(f"line {row.line} holds totals, not a sample; delete it")
        if len(marks) > 1 and doubtful:
            raise InputError(
                f"{doubtful} could be a fraction or thousands; "
                "give the decimal mark with --decimal . or --decimal ,"
            )
        return count, max(marks)

    def _is_doubtful(self, cell: str) -> bool:
        return "," in cell or ("." in cell and self.separator == ";")

    def _marks(self, row: TableRow, column: int, so_far: set[str]) -> set[str]:
        cell = row.cells.get(column, "")
        marks = numerals.possible_marks(cell)
        if marks & so_far:
            return marks
        if not cell and len(self.present) == 1:
            raise InputError(f"{self.place(row, column)} is empty; fill it in or delete the row")
        if not cell:
            raise InputError(
                f"{self.place(row, column)} is empty, taking {SEPARATORS[self.separator]} to "
                "separate the columns; fill it in, delete the row, or use --columns"
            )
        if marks:
            fault = f"does not use the decimal mark {max(so_far)!r} as the rest of the table does"
        else:
            fault = "is not a number; correct it, or choose other columns with --columns"
        raise InputError(f"{self.place(row, column)}: {cell[:40]!r} {fault}")


def read_column(path: Path, name: str, sentences: bool = False) -> Iterator[str]:
    """The text of one column, by heading or number, for each row that `read_table` counts."""
    table = _Table(path, Preparation(columns=[name]))
    for row in table.rows(words_matter=True):
        (cell,) = table.cells(row)
        if sentences and not cell:
            raise InputError(f"{table.place(row, *table.columns)} is empty; delete the row")
        if sentences and table.headings and max(row.cells) > max(table.headings):
            raise InputError(
                f"line {row.line} has more cells than headings; put its text in quotes"
            )
        yield cell


def read_table(path: Path, slot: Slot) -> Samples:
    wanted, preparation = slot.wanted, slot.preparation
    may_be_pairs = 2 in wanted[-3:] or (len(wanted) > 2 and wanted[-2:] == (-1, -1))
    table = _Table(path, preparation, may_be_pairs)
    count, mark = table.survey()
    cut = cut_rows(count, len(table.columns), slot)
    spare = [] if preparation.columns else table.headed(BOOKKEEPING)
    if (rest := [k for k in table.columns if k not in spare]) and rest != table.columns:
        if cut:
            name = next(table.headings[k] for k in spare if k in table.columns)
            raise InputError(
                f"it fits with the column {name!r}, which may be no input, or stand for a missing "
                f"one; pass {option_for(table.names(rest))}, "
                f"or to feed it {option_for(table.names(table.columns))}"
            )
        table.columns, cut = rest, cut_rows(count, len(rest), slot)
    shape, described = (count, len(table.columns)), table.describe(count)
    cut = require_cut(cut, slot, described, "--columns chooses among them" * (shape[1] > 1))
    notes = [described] + ["with decimal commas"] * (mark == ",") + cut.notes(shape)
    samples = Samples(Kind.TABLE, cut.count, cut.arrays(taking(_numbers(table, mark, slot))), notes)
    cut.place(samples, count, "rows", preparation.rate)
    if table.headings and not preparation.columns:
        require_order(table.names(table.columns), slot.precedents)
    if (clock := next(iter(table.headed(CLOCK)), None)) is not None:
        title, times = table.headings[clock], [row.cells.get(clock, "") for row in table.early]
        if cut.count < count and clock not in table.columns and runs_backwards(times):
            raise InputError(f"its {title!r} runs backwards; sort the rows from the oldest")
        samples.captions = (f"{title} {row.cells.get(clock, '')}" for row in table.rows())
    return samples


def _numbers(table: _Table, mark: str, slot: Slot) -> Iterator[Array]:
    exact = slot.tensor.dtype.numpy.kind in "iu" and not slot.tensor.quantization
    try:
        for cells in map(table.cells, table.rows()):
            if exact:
                yield np.array([numerals.parse_number(cell, mark) for cell in cells])
            else:
                yield np.array(numerals.parse_floats(cells, mark))
    except ValueError:
        raise InputError("it changed while it was being read") from None
