"""Runs compiled code with guard bytes around every buffer, beside the NumPy kernels."""

from unittest import mock

import numpy as np

from interp.graph.memory import allocate
from interp.jit import backend
from interp.jit.native import buffers
from interp.jit.native.routine import Routine
from interp.jit.native.schedule import Schedule
from interp.jit.native.threads import Pool
from tests.support.cases import assert_steps_match

GUARD_BYTES = 512
GUARD = 0xFF  # A NaN as a float, so that a stray read which matters shows in the results.


class Unlimited:
    def checkpoint(self):
        pass

    def check_memory(self, size, what):
        pass


def run_kernel(kernel, target, items=1, threads=1, **arguments):
    """Call one kernel. Array arguments must come from `interp.graph.memory`."""
    schedule = Schedule()
    given = {
        name: buffers.Address.of(value) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }
    schedule.call(kernel, items=items, work=10**6, **given)
    Routine(schedule, target, Pool(threads, target), Unlimited()).run()


def check_compiled(case, profile="reference", *, whole=True, **options):
    """The compiled results match NumPy's, no guard byte changes, and `whole` nothing is left."""
    blocks, backends = [], []
    bind = backend.CompiledBackend.bind

    def place_apart(offsets, size):
        for buffer in offsets:
            block = allocate((buffer.size + 2 * GUARD_BYTES,), np.uint8)
            block[...] = GUARD
            buffer.array = block[GUARD_BYTES:-GUARD_BYTES]
            blocks.append(block)

    def remember(self, *arguments):
        backends.append(self)
        return bind(self, *arguments)

    expected = case.run(backend="numpy", arithmetic=profile)
    with mock.patch.object(backend.CompiledBackend, "bind", remember):
        assert_steps_match(
            case.run(backend="jit", arithmetic=profile, **options), expected, case.tolerance
        )
    if whole:
        assert backends[0].uncompiled(0) == {}
    with (
        mock.patch.object(buffers, "place", place_apart),
        mock.patch.object(buffers.Address, "move_to", return_value=False),
    ):
        assert_steps_match(
            case.run(backend="jit", arithmetic=profile, **options), expected, case.tolerance
        )
    for block in blocks:
        assert (block[:GUARD_BYTES] == GUARD).all() and (block[-GUARD_BYTES:] == GUARD).all()
