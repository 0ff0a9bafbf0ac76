"""Memory that calls refer to before it has a place, and the arena that gives it one."""

from __future__ import annotations

from bisect import insort
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush

import numpy as np

from interp.frozen import frozen
from interp.graph import Array
from interp.graph.memory import ALIGNMENT


class Buffer:
    """`size` bytes: in `array` if it has one, inside another buffer if it has a `home`.

    A port is given by whoever runs the calls. Any other buffer gets arena space, which is its own
    only from its first mention to its last.
    """

    def __init__(self, size: int, array: Array | None = None, is_port: bool = False) -> None:
        self.size, self.array, self.is_port = size, array, is_port
        self.home: Address | None = None

    @property
    def is_temporary(self) -> bool:
        return self.array is None and not self.is_port


@frozen
class Address:
    buffer: Buffer
    offset: int = 0

    @classmethod
    def temporary(cls, size: int) -> Address:
        return cls(Buffer(size))

    @classmethod
    def port(cls, size: int) -> Address:
        return cls(Buffer(size, is_port=True))

    @classmethod
    def of(cls, array: Array) -> Address:
        """An array from `graph.memory`, used in place."""
        assert array.flags.c_contiguous
        return cls(Buffer(array.nbytes, array))

    def __add__(self, size: int) -> Address:
        """`size` bytes further on."""
        return Address(self.buffer, self.offset + int(size))

    def resolved(self) -> Address:
        if self.buffer.home is None:
            return self
        chain = [self]
        while (home := chain[-1].buffer.home) is not None:
            chain.append(home)
        address = chain.pop()
        for link in reversed(chain):  # Shortened, since a long chain is followed from every link.
            link.buffer.home = address
            address += link.offset
        return address

    def move_to(self, home: Address, size: int) -> bool:
        """Have earlier calls write these `size` bytes at `home` instead, if they are free to."""
        buffer = self.resolved().buffer
        movable = buffer.is_temporary and buffer.size == size and not self.resolved().offset
        if movable := movable and buffer is not home.resolved().buffer:
            buffer.home = home
        return movable


def lifetimes(
    mentions: Iterable[tuple[int, Address]], loops: Sequence[tuple[int, int]]
) -> dict[Buffer, tuple[int, int]]:
    """The first and last call at which each arena buffer matters. Mentions come in order."""
    spans: dict[Buffer, tuple[int, int]] = {}
    for time, address in mentions:
        if (buffer := address.resolved().buffer).is_temporary:
            spans[buffer] = (spans.get(buffer, (time,))[0], time)
    # What crosses a loop's boundary is needed on every turn. Inner loops come first.
    times = np.array(list(spans.values()), np.int64).reshape(-1, 2)
    first, last = times.T
    for start, end in sorted(loops, key=lambda loop: loop[1] - loop[0]):
        last[(first < start) & (start <= last) & (last < end)] = end
        first[(start < first) & (first <= end) & (end < last)] = start
    return {
        buffer: (start, end) for buffer, (start, end) in zip(spans, times.tolist(), strict=True)
    }


def lay_out(spans: dict[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """Offsets for the buffers, and the arena's size. Each takes the lowest gap that fits."""
    offsets: dict[Buffer, int] = {}
    gaps: list[tuple[int, int]] = []  # (start, stop), in order and never touching.
    live: list[tuple[int, int, int]] = []  # A heap of (last call, start, stop).
    top = size = 0
    for buffer, (first, last) in sorted(spans.items(), key=lambda item: item[1][0]):
        while live and live[0][0] < first:
            _release(gaps, *heappop(live)[1:])
        if gaps and gaps[-1][1] == top:
            top = gaps.pop()[0]
        needed = max(-(-buffer.size // ALIGNMENT), 1) * ALIGNMENT
        fitting = next((i for i, (start, stop) in enumerate(gaps) if stop - start >= needed), None)
        if fitting is None:
            start, top = top, top + needed
        else:
            start, stop = gaps.pop(fitting)
            if start + needed < stop:
                gaps.insert(fitting, (start + needed, stop))
        offsets[buffer], size = start, max(size, top)
        heappush(live, (last, start, start + needed))
    return offsets, size


def _release(gaps: list[tuple[int, int]], start: int, stop: int) -> None:
    for gap in [gap for gap in gaps if gap[1] == start or gap[0] == stop]:
        gaps.remove(gap)
        start, stop = min(start, gap[0]), max(stop, gap[1])
    insort(gaps, (start, stop))
