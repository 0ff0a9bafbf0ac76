"""What the microkernels of attention share: where their operands are, and the masks."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from interp.jit.emit import F32, I64, U8, Code, Index, Microkernel, Pointer, Value, Variable
from interp.jit.emit.float_functions import tanh
from interp.passes.attention import Masking

RULED_OUT = -1e9  # Adding so much to a float32 score leaves nothing of it.
LEAST = float(np.finfo(np.float32).min)  # Where a maximum starts, so that -inf less it is not NaN.
QUERY, RESULT, MASKS = range(3)  # The columns of `places`.


class Attend(Microkernel):
    """An item is a `share` of one matrix's `rows` queries.

    `matrices` has each matrix's offsets into the keys and the values, and `places` each query's
    offsets into the queries, the output and each mask. Given a `floor`, keys that the last mask
    rules out are left out. If a query then has no score above the floor, those keys could matter,
    and the item is done again with them.
    """

    is_capped: bool
    masks: tuple[Masking, ...]
    keys_are_lines: bool  # Whether each one's numbers are adjacent.
    values_are_lines: bool

    @abstractmethod
    def attend(self, matrix: Value, first: Value, takes_all: Value) -> Value:
        """Do the queries from `first` on, and give the least of their greatest scores."""

    def emit(self, code: Code) -> None:
        share = code.integer("share")
        groups = (code.integer("rows") + share - 1) // share
        for item in code.items():
            attempts = Variable(code.index(1))
            for attempt in code.range(2 if code.has("floor") else 1):
                with code.when(attempt < attempts.value):
                    least = self.attend(item // groups, item % groups * share, attempt > 0)
                    if code.has("floor"):
                        attempts.value += (least < code.real("floor")).to(I64)

    def place(self, matrix: Value, query: Value, column: int) -> Value:
        """The last query stands in for those beyond it."""
        rows = matrix.code.integer("rows")
        number = matrix * rows + query.min(rows - 1)
        return matrix.code.pointer("places", I64)[number * (MASKS + len(self.masks)) + column]

    def operand(self, name: str, matrix: Value, key: Index = 0) -> Pointer:
        """Where one of the "keys" or the "values" starts."""
        code = matrix.code
        start = code.pointer("matrices", I64)[2 * matrix + (name == "values")]
        return code.pointer(name, F32) + start + key * code.integer(f"{name}_step")

    def mask(self, code: Code, number: int) -> Pointer:
        return code.pointer(f"mask{number}", F32 if self.masks[number] is Masking.ADD else U8)

    def rules_out(self, entries: Value) -> Value:
        """For entries of the last mask."""
        if self.masks[-1] is Masking.ADD:
            return entries <= RULED_OUT
        return entries.equals(0) if self.masks[-1] is Masking.KEEP else entries.differs(0)

    def changes(self, entries: Value) -> Value:
        """Likewise: whether they do anything to a score."""
        return entries.differs(0) if self.masks[-1] is Masking.ADD else self.rules_out(entries)

    def adjusted(self, scores: Value, entries: Sequence[Value]) -> Value:
        """After the cap, and these entries of each mask."""
        code = scores.code
        if self.is_capped:
            scores = tanh(scores) * code.real("cap")
        for n, (kind, entry) in enumerate(zip(self.masks, entries, strict=True)):
            if kind is Masking.ADD:
                scores += entry
            else:
                stays = entry.differs(0) if kind is Masking.KEEP else entry.equals(0)
                scores = stays.select(scores, code.real(f"fill{n}"))
        return scores
