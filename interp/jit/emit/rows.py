"""Walking along a run of elements, a vector at a time."""

from collections.abc import Callable, Iterator
from typing import TypeAlias

from interp.jit.emit.code import Index, Pointer, Value, Variable
from interp.jit.emit.targets import Target
from interp.jit.emit.types import I32, U8, Type

Combine: TypeAlias = Callable[[Value, Value], Value]

LINE_BYTES = 64  # Of the cache.


class Prefetcher:
    """Asks for memory that will soon be needed, at `count` places `step` bytes apart each time."""

    def __init__(self, start: Pointer, step: Index, count: int = 1) -> None:
        self._address, self._step, self._count = Variable(start.address), step, count

    def advance(self) -> None:
        for _ in range(self._count):
            Pointer.at(self._address.value, U8).prefetch()
            self._address.value += self._step


def lanes_for(count: int, element: Type, target: Target, vectors: int = 1) -> int:
    """The narrowest vector that covers `count` elements, from 128 bits up to so many registers."""
    covering = 1 << max(count - 1, 0).bit_length()
    return min(max(covering, 16 // element.size), vectors * target.vector_bytes // element.size)


def store_ahead(place: Pointer, value: Value, room: Value) -> None:
    """Store as much as fits in `room` elements, all of which this thread is yet to write.

    What spills over the end of a row is then overwritten, so only the last store is partial.
    """
    is_last = room < value.type.lanes
    place.code.rarely(is_last, lambda: place.store(value, room), lambda: place.store(value))


def fold(count: Value, identity: Value, combine: Combine, terms: Callable[[Value], Value]) -> Value:
    """Combine `count` elements into a scalar. `terms` gives the vector at an offset."""
    code, lanes = count.code, identity.type.lanes
    total, whole = Variable(identity), count & -lanes
    for offset in code.range(0, whole, lanes):
        total.value = combine(total.value, terms(offset))
    with code.when(whole < count):
        rest = code.first_lanes(count - whole, lanes).select(terms(whole), identity)
        total.value = combine(total.value, rest)
    return total.value.reduce(combine)


def fold_row(values: Pointer, count: Value, identity: Value, combine: Combine) -> Value:
    """Fold elements in memory, converted to the identity's type."""
    lanes, type = identity.type.lanes, identity.type.scalar
    return fold(count, identity, combine, lambda offset: (values + offset).load(lanes).to(type))


def load_narrow(table: Pointer, first: Value, bits: int, lanes: int) -> Value:
    """Signed integers of 8 bits or fewer, as int32. The `first` must start a byte of the table."""
    sharing = 8 // bits
    shared = (table + first // sharing).load(lanes).shuffle(n // sharing for n in range(lanes))
    lifts = table.code.constants(I32, [32 - bits * (n % sharing + 1) for n in range(lanes)])
    return shared.to(I32) << lifts >> (32 - bits)


def each_bit(bits: Value) -> Iterator[Value]:
    """A native loop over the positions of the bits that are set, from the lowest."""
    left = Variable(bits)
    with bits.code.repeat_while(lambda: left.value.differs(0)):
        yield left.value.trailing_zeros()
        left.value &= left.value - 1
