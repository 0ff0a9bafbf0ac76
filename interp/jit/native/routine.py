"""A schedule with its memory laid out and its kernels loaded, ready to run in one native call."""

from __future__ import annotations

import ctypes
import struct
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain, pairwise
from time import perf_counter
from typing import Protocol

import numpy as np

from interp.graph.memory import ALIGNMENT, SLACK, address_of, allocate
from interp.jit.emit import Target
from interp.jit.native import buffers
from interp.jit.native.buffers import Address
from interp.jit.native.compiler import callable_function, function_address
from interp.jit.native.driver import DRIVER_ARGUMENTS, Driver, Row
from interp.jit.native.schedule import Argument, Call, Handler, Jump, Label, Schedule
from interp.jit.native.threads import Pool

FINISHED = 0  # Row 0 is where every run ends; the calls start at row 1.
_SLICE = 2**30  # Work between returns to Python, where signals and the time limit are noticed.
_CALL_WORK = 256  # What even an empty call costs.
_SHARE_WORK = 30_000  # Less is not worth handing to another thread.
_CHUNK_WORK, _MOST_CHUNKS = 200_000, 16  # A share is taken in chunks, so that others can help.


class Supervisor(Protocol):
    def checkpoint(self) -> None: ...

    def check_memory(self, size: int, what: str) -> None: ...


class Routine:
    def __init__(
        self,
        schedule: Schedule,
        target: Target,
        pool: Pool,
        supervisor: Supervisor,
        filled_before: Sequence[Address] = (),
        read_after: Sequence[Address] = (),
    ) -> None:
        """The last two list the memory that Python uses before and after a run."""
        self._calls, self._pool, self._supervisor = schedule.calls, pool, supervisor
        mentions = chain(
            ((-1, address) for address in filled_before),
            schedule.mentions(),
            ((len(self._calls), address) for address in read_after),
        )
        offsets, size = buffers.lay_out(buffers.lifetimes(mentions, schedule.loops()))
        needed = max((call.scratch for call in self._calls), default=0) + SLACK
        scratch_shape = (pool.workers + 1, -(-needed // ALIGNMENT) * ALIGNMENT)
        supervisor.check_memory(size + scratch_shape[0] * scratch_shape[1], "the compiled arena")
        buffers.place(offsets, size)
        self._scratch = allocate(scratch_shape, np.uint8)
        self._handlers: dict[int, tuple[Callable[[], None], int]] = {}  # With the row to resume at.
        self._owners: list[Hashable] = [None]
        self._link(target)
        self.is_shared = bool((self._table[:, Row.SHARES] > 1).any())
        self._control = np.array(
            [
                address_of(self._table),
                _SLICE,
                address_of(pool.slots),
                pool.workers if self.is_shared else 0,
                address_of(self._scratch),
                scratch_shape[1],
            ],
            np.int64,
        )
        driver = callable_function(Driver(), DRIVER_ARGUMENTS, target)
        # Converted once, since small models notice every fraction of a microsecond.
        self._drive = partial(driver, ctypes.c_int64(address_of(self._control)))
        self.start: Callable[[], int] = partial(self._drive, *map(ctypes.c_int64, (1, 0, 0)))

    def _link(self, target: Target) -> None:
        calls = self._calls
        words = [_word(argument) for call in calls for argument in call.arguments.values()]
        self._arguments = np.array(words, np.int64)
        ranges = [_ranges(call) for call in calls]
        starts = np.cumsum([1, *map(len, ranges)]).tolist()
        rows = [[0] * len(Row)]
        exits = starts[-1] + 1  # The handlers' rows follow the one that ends the run.
        arguments = address_of(self._arguments)
        for position, call in enumerate(calls):
            function = on_signal = 0
            if call.kernel is not None:
                function = function_address(call.kernel, tuple(call.arguments), target)
            if isinstance(call.on_signal, Label):
                on_signal = starts[call.on_signal.position]
            elif isinstance(call.on_signal, Handler):
                on_signal = exits if function else starts[position]
                self._handlers[on_signal] = (call.on_signal.run, starts[position + 1])
                exits += bool(function)
            for begin, end in ranges[position]:
                work = call.work * (end - begin) // call.items
                shares = min(self._pool.workers + 1, end - begin, work // _SHARE_WORK)
                shares = max(shares, 1) if call.parallel else 1
                chunk = -((begin - end) // (shares * min(work // _CHUNK_WORK + 1, _MOST_CHUNKS)))
                work += _CALL_WORK
                rows.append([function, arguments, begin, end, work, on_signal, shares, chunk])
                self._owners.append(call.owner)
            arguments += 8 * len(call.arguments)
        rows.append([function_address(Jump(), (), target), 0, 0, 1, 0, FINISHED, 1, 1])
        self._table = np.array(rows + [rows[0]] * (exits - len(rows)), np.int64)

    def run(self) -> None:
        if self.is_shared:
            self._pool.wake()
        self.resume(self.start())

    def resume(self, row: int) -> None:
        """Go on from the row at which `start` returned."""
        while row != FINISHED:
            self._supervisor.checkpoint()
            row = self._step(row)

    def _step(self, row: int) -> int:
        if row in self._handlers:
            handle, row = self._handlers[row]
            with np.errstate(all="ignore"):
                handle()
            if row in self._handlers:
                return row
        if self.is_shared:
            self._pool.wake()
        return self._drive(row, 0, 0)

    def profile(self) -> dict[Hashable, float]:
        """Run once, a call at a time, and give the seconds that each owner's calls took."""
        seconds: dict[Hashable, float] = defaultdict(float)
        budget = DRIVER_ARGUMENTS.index("budget")
        self._control[budget], row = 0, 1
        try:
            while row != FINISHED:
                owner = self._owners[row] if row < len(self._owners) else None
                if self.is_shared:
                    self._pool.wake()
                started = perf_counter()
                if row in self._handlers:
                    handle, row = self._handlers[row]
                    handle()
                else:
                    row = self._drive(row, 0, 0)
                seconds[owner] += perf_counter() - started
        finally:
            self._control[budget] = _SLICE
        return seconds


def _ranges(call: Call) -> list[tuple[int, int]]:
    pieces = min(call.items, call.work // _SLICE + 1)
    return list(pairwise(call.items * piece // pieces for piece in range(pieces + 1)))


def _word(argument: Argument) -> int:
    if isinstance(argument, Address):
        return argument.number
    if isinstance(argument, float | np.floating):
        return int(struct.unpack("q", struct.pack("d", argument))[0])
    return int(argument)
