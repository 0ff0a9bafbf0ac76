"""Finds the files in a folder that are meant as inputs."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from interp.pipeline import pictures, sound

_MEDIA = frozenset((*pictures.SUFFIXES.split(), *sound.SUFFIXES.split()))
_NOTES = frozenset((".csv", ".json", ".tsv", ".txt"))  # What annotation tools put beside media.
_ABOUT_THE_FOLDER = re.compile(r"(readme|licen[cs]e|labels|classes)\.txt", re.IGNORECASE)
_SYSTEM_NAMES = frozenset(("__macosx", "__pycache__", "desktop.ini", "thumbs.db"))


def is_hidden(name: str) -> bool:
    """Whether a file or folder is one that the system or an editor made, not the user."""
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


def natural_order(name: str) -> list[tuple[str, int]]:
    """A sort key that puts frame2 before frame10."""
    pieces = re.findall(r"([^0-9]*)([0-9]{0,18})", name.casefold())
    return [(text, int(digits or -1)) for text, digits in pieces]


def files_in(folder: str, suffixes: Collection[str]) -> tuple[list[str], list[str]]:
    """The inputs at any depth, in natural order; and the other visible files."""
    found = {path: Path(path).suffix.lower() for path in _walk(folder, frozenset())}
    if _MEDIA & set(found.values()):
        suffixes = set(suffixes) - _NOTES
    inputs: list[str] = []
    others: list[str] = []
    for path, suffix in found.items():
        wanted = suffix in suffixes and not _ABOUT_THE_FOLDER.fullmatch(os.path.basename(path))
        (inputs if wanted else others).append(path)
    return inputs, others


def _walk(folder: str, above: frozenset[str]) -> Iterator[str]:
    if (real := os.path.realpath(folder)) in above:
        return  # A link back to a folder that is being read.
    for name in sorted(sorted(os.listdir(folder)), key=natural_order):
        if not is_hidden(name):
            path = os.path.join(folder, name)
            yield from _walk(path, above | {real}) if os.path.isdir(path) else [path]
