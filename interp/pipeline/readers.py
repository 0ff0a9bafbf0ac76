"""Chooses the reader for a source."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.pipeline import arrays, pictures, sentences, sound, tables
from interp.pipeline.slots import Samples, Slot
from interp.pipeline.sources import is_image, is_path, suffix_of

READERS: dict[str, Callable[[Path, Slot], Samples]] = {
    ".npy": arrays.read_npy,
    ".npz": arrays.read_npz,
    ".json": arrays.read_json,
    **dict.fromkeys((".bin", ".raw"), arrays.read_raw),
    **dict.fromkeys(tables.SUFFIXES.split(), tables.read_table),
    **dict.fromkeys(pictures.SUFFIXES.split(), pictures.read_picture),
    **dict.fromkeys(sound.SUFFIXES.split(), sound.read_sound),
}


def read_source(source: Any, slot: Slot) -> Samples:
    if is_image(source):
        return pictures.read_picture(source, slot)
    if not is_path(source):
        if slot.tokens and (given := sentences.sentences_in(source)):
            return sentences.from_sentences(lambda: iter(given), slot)
        if isinstance(source, np.ndarray | np.generic):
            return arrays.from_array(np.asarray(source), slot)
        return arrays.from_values(source, slot)
    path, suffix = Path(source), suffix_of(source)
    if os.path.isdir(path):
        raise InputError("it is a folder with no file that can be read, or is given to a NAME")
    if slot.takes_text and suffix not in READERS and not os.path.exists(path):
        raise InputError(
            "there is no such file; give sentences in a .txt file, on standard input as -, "
            "or in Python as a list within the list of files"
        )
    if not stat.S_ISREG(path.stat().st_mode):
        raise InputError("it is a device; name a file, or - for standard input")
    if sentences.holds_sentences(source, slot):
        return sentences.read_sentences(path, slot)
    if suffix not in READERS:
        raise InputError(
            f"files that end in {suffix!r} cannot be read; save it as one of {' '.join(READERS)}"
        )
    # A picture may be read again to be drawn on, so it holds on to a temporary copy.
    return READERS[suffix](source if READERS[suffix] is pictures.read_picture else path, slot)
