"""What LLVM gave, kept on disk. Whatever goes wrong with it only costs asking again."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

import llvmlite

_DIGEST_BYTES = 32
_NO_CACHE = (OSError, RuntimeError)  # The second is for a user without a home.
_SYSTEM = llvmlite.__version__, EXTENSION_SUFFIXES[0]  # The suffix names the platform.


def named(kind: str, facts: object) -> str:
    """A name for what follows from these facts, on this system."""
    return f"{kind}_{hashlib.sha256(repr((_SYSTEM, facts)).encode()).hexdigest()[:32]}"


def remembered(name: str, make: Callable[[], bytes]) -> bytes:
    with suppress(*_NO_CACHE):
        stored = (_folder() / name).read_bytes()
        if stored[:_DIGEST_BYTES] == _digest(name, stored[_DIGEST_BYTES:]):
            return stored[_DIGEST_BYTES:]
    made = make()
    import tempfile

    with suppress(*_NO_CACHE):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            written = Path(staging, name)
            written.write_bytes(_digest(name, made) + made)
            written.replace(folder / name)
    return made


def _folder() -> Path:
    return Path(os.environ.get("INTERP_CACHE_DIR") or _users_folder())


@cache
def _users_folder() -> Path:
    """Not by `platformdirs`, whose import takes as long as loading a model's code several times."""
    caches = Path(os.environ.get("LOCALAPPDATA" if os.name == "nt" else "XDG_CACHE_HOME", ""))
    if not caches.is_absolute():
        caches = Path.home() / ("Library/Caches" if sys.platform == "darwin" else ".cache")
    return caches / "interp"


def _digest(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()
