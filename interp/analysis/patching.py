"""Changes what a model's first subgraph takes, runs and gives, and no other byte of its file."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass

# Their places in the vtable of the schema's SubGraph.
_INPUTS, _OUTPUTS, _OPERATORS = 6, 8, 10


@dataclass(frozen=True)
class Patch:
    inputs: Sequence[int] | None = None
    outputs: Sequence[int] | None = None
    node_count: int | None = None  # Only so many of the first nodes remain.

    def applied_to(self, content: bytes) -> bytes:
        if self == Patch():
            return content
        import tflite  # It is slow to import.

        table = tflite.Model.GetRootAs(content).Subgraphs(0)._tab
        patched = bytearray(content) + bytes(-len(content) % 4)
        for slot, indices in ((_INPUTS, self.inputs), (_OUTPUTS, self.outputs)):
            if indices is not None and table.Offset(slot):
                field = table.Pos + table.Offset(slot)
                struct.pack_into("<I", patched, field, len(patched) - field)
                patched += struct.pack(f"<I{len(indices)}i", len(indices), *indices)
        if self.node_count is not None:
            length = table.Vector(table.Offset(_OPERATORS)) - 4
            struct.pack_into("<I", patched, length, self.node_count)
        return bytes(patched)
