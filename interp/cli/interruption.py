"""Lets Ctrl-C or a request to terminate stop a long command between two results."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_PATIENCE = 2  # Seconds. `timeout` sends its signal twice, and people press twice.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class Interruption:
    """Inside the block, a signal breaks off the computing at once, but waits for printing and
    saving. One that comes seconds after another waits for nothing."""

    def __init__(self) -> None:
        self._computing = False
        self._first: float | None = None
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Interruption:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    self._previous[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, *_: object) -> None:
        self._first = self._first or time.monotonic()
        if self._computing or time.monotonic() - self._first > _PATIENCE:
            raise KeyboardInterrupt

    def until_stopped(self, items: Iterator[_Item]) -> Iterator[_Item]:
        """Raises KeyboardInterrupt in place of the next item."""
        while True:
            self._computing = True
            try:
                if self._first:
                    raise KeyboardInterrupt
                item = next(items)
            except StopIteration:
                return
            finally:
                self._computing = False
            yield item
