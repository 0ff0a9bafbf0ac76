"""Reads text, a sentence a line, for a string input or through the model's tokenizer."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.pipeline import tables
from interp.pipeline.shape_fitting import cut_array, require_cut
from interp.pipeline.slots import Kind, Samples, Slot
from interp.pipeline.sources import is_path, suffix_of
from interp.pipeline.text import read_lines
from interp.pipeline.tokens import Role

_NUMBERS = re.compile(r"[\d\s,;.e+-]+")


def sentences_in(values: Any) -> list[str]:
    """The strings in a list or an array, if it has nothing else."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "UO":
        values = values.reshape(-1).tolist()
    are_text = isinstance(values, list | tuple) and all(isinstance(item, str) for item in values)
    return list(values) if are_text else []


def holds_sentences(source: Any, slot: Slot) -> bool:
    if not slot.takes_text:
        return False
    if not is_path(source):
        return bool(sentences_in(source))
    suffix, columns = suffix_of(source), slot.preparation.columns
    if len(columns) == 1 and suffix in tables.SUFFIXES.split():
        return True
    if suffix != ".txt" or columns:
        return False
    if slot.tokens:  # The file may hold the tokens' numbers already.
        with suppress(InputError, OSError), closing(read_lines(Path(source))) as lines:
            first = next(filter(str.strip, lines), "")
            whole_row = len(re.split(r"[\s,;]+", first.strip())) == slot.tensor.size > 1
            return not (whole_row and _NUMBERS.fullmatch(first))
    return True


def read_sentences(path: Path, slot: Slot) -> Samples:
    if slot.preparation.columns:
        name = slot.preparation.columns[0]
        return from_sentences(lambda: tables.read_column(path, name, sentences=True), slot)
    return from_sentences(lambda: (s.rstrip("\n") for s in read_lines(path) if s.strip()), slot)


def from_sentences(read: Callable[[], Iterator[str]], slot: Slot) -> Samples:
    """`read` gives the sentences afresh each time."""
    if not (count := sum(1 for _ in read())):
        raise InputError("it holds no text")
    if slot.tokens is None:
        cut, lines = require_cut(cut_array((count,), slot), slot, f"{count} lines"), read()
        arrays = cut.arrays(lambda size: np.array(list(islice(lines, size)), object))
        notes, captions = cut.notes((count,)), read() if cut.count == count else None
        window = count // cut.count
        return Samples(Kind.TENSOR, cut.count, arrays, notes, window=window, captions=captions)
    tokenizer, role = slot.tokens
    if not slot.wanted or set(slot.wanted[:-1]) - {1, -1}:
        raise slot.misfit("text", "text needs an input with one long axis, for the tokens")
    length = None if slot.wanted[-1] < 0 or slot.preparation.resize else slot.wanted[-1]
    slot.check_size((length or 1,))
    notes = [tokenizer.description] * (role is Role.IDS)

    def encoded() -> Iterator[Array]:
        for sentence in read():
            values, shortened = tokenizer.encode(sentence, length)
            samples.warnings = [f"a sentence was cut to the input's {length} tokens"] * shortened
            yield values[role].reshape(*[1] * (len(slot.wanted) - 1), -1)

    samples = Samples(Kind.TENSOR, count, encoded(), notes, window=1, captions=read())
    return samples
