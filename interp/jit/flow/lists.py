"""A TensorList whose length and element shape never change is a tensor with a row for each item."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from interp.graph import Array, DType, Shape, Tensor
from interp.jit.flow.graph import LATE, FlatGraph
from interp.jit.flow.steps import SetRow
from interp.jit.lowering import NotCompiled
from interp.kernels.checks import single_value
from interp.kernels.tensor_lists.lists import PartialShape, TensorList, merged, partial_shape
from interp.kernels.tensor_lists.operators import ListStep
from interp.runtime.prepared import PreparedNode

_IRREGULAR = "its list has no fixed length and element shape"


@dataclass(frozen=True)
class DenseList:
    length: int
    element_shape: PartialShape  # As the model states it.
    rows: int | None = None  # None until an item shows their shape and type.


def zero_rows(graph: FlatGraph, length: int, shape: Shape, dtype: DType) -> int:
    size = prod(filter(None, (length, *shape))) * dtype.numpy.itemsize
    graph.executor.check_memory(size, "the size of the list")
    zeros = np.broadcast_to(np.zeros((), dtype.numpy), (length, *shape))
    return graph.literal(zeros, graph.declare(Tensor("", dtype, ())))


def _known(graph: FlatGraph, index: int) -> Array:
    if (value := graph.value(index)) is None:
        raise NotCompiled(LATE)
    return value


def _rows(graph: FlatGraph, items: DenseList, shape: PartialShape, dtype: DType) -> int:
    """The list's tensor, which must agree with what an operator says of its elements."""
    shape = merged(items.element_shape, shape)
    if items.rows is None:
        if shape is None or -1 in shape:
            raise NotCompiled(_IRREGULAR)
        return zero_rows(graph, items.length, shape, dtype)
    merged(shape, graph.shape(items.rows)[1:])
    if graph.dtype(items.rows) is not dtype:
        raise NotCompiled(_IRREGULAR)
    return items.rows


def list_operator(
    graph: FlatGraph, node: PreparedNode, step: ListStep, operands: Sequence[object]
) -> int | DenseList:
    def stated(element_shape: int) -> PartialShape:
        return partial_shape(_known(graph, element_shape))

    match node.op.removeprefix("FlexTensorList"), *operands:
        case "Reserve", int(shape), int(count):
            length = int(single_value("num_elements", _known(graph, count)))
            return DenseList(TensorList(None, None, length).length, stated(shape))
        case "FromTensor", int(rows), int(shape) if graph.shape(rows):
            items = DenseList(graph.shape(rows)[0], stated(shape), rows)
            return replace(items, rows=_rows(graph, items, None, graph.dtype(rows)))
        case "SetItem", DenseList() as items, int(index), int(item) if graph.size(index) == 1:
            if step.attributes.get("resize_if_index_out_of_bounds"):
                raise NotCompiled(_IRREGULAR)
            rows = _rows(graph, items, graph.shape(item), graph.dtype(item))
            return replace(items, rows=graph.apply(node, SetRow(), rows, index, item))
        case "GetItem", DenseList() as items, int(index), int(shape) if graph.size(index) == 1:
            rows = _rows(graph, items, stated(shape), step.dtype)
            return graph.gather(node, rows, graph.reshape(node, index, ()))
        case "Gather", DenseList() as items, int(indices), int(shape):
            rows = _rows(graph, items, stated(shape), step.dtype)
            return graph.gather(node, rows, graph.reshape(node, indices, (graph.size(indices),)))
        case "Stack", DenseList() as items, int(shape):
            if step.attributes.get("num_elements", -1) in (-1, items.length):
                return _rows(graph, items, stated(shape), step.dtype)
        case "Length", DenseList() as items:
            return graph.literal(step.dtype.cast(items.length))
    raise NotCompiled(_IRREGULAR)
