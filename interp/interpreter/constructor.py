"""Checks the constructor's arguments, and settles what they mean."""

from __future__ import annotations

import os
import re
from enum import Enum
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from typing import Any

from interp.arithmetic.profiles import Profile, Runtime
from interp.errors import ArgumentTypeError, InputError, UnsupportedModelError
from interp.formats.loading import Source
from interp.frozen import frozen
from interp.runtime.session import Backend

BACKENDS = ("auto", "numpy", "jit")
_OLDEST_LLVMLITE = (0, 45)


class OpResolverType(Enum):
    """The official runtime's choice of kernels. Here it only names an arithmetic profile."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


@frozen
class BackendChoice:
    backend: str
    threads: int

    def __post_init__(self) -> None:
        if self.backend not in BACKENDS:
            raise InputError(f"backend is {self.backend!r}, but must be one of {list(BACKENDS)}")

    def make(self) -> Backend | None:
        try:
            return None if self.backend == "numpy" else self._compiled()
        except UnsupportedModelError:
            if self.backend == "jit":
                raise
            return None

    def _compiled(self) -> Backend:
        if not _compiler_is_installed():
            raise UnsupportedModelError(
                "backend 'jit' needs the extra [jit]: pip install 'llvmlite>=0.45'"
            )
        from interp.jit.backend import CompiledBackend

        return CompiledBackend(self.threads)


def _compiler_is_installed() -> bool:
    # Another package may have brought in an llvmlite that is too old.
    if not find_spec("llvmlite"):
        return False
    import llvmlite

    return tuple(map(int, re.findall(r"\d+", llvmlite.__version__)[:2])) >= _OLDEST_LLVMLITE


def read_source(path: Any, content: Any) -> Source:
    if (path is None) == (content is None):
        raise InputError("give exactly one of `model_path` and `model_content`")
    if content is None:
        if not isinstance(path, str | os.PathLike):
            raise ArgumentTypeError(
                f"model_path must be a path, not {type(path).__name__}; "
                "give a model's bytes as `model_content`"
            )
        return Source.from_path(path, mapped=True)
    try:
        content = content if isinstance(content, bytes) else memoryview(content).tobytes()
    except TypeError:
        kind = type(content).__name__
        raise ArgumentTypeError(f"model_content must be bytes-like, not {kind}") from None
    return Source.from_bytes(content)


def checked_folder(folder: Any) -> Path | None:
    if folder is None:
        return None
    if not (isinstance(folder, str | os.PathLike) and os.path.isdir(folder)):
        raise InputError(f"checkpoint_folder is {folder!r}, but must be a folder that exists")
    return Path(os.path.realpath(folder))


def thread_count(num_threads: Any) -> int:
    if num_threads is None:
        return 1
    if not isinstance(num_threads, Integral) or num_threads < 1:
        raise InputError(f"num_threads should be an int >= 1, not {num_threads!r}")
    return int(num_threads)


def choose_profile(arithmetic: Any, resolver: Any, automatic: Runtime) -> Profile:
    # By name, so that the official module's own enumeration works too.
    if not isinstance(resolver, Enum) or resolver.name not in OpResolverType.__members__:
        raise InputError(f"experimental_op_resolver_type is {resolver!r}, not an OpResolverType")
    if arithmetic is not None:
        return Profile.named(arithmetic)
    if resolver.name == "AUTO":
        return Profile(automatic)
    return Profile.named("xnnpack" if resolver.name == "BUILTIN" else "reference")
