"""The two native loops that run a table of calls: the caller's, and each worker thread's."""

from enum import IntEnum

from interp.frozen import frozen
from interp.jit.emit import BOOL, I32, I64, U8, Code, Index, Microkernel, Pointer, Value, Variable


class Row(IntEnum):
    """The int64 fields of one call. A row with no function returns to Python."""

    FUNCTION = 0
    ARGUMENTS = 1
    BEGIN = 2
    END = 3
    WORK = 4
    ON_SIGNAL = 5  # The row to go to if the function returns non-zero.
    SHARES = 6  # How many threads divide the items.
    CHUNK = 7  # How many items one of them takes at a time.


class Mailbox(IntEnum):
    """The int64 fields through which a thread gets its share of a call. The caller's is first."""

    STATE = 0
    ROW = 1
    NEXT = 2  # The first item of the share that nobody has taken.
    END = 3
    SCRATCH = 4
    STATUS = 5
    NUMBER = 6
    BUSY = 8  # Set while a table runs, so that the worker keeps spinning. On its own cache line.


SLOT_FIELDS = 16
DRIVER_ARGUMENTS = ("table", "budget", "slots", "workers", "scratch", "scratch_size")
_IDLE, _POSTED, _TAKEN = range(3)
_IDLE_SPINS = 20_000  # Some hundreds of microseconds: enough to bridge back-to-back invokes.


def _call(row: Pointer, begin: Value, end: Value, scratch: Value) -> Value:
    function, arguments = (Pointer.at(row[field], U8) for field in (Row.FUNCTION, Row.ARGUMENTS))
    operands = f"{arguments}, {begin}, {end}, {Pointer.at(scratch, U8)}"
    return row.code.instruction(I64, f"call i64 {function.name}({operands})")


def _acquire(field: Pointer) -> Value:
    return field.code.instruction(I64, f"load atomic i64, {field} acquire, align 8")


def _release(field: Pointer, value: int) -> None:
    field.code.write(f"store atomic i64 {value}, {field} release, align 8")


def _pause(code: Code) -> None:
    if code.target.is_x86:
        code.call_void("llvm.x86.sse2.pause")
    else:
        code.call_void("llvm.aarch64.hint", code.constant(I32, 1))


def _leave_posted(slot: Pointer, state: int) -> Value:
    """Whether the slot was posted, and this thread was the one to change that."""
    swap = slot.code.assign(f"cmpxchg {slot}, i64 {_POSTED}, i64 {state} acq_rel acquire")
    return slot.code.instruction(BOOL, f"extractvalue {{i64, i1}} {swap}, 1")


def _work(slot: Pointer) -> Value:
    """Do this thread's share, and then what is left of the others': they may be slow or asleep."""
    code, number, row = slot.code, slot[Mailbox.NUMBER], Pointer.at(slot[Mailbox.ROW], I64)
    shares, chunk, scratch = row[Row.SHARES], row[Row.CHUNK], slot[Mailbox.SCRATCH]
    status, begin = Variable(code.index(0)), Variable(code.index(0))

    def finish(share: Pointer) -> None:
        def take() -> Value:
            text = f"atomicrmw add {share + Mailbox.NEXT}, {chunk} monotonic"
            begin.value = code.instruction(I64, text)
            return begin.value < share[Mailbox.END]

        with code.repeat_while(take):
            end = (begin.value + chunk).min(share[Mailbox.END])
            status.value |= _call(row, begin.value, end, scratch)

    for turn in code.range(shares):
        finish(slot + ((number + turn) % shares - number) * SLOT_FIELDS)
    return status.value


def _wait_until_idle(slot: Pointer) -> None:
    with slot.code.repeat_while(lambda: _acquire(slot).differs(_IDLE)):
        _pause(slot.code)


@frozen
class Driver(Microkernel):
    """Runs from row `begin` until a row needs Python or the budget is spent; returns that row."""

    def emit(self, code: Code) -> None:
        table, slots = code.pointer("table", I64), code.pointer("slots", I64)
        position, spent = Variable(code.begin), Variable(code.index(0))

        def set_busy(busy: int) -> None:
            for worker in code.range(code.integer("workers")):
                _release(slots + (worker + 1) * SLOT_FIELDS + Mailbox.BUSY, busy)

        set_busy(1)
        with code.repeat_while(lambda: code.constant(BOOL, 1)):
            row = table + position.value * len(Row)
            with code.when(row[Row.FUNCTION].equals(0) | (spent.value > code.integer("budget"))):
                set_busy(0)
                code.finish(position.value)
            status = Variable(code.index(0))
            with code.when(row[Row.SHARES].equals(1)):
                status.value = _call(row, row[Row.BEGIN], row[Row.END], code.integer("scratch"))
            with code.when(row[Row.SHARES] > 1):
                status.value = self._share_out(code, row, slots)
            spent.value += row[Row.WORK]
            position.value = status.value.equals(0).select(position.value + 1, row[Row.ON_SIGNAL])

    def _share_out(self, code: Code, row: Pointer, slots: Pointer) -> Value:
        shares, scratch = row[Row.SHARES], code.integer("scratch")

        def boundary(share: Index) -> Value:
            return row[Row.BEGIN] + ((row[Row.END] - row[Row.BEGIN]) * share + shares - 1) // shares

        for share in code.range(shares):
            slot = slots + share * SLOT_FIELDS
            slot[Mailbox.ROW], slot[Mailbox.NUMBER], slot[Mailbox.STATUS] = row.address, share, 0
            slot[Mailbox.NEXT], slot[Mailbox.END] = boundary(share), boundary(share + 1)
            slot[Mailbox.SCRATCH] = scratch + share * code.integer("scratch_size")
        for share in code.range(1, shares):
            _release(slots + share * SLOT_FIELDS, _POSTED)
        status = Variable(_work(slots))
        for share in code.range(1, shares):
            slot = slots + share * SLOT_FIELDS
            _leave_posted(slot, _IDLE)
            _wait_until_idle(slot)
            status.value |= slot[Mailbox.STATUS]
        return status.value


@frozen
class Worker(Microkernel):
    """Serves the slot that is passed as its scratch memory, and returns when left idle."""

    def emit(self, code: Code) -> None:
        slot, spins = code.scratch.cast(I64), Variable(code.index(0))
        with code.repeat_while(lambda: spins.value < _IDLE_SPINS):
            with code.when(_acquire(slot).equals(_POSTED)), code.when(_leave_posted(slot, _TAKEN)):
                slot[Mailbox.STATUS] = _work(slot)
                _release(slot, _IDLE)
            _pause(code)
            spins.value = _acquire(slot + Mailbox.BUSY).equals(0).select(spins.value + 1, 0)
