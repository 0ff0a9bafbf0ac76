"""Writes a loop whose shapes are fixed: turn by turn, or as a WHILE if that would be too long."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from interp.graph import DType, Node
from interp.graph.model import ABSENT
from interp.rewrites.editing import Editor, has_effects, live_nodes

# A node costs about 70 bytes of flash and 240 of arena, so past this a WHILE is the better form.
MOST_UNROLLED_NODES = 3500
_WORTH_FILLING = 2**16  # Bytes.


@dataclass(frozen=True)
class Repetition:
    """`carried` start as `initial`, and are `results` after each turn of `body`."""

    initial: Sequence[int]
    carried: Sequence[int]
    body: Sequence[Node]
    results: Sequence[int]
    turn: int = ABSENT  # In a counted loop, the int32 scalar that counts from zero...
    turns: int = 0  # ...to below this.


def write_counted(editor: Editor, loop: Repetition) -> list[int]:
    """Gives the carried tensors' last values."""
    loop = replace(loop, body=live_nodes(loop.body, editor.tensors, loop.results))
    room = 0 if editor.workspace.keep_loops else MOST_UNROLLED_NODES - editor.unrolled
    with editor.block() as nodes:
        finals = _Unroller(editor).run(loop, room)
    if finals is not None:
        editor.nodes += nodes
        editor.unrolled += len(nodes)
        return finals
    with editor.block() as test:
        flag = editor.write("LESS", loop.turn, editor.literal(loop.turns), dtype=DType.BOOL)
    with editor.block() as count:
        following = editor.write("ADD", loop.turn, editor.literal(1))
    counting = Repetition(
        [*loop.initial, editor.literal(0)],
        [*loop.carried, loop.turn],
        [*loop.body, *count],
        [*loop.results, following],
    )
    return write_while(editor, counting, test, flag)[:-1]


def write_while(editor: Editor, loop: Repetition, test: Sequence[Node], flag: int) -> list[int]:
    free = editor.free_in([*test, *loop.body], [flag, *loop.results], loop.carried)
    inputs = [*loop.carried, *free]
    outputs = [editor.like(index) for index in inputs]
    editor.node(
        "WHILE",
        [*(_filled(editor, index) for index in loop.initial), *free],
        outputs,
        cond_subgraph_index=editor.callee(test, inputs, [flag]),
        body_subgraph_index=editor.callee(loop.body, inputs, [*loop.results, *free]),
    )
    return outputs[: len(loop.carried)]


def _filled(editor: Editor, index: int) -> int:
    """A long sequence's empty rows would swell the file. Short ones stay there, and save arena."""
    value = editor.value(index)
    if value is None or value.dtype != np.float32 or value.nbytes < _WORTH_FILLING or value.any():
        return index
    zero = editor.real(0)
    return editor.write("FILL", editor.literal(value.shape), zero, shape=value.shape, like=zero)


class _Unroller:
    """Copies the body for each turn. Rows that are set one by one are packed once, when needed."""

    def __init__(self, editor: Editor) -> None:
        self.editor = editor
        self._done: dict[tuple[Node, tuple[int, ...]], Sequence[int]] = {}
        self._unpacked: dict[tuple[int, int], list[int]] = {}
        # For a tensor that has not been written: the one that it is a copy of, and the new rows.
        self._pending: dict[int, tuple[int, dict[int, int]]] = {}
        self._reshaped: dict[int, int] = {}

    def run(self, loop: Repetition, room: int) -> list[int] | None:
        """None if it takes more than `room` nodes."""
        values = list(loop.initial)
        for turn in range(loop.turns):
            names = dict(zip(loop.carried, values, strict=True))
            names[loop.turn] = self.editor.literal(turn)
            for node in loop.body:
                inputs = tuple(names.get(index, index) for index in node.inputs)
                if (node, inputs) not in self._done or has_effects(node, self.editor.tensors):
                    self._done[node, inputs] = self._copy(replace(node, inputs=inputs))
                names.update(zip(node.outputs, self._done[node, inputs], strict=True))
            values = [names.get(index, index) for index in loop.results]
            if turn and max(len(self.editor.nodes) - len(self._reshaped), turn) > room:
                return None
        return list(map(self._written, values))

    def _copy(self, node: Node) -> Sequence[int]:
        editor = self.editor
        if (row := self._row_read(node)) is not None:
            return [row]
        if (rows := self._row_written(node)) is not None:
            return [rows]
        known = all(index == ABSENT or editor.value(index) is not None for index in node.inputs)
        if known and not has_effects(node, editor.tensors):
            return list(map(editor.holding, node.outputs, editor.evaluate(node)))
        for index in node.inputs:
            self._written(index)
        fresh = {i: i if editor.tensors[i].is_variable else editor.like(i) for i in node.outputs}
        editor.nodes.append(replace(node, outputs=tuple(fresh.values())))
        if node.op == "RESHAPE":
            self._reshaped[fresh[node.outputs[0]]] = node.inputs[0]
        return list(fresh.values())

    def _row_read(self, node: Node) -> int | None:
        if node.op != "GATHER" or node.options.get("batch_dims"):
            return None
        editor, (table, indices) = self.editor, node.inputs
        index, shape = editor.value(indices), editor.shape(table)
        axis = node.options.get("axis", 0) % len(shape)
        if editor.tensors[table].is_constant or editor.tensors[table].is_variable:
            return None
        if index is None or index.size != 1 or not 0 <= index.item() < shape[axis]:
            return None
        if shape[axis] > MOST_UNROLLED_NODES:  # A table of words, rather than a sequence.
            return None
        return editor.reshape(self._row(table, axis, index.item()), editor.shape(node.outputs[0]))

    def _row(self, table: int, axis: int, position: int) -> int:
        editor = self.editor
        if table in self._pending and axis == 0:
            table, rows = self._pending[table]
            if position in rows:
                row = self._reshaped.get(rows[position], rows[position])
                return editor.reshape(row, editor.shape(table)[1:])
        if (value := editor.value(table)) is not None:
            return editor.holding(table, value.take(position, axis))
        if (table, axis) not in self._unpacked:
            self._unpacked[table, axis] = editor.unpack(self._written(table), axis)
        return self._unpacked[table, axis][position]

    def _row_written(self, node: Node) -> int | None:
        if node.op != "DYNAMIC_UPDATE_SLICE":
            return None
        editor, (table, update, starts) = self.editor, node.inputs
        start, shape = editor.value(starts), editor.shape(table)
        if start is None or not shape or editor.shape(update) != (1, *shape[1:]):
            return None
        base, rows = self._pending.get(table, (table, {}))
        position = min(max(int(start[0]), 0), shape[0] - 1)
        changed = editor.like(table)
        self._pending[changed] = (base, {**rows, position: self._written(update)})
        return changed

    def _written(self, index: int) -> int:
        if index in self._pending:
            rows = [self._row(index, 0, k) for k in range(self.editor.shape(index)[0])]
            self.editor.node("PACK", rows, [index], values_count=len(rows), axis=0)
            del self._pending[index]
        return index
