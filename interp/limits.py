"""Bounds on what a model may make the process do."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cache
from numbers import Real
from pathlib import Path, PurePosixPath

from interp.errors import InputError, LimitError

_DEEPEST = 100  # Python's own stack must outlast the limit.
_SHARE_OF_MEMORY = 0.9


def _installed_memory() -> int:
    if sys.platform == "win32":
        import ctypes

        status = (ctypes.c_uint64 * 8)(64)  # MEMORYSTATUSEX, which opens with its own size.
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return status[1]
    with suppress(AttributeError, ValueError, OSError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return 0


def container_memory(root: Path = Path("/")) -> list[int]:
    """The bounds of this process's control groups and of their parents, in either version."""
    bounds = []
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if controllers and "memory" not in controllers.split(","):
                continue
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            group = PurePosixPath(name.lstrip("/"))
            for folder in (group, *group.parents):
                with suppress(OSError, ValueError):  # No bound is written "max".
                    bound = root / "sys/fs/cgroup" / controllers / folder / file
                    bounds.append(int(bound.read_text()))
    return bounds


@cache
def _default_memory() -> int:
    installed = _installed_memory()
    bounds = installed if installed > 0 else 2**32, sys.maxsize, *container_memory()
    return int(min(bounds) * _SHARE_OF_MEMORY)


@dataclass(frozen=True)
class Limits:
    """Going past one raises `LimitError`, which names it."""

    memory: int = field(default_factory=_default_memory)
    """Bytes in use at once, beyond the file's weights: most of the machine's or container's."""

    work: int = 10**15
    """Multiply-adds in one invoke, with other effort counted as the number that takes as long."""

    loop_iterations: int = 10_000_000
    """Turns of one loop."""

    subgraph_depth: int = 32
    """Subgraph calls inside one another."""

    nodes: int = 1_000_000
    """Nodes in the model."""

    metadata: int = 2**30
    """Bytes of a file that is packed in the model, after unzipping."""

    seconds: float | None = None
    """Time for one invoke."""

    @classmethod
    def strict(cls) -> Limits:
        """For files that you do not trust: a few gigabytes, and seconds of work."""
        memory = min(3 * 2**30, _default_memory())
        return cls(memory, 10**11, loop_iterations=250_000, nodes=200_000, metadata=64 * 2**20)

    def __post_init__(self) -> None:
        for limit in fields(self):
            value = getattr(self, limit.name)
            is_number = isinstance(value, Real) and float(value) >= 0
            if not is_number and not (value is None and limit.default is None):
                raise InputError(f"the {limit.name} limit is {value!r}, but must be at least 0")
        if self.subgraph_depth > _DEEPEST:
            raise InputError(f"the subgraph_depth limit can be at most {_DEEPEST}")

    def check(self, name: str, amount: float, what: str) -> None:
        limit = getattr(self, name)
        if limit is not None and amount > limit:
            raise LimitError(
                f"{what} comes to {amount:,}, over the {name} limit of {limit:,}; if you trust "
                f"the model, raise it with Limits({name}=...) or --max-{name.replace('_', '-')}"
            )
