"""Writes real operators on tensors whose shapes are fixed, and tidies the result."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from interp.devices.objections import Device, Use
from interp.graph import Array, DType, Node, Shape, Subgraph, Tensor
from interp.graph.builder import GraphBuilder
from interp.graph.model import ABSENT

_EFFECTS = ("ASSIGN_VARIABLE", "READ_VARIABLE", "HASHTABLE", "RANDOM_", "MULTINOMIAL")


def operands_of(node: Node) -> tuple[int, ...]:
    return tuple(i for i in (*node.inputs, *node.outputs, *node.intermediates) if i != ABSENT)


def has_effects(node: Node, tensors: Sequence[Tensor]) -> bool:
    """Whether more than its operands' values may decide, or follow from, its running."""
    uses_state = any(tensors[index].is_variable for index in operands_of(node))
    is_opaque = node.is_custom or bool(node.called_subgraphs)
    return uses_state or is_opaque or node.op.startswith(_EFFECTS)


def renamed(node: Node, names: Mapping[int, int]) -> Node:
    def rename(indices: Sequence[int]) -> tuple[int, ...]:
        return tuple(names.get(index, index) for index in indices)

    return replace(
        node,
        inputs=rename(node.inputs),
        outputs=rename(node.outputs),
        intermediates=rename(node.intermediates),
    )


def live_nodes(
    nodes: Sequence[Node], tensors: Sequence[Tensor], results: Iterable[int]
) -> list[Node]:
    needed, kept = set(results), []
    for node in reversed(nodes):
        only_reads = node.op in ("ADD_N", "READ_VARIABLE") and not any(
            tensors[index].is_variable for index in node.outputs
        )
        if not needed.isdisjoint(node.outputs) or (has_effects(node, tensors) and not only_reads):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]


def pruned(graph: Subgraph) -> Subgraph:
    """Without the nodes and tensors that nothing needs."""
    nodes = live_nodes(graph.nodes, graph.tensors, graph.outputs)
    return replace(cut(graph.tensors, nodes, graph.inputs, graph.outputs), name=graph.name)


def cut(
    tensors: Sequence[Tensor], nodes: Sequence[Node], inputs: Sequence[int], outputs: Sequence[int]
) -> Subgraph:
    """A subgraph with only those of the tensors that it uses."""
    used = sorted({*inputs, *outputs, *(index for node in nodes for index in operands_of(node))})
    now = {index: position for position, index in enumerate(used)}
    return Subgraph(
        tuple(tensors[index] for index in used),
        tuple(renamed(node, now) for node in nodes),
        tuple(now[index] for index in inputs),
        tuple(now[index] for index in outputs),
    )


@dataclass(frozen=True)
class Workspace:
    """What the editors of one model share."""

    device: Device
    evaluate: Callable[[Subgraph], Sequence[Array]]  # The outputs of a graph of constants.
    subgraphs: list[Subgraph]
    keep_loops: bool  # Whether a loop that is no LSTM stays a WHILE, however short it is.


class Editor(GraphBuilder):
    """A method that writes a node gives its output, which is typed like its first operand."""

    def __init__(self, workspace: Workspace, tensors: Sequence[Tensor] = ()) -> None:
        super().__init__()
        self.workspace, self.tensors = workspace, list(tensors)
        self.unrolled = 0  # Nodes that unrolling has written.
        self._literals: dict[tuple[DType, Shape, bytes], int] = {}

    def use(self, node: Node) -> Use:
        return Use(node, self.tensors)

    def shape(self, index: int) -> Shape:
        return self.tensors[index].shape

    def value(self, index: int) -> Array | None:
        tensor = self.tensors[index]
        return tensor.value if tensor.is_constant and not tensor.is_variable else None

    @contextmanager
    def block(self) -> Iterator[list[Node]]:
        """Nodes that are written meanwhile go into a list of their own."""
        outer, self.nodes = self.nodes, []
        try:
            yield self.nodes
        finally:
            self.nodes = outer

    def like(
        self, index: int, shape: Sequence[int] | None = None, dtype: DType | None = None
    ) -> int:
        """A new tensor. It has no name, since thousands of names would fill the flash."""
        model = self.tensors[index]
        shape = model.shape if shape is None else shape
        return self.tensor(shape, dtype or model.dtype, None if dtype else model.quantization, "")

    def literal(self, values: ArrayLike, dtype: DType = DType.INT32) -> int:
        """A constant without a scale, stored once."""
        array = dtype.cast(values)
        key = (dtype, array.shape, array.tobytes())
        if key not in self._literals:
            self._literals[key] = self.constant(array, dtype, name="")
        return self._literals[key]

    def real(self, values: ArrayLike) -> int:
        return self.literal(values, DType.FLOAT32)

    def holding(self, like: int, values: Array) -> int:
        model = self.tensors[like]
        if model.quantization is None and model.dtype.bits:
            return self.literal(values, model.dtype)
        return self.constant(values, model.dtype, model.quantization, name="")

    def evaluate(self, node: Node) -> Sequence[Array]:
        """The outputs of a node whose operands are all constants."""
        return self.workspace.evaluate(cut(self.tensors, [node], (), node.outputs))

    def write(
        self,
        op: str,
        *inputs: int,
        shape: Sequence[int] | None = None,
        dtype: DType | None = None,
        like: int | None = None,
        **options: Any,
    ) -> int:
        """By default, the output's shape is that to which the operands broadcast."""
        shape = np.broadcast_shapes(*map(self.shape, inputs)) if shape is None else shape
        output = self.like(inputs[0] if like is None else like, shape, dtype)
        self.node(op, inputs, [output], **options)
        return output

    def copy(self, source: int, target: int) -> int:
        self.node("RESHAPE", [source, self.literal(self.shape(target))], [target])
        return target

    def copy_state(self, source: int, target: int, after: int) -> int:
        """Copy to or from a variable, once `after` is computed.

        XNNPACK crashes on a node of its own that has a variable, and LiteRT reorders nodes and
        reshapes a constant only once. Neither does so with these operators.
        """
        zeros = self.write("ZEROS_LIKE", self.reshape(after, self.shape(target)))
        self.node("ADD_N", [self.reshape(source, self.shape(target)), zeros], [target])
        return target

    def deliver(self, result: int, output: int) -> int:
        """Have the block's node that computes `result` write to `output`, or else copy it there."""
        if self.tensors[result].is_variable or all(result not in n.outputs for n in self.nodes):
            return self.copy(result, output)
        self.nodes[:] = [renamed(node, {result: output}) for node in self.nodes]
        return output

    def reshape(self, index: int, shape: Sequence[int]) -> int:
        if self.shape(index) == tuple(shape):
            return index
        if (value := self.value(index)) is not None:
            return self.holding(index, value.reshape(shape))
        return self.copy(index, self.like(index, shape))

    def swap_leading_axes(self, index: int) -> int:
        first, second, *rest = shape = self.shape(index)
        if 1 in (first, second):
            return self.reshape(index, (second, first, *rest))
        order = self.literal([1, 0, *range(2, len(shape))])
        return self.write("TRANSPOSE", index, order, shape=(second, first, *rest))

    def reverse(self, index: int, axis: int) -> int:
        return self.write("REVERSE_V2", index, self.literal([axis]), shape=self.shape(index))

    def concatenate(self, parts: Sequence[int], axis: int) -> int:
        shape = list(self.shape(parts[0]))
        shape[axis] = sum(self.shape(part)[axis] for part in parts)
        if len(parts) == 1:
            return parts[0]
        return self.write("CONCATENATION", *parts, shape=shape, axis=axis % len(shape))

    def gather(self, table: int, indices: int, axis: int = 0) -> int:
        shape = self.shape(table)
        picked = (*shape[:axis], *self.shape(indices), *shape[axis + 1 :])
        return self.write("GATHER", table, indices, shape=picked, axis=axis)

    def unpack(self, index: int, axis: int = 0) -> list[int]:
        shape = self.shape(index)
        rows = [self.like(index, shape[:axis] + shape[axis + 1 :]) for _ in range(shape[axis])]
        self.node("UNPACK", [index], rows, num=len(rows), axis=axis)
        return rows

    def set_row(self, rows: int, index: int, row: int) -> int:
        shape = self.shape(rows)
        start = self.reshape(index, (1,))
        if self.tensors[start].dtype is not DType.INT32:
            start = self.write("CAST", start, dtype=DType.INT32)
        start = self.concatenate([start, self.literal([0] * (len(shape) - 1))][: len(shape)], 0)
        update = self.reshape(row, (1, *shape[1:]))
        return self.write("DYNAMIC_UPDATE_SLICE", rows, update, start, shape=shape)

    def dense(self, input: int, weights: Array, bias: Array) -> int:
        shape = (prod(self.shape(input)[:-1]), len(weights))
        return self.write(
            "FULLY_CONNECTED", input, self.real(weights), self.real(bias), shape=shape
        )

    def clip(self, index: int, low: float, high: float) -> int:
        return self.write("MAXIMUM", self.write("MINIMUM", index, self.real(high)), self.real(low))

    def activate(self, index: int, activation: str) -> int:
        return index if activation == "NONE" else self.write(activation, index)

    def callee(self, nodes: Sequence[Node], inputs: Sequence[int], results: Sequence[int]) -> int:
        """Add a subgraph to the model, and give its number."""
        with self.block() as body:
            body += nodes
            # Runtimes copy results out one by one, so each needs a tensor of its own.
            own = {index for node in nodes for index in node.outputs}
            outputs: list[int] = []
            for position, result in enumerate(results):
                stays = result in inputs[position : position + 1]
                is_own = (result in own or stays) and result not in outputs
                outputs.append(result if is_own else self.copy(result, self.like(result)))
        graph = Subgraph(tuple(self.tensors), tuple(body), tuple(inputs), tuple(outputs))
        self.workspace.subgraphs.append(pruned(graph))
        return len(self.workspace.subgraphs) - 1

    def free_in(
        self, nodes: Sequence[Node], results: Sequence[int], bound: Iterable[int]
    ) -> list[int]:
        """The tensors, other than constants, that a block takes from outside."""
        inside = {*bound, ABSENT, *(index for node in nodes for index in node.outputs)}
        used = dict.fromkeys([*(index for node in nodes for index in node.inputs), *results])
        return [index for index in used if index not in inside and self.value(index) is None]
