"""Operators that write a tensor at indices that come from data."""

from typing import Any

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType, Shape
from interp.kernels.checks import (
    DATA,
    INDICES,
    NUMBERS,
    normalize_axis,
    require_shape,
    single_value,
)
from interp.kernels.movement.base import parameter, sizes
from interp.kernels.movement.gathering import coordinates, indexed_shape
from interp.kernels.registry import Operand, operator
from interp.kernels.step import Step


@operator(
    "SCATTER_ND",
    Operand("indices", INDICES),
    Operand("updates", NUMBERS | {DType.BOOL}, like_output=True),
    parameter("shape"),
)
class ScatterNd(Step):
    """Zeros, with the updates added in order."""

    def shape(self, indices: Array, updates: Array, shape: Array) -> Shape:
        wanted = sizes("shape", shape)
        require_shape("updates", updates, *indexed_shape(wanted, indices))
        return wanted

    def run(self, indices: Array, updates: Array, shape: Array) -> Array:
        output = np.zeros(shape.tolist(), updates.dtype)
        np.add.at(output[None], coordinates(output.shape, indices), updates)
        return output


@operator(
    "DYNAMIC_UPDATE_SLICE",
    Operand("operand", DATA, like_output=True),
    Operand("update", DATA, like_output=True),
    Operand("start_indices", INDICES),
    version=6,
)
class DynamicUpdateSlice(Step):
    """The start is moved as far as it must be for the update to fit."""

    only_moves = True

    copies: bool = True

    def in_place(self) -> Step:
        return DynamicUpdateSlice(copies=False)

    def shape(self, operand: Array, update: Array, start_indices: Array) -> Shape:
        require_shape("start_indices", start_indices, operand.ndim)
        if update.ndim != operand.ndim or np.greater(update.shape, operand.shape).any():
            raise InputError(f"update {list(update.shape)} does not fit in {list(operand.shape)}")
        return operand.shape

    def run(self, operand: Array, update: Array, start_indices: Array) -> Array:
        starts = np.clip(start_indices, 0, np.subtract(operand.shape, update.shape))
        window: list[Any] = list(map(slice, starts, starts + update.shape))
        output = operand.copy() if self.copies else operand
        output[(*window, ...)] = update
        return output


@operator(
    "ONE_HOT",
    Operand("indices", INDICES),
    parameter("depth"),
    Operand("on_value", NUMBERS | {DType.BOOL}, like_output=True),
    Operand("off_value", like_output=True),
)
class OneHot(Step):
    axis: int = 0

    def shape(self, indices: Array, depth: Array, on_value: Array, off_value: Array) -> Shape:
        single_value("on_value", on_value)
        single_value("off_value", off_value)
        axis = normalize_axis(self.axis, indices.ndim + 1)
        return (*indices.shape[:axis], *sizes("depth", depth.reshape(-1), 1), *indices.shape[axis:])

    def run(self, indices: Array, depth: Array, on_value: Array, off_value: Array) -> Array:
        shape = self.shape(indices, depth, on_value, off_value)
        output = np.full(shape, off_value.reshape(()))
        if output.size:
            hot = (indices >= 0) & (indices < depth.item())
            np.moveaxis(output, self.axis, -1)[hot, indices[hot]] = on_value.reshape(())
        return output
