"""Moving 32-bit elements between the lanes of several vectors."""

from collections.abc import Sequence

from interp.jit.emit.code import Value


def _exchange(upper: Value, lower: Value, distance: int) -> tuple[Value, Value]:
    """Swap the runs of `distance` lanes that lie off the diagonal of each 2 by 2 block."""
    lanes = upper.type.lanes
    firsts = [lane + (lanes - distance) * bool(lane & distance) for lane in range(lanes)]
    return upper.shuffle(firsts, lower), upper.shuffle([pick + distance for pick in firsts], lower)


def summed(vectors: Sequence[Value]) -> Value:
    """A lane for each of a power-of-two number of vectors, with the sum of that one's lanes."""
    rows, distance = list(vectors), 1
    while len(rows) > 1:
        pairs = (_exchange(*pair, distance) for pair in zip(rows[::2], rows[1::2], strict=True))
        rows, distance = [upper + lower for upper, lower in pairs], 2 * distance
    return rows[0].halved(Value.__add__, len(vectors))


def transposed(vectors: Sequence[Value]) -> list[Value]:
    """As many vectors as each has lanes, with rows and columns exchanged."""
    rows, distance = list(vectors), len(vectors) // 2
    while distance:
        for upper in (n for n in range(len(rows)) if not n & distance):
            pair = _exchange(rows[upper], rows[upper + distance], distance)
            rows[upper], rows[upper + distance] = (row.opaque() for row in pair)
        distance //= 2
    return rows
