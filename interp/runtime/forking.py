"""A fork waits for every session to be idle, so that the child gets whole state and free locks.

Planning and compiling happen under a session's lock, so it waits for those too.
"""

from __future__ import annotations

import os
import threading
import weakref
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()
_registry = threading.RLock()
_held: dict[int, list[Any]] = {}  # By the thread that is forking.


def session_lock() -> threading.RLock:
    lock = threading.RLock()
    with _registry:
        _locks.add(lock)
    return lock


def _before() -> None:
    held = _held[threading.get_ident()] = []
    while True:
        _registry.acquire()
        waiting = sorted(set(_locks).difference(held), key=id)
        if not waiting:
            return
        _registry.release()  # Whoever holds one of these may be about to open another session.
        for lock in waiting:
            lock.acquire()
            held.append(lock)


def _after() -> None:
    for lock in _held.pop(threading.get_ident(), ()):
        lock.release()
    _registry.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_after, after_in_child=_after)
