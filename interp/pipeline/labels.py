"""Reads the names of classes."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

from interp.errors import InputError, InterpError
from interp.pipeline.text import read_lines

_NUMBERED = re.compile(r"(\d{1,6})(?:\s*[:,;]\s*|\s+)(\S.*)")


def label_lines(source: Path | bytes) -> list[str]:
    """One name a line. An empty line among them is a class without a name."""
    lines = [line.strip().strip("\0\x1a") for line in read_lines(source)]
    while lines and not lines[-1]:
        lines.pop()
    return lines


def read_labels(path: str | os.PathLike[str], class_counts: Collection[int] = ()) -> list[str]:
    """One name a line, or on every line a class number and its name.

    `class_counts` are the numbers of classes that the model may have.
    """
    try:
        if not (lines := label_lines(Path(path))):
            raise InputError("it holds no labels")
    except InterpError as error:
        error.add_context(os.fspath(path))
        raise
    matches = [_NUMBERED.fullmatch(line) for line in lines if line]
    names = {int(match[1]): match[2] for match in matches if match}
    if len(names) == len(matches) and _are_class_numbers(names, class_counts):
        return [names.get(number, "") for number in range(max(names) + 1)]
    return lines


def _are_class_numbers(names: dict[int, str], class_counts: Collection[int]) -> bool:
    """Or else the numbers are part of the names, as in "90 degrees" and "10 fingers"."""
    count, reach = len(names), max(names) + 1
    if min(names) != 0 or (count > 1 and 2 * len(set(names.values())) <= count):
        return False
    # COCO's list leaves out the numbers of classes that were dropped.
    has_gaps = count not in class_counts and list(names) == sorted(names) and reach < 2 * count
    return reach == count or has_gaps
