"""A binary heap in memory, which hands out places in the order of their values, greatest first."""

from interp.arithmetic.fixed_point import INT32_MAX, INT32_MIN
from interp.jit.emit.code import Pointer, Value, Variable
from interp.jit.emit.types import I32, I64, U32


def order_keys(x: Value) -> Value:
    """Int32 numbers that are least for the greatest values, and greatest for NaN."""
    if not x.type.is_float:
        return ~x.to(I32) ^ (INT32_MIN if x.type.scalar == U32 else 0)
    bits = (x + 0.0).reinterpret(I32)  # Adding makes the two zeros equal.
    return x.differs(x).select(INT32_MAX, ~(bits ^ (bits >> 31 & INT32_MAX)))


class Heap:
    """An entry is an int64: a value's key above its place.

    If `stable`, equal values leave in the order of their places. Otherwise they leave in the order
    that `heapq` and C++'s priority queue both give, whose steps are therefore followed here.
    """

    def __init__(self, memory: Pointer, stable: bool) -> None:
        self._entries, self._ignored = memory.cast(I64), 0 if stable else 32
        self.size = Variable(memory.code.index(0))

    def push(self, value: Value, place: Value) -> None:
        hole = Variable(self.size.value)
        self.size.value += 1
        self._rise(order_keys(value).to(I64) << 32 | place, hole)

    def pop(self) -> Value:
        """The first place. The hole that it leaves sinks to a leaf, where the last entry goes."""
        entries, code = self._entries, self._entries.code
        first, hole = entries[0], Variable(code.index(0))
        self.size.value = size = self.size.value - 1
        last = entries[size]
        with code.repeat_while(lambda: 2 * hole.value + 1 < size):
            left = 2 * hole.value + 1
            takes_right = (left + 1 < size) & ~self._precedes(entries[left], entries[left + 1])
            child = left + takes_right.to(I64)
            entries[hole.value], hole.value = entries[child], child
        self._rise(last, hole)
        return first & INT32_MAX

    def _precedes(self, one: Value, other: Value) -> Value:
        return one >> self._ignored < other >> self._ignored

    def _rise(self, entry: Value, hole: Variable) -> None:
        entries = self._entries

        def parent() -> Value:
            return (hole.value - 1).max(0) >> 1

        with entry.code.repeat_while(
            lambda: (hole.value > 0) & self._precedes(entry, entries[parent()])
        ):
            entries[hole.value], hole.value = entries[parent()], parent()
        entries[hole.value] = entry
