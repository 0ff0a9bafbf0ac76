"""A TensorList whose length and element shape never change is a tensor with a row for each item."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from interp.frozen import frozen
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import single_value
from interp.kernels.tensor_lists.lists import PartialShape, TensorList, merged, partial_shape
from interp.kernels.tensor_lists.operators import ListStep
from interp.plan.building import PlanBuilder
from interp.plan.nodes import PlanNode
from interp.plan.structures import LATE, Irregular, SetRow

_IRREGULAR = "its list has no fixed length and element shape"


@frozen
class DenseList:
    length: int
    element_shape: PartialShape  # As the model states it.
    rows: int | None = None  # None until an item shows their shape and type.


def zero_rows(builder: PlanBuilder, length: int, shape: Shape, dtype: DType) -> int:
    size = prod(filter(None, (length, *shape))) * dtype.numpy.itemsize
    builder.budget.check_memory(size, "the size of the list")
    zeros = np.broadcast_to(np.zeros((), dtype.numpy), (length, *shape))
    return builder.literal(zeros, builder.declare(Tensor("", dtype, ())))


def _known(builder: PlanBuilder, index: int) -> Array:
    if (value := builder.value(index)) is None:
        raise Irregular(LATE)
    return value


def _rows(builder: PlanBuilder, items: DenseList, shape: PartialShape, dtype: DType) -> int:
    """The list's tensor, which must agree with what an operator says of its elements."""
    shape = merged(items.element_shape, shape)
    if items.rows is None:
        if shape is None or -1 in shape:
            raise Irregular(_IRREGULAR)
        return zero_rows(builder, items.length, shape, dtype)
    merged(shape, builder.shape(items.rows)[1:])
    if builder.dtype(items.rows) is not dtype:
        raise Irregular(_IRREGULAR)
    return items.rows


def list_operator(
    builder: PlanBuilder, node: PlanNode, step: ListStep, operands: Sequence[object]
) -> int | DenseList:
    def stated(element_shape: int) -> PartialShape:
        return partial_shape(_known(builder, element_shape))

    match node.op.removeprefix("FlexTensorList"), *operands:
        case "Reserve", int(shape), int(count):
            length = int(single_value("num_elements", _known(builder, count)))
            return DenseList(TensorList(None, None, length).length, stated(shape))
        case "FromTensor", int(rows), int(shape) if builder.shape(rows):
            items = DenseList(builder.shape(rows)[0], stated(shape), rows)
            return replace(items, rows=_rows(builder, items, None, builder.dtype(rows)))
        case "SetItem", DenseList() as items, int(index), int(item) if builder.size(index) == 1:
            if step.attributes.get("resize_if_index_out_of_bounds"):
                raise Irregular(_IRREGULAR)
            rows = _rows(builder, items, builder.shape(item), builder.dtype(item))
            return replace(items, rows=builder.apply(node, SetRow(), rows, index, item))
        case "GetItem", DenseList() as items, int(index), int(shape) if builder.size(index) == 1:
            rows = _rows(builder, items, stated(shape), step.dtype)
            return builder.gather(node, rows, builder.reshape(node, index, ()))
        case "Gather", DenseList() as items, int(indices), int(shape):
            rows = _rows(builder, items, stated(shape), step.dtype)
            flat = builder.reshape(node, indices, (builder.size(indices),))
            return builder.gather(node, rows, flat)
        case "Stack", DenseList() as items, int(shape):
            if step.attributes.get("num_elements", -1) in (-1, items.length):
                return _rows(builder, items, stated(shape), step.dtype)
        case "Length", DenseList() as items:
            return builder.literal(step.dtype.cast(items.length))
    raise Irregular(_IRREGULAR)
