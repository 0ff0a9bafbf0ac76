"""Imports the libraries that only some kinds of input need."""

import importlib
from typing import Any

from interp.errors import InputError


def _imported(name: str, advice: str) -> Any:
    try:
        return importlib.import_module(name)
    except (ImportError, OSError):
        raise InputError(advice) from None


def media_module(name: str) -> Any:
    advice = "pictures and sound need the extra [media]: pip install pillow soundfile soxr"
    return _imported(name, advice)


def text_module(name: str) -> Any:
    advice = "sentences need the extra [text]: pip install google-re2 sentencepiece tokenizers"
    return _imported(name, advice)
