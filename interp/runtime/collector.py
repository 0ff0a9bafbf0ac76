"""Holds off Python's cycle collector while a model is read or planned.

Both make many objects that last. That sets off full collections, which find nothing, and whose
cost is that of the whole program's heap.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

_paused: list[None] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    """Only whoever finds it running stops it, and starts it again."""
    if not gc.isenabled():
        yield
        return
    try:
        _paused.append(None)
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    if _paused:
        gc.enable()
        _paused.pop()


if hasattr(os, "register_at_fork"):  # The thread that would start it is not in the child.
    os.register_at_fork(after_in_child=_resume)
