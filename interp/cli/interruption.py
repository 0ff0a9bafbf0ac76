"""Lets Ctrl-C or a request to terminate stop a long command between two results."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from types import FrameType
from typing import TypeVar

_Item = TypeVar("_Item")
_PATIENCE = 2  # Seconds. `timeout` sends its signal twice, and people press twice.
_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextmanager
def handling_signals(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Those that ask a program to end, unless it was started to ignore them."""
    with ExitStack() as restoring:
        for number in _SIGNALS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                restoring.callback(signal.signal, number, signal.signal(number, handler))
        yield


class Interruption:
    """While it watches, a signal breaks off the computing at once, but waits for printing and
    saving. One that comes seconds after another waits for nothing."""

    def __init__(self) -> None:
        self._computing = False
        self._first: float | None = None

    def watching(self) -> AbstractContextManager[None]:
        return handling_signals(self._handle)

    def is_requested(self) -> bool:
        return self._first is not None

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
