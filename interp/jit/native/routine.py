"""A binary with one caller's memory, ready to run in one native call."""

from __future__ import annotations

import ctypes
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from interp.errors import LimitError
from interp.graph import Array, Shape
from interp.graph.memory import ALIGNMENT, SLACK, address_of, allocate
from interp.jit.emit import Target
from interp.jit.native.binary import FINISHED, SLICE, Binary
from interp.jit.native.buffers import Address, Buffer
from interp.jit.native.driver import DRIVER_ARGUMENTS, Driver, Row
from interp.jit.native.entry_points import callable_function
from interp.jit.native.threads import ThreadPool
from interp.plan.nodes import describe_node
from interp.runtime.executor import Executor

_FIRST_ROW = tuple(map(ctypes.c_int64, (1, 0, 0)))


class Machine:
    """One caller's threads and arena. Its routines share them, since no value outlives a run."""

    def __init__(self, target: Target, threads: int) -> None:
        self.target, self.pool = target, ThreadPool(threads, target)
        self.threads = self.pool.workers + 1
        self.driver = callable_function(Driver(), DRIVER_ARGUMENTS, target)
        self.slots = address_of(self.pool.slots)
        self._arena = allocate((0,), np.uint8), 0

    def arena(self, size: int, executor: Executor) -> tuple[Array, int]:
        """At least so many bytes, and their address."""
        if size > len(self._arena[0]):
            executor.check_memory(size, "the compiled arena")
            self._arena = allocate((0,), np.uint8), 0  # The old one goes first.
            arena = allocate((size,), np.uint8)
            self._arena = arena, address_of(arena)
        return self._arena


class Routine:
    """`ports` has an array for each port. `objects` has the tensors that only Python can hold."""

    def __init__(
        self,
        binary: Binary,
        machine: Machine,
        executor: Executor,
        ports: Mapping[Buffer, Array],
        objects: dict[int, Array],
    ) -> None:
        self.executor, self.objects, self.memo = executor, objects, dict[Hashable, Any]()
        self._binary, self._ports = binary, ports
        scratch = binary.arena_bytes + -(-SLACK // ALIGNMENT) * ALIGNMENT
        size = scratch + machine.threads * binary.scratch_bytes
        self._arena, arena = machine.arena(size, executor)
        bases = np.array([0, arena, *(address_of(ports[port]) for port in binary.ports)], np.int64)
        # One block: the driver's own arguments, the table, and the calls' arguments.
        rows, words = len(DRIVER_ARGUMENTS), len(DRIVER_ARGUMENTS) + binary.table.size
        self._block = block = np.empty(words + len(binary.words), np.int64)
        start, workers = address_of(block), machine.threads - 1 if binary.is_shared else 0
        control = start + 8 * rows, SLICE, machine.slots, workers
        block[:rows] = *control, arena + scratch, binary.scratch_bytes
        block[rows:words] = binary.table.reshape(-1)
        block[rows + Row.ARGUMENTS : words : len(Row)] += start + 8 * words
        np.add(binary.words, bases[binary.bases], out=block[words:])
        # Converted once, since small models notice every fraction of a microsecond.
        self._drive = partial(machine.driver, ctypes.c_int64(start))
        if binary.is_shared:
            self._drive = partial(machine.pool.run_awake, self._drive)
        self.start: Callable[[], int] = partial(self._drive, *_FIRST_ROW)

    def view(self, address: Address, shape: Shape, dtype: DTypeLike) -> Array:
        place = address.resolved()
        buffer = place.buffer
        array = self._ports[buffer] if buffer.is_port else buffer.array
        if array is None:
            return np.ndarray(
                shape, dtype, self._arena, self._binary.offsets[buffer] + place.offset
            )
        return np.ndarray(shape, dtype, array.reshape(-1).view(np.uint8), place.offset)

    def run(self) -> None:
        self.resume(self.start())

    def resume(self, row: int) -> None:
        """Go on from the row at which `start` returned."""
        while row != FINISHED:
            try:
                self.executor.checkpoint()
            except LimitError as error:
                self._name_node(error, row)
                raise
            row = self._step(row)

    def _name_node(self, error: LimitError, row: int) -> None:
        owners = self._binary.owners
        if row < len(owners) and isinstance(place := owners[row], tuple):
            node = self.executor.program.model.subgraphs[place[0]].nodes[place[1]]
            error.add_context(*describe_node(place, node, {}))

    def _step(self, row: int) -> int:
        if row in self._binary.handlers:
            handler, row = self._binary.handlers[row]
            with np.errstate(all="ignore"):
                handler.run(self)
            return row
        return self._drive(row, 0, 0)

    def profile(self, seconds: Counter[Any]) -> None:
        """Run once, a call at a time, and add up the time that each owner's calls take."""
        self._block[DRIVER_ARGUMENTS.index("budget")], row, owners = 0, 1, self._binary.owners
        while row != FINISHED:
            owner, started = owners[row] if row < len(owners) else None, perf_counter()
            row = self._step(row)
            seconds[owner] += perf_counter() - started  # type: ignore[assignment]
