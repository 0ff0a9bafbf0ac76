"""Finds a table's separator, its headings and its first row of data."""

from __future__ import annotations

import csv
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from interp.errors import InputError
from interp.pipeline.numerals import is_value, possible_marks

ONE_COLUMN = "\x1f"  # A separator that no file has.
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_LINE_SAMPLE = 4000  # Characters of a line that are enough to show its separator.
_WHOLE_OR_PAIR = re.compile(r"[-+\u2212]?\d[\d.\u00a0\u202f' ]*(,\d+([eE][-+]?\d+)?)?")

_QUANTITY = re.compile(r"(?<![\w.])\d+[.,]\d|^[-+]?\d+ ")  # As in "about 1.5" and "5 V".


@dataclass(frozen=True)
class TableRow:
    line: int
    cells: dict[int, str]  # Those that are not empty, by column from 0.

    @cached_property
    def numbers(self) -> frozenset[int]:
        return frozenset(column for column, cell in self.cells.items() if possible_marks(cell))

    @cached_property
    def words(self) -> frozenset[int]:
        others = self.cells.keys() - self.numbers
        return frozenset(column for column in others if not is_value(self.cells[column]))

    def find(self, name: str) -> list[int]:
        return [column for column, cell in self.cells.items() if _folded(cell) == _folded(name)]


def _folded(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold()


def split_rows(lines: Iterable[str], separator: str, whole: bool = False) -> Iterator[TableRow]:
    """The rows that are neither empty nor comments. `whole` says that no line is missing."""
    latest = ""
    tidied = (latest := _tidied(line, separator) for line in lines)
    reader, start = csv.reader(tidied, delimiter=separator, skipinitialspace=True), 1
    try:
        for record in reader:
            if whole and reader.line_num > start and not re.search(f'" *[\n{separator}]', latest):
                raise InputError(f"line {start} opens a quote that is not closed; close it")
            start = reader.line_num + 1
            cells = {column: cell for column, cell in enumerate(map(str.strip, record)) if cell}
            # A lone "" is how a data frame of one column writes a missing value.
            if cells or record == [""]:
                yield TableRow(reader.line_num, cells)
    except csv.Error as error:
        raise InputError(f"line {reader.line_num} is not part of a text table: {error}") from None


def _tidied(line: str, separator: str) -> str:
    text = line.replace("\0", "").rstrip().removesuffix("\x1a").rstrip(";")
    if not text or text.startswith("# "):
        return ""
    return (text.replace("\t", " ").strip() if separator == " " else text) + "\n"


def find_separator(opening: Sequence[str], names: Sequence[str]) -> str:
    """`names` are headings that the table is known to have."""
    opening = [line[:_LINE_SAMPLE] for line in opening]
    with_digits = [line for line in opening if any(map(str.isdigit, line))]

    def merit(separator: str) -> tuple[float, bool, int]:
        """How much of the table reads as numbers, then how evenly, then in how many columns."""
        rows = [row for row in split_rows(with_digits, separator) if row.cells][-10:]
        widths = {len(row.cells) for row in rows if row.numbers}
        share = fmean([len(row.numbers) / len(row.cells) for row in rows[len(rows) // 2 :]] or [0])
        return share, len(widths) == 1, min(widths, default=0)

    def heading_width(separator: str) -> int:
        rows = split_rows(opening, separator)
        return next((len(row.cells) for row in rows if any(map(row.find, names))), 0)

    widths = {separator: heading_width(separator) for separator in SEPARATORS} if names else {}
    if set(widths.values()) == {1}:
        return ONE_COLUMN
    # Unlike commas, these never turn up inside a number.
    last = "".join(with_digits[-1:])
    certain = [mark for mark in ";\t|" if mark in last.strip().rstrip(";")]
    named = [separator for separator, width in widths.items() if width > 1]
    # Sentences have spaces whatever separates them.
    return max([mark for mark in named if mark != " "] or named or certain or SEPARATORS, key=merit)


def comma_in_doubt(opening: Sequence[str], first_line: int) -> tuple[int, str] | None:
    """A line such as 0,5 if all of the data could be one column with decimal commas."""
    data = [(k, line.strip()) for k, line in enumerate(opening, 1) if k >= first_line]
    data = [(k, text) for k, text in data if text and text != '""' and not text.startswith("# ")]
    if not all(_WHOLE_OR_PAIR.fullmatch(text) and possible_marks(text) for _, text in data):
        return None
    return next(((k, text) for k, text in data if "," in text), None)


def split_headings(
    rows: Sequence[TableRow], names: Sequence[str]
) -> tuple[list[TableRow], Sequence[TableRow]]:
    """The rows of headings or units, and the data. A row that may be faulty data is data."""
    later = [row for row in rows if row.numbers]
    later = later[len(later) // 2 :]
    measured = frozenset(
        column
        for column in frozenset().union(*(row.numbers for row in later))
        if 2 * sum(column in row.numbers for row in later) >= len(later)
    )
    named = next((k for k, row in enumerate(rows) if any(map(row.find, names))), None)
    # A table of words has no shape to go by, even if a few of them are numbers.
    if named is not None and 2 * sum(bool(r.numbers) for r in rows[named:]) < len(rows) - named - 1:
        return [rows[named]], rows[named + 1 :]
    if not measured:
        return [], rows
    start, headings = 0, list[TableRow]()
    for position, row in enumerate(rows):
        below = rows[position + 1 :]
        if headings and any(map(_QUANTITY.search, row.cells.values())) and not row.numbers:
            continue  # Garbled data, unless more headings follow.
        if _is_heading(row, measured, later) or (not headings and _numbers_head(row, below)):
            start, headings = position + 1, [*headings, row]
        elif headings and position == start and _is_units(row):
            start += 1
        elif row.numbers >= measured and not _is_caption(row, below, later):
            break
        elif not headings and position == start and _is_title(row, measured, later):
            start += 1
    return headings, rows[start:]


def _is_heading(row: TableRow, measured: Collection[int], data: Sequence[TableRow]) -> bool:
    """It has words where the data has numbers, and nothing that looks like data."""
    above_numbers = row.words.intersection(measured)
    if 2 * len(above_numbers) < len(measured) or _repeats_a_word(row, data):
        return False
    # A sensor may be called NA or ERR, but not most of them.
    return not row.numbers and all(
        cell[0].isalpha() or k in row.words for k, cell in row.cells.items()
    )


def _numbers_head(row: TableRow, below: Sequence[TableRow]) -> bool:
    """A data frame without names heads its columns 0, 1, 2...; a spectrum has "time,400,410"."""
    if not below or len(row.cells) < 2 or not row.numbers:
        return False
    if any(
        all(k in other.cells and k not in other.words | other.numbers for other in below)
        for k in row.words
    ):
        return row.numbers >= below[0].numbers
    columns = sorted(row.numbers)
    start = int(bool(row.words) and row.cells[columns[0]] == "1")  # As in "label,1,2,3".
    counting = [str(start + number) for number in range(max(len(columns), 2))]
    if [row.cells[k] for k in columns] != counting or _repeats_a_word(row, below):
        return False
    if 0 in below[0].cells and 0 not in row.cells:
        return True
    fractions = [not r.cells.get(k, "0").lstrip("-").isdigit() for r in below[:9] for k in columns]
    # A first row of 0,1 is too likely to be data.
    return all(fractions) if len(columns) == 2 else any(fractions[: len(columns)])


def _is_units(row: TableRow) -> bool:
    """Dashes, for quantities that have none."""
    return len(row.cells) > 1 and all(
        k in row.words or cell == "-" for k, cell in row.cells.items()
    )


def _is_caption(row: TableRow, below: Sequence[TableRow], data: Sequence[TableRow]) -> bool:
    """Such as "Rate,100": it has words, and the headings are still to come."""
    return (
        bool(row.words)
        and not _repeats_a_word(row, data)
        and any(
            len(other.words) == len(other.cells) >= len(data[0].cells)
            and not _repeats_a_word(other, data)
            for other in below[:20]
        )
    )


def _is_title(row: TableRow, measured: Collection[int], data: Sequence[TableRow]) -> bool:
    """It has a word, and is too short or too wordy to be a row of data with a fault."""
    values = (row.cells.keys() - row.words).intersection(measured)
    if not row.words or row.words <= data[0].words or _repeats_a_word(row, data):
        return False
    return not values or (
        bool(row.words.intersection(measured))
        and 2 * len(values) <= len(measured)
        and len(row.cells) < len(data[0].cells)
    )


def _repeats_a_word(row: TableRow, data: Sequence[TableRow]) -> bool:
    """Whether it has a class name or the like that the same column has further down."""
    return any(
        other is not row and other.cells.get(k) == row.cells[k] for k in row.words for other in data
    )
