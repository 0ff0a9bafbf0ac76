"""What an invoke has used so far, held against the limits."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import CO_GENERATOR
from time import monotonic
from types import FrameType

from interp.limits import Limits


class Budget:
    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        self.begin()

    @property
    def standing_bytes(self) -> int:
        """Of folded and decoded constants, which last from invoke to invoke."""
        return 0

    def begin(self) -> None:
        """Start an invoke's allowance."""
        self.work, self.live_bytes, self.started = 0, 0, monotonic()

    @contextmanager
    def separately(self) -> Iterator[None]:
        """Preparing has an allowance of its own, so that the first invoke is like any other."""
        saved = self.work, self.live_bytes, self.started
        self.begin()
        try:
            yield
        finally:
            self.work, self.live_bytes, self.started = saved

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > self.limits.work:
            self.limits.check("work", self.work, "the work so far")

    def check_memory(self, size: int, what: str) -> None:
        others = self.standing_bytes + self.live_bytes
        if size + others > self.limits.memory:
            self.limits.check("memory", size, what)
            self.limits.check("memory", size + others, f"{what}, with all else that is in use,")

    def hold(self, size: int) -> None:
        """Count so many more bytes as in use; or fewer, if it is negative."""
        self.live_bytes += size

    def checkpoint(self, iteration: int = 0) -> None:
        if iteration > self.limits.loop_iterations:
            self.limits.check("loop_iterations", iteration, "the number of loop iterations")
        if self.limits.seconds is not None:
            self.limits.check("seconds", round(monotonic() - self.started, 3), "the time taken")

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Look at the clock at every function call, so that no kernel has to."""
        if self.limits.seconds is None or sys.getprofile() is not None:
            yield
            return
        deadline = self.started + self.limits.seconds

        def watch(frame: FrameType, *_: object) -> None:
            # An error would be lost in a generator that is being thrown away.
            if monotonic() > deadline and not frame.f_code.co_flags & CO_GENERATOR:
                self.checkpoint()

        sys.setprofile(watch)
        try:
            yield
        finally:
            sys.setprofile(None)
