"""Lets Ctrl-C or a request to terminate stop a long command between two results."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from typing import Any, TypeVar

_Item = TypeVar("_Item")
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


class Interruption:
    """Inside the block, a signal breaks off the computing at once, but waits for printing and
    saving. A second one waits for nothing."""

    def __init__(self) -> None:
        self.happened = self._computing = False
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
        again, self.happened = self.happened, True
        if self._computing or again:
            raise KeyboardInterrupt

    def until_stopped(self, items: Iterator[_Item]) -> Iterator[_Item]:
        """Raises KeyboardInterrupt in place of the next item."""
        while True:
            self._computing = True
            try:
                if self.happened:
                    raise KeyboardInterrupt
                item = next(items)
            except StopIteration:
                return
            finally:
                self._computing = False
            yield item
