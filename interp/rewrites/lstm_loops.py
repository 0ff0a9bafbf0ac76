"""Recognises a loop that is an ordinary LSTM, and writes the fused operator in its place.

    cell'   = logistic(F) * cell + logistic(I) * tanh(C)
    hidden' = logistic(O) * tanh(cell')

I, F, C and O may be spelled in any way that is affine in `hidden` and in one row of a sequence.
The operator keeps its state in variables, so these are set before it, and every invoke starts as
the loop did. Only tanh is recognised, since TFLite Micro computes other activations wrongly.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import permutations
from math import prod
from typing import NamedTuple

import numpy as np

from interp.graph import Array, DType, Node
from interp.graph.model import ABSENT
from interp.rewrites.editing import Editor, has_effects, live_nodes, renamed
from interp.rewrites.equivalents import real_weights
from interp.rewrites.repeating import Repetition

_RESHAPING = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
_LONGEST_BODY = 200
_BIAS = ABSENT


class _MismatchError(Exception):
    """The loop is something else."""


class _Cell(NamedTuple):
    hidden: int  # Carried tensors.
    cell: int
    new_hidden: int
    new_cell: int
    gates: Sequence[dict[int, Array]]  # Input, forget, cell and output: a matrix for each source.


def fused_lstm(editor: Editor, loop: Repetition) -> list[int] | None:
    """Gives the carried tensors' last values; or None, having written nothing."""
    nodes = live_nodes(loop.body, editor.tensors, loop.results)
    if len(nodes) > _LONGEST_BODY or any(has_effects(node, editor.tensors) for node in nodes):
        return None
    body = _Body(editor, replace(loop, body=nodes))
    for cell in body.cells():
        try:
            with editor.block() as written:
                finals = _write(editor, body, cell)
        except _MismatchError:
            continue
        editor.nodes += written
        return finals
    return None


class _Body:
    def __init__(self, editor: Editor, loop: Repetition) -> None:
        self.editor, self.loop = editor, loop
        self.makers = {index: node for node in loop.body for index in node.outputs}
        self.following = dict(zip(loop.carried, loop.results, strict=True))
        self.affine = cache(self._affine)

    def source(self, index: int) -> int:
        """The tensor that `index` is a reshaping of."""
        while (node := self.makers.get(index)) and node.op in _RESHAPING:
            index = node.inputs[0]
        return index

    def operands(self, index: int, op: str) -> Sequence[int]:
        node = self.makers.get(self.source(index))
        if node is None or node.op != op or self.editor.use(node).activation != "NONE":
            raise _MismatchError
        if any(self.editor.shape(i) != self.editor.shape(node.outputs[0]) for i in node.inputs):
            raise _MismatchError
        return node.inputs

    def gated(self, product: int) -> tuple[int, int]:
        """The `a` and `b` of `logistic(a) * b`."""
        for gate, value in permutations(self.operands(product, "MUL")):
            if (node := self.makers.get(self.source(gate))) and node.op == "LOGISTIC":
                return node.inputs[0], self.source(value)
        raise _MismatchError

    def cells(self) -> Iterator[_Cell]:
        for hidden, result in self.following.items():
            try:
                output, squashed = self.gated(result)
                new_cell = self.source(*self.operands(squashed, "TANH"))
                kept, added = sorted(
                    map(self.gated, self.operands(new_cell, "ADD")),
                    key=lambda pair: pair[1] not in self.following,
                )
                (forget, cell), (input, candidate) = kept, added
                sums = (input, forget, *self.operands(candidate, "TANH"), output)
                shapes = {self.editor.shape(index) for index in (*sums, hidden, cell)}
                if self.source(self.following.get(cell, ABSENT)) == new_cell and len(shapes) == 1:
                    gates = list(map(self.affine, sums))
                    yield _Cell(hidden, cell, self.source(result), new_cell, gates)
            except _MismatchError:
                continue

    def _affine(self, index: int) -> dict[int, Array]:
        """A batch of rows as the sum of a matrix times each source. The bias is one column."""
        editor, node = self.editor, self.makers.get(index)
        shape, value = editor.shape(index), editor.value(index)
        if editor.tensors[index].dtype is not DType.FLOAT32 or not shape:
            raise _MismatchError
        if value is not None:
            return {_BIAS: _column(value)}
        if node is None or node.op == "GATHER":
            return {index: np.eye(shape[-1], dtype=np.float32)}
        use = editor.use(node)
        if use.activation != "NONE":
            raise _MismatchError
        match node.op, node.inputs:
            case op, [whole, *_] if op in _RESHAPING and editor.shape(whole)[-1:] == shape[-1:]:
                return self.affine(whole)
            case "ADD", [left, right]:
                return _sum([self.affine(left), self.affine(right)], shape[-1])
            case "MUL", operands:  # Such as by the mask of ones that is left of dropout.
                for whole, factor in permutations(operands):
                    if (scale := editor.value(factor)) is not None and editor.shape(whole) == shape:
                        return {k: _column(scale) * m for k, m in self.affine(whole).items()}
            case "FULLY_CONNECTED", [input, weights, *bias] if editor.value(weights) is not None:
                matrix = real_weights(editor.tensors[weights])
                # Rounding the input as it runs is kept, where the device can do it.
                keeps_rounding = use.is_dynamic_range and editor.workspace.device.accepts(use)
                if editor.shape(input)[-1:] == matrix.shape[1:] and not keeps_rounding:
                    product = {k: matrix @ part for k, part in self.affine(input).items()}
                    offsets = (self.affine(i) for i in bias if i != ABSENT)
                    return _sum([product, *offsets], shape[-1])
            case "CONCATENATION", parts if use.option("axis") in (-1, len(shape) - 1):
                starts = np.cumsum([0, *(editor.shape(part)[-1] for part in parts)])
                places = np.split(np.eye(shape[-1], dtype=np.float32), starts[1:-1], 1)
                pairs = zip(places, map(self.affine, parts), strict=True)
                return _sum([{k: at @ m for k, m in form.items()} for at, form in pairs], shape[-1])
            case ("SPLIT", [_, whole]) | ("SPLIT_V" | "SLICE" | "STRIDED_SLICE", [whole, *_]):
                columns = self._columns(node, whole, index)
                return {k: matrix[columns] for k, matrix in self.affine(whole).items()}
        raise _MismatchError

    def _columns(self, node: Node, whole: int, part: int) -> Array:
        """Which columns a slice takes, if it takes them from every row."""
        editor = self.editor
        shape = editor.shape(whole)
        if any(editor.value(index) is None for index in node.inputs if index != whole):
            raise _MismatchError
        places = np.arange(editor.tensors[whole].size, dtype=np.float32).reshape(shape)
        taken = editor.evaluate(renamed(node, {whole: editor.real(places)}))
        found = taken[node.outputs.index(part)]
        columns = found.reshape(-1, found.shape[-1])[0].astype(int) % shape[-1]
        if not np.array_equal(found, places[..., columns]):
            raise _MismatchError
        return np.asarray(columns)

    def series(self, index: int) -> list[int]:
        """The first element of a tensor on each turn, if only the turn decides it."""
        editor, loop = self.editor, self.loop
        nodes, found = live_nodes(loop.body, editor.tensors, [index]), []
        if editor.free_in(nodes, [index], [loop.turn]):
            raise _MismatchError
        for turn in range(loop.turns):
            names = {loop.turn: editor.literal(turn)}
            for node in nodes:
                values = editor.evaluate(replace(renamed(node, names), outputs=node.outputs))
                for output, value in zip(node.outputs, values, strict=True):
                    names[output] = editor.holding(output, value)
            found.append(int(editor.tensors[names.get(index, index)].value.flat[0]))
        return found


def _column(constant: Array) -> Array:
    """The row that it has for every member of the batch."""
    rows = np.atleast_2d(constant)
    rows = rows.reshape(prod(rows.shape[:-1]), rows.shape[-1])
    if not rows.size or (rows != rows[0]).any():
        raise _MismatchError
    return rows[:1].T


def _sum(forms: Sequence[dict[int, Array]], width: int) -> dict[int, Array]:
    total: dict[int, Array] = {}
    for source, matrix in (item for form in forms for item in form.items()):
        if len(matrix) != width:
            raise _MismatchError
        total[source] = total[source] + matrix if source in total else matrix
    return total


def _in_order(editor: Editor, rows: int, order: Sequence[int]) -> int:
    """`rows`, which are taken or put in `order`: either all forwards, or all backwards."""
    forwards = list(range(editor.shape(rows)[0]))
    if order not in (forwards, forwards[::-1]):
        raise _MismatchError
    return rows if order == forwards else editor.reverse(rows, 0)


def _sequence(editor: Editor, body: _Body, row: int, batch: int) -> int:
    """All that `row` is over the turns, as [time, batch, features]."""
    gather = body.makers.get(row)
    if gather is None or gather.options.get("batch_dims"):
        raise _MismatchError
    (table, index), axis = gather.inputs, gather.options.get("axis", 0)
    is_fixed = table not in body.makers and table not in body.following
    if not is_fixed or editor.tensors[index].size != 1 or axis not in (0, 1):
        raise _MismatchError
    features = editor.shape(row)[-1]
    if editor.tensors[row].size != batch * features or len(editor.shape(table)) < axis + 2:
        raise _MismatchError
    rows = _in_order(editor, editor.swap_leading_axes(table) if axis else table, body.series(index))
    return editor.reshape(rows, (body.loop.turns, batch, features))


def _variable(editor: Editor, initial: int) -> int:
    """A state that is set on every invoke."""
    state = editor.tensor(editor.shape(initial), name="", is_variable=True)
    if (value := editor.value(initial)) is not None and not value.any():
        editor.node("ZEROS_LIKE", [initial], [state])
    else:
        editor.copy_state(initial, state, after=initial)
    return state


def _write(editor: Editor, body: _Body, cell: _Cell) -> list[int]:
    loop, shape = body.loop, editor.shape(cell.hidden)
    sources = {source for gate in cell.gates for source in gate} - {_BIAS, cell.hidden}
    if len(sources) != 1 or len(shape) != 2:
        raise _MismatchError
    (row,), (batch, units) = sources, shape
    input = _sequence(editor, body, row, batch)

    def matrices(source: int, *shape: int) -> list[int]:
        absent = np.zeros(shape, np.float32)
        return [editor.real(gate.get(source, absent).reshape(shape)) for gate in cell.gates]

    initial = dict(zip(loop.carried, loop.initial, strict=True))
    states = [_variable(editor, initial[index]) for index in (cell.hidden, cell.cell)]
    weights = matrices(row, units, editor.shape(input)[-1]) + matrices(cell.hidden, units, units)
    outputs = editor.like(input, (loop.turns, batch, units))
    editor.node(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [input, *weights, *[None] * 3, *matrices(_BIAS, units), None, None, *states, *[None] * 4],
        [outputs],
        fused_activation_function="TANH",
        time_major=True,
    )
    last = editor.gather(outputs, editor.literal(loop.turns - 1))
    last_cell = editor.copy_state(states[1], editor.like(last), after=last)
    ends = {cell.new_hidden: last, cell.new_cell: last_cell}

    def final(carried: int) -> int:
        result, shape = body.source(body.following[carried]), editor.shape(carried)
        if result in ends:
            return editor.reshape(ends[result], shape)
        update = body.makers.get(result)
        if update is None or update.op != "DYNAMIC_UPDATE_SLICE" or update.inputs[0] != carried:
            raise _MismatchError
        _, item, start = update.inputs
        if body.source(item) != cell.new_hidden or editor.shape(item) != (1, *shape[1:]):
            raise _MismatchError
        if shape[0] == 1:
            return editor.reshape(last, shape)
        if shape[0] != loop.turns:
            raise _MismatchError
        return editor.reshape(_in_order(editor, outputs, body.series(start)), shape)

    return list(map(final, loop.carried))
