"""The store of weights: one buffer of the file, and each layout of it that is in use."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from interp.graph.dtypes import Array

_Layout = TypeVar("_Layout")


class Constant:
    """Bytes that never change. Every tensor that names the buffer has the same `Constant`.

    So what is kept here is shared by nodes, calls, signatures, shapes and copies of an
    interpreter, and must depend on nothing but the bytes and its key.
    """

    def __init__(self, stored: Array) -> None:
        self.size = stored.size
        self._source: Array | Callable[[], Array] = stored
        self._layouts: dict[Hashable, Any] = {}

    @classmethod
    def computed(cls, size: int, compute: Callable[[], Array]) -> Constant:
        """Bytes that follow from others, and are worked out whenever they are read."""
        constant = cls.__new__(cls)
        constant.size, constant._source, constant._layouts = size, compute, {}
        return constant

    def read(self) -> Array:
        source = self._source
        return source() if callable(source) else source

    def layout(self, key: Hashable, make: Callable[[], _Layout]) -> _Layout:
        if key not in self._layouts:
            self._layouts.setdefault(key, make())
        made: _Layout = self._layouts[key]
        return made

    def release(self, recover: Callable[[], Array]) -> None:
        """Let go of the stored bytes, now that `recover` can get them back from a layout."""
        if not callable(self._source):
            self._source = recover

    def __deepcopy__(self, memo: object) -> Constant:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Constant, (self.read(),)
