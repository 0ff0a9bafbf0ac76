"""Worker threads. They spin in native code while there is work, and otherwise sleep in Python."""

import os
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from threading import Thread

import numpy as np

from interp.graph import Array
from interp.graph.memory import address_of, allocate
from interp.jit.emit import Target
from interp.jit.native.driver import SLOT_FIELDS, Worker
from interp.jit.native.entry_points import callable_function


class _Sleeper(Thread):
    def __init__(self, serve: Callable[..., int], slots: Array, number: int) -> None:
        super().__init__(name="interp-worker", daemon=True)
        self.serve, self.slots, self.number, self.awake = serve, slots, number, False
        self.alarms: SimpleQueue[bool] = SimpleQueue()  # False ends the thread.

    def run(self) -> None:
        while self.alarms.get():
            self.serve(0, self.number, len(self.slots), address_of(self.slots))
            self.awake = False


class ThreadPool:
    """The threads beside the caller's own. They start on first use and end with the pool."""

    def __init__(self, threads: int, target: Target) -> None:
        self.workers = min(threads, os.cpu_count() or 1) - 1
        self.slots = allocate((self.workers + 1, SLOT_FIELDS), np.int64)
        self._target = target
        self._sleepers: list[_Sleeper] = []
        self._process = 0
        weakref.finalize(self, _dismiss, self._sleepers)

    def run_awake(self, drive: Callable[..., int], *arguments: object) -> int:
        if self._process != os.getpid():  # Threads do not survive a fork.
            self._process = os.getpid()
            self.slots[...] = 0
            serve = callable_function(Worker(), (), self._target)
            self._sleepers[:] = [_Sleeper(serve, self.slots, n + 1) for n in range(self.workers)]
            for sleeper in self._sleepers:
                sleeper.start()
        for sleeper in self._sleepers:
            if not sleeper.awake:
                sleeper.awake = True
                sleeper.alarms.put(True)
        return drive(*arguments)


def _dismiss(sleepers: list[_Sleeper]) -> None:
    for sleeper in sleepers:
        sleeper.alarms.put(False)
