"""Reads the names of classes."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from interp.errors import InputError
from interp.pipeline.sources import naming
from interp.pipeline.text import read_lines

_NUMBERED = (
    re.compile(r"(?P<number>\d{1,6})(?:\s*[:,;]\s*|\s+)(?P<name>\S.*)"),
    re.compile(r"(?P<name>.+?) ?[:,;\t] ?(?P<number>\d{1,6})"),
)
_HEADING = re.compile(r"labels?|names?|class(es|[ _]?names?)?|category", re.IGNORECASE)


def label_lines(source: Path | bytes) -> list[str]:
    """One name a line. An empty line among them is a class without a name."""
    lines = [line.strip().strip("\0\x1a") for line in read_lines(source)]
    while lines and not lines[-1]:
        lines.pop()
    return lines


def read_labels(path: str | os.PathLike[str], class_counts: Collection[int] = ()) -> list[str]:
    """One name a line, or on every line a name with its class number; perhaps under a heading.

    `class_counts` are the numbers of classes that the model may have.
    """
    with naming(path):
        lines = [line.rstrip(",;\t") for line in label_lines(Path(path))]
        if not any(lines):
            raise InputError("it holds no labels")
    filled = list(filter(None, lines))
    may_be_headed = len(filled) > 2 and len(filled) not in class_counts
    for pattern in _NUMBERED:
        rows = filled[may_be_headed and not pattern.fullmatch(filled[0]) :]
        found = filter(None, map(pattern.fullmatch, rows))
        names = {int(match["number"]): _unquoted(match["name"]) for match in found}
        if len(names) == len(rows) and _are_class_numbers(names, class_counts):
            return [names.get(number, "") for number in range(max(names) + 1)]
    names_only = list(map(_unquoted, lines))
    return names_only[may_be_headed and bool(_HEADING.fullmatch(names_only[0])) :]


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"') if re.fullmatch(r'"([^"]|"")*"', name) else name


def miscounted(names: Sequence[str], classes: str) -> InputError:
    return InputError(
        f"there are {len(names)} labels, but {classes}; give the model's own, one a line "
        "(some lists begin with a background class)"
    )


def _are_class_numbers(names: dict[int, str], class_counts: Collection[int]) -> bool:
    """Or else the numbers are part of the names, as in "90 degrees" and "10 fingers"."""
    count, reach = len(names), max(names) + 1
    if min(names) != 0 or (count > 1 and 2 * len(set(names.values())) <= count):
        return False
    # COCO's list leaves out the numbers of classes that were dropped.
    has_gaps = count not in class_counts and list(names) == sorted(names) and reach < 2 * count
    return reach == count or has_gaps
