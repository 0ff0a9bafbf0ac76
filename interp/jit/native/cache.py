"""Object code on disk. Whatever goes wrong with it only costs a compilation."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_DIGEST_BYTES = 32
_NO_CACHE = (OSError, RuntimeError)  # The second is for a user without a home.


def _folder() -> Path:
    if chosen := os.environ.get("INTERP_CACHE_DIR"):
        return Path(chosen)
    if not (folder := user_cache_path("interp")).is_absolute():
        raise OSError("there is no home folder")
    return folder


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


def load(key: str) -> bytes | None:
    try:
        stored = (_folder() / key).read_bytes()
    except _NO_CACHE:
        return None
    code = stored[_DIGEST_BYTES:]
    return code if stored[:_DIGEST_BYTES] == _digest(key, code) else None


def save(key: str, code: bytes) -> None:
    with suppress(*_NO_CACHE):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            written = Path(staging, key)
            written.write_bytes(_digest(key, code) + code)
            written.replace(folder / key)
