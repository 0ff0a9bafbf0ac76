"""Turns bytes into lines of text."""

from __future__ import annotations

import io
from collections.abc import Generator
from pathlib import Path
from typing import BinaryIO

from charset_normalizer import from_bytes

from interp.errors import InputError

# On a few short lines, the library takes "Fußgänger" for Chinese if it may choose among all.
_NARROW, _WIDE = ["utf_8", "utf_16", "cp1252"], ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_SAMPLE_BYTES = 2**20
_MOST_CHAOS = 0.2  # The library's own bound on how garbled real text looks.
_NOT_ASCII = bytes(range(128, 256))


def _decoded(file: BinaryIO, words_matter: bool) -> io.TextIOWrapper:
    sample = file.read(_SAMPLE_BYTES)
    if file.read(1):
        sample = sample.rstrip(_NOT_ASCII)  # It may end inside a character.
    allowed = _WIDE if b"\0" in sample[:4] else _NARROW
    matches = from_bytes(sample, cp_isolation=allowed, threshold=99, preemptive_behaviour=False)
    # Bytes are hardly ever valid UTF-8 by chance, however odd the text that they spell.
    best = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
    encoding = best.encoding if best else "cp1252"
    unlikely = best is None or (best.chaos > _MOST_CHAOS and not best.bom)
    if words_matter and unlikely and encoding != "utf_8":
        raise InputError("it is not text in Unicode or Windows-1252; save it as UTF-8 text or CSV")
    file.seek(0)
    return io.TextIOWrapper(file, encoding, errors="replace")


def read_lines(source: Path | bytes, words_matter: bool = True) -> Generator[str, None, None]:
    """The lines, each with its "\\n". Only if `words_matter` is an unknown encoding refused."""
    with (
        io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file,
        _decoded(file, words_matter) as text,
    ):
        yield from (line.removeprefix("\ufeff") for line in text)
