"""Seeded random inputs that suit what a model does with them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping
from math import prod

import numpy as np

from interp.graph import Array, DType, Model, Node, Shape, Subgraph, Tensor
from interp.limits import Limits

_SAMPLE_RATE = 16000
_WORDS = np.array(b"the a good bad film day is not very".split(), object)
_NEED_POSITIVE = {"LOG", "SQRT", "RSQRT", "POW"}
# What these give is still, in the main, the values that they were given.
_PASS_VALUES_ON = set(
    """
    ADD CAST CONCATENATION EXPAND_DIMS MAXIMUM MINIMUM PACK PAD RESHAPE REVERSE_V2 SELECT SELECT_V2
    SLICE SPLIT SPLIT_V SQUEEZE STRIDED_SLICE TILE TRANSPOSE UNPACK
    """.split()  # noqa: SIM905
)


def sample_inputs(
    model: Model,
    seed: int | tuple[int, int] = 0,
    subgraph: int = 0,
    shapes: Mapping[int, Shape] | None = None,
    limits: Limits | None = None,
) -> list[Array]:
    """A value for each input, in order. `shapes`, by tensor index, replace the declared ones."""
    graph = model.subgraphs[subgraph]
    readers: dict[int, list[tuple[Node, int]]] = defaultdict(list)
    for node in graph.nodes:
        for position, index in enumerate(node.inputs):
            readers[index].append((node, position))
    rng = np.random.default_rng(seed)
    values, size = [], 0
    for index in graph.inputs:
        tensor = graph.tensors[index]
        shape = (shapes or {}).get(index, tensor.shape)
        size += prod(filter(None, shape)) * tensor.dtype.numpy.itemsize
        (limits or Limits()).check("memory", size, f"the size of the inputs, with {tensor},")
        uses = list(_uses(index, readers))
        values.append(tensor.dtype.cast(_sample(rng, graph, tensor, shape, uses)))
    return values


def _uses(index: int, readers: Mapping[int, list[tuple[Node, int]]]) -> Iterator[tuple[Node, int]]:
    """The nodes that a tensor's values reach, and as which operand."""
    pending, seen = [index], {index}
    while pending:
        for node, position in readers.get(pending.pop(), ()):
            yield node, position
            if node.op in _PASS_VALUES_ON:
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)


def _rows_indexed(graph: Subgraph, node: Node, position: int) -> int | None:
    """How many rows the operand chooses among, if it is an index."""
    if len(node.inputs) != 2:
        return None
    table = graph.tensors[node.inputs[1 - position]].shape
    if (node.op, position) == ("GATHER_ND", 1):
        return min(table[: max(graph.tensors[node.inputs[1]].shape[-1:], default=1)], default=None)
    if (node.op, position) in {("GATHER", 1), ("EMBEDDING_LOOKUP", 0)} and table:
        return int(table[node.options.get("axis", 0) % len(table)])
    return None


def _sample(
    rng: np.random.Generator,
    graph: Subgraph,
    tensor: Tensor,
    shape: Shape,
    uses: list[tuple[Node, int]],
) -> Array:
    dtype, kind = tensor.dtype, tensor.dtype.numpy.kind
    if dtype is DType.STRING:
        return np.asarray(_WORDS[rng.integers(len(_WORDS), size=shape)], object)
    if kind == "O":
        return np.full(shape, None, object)
    if kind == "b":
        return np.asarray(rng.random(shape, np.float32) < 0.5)
    if any((node.op, position) == ("Mfcc", 1) for node, position in uses):
        return np.full(shape, _SAMPLE_RATE)
    if rows := [count for use in uses if (count := _rows_indexed(graph, *use))]:
        return np.asarray(rng.integers(min(rows), size=shape))
    if kind in "iu":
        # A wide integer without a scale is a count, a size or a position, so it stays small.
        whole_range = dtype.bits <= 16 or tensor.quantization
        low, high = dtype.range if whole_range else (int(prod(shape) == 1), 1)
        return np.asarray(rng.integers(low, high, shape, dtype.numpy, endpoint=True))
    unit = rng.random(shape, np.float32)
    if any(node.op in _NEED_POSITIVE for node, _ in uses):
        return np.asarray(1 - unit)
    return np.asarray(2 * unit - 1 + (1j * rng.uniform(-1, 1, shape) if kind == "c" else 0))
