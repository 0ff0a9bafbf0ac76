"""The two native loops that run a table of calls: the caller's, and each worker thread's."""

from enum import IntEnum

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
    """The int64 fields of one thread's share of a call. The caller's share is first.

    Chunks are counted from the pool's start, so a thread that is late finds nothing to take.
    Moving a cache line between cores is most of what a shared call costs, so all that changes
    lies in one, which goes to the worker and comes back.
    """

    POSTED = 0  # Chunks.
    ROW = 1
    ORIGIN = 2  # The item at which chunk 0 would begin.
    END = 3
    BUSY = 4  # Set while a table runs, so that the worker keeps spinning.
    DONE = 5
    STATUS = 6
    TAKEN = 7
    SCRATCH = 16  # The thread's own, whichever share it works on.


SLOT_FIELDS = 32
DRIVER_ARGUMENTS = ("table", "budget", "slots", "workers", "scratch", "scratch_size")
_IDLE_SPINS = 20_000  # Some hundreds of microseconds: enough to bridge back-to-back invokes.
_PATIENCE = 40  # Spins before a thread takes from the others' shares: they may be slow or asleep.


def _call(row: Pointer, begin: Value, end: Value, scratch: Value) -> Value:
    function, arguments = (Pointer.at(row[field], U8) for field in (Row.FUNCTION, Row.ARGUMENTS))
    operands = f"{arguments}, {begin}, {end}, {Pointer.at(scratch, U8)}"
    return row.code.instruction(I64, f"call i64 {function.name}({operands})")


def _acquire(field: Pointer) -> Value:
    return field.code.instruction(I64, f"load atomic i64, {field} acquire, align 8")


def _release(field: Pointer, value: Index) -> None:
    field.code.write(f"store atomic {field.code.index(value)}, {field} release, align 8")


def _pause(code: Code) -> None:
    if code.target.is_x86:
        code.call_void("llvm.x86.sse2.pause")
    else:
        code.call_void("llvm.aarch64.hint", code.constant(I32, 1))


def _drain(share: Pointer, own: Pointer) -> Value:
    """Do the chunks of a share that nobody has taken, and say whether there were any."""
    code = share.code
    chunk, found = Variable(code.index(0)), Variable(code.constant(BOOL, 0))

    def is_left() -> Value:
        chunk.value = _acquire(share + Mailbox.TAKEN)
        return chunk.value < _acquire(share + Mailbox.POSTED)

    with code.repeat_while(is_left):
        operands = f"{share + Mailbox.TAKEN}, {chunk.value}, {chunk.value + 1}"
        swap = code.assign(f"cmpxchg {operands} acq_rel acquire")
        # The call cannot end without this chunk, so only now is the rest safe to read.
        with code.when(code.instruction(BOOL, f"extractvalue {{i64, i1}} {swap}, 1")):
            row = Pointer.at(share[Mailbox.ROW], I64)
            begin = share[Mailbox.ORIGIN] + chunk.value * row[Row.CHUNK]
            end = (begin + row[Row.CHUNK]).min(share[Mailbox.END])
            status = _call(row, begin, end, own[Mailbox.SCRATCH])
            with code.when(status.differs(0)):
                _release(share + Mailbox.STATUS, 1)
            code.assign(f"atomicrmw add {share + Mailbox.DONE}, i64 1 release")
            found.value = code.constant(BOOL, 1)
    return found.value


class Driver(Microkernel):
    """Runs from row `begin` until a row needs Python or the budget is spent; returns that row."""

    def emit(self, code: Code) -> None:
        table, slots = code.pointer("table", I64), code.pointer("slots", I64)
        position, spent = Variable(code.begin), Variable(code.index(0))
        patience = Variable(code.index(_PATIENCE))

        def set_busy(busy: int) -> None:
            for worker in code.range(code.integer("workers")):
                _release(slots + (worker + 1) * SLOT_FIELDS + Mailbox.BUSY, busy)

        for thread in code.range(code.integer("workers") + 1):
            slot = slots + thread * SLOT_FIELDS
            scratch = code.integer("scratch") + thread * code.integer("scratch_size")
            with code.when(slot[Mailbox.SCRATCH].differs(scratch)):
                slot[Mailbox.SCRATCH] = scratch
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
                self._post(code, row, slots)
                status.value = self._collect(code, row[Row.SHARES], slots, patience)
            spent.value += row[Row.WORK]
            position.value = status.value.equals(0).select(position.value + 1, row[Row.ON_SIGNAL])

    def _post(self, code: Code, row: Pointer, slots: Pointer) -> None:
        shares, chunk = row[Row.SHARES], row[Row.CHUNK]

        def boundary(share: Value) -> Value:
            return row[Row.BEGIN] + ((row[Row.END] - row[Row.BEGIN]) * share + shares - 1) // shares

        for share in code.range(shares):
            slot, begin, end = slots + share * SLOT_FIELDS, boundary(share), boundary(share + 1)
            before = slot[Mailbox.POSTED]
            posted = before + (end - begin + chunk - 1) // chunk
            slot[Mailbox.ORIGIN], slot[Mailbox.END] = begin - before * chunk, end
            slot[Mailbox.ROW] = row.address
            _release(slot + Mailbox.POSTED, posted)

    def _collect(self, code: Code, shares: Value, slots: Pointer, patience: Variable) -> Value:
        """Do the first share and wait for the others. After helping, it helps again at once."""
        status, spins = Variable(code.index(0)), Variable(code.index(0))
        helped = Variable(code.constant(BOOL, 0))
        _drain(slots, slots)

        def await_share(slot: Pointer) -> None:
            with code.repeat_while(lambda: _acquire(slot + Mailbox.DONE) < slot[Mailbox.POSTED]):
                with code.when(spins.value.equals(patience.value)):
                    for other in code.range(1, shares):
                        helped.value |= _drain(slots + other * SLOT_FIELDS, slots)
                spins.value += 1
                _pause(code)
            with code.when(slot[Mailbox.STATUS].differs(0)):
                status.value, slot[Mailbox.STATUS] = code.index(1), 0

        for share in code.range(shares):
            await_share(slots + share * SLOT_FIELDS)
        patience.value = helped.value.select(0, code.index(_PATIENCE))
        return status.value


class Worker(Microkernel):
    """Thread `begin` of `end`, whose slots are its scratch memory. It returns when left idle."""

    def emit(self, code: Code) -> None:
        slots, thread, threads = code.scratch.cast(I64), code.begin, code.end
        slot = slots + thread * SLOT_FIELDS
        spins, idle = Variable(code.index(0)), Variable(code.index(0))
        with code.repeat_while(lambda: idle.value < _IDLE_SPINS):
            spins.value = _drain(slot, slot).select(0, spins.value + 1)
            with code.when(spins.value.equals(_PATIENCE)):
                for turn in code.range(1, threads):
                    _drain(slots + (thread + turn) % threads * SLOT_FIELDS, slot)
            _pause(code)
            idle.value = _acquire(slot + Mailbox.BUSY).equals(0).select(idle.value + 1, 0)
