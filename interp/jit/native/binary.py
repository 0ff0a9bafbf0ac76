"""A schedule with its kernels loaded and its memory laid out. It never changes, so it is shared."""

from __future__ import annotations

from collections.abc import Hashable
from ctypes import c_float, c_uint32
from itertools import pairwise

import numpy as np

from interp.graph import Array
from interp.graph.memory import ALIGNMENT, SLACK, address_of
from interp.jit.emit import Target
from interp.jit.native import buffers
from interp.jit.native.buffers import Address, Buffer
from interp.jit.native.driver import Row
from interp.jit.native.entry_points import function_address
from interp.jit.native.schedule import Handler, Jump, Label, NativeCall, Schedule

FINISHED = 0  # Row 0 is where every run ends; the calls start at row 1.
SLICE = 2**30  # Work between returns to Python, where signals and the time limit are noticed.
_CALL_WORK = 256  # What even an empty call costs.
_SHARE_WORK = 30_000  # Less is not worth handing to another thread.
_SPREAD_WORK = 2_000  # After a shared call this is, since the data is then in that thread's cache.
_CHUNK_WORK, _MOST_CHUNKS = 200_000, 16  # A share is taken in chunks, so that others can help.


class Binary:
    """Each argument is a word plus one of the *bases*: zero, the arena, and then the `ports`."""

    def __init__(self, schedule: Schedule, target: Target, threads: int) -> None:
        spans = buffers.lifetimes(schedule.mentions(), schedule.loops())
        self.offsets, self.arena_bytes = buffers.lay_out(spans)
        needed = max((call.scratch for call in schedule.calls), default=0) + SLACK
        self.scratch_bytes = -(-needed // ALIGNMENT) * ALIGNMENT  # For each thread.
        self.ports: dict[Buffer, int] = {}
        self._arrays: dict[Buffer, int] = {}  # Kept alive, with their addresses.
        located = [
            self._locate(argument) if isinstance(argument, Address) else (_word(argument), 0)
            for call in schedule.calls
            for argument in call.arguments.values()
        ]
        self.words, self.bases = np.array(located, np.int64).reshape(-1, 2).T.copy()
        self.handlers: dict[int, tuple[Handler, int]] = {}  # By row, with the row to resume at.
        self.owners: list[Hashable] = [None]
        self.table = self._rows(schedule.calls, target, threads)
        self.is_shared = bool((self.table[:, Row.SHARES] > 1).any())

    def _locate(self, address: Address) -> tuple[int, int]:
        place = address.resolved()
        buffer = place.buffer
        if buffer.is_port:
            return place.offset, 2 + self.ports.setdefault(buffer, len(self.ports))
        if buffer.array is None:
            return self.offsets[buffer] + place.offset, 1
        if buffer not in self._arrays:
            self._arrays[buffer] = address_of(buffer.array)
        return self._arrays[buffer] + place.offset, 0

    def _rows(self, calls: list[NativeCall], target: Target, threads: int) -> Array:
        ranges = [_ranges(call) for call in calls]
        starts = np.cumsum([1, *map(len, ranges)]).tolist()
        rows, arguments, shares = [[0] * len(Row)], 0, 1
        exits = starts[-1] + 1  # The handlers' rows follow the one that ends the run.
        for position, call in enumerate(calls):
            function = on_signal = 0
            if call.kernel is not None:
                function = function_address(call.kernel, tuple(call.arguments), target)
            if isinstance(call.on_signal, Label):
                on_signal = starts[call.on_signal.position]
            elif isinstance(call.on_signal, Handler):
                on_signal = exits if function else starts[position]
                self.handlers[on_signal] = (call.on_signal, starts[position + 1])
                exits += bool(function)
            for begin, end in ranges[position]:
                work = call.work * (end - begin) // call.items
                worth = max(work // _SHARE_WORK, min(shares, work // _SPREAD_WORK), 1)
                shares = min(threads, end - begin, worth) if call.parallel else 1
                chunk = -((begin - end) // (shares * min(work // _CHUNK_WORK + 1, _MOST_CHUNKS)))
                work += _CALL_WORK
                rows.append([function, arguments, begin, end, work, on_signal, shares, chunk])
                self.owners.append(call.owner)
            arguments += 8 * len(call.arguments)
        rows.append([function_address(Jump(), (), target), 0, 0, 1, 0, FINISHED, 1, 1])
        return np.array(rows + [rows[0]] * (exits - len(rows)), np.int64)


def _ranges(call: NativeCall) -> list[tuple[int, int]]:
    pieces = min(call.items, call.work // SLICE + 1)
    return list(pairwise(call.items * piece // pieces for piece in range(pieces + 1)))


def _word(argument: float) -> int:
    if isinstance(argument, float | np.floating):
        return c_uint32.from_buffer(c_float(argument)).value
    return int(argument)
