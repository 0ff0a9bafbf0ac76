"""What a table's cell holds: a number with either decimal mark, a gap, a word or a time."""

import re
from collections.abc import Sequence

MARKS = frozenset(".,")

_TRUTHS = {"true": 1, "false": 0}
# The minus sign, and the spaces and apostrophes that group thousands.
_PLAIN = str.maketrans("\u2212\u00a0\u202f\u2019", "-  '")
_NOT_FINITE = re.compile(r"[-+]?(nan|inf|infinity|\u221e)", re.IGNORECASE)
_GAP = re.compile(
    r"[-?]+|na|n/a|null|none|nil|nat|err|error|ovf|missing|#.+[!?]|#n/a", re.IGNORECASE
)
_DIGITS_AND_SIGNS = re.compile(r"[^A-Za-z]*\d([^A-Za-z]|(?<=\d)[TZ]|(?<=[\d ])[AP]M)*")


def _pattern(mark: str, other: str) -> re.Pattern[str]:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{other} ']\d{{3}})+)"
    return re.compile(
        rf"[-+]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?", flags=re.ASCII
    )


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}


def possible_marks(cell: str) -> set[str]:
    """The decimal marks with which the cell reads as a number: none, one, or either."""
    if cell.lower() in _TRUTHS:
        return set(MARKS)
    text = cell.translate(_PLAIN)
    return {mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text)}


def are_plain_numbers(cells: Sequence[str], mark: str) -> bool:
    """A quick test that nearly every row passes. `possible_marks` knows more spellings."""
    return all(map(_PATTERNS[mark].fullmatch, cells))


def is_not_finite(cell: str) -> bool:
    return _NOT_FINITE.fullmatch(cell) is not None


def is_value(cell: str) -> bool:
    """Whether it is a number, a time, a garbled number or a mark for a missing one: no heading."""
    garbled = _DIGITS_AND_SIGNS.fullmatch(cell[:64]) and not cell[0].isalpha()
    return bool(garbled or possible_marks(cell) or is_not_finite(cell) or _GAP.fullmatch(cell))


def parse_number(cell: str, mark: str) -> float:
    """Whole numbers stay integers, as far as 64 bits hold them."""
    if cell.lower() in _TRUTHS:
        return _TRUTHS[cell.lower()]
    text = re.sub(f"[{',' if mark == '.' else '.'} ']", "", cell.translate(_PLAIN))
    if len(text) <= 19 and text.lstrip("+-").isdigit():
        return int(text)
    return float(text.replace(",", "."))


def parse_floats(cells: Sequence[str], mark: str) -> list[float]:
    """Cells that are known to be numbers."""
    try:
        if mark == ".":
            return list(map(float, cells))
    except ValueError:
        pass
    return [float(parse_number(cell, mark)) for cell in cells]
