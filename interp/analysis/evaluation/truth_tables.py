"""Reads a text file that holds only the truth: a list, or a table that may also name the files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from interp.analysis.evaluation.class_names import ClassNames
from interp.errors import InputError
from interp.pipeline.columns import COUNTER
from interp.pipeline.headings import ONE_COLUMN, TableRow, split_rows
from interp.pipeline.numerals import possible_marks
from interp.pipeline.text import read_lines

_OPENING_LINES = 200
_USUAL_HEADING = re.compile(
    r"((true|ground)[ _]?)?(truth|labels?|class|target|category)([ _]?(id|name))?|y(_true|_test)?",
    re.IGNORECASE,
)
_FILE_NAME = re.compile(r".*\.[A-Za-z][A-Za-z0-9]{1,3}")


class TruthTable:
    """The model settles what a file leaves open: a truth is one of its classes, or a number.

    `width` is how many values a row of the model's output has.
    """

    def __init__(self, path: Path, column: str | None, names: ClassNames, width: int) -> None:
        self._path, self._names = path, names
        with closing(read_lines(path)) as lines:
            opening = list(islice(lines, _OPENING_LINES))
        self.separator = self._separator(opening, column, width)
        rows = [row for row in split_rows(opening, self.separator) if row.cells]
        if not rows:
            raise InputError("it is empty")
        # Titles and headings are in the first half, if there are any.
        data = rows[len(rows) // 2 :]
        self.other_columns = sorted({k for row in data for k in row.cells})
        heading, self.columns = self._by_heading(rows, column)
        if heading is None:
            self.columns = self.columns or self._by_content(data, width)
            self._first_line = next((row for row in rows if self._is_data(row, data)), data[0]).line
        else:
            self._first_line = heading.line + 1
        self.other_columns = [k for k in self.other_columns if k not in self.columns]
        if heading is None and not column and len(self.columns) == 1:
            self._refuse_guess([row for row in rows if row.line < self._first_line], data[-1])
        self.names_files = any(
            _FILE_NAME.fullmatch(data[-1].cells.get(k, "")) for k in self.other_columns
        )

    def _refuse_guess(self, above: Sequence[TableRow], row: TableRow) -> None:
        """Where the truth is missing, any other column of small numbers would pass for it."""
        (column,) = self.columns
        if above and column in above[-1].words and column in row.numbers:
            title = above[-1].cells[column]
            if self.other_columns or COUNTER.fullmatch(title):
                raise InputError(
                    "no column is headed label, class or truth; "
                    f"if {title!r} is the truth, pass --truth {self._path.name}:{column + 1}"
                )

    def rows(self) -> Iterator[TableRow]:
        rows = split_rows(read_lines(self._path), self.separator, whole=True)
        return (row for row in rows if row.line >= self._first_line)

    def truth_in(self, row: TableRow) -> list[str]:
        return [row.cells.get(k, "") for k in self.columns]

    def _is_truth(self, cell: str) -> bool:
        return bool(possible_marks(cell) or self._names.find(cell))

    def _separator(self, opening: Sequence[str], column: str | None, width: int) -> str:
        def ending(separator: str) -> list[TableRow]:
            rows = [row for row in split_rows(opening, separator) if row.cells]
            return rows[len(rows) // 2 :]

        def splits(separator: str) -> bool:
            rows = ending(separator)
            return 2 * sum(max(row.cells) > 0 for row in rows) > len(rows)

        whole = [row.cells[0] for row in ending(ONE_COLUMN)]
        separator = next(filter(splits, "\t;|, "), None)
        if separator is None:
            # A spreadsheet pads each row to the width of its widest.
            return next((s for s in "\t;," if all(line.endswith(s) for line in whole)), ONE_COLUMN)
        if column or 2 * sum(map(self._is_truth, whole)) <= len(whole):
            is_heading = any(row.find(column or "") for row in split_rows(opening, ONE_COLUMN))
            is_words = separator == " " and not any(row.numbers for row in ending(" "))
            has_file = any(_FILE_NAME.fullmatch(row.cells[0]) for row in ending(" "))
            return ONE_COLUMN if is_heading or (is_words and not has_file) else separator
        if not any(map(possible_marks, whole)):
            return ONE_COLUMN  # Names with commas or spaces in them.
        # Lines such as 0,5 are one number only if one is wanted and nothing says otherwise.
        rows = list(split_rows(opening, separator))
        has_headings = any(max(row.cells, default=0) > 0 and not row.numbers for row in rows[:1])
        is_pair = width > 1 or has_headings or _counts_rows(ending(separator), 0)
        return separator if is_pair else ONE_COLUMN

    def _by_heading(
        self, rows: Sequence[TableRow], column: str | None
    ) -> tuple[TableRow | None, list[int]]:
        if column and column.isdecimal() and int(column) - 1 in self.other_columns:
            return None, [int(column) - 1]
        for row in rows:
            usual = (k for k, cell in row.cells.items() if _USUAL_HEADING.fullmatch(cell))
            found = [k for k in usual if not self._names.find(row.cells[k])]
            found = row.find(column) if column else found
            if len(found) == 1 and (
                column or found != [0] or len(row.cells) >= len(rows[-1].cells)
            ):
                # Of x, y and z, y is not the truth.
                is_coordinate = not column and row.find("y") and row.find("x")
                return (None, []) if is_coordinate else (row, found)
        if column:
            opening = list(rows[0].cells.values())[:12]
            raise InputError(f"no one column is called {column!r}; the first row is {opening}")
        return None, []

    def _by_content(self, data: Sequence[TableRow], width: int) -> list[int]:
        def holds_truth(column: int) -> bool:
            return 2 * sum(self._is_truth(row.cells.get(column, "")) for row in data) > len(data)

        last = data[-1].cells
        present = [k for k in self.other_columns if not _FILE_NAME.fullmatch(last.get(k, ""))]
        columns = list(filter(holds_truth, self.other_columns))
        is_one_hot = 1 < len(columns) == width and (width > 2 or len(data) <= 2)
        is_alone = len(columns) == 1 and (len(data) <= 2 or len(present) <= 1)
        if columns and _counts_rows(data, columns[0]) and not (is_one_hot or is_alone):
            columns = columns[1:]
        if len(named := [k for k in columns if k not in data[-1].numbers]) == 1:
            return named
        if len(columns) > 1 and len(columns) == width:
            return columns
        # Names that the model lacks may be the truth as well as a subject's number beside them.
        columns = sorted({*columns, *(k for k in present if _holds_categories(data, k))})
        if len(columns) > 1:
            raise InputError(
                f"any of its columns {[k + 1 for k in columns][:12]} could be the truth; give "
                f"a line a sample and name one, as in --truth {self._path.name}:{columns[-1] + 1}"
            )
        return columns or (present or self.other_columns)[-1:]

    def _is_data(self, row: TableRow, data: Sequence[TableRow]) -> bool:
        # A data frame heads its unnamed column 0, and leaves that of its row numbers empty.
        if 0 not in row.cells and all(0 in other.cells for other in data):
            return False
        # A first truth that is misspelt must not pass for a heading.
        beside = set(data[-1].numbers) - set(self.columns)
        is_numbered = bool(beside) and beside <= set(row.numbers)
        return is_numbered or all(map(self._is_truth, self.truth_in(row)))


def _holds_categories(rows: Sequence[TableRow], column: int) -> bool:
    """Words that differ and repeat, unlike dates or a remark on every row."""
    cells = [row.cells.get(column, "") for row in rows]
    are_words = all(cell[:1].isalpha() for cell in cells)
    return are_words and 1 < len(set(cells)) < len(cells)


def _counts_rows(rows: Sequence[TableRow], column: int) -> bool:
    cells = [row.cells.get(column, "") for row in rows]
    if len(cells) < 2 or not (cells[0].isdecimal() and len(cells[0]) < 10):
        return False
    return cells == [str(int(cells[0]) + step) for step in range(len(cells))]
