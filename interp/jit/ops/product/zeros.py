"""Finds the steps of a product at which every row of a tile is zero, so that they can be skipped.

After a ReLU about half of a trained network's values are zero, and neighbouring pixels mostly agree
on which. Adding zero changes no sum, so the results are those of the whole product.
"""

from collections.abc import Sequence
from functools import cache, reduce
from operator import or_

import numpy as np

from interp.graph import Array
from interp.graph.memory import aligned_copy
from interp.jit.emit import I32, I64, U8, Pointer, Value, Variable

AT_ONCE = 8  # Steps. A product's are a multiple of this.
SPARE_ENTRIES = 1 + AT_ONCE


@cache
def bit_places() -> Array:
    """For each byte, 4 times the positions of its set bits, and then of the others."""
    bits = np.arange(256)[:, None] >> np.arange(AT_ONCE) & 1
    return aligned_copy(4 * np.argsort(-bits, kind="stable").astype(np.uint8))


def list_steps(inputs: Sequence[Pointer], target: Pointer) -> Value:
    """Write how many steps are not zero in some row, and then their offsets in bytes."""
    code = target.code
    count = Variable(code.index(0))
    offset = Variable(code.constant(I32.vector(AT_ONCE), 0))
    for step in code.range(0, code.integer("steps"), AT_ONCE):
        bits = reduce(or_, ((row.cast(I32) + step).load(AT_ONCE) for row in inputs))
        mask = bits.differs(0).bit_mask().to(I64)
        places = (code.pointer("bit_places", U8) + AT_ONCE * mask).load(AT_ONCE)
        (target + 1 + count.value).store(places.to(I32) + offset.value)
        count.value += mask.apply("ctpop")
        offset.value += 4 * AT_ONCE
    target[0] = count.value.to(I32)
    return count.value
