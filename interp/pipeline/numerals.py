"""Numbers as spreadsheets write them, with either decimal mark."""

import re

MARKS = frozenset(".,")

_TRUTHS = {"true": 1, "false": 0}
# The minus sign, and the spaces and apostrophes that group thousands.
_PLAIN = str.maketrans("\u2212\u00a0\u202f\u2019", "-  '")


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


def parse_number(cell: str, mark: str) -> float:
    """Whole numbers stay integers, as far as 64 bits hold them."""
    if cell.lower() in _TRUTHS:
        return _TRUTHS[cell.lower()]
    text = re.sub(f"[{',' if mark == '.' else '.'} ']", "", cell.translate(_PLAIN))
    if len(text) <= 19 and text.lstrip("+-").isdigit():
        return int(text)
    return float(text.replace(",", "."))
