"""Imports the libraries that only some jobs need."""

import importlib
from typing import Any

from interp.errors import UnsupportedModelError

_PACKAGES = {
    "media": "pillow soundfile soxr",
    "text": "google-re2 sentencepiece tokenizers",
    "generate": "tokenizers sentencepiece jinja2",
}


def from_extra(extra: str, module: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError):
        advice = f"it needs the extra [{extra}]: pip install {_PACKAGES[extra]}"
        raise UnsupportedModelError(advice) from None
