"""From a microkernel to the address of its machine code."""

import ctypes
import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from threading import RLock

from interp.jit.emit import Microkernel, Target
from interp.jit.native import elf
from interp.jit.native.cache import named, remembered
from interp.jit.native.host import IS_LINUX, require_executable_memory

_SIGNATURE = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)
_EMITTING_LAYERS = ("arithmetic", "kernels", "passes", "jit")

_lock = RLock()
_addresses: dict[tuple[Microkernel, tuple[str, ...], str], int] = {}


def function_address(kernel: Microkernel, names: tuple[str, ...], target: Target) -> int:
    """Each kernel is compiled and loaded once in a process, and stays for all models to share."""
    key = (kernel, names, target.name)
    if address := _addresses.get(key):
        return address
    with _lock:
        if key not in _addresses:
            facts = _emitter_version(), target, type(kernel).__module__, kernel, names
            symbol = named(type(kernel).__name__, facts)
            code = remembered(symbol, partial(_compile, kernel, names, target, symbol))
            _addresses[key] = _load(code, symbol)
    return _addresses[key]


def callable_function(
    kernel: Microkernel, names: tuple[str, ...], target: Target
) -> Callable[..., int]:
    """A function of (arguments, begin, end, scratch) that releases the GIL while it runs."""
    return _SIGNATURE(function_address(kernel, names, target))


def _compile(kernel: Microkernel, names: tuple[str, ...], target: Target, symbol: str) -> bytes:
    from interp.jit.native import compiler

    return compiler.object_code(kernel, names, target, symbol)


def _load(code: bytes, symbol: str) -> int:
    require_executable_memory()
    if IS_LINUX:
        with suppress(LookupError):
            return elf.load(code)
    from interp.jit.native import compiler

    return compiler.load(code, symbol)


@cache
def _emitter_version() -> str:
    """Changes with any source file that can shape the code, so a stale object is never found."""
    package = Path(__file__).parents[2]
    paths = sorted(path for layer in _EMITTING_LAYERS for path in _sources(str(package / layer)))

    def digest() -> bytes:
        return hashlib.sha256(b"".join(Path(path).read_bytes() for path in paths)).digest()

    # Reading them takes several times as long as seeing that none has been touched.
    marks = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, paths)]
    return remembered(named("Sources", (package, marks)), digest).hex()


def _sources(folder: str) -> Iterator[str]:
    for entry in list(os.scandir(folder)):
        if entry.name.endswith(".py"):
            yield entry.path
        elif entry.name != "__pycache__" and entry.is_dir():
            yield from _sources(entry.path)
