"""Runs compiled code with guard bytes around every buffer, beside the NumPy kernels."""

from unittest import mock

import numpy as np

from interp.graph import Model
from interp.graph.memory import address_of, allocate
from interp.jit.native import buffers
from interp.jit.native.binary import Binary
from interp.jit.native.routine import Machine, Routine
from interp.jit.native.schedule import Schedule
from interp.plan.preparing import Settings
from interp.plan.program import Program
from interp.runtime import bindings
from interp.runtime.executor import Executor
from interp.runtime.session import Session
from interp.runtime.state import State, initial_value
from tests.support.cases import assert_steps_match

GUARD_BYTES = 512
GUARD = 0xFF  # A NaN as a float, so that a stray read which matters shows in the results.


def run_kernel(kernel, target, items=1, threads=1, **arguments):
    """Call one kernel. Array arguments must come from `interp.graph.memory`."""
    schedule = Schedule()
    given = {
        name: buffers.Address.of(value) if isinstance(value, np.ndarray) else value
        for name, value in arguments.items()
    }
    schedule.call(kernel, items=items, work=10**6, **given)
    routine_of(schedule, Machine(target, threads)).run()


def routine_of(schedule, machine):
    executor = Executor(Program(Model(()), Settings()), State())
    return Routine(Binary(schedule, machine.target, machine.threads), machine, executor, {}, {})


def guarded(array):
    """A copy that is followed by guard bytes."""
    if array.dtype.hasobject:
        return array
    block = allocate((array.nbytes + GUARD_BYTES,), np.uint8)
    block[...] = GUARD
    copy = np.ndarray(array.shape, array.dtype, block)
    copy[...] = array
    return copy


def check_compiled(case, profile="reference", *, whole=True, **options):
    """The compiled results match NumPy's, no guard byte changes, and `whole` nothing is left."""
    sessions, routines = [], []
    start_session, start_routine = Session.__init__, Routine.__init__
    plain_address = buffers.Address.of

    def remember(self, *arguments):
        sessions.append(self)
        start_session(self, *arguments)

    def lay_apart(spans):
        sizes = [-(-buffer.size // 64) * 64 + GUARD_BYTES for buffer in spans]
        *starts, end = np.cumsum([GUARD_BYTES, *sizes]).tolist()
        return dict(zip(spans, starts, strict=True)), end

    def guarded_arena(self, size, executor):
        arena = allocate((size,), np.uint8)
        arena[...] = GUARD
        return arena, address_of(arena)

    def guarded_constant(array):
        return plain_address(guarded(array))

    def remember_routine(self, *arguments):
        routines.append(self)
        start_routine(self, *arguments)

    expected = case.run(backend="numpy", arithmetic=profile)
    with mock.patch.object(Session, "__init__", remember):
        assert_steps_match(
            case.run(backend="jit", arithmetic=profile, **options), expected, case.tolerance
        )
    if whole:
        assert sessions[0].uncompiled(sessions[0].bindings[0]) == {}
    assert_weights_can_be_read(sessions[0].model, case.model)
    with (
        mock.patch.object(buffers, "lay_out", lay_apart),
        mock.patch.object(Machine, "arena", guarded_arena),
        mock.patch.object(Routine, "__init__", remember_routine),
        mock.patch.object(buffers.Address, "of", guarded_constant),
        mock.patch.object(bindings, "initial_value", lambda *of: guarded(initial_value(*of))),
        mock.patch.object(buffers.Address, "move_to", return_value=False),
    ):
        assert_steps_match(
            case.run(backend="jit", arithmetic=profile, **options), expected, case.tolerance
        )
    for routine in routines:
        for buffer, start in routine._binary.offsets.items():
            before, after = routine._arena[:start], routine._arena[start + buffer.size :]
            assert (before[-GUARD_BYTES:] == GUARD).all() and (after[:GUARD_BYTES] == GUARD).all()


def assert_weights_can_be_read(compiled, original):
    """Those that were dropped once they were packed come back as they were."""
    for ours, theirs in zip(compiled.subgraphs, original.subgraphs, strict=True):
        for tensor, given in zip(ours.tensors, theirs.tensors, strict=False):
            if tensor.data:
                assert tensor.data.read().tobytes() == given.data.read().tobytes()
