"""StableHLO's gather and scatter: a window of the operand at each of a batch of start indices."""

from math import prod

import numpy as np

from interp.errors import InputError
from interp.frozen import frozen
from interp.graph import Array, Shape, Tensor
from interp.kernels.checks import DATA, INDICES
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.stablehlo.reduce_window import COMBINABLE, body_function
from interp.kernels.step import Effort, Step


@frozen
class Windows:
    """How the axes of the windows' tensor (gathered, or to scatter) relate to the operand's."""

    window_axes: Shape  # Of the windows' tensor. Its others are the batch.
    dropped_axes: Shape  # Of the operand: windows are one wide there, and lack the axis.
    indexed_axes: Shape  # Of the operand: which one each entry of an index vector is for.
    vector_axis: int  # Of the indices; it may be one past their last.

    def vectors(self, indices: Array) -> Array:
        """The indices with their vectors along the last axis."""
        if self.vector_axis == indices.ndim:
            return indices[..., None]
        return np.moveaxis(indices, self.vector_axis, -1)

    def kept_axes(self, operand: Array) -> list[int]:
        return [axis for axis in range(operand.ndim) if axis not in self.dropped_axes]

    def check(self, operand: Array, indices: Array) -> int:
        """Returns the rank of the windows' tensor."""
        if not 0 <= self.vector_axis <= indices.ndim:
            raise InputError(f"index_vector_dim {self.vector_axis} is out of range")
        *batch, entries = self.vectors(indices).shape
        rank = len(batch) + len(self.window_axes)
        lists = (self.window_axes, self.dropped_axes, self.indexed_axes)
        bounds = (rank, operand.ndim, operand.ndim)
        if (
            any(len(set(a) & set(range(n))) != len(a) for a, n in zip(lists, bounds, strict=True))
            or list(self.window_axes) != sorted(self.window_axes)
            or len(self.window_axes) + len(self.dropped_axes) != operand.ndim
            or len(self.indexed_axes) != entries
        ):
            raise InputError(
                "window axes {}, collapsed axes {} and indexed axes {} ".format(*map(list, lists))
                + f"do not fit shapes {list(operand.shape)} and {list(indices.shape)}"
            )
        return rank

    def shape(self, operand: Array, indices: Array, sizes: Shape) -> Shape:
        """The shape of the windows' tensor, for windows of `sizes` in the operand."""
        if len(sizes) != operand.ndim or not all(
            0 <= size <= extent and (size == 1 or axis not in self.dropped_axes)
            for axis, (size, extent) in enumerate(zip(sizes, operand.shape, strict=True))
        ):
            raise InputError(f"windows of {list(sizes)} do not fit shape {list(operand.shape)}")
        shape = list(self.vectors(indices).shape[:-1])
        for place, axis in zip(self.window_axes, self.kept_axes(operand), strict=True):
            shape.insert(place, sizes[axis])
        return tuple(shape)

    def coordinates(self, operand: Array, starts: Array, shape: Shape) -> tuple[Array, ...]:
        """For each operand axis, where along it each element of the windows' tensor lies."""
        places: list[Array] = [np.zeros((), np.int64)] * operand.ndim
        for entry, axis in enumerate(self.indexed_axes):
            places[axis] = np.expand_dims(starts[..., entry], self.window_axes)
        for place, axis in zip(self.window_axes, self.kept_axes(operand), strict=True):
            offsets = np.arange(shape[place]).reshape(-1, *[1] * (len(shape) - place - 1))
            places[axis] = places[axis] + offsets
        return tuple(np.broadcast_to(place, shape) for place in places)


class WindowGather(Step):
    """A window that would leave the operand is moved back inside."""

    only_moves = True

    windows: Windows
    sizes: Shape

    def shape(self, operand: Array, indices: Array) -> Shape:
        self.windows.check(operand, indices)
        return self.windows.shape(operand, indices, self.sizes)

    def effort(self, operand: Array, indices: Array) -> Effort:
        coordinates = operand.ndim * prod(self.shape(operand, indices))
        return Effort(work=120 * coordinates, scratch=8 * coordinates)

    def run(self, operand: Array, indices: Array) -> Array:
        shape = self.shape(operand, indices)
        if 0 in shape:
            return np.empty(shape, operand.dtype)
        last = [operand.shape[axis] - self.sizes[axis] for axis in self.windows.indexed_axes]
        starts = np.clip(self.windows.vectors(indices), 0, np.array(last, np.int64))
        gathered = operand[self.windows.coordinates(operand, starts, shape)]
        return np.broadcast_to(np.asarray(gathered, operand.dtype), shape)


def _windows(setup: Setup, *names: str) -> Windows:
    window, dropped, indexed = (setup.option(name, ()) for name in names)
    return Windows(window, dropped, indexed, setup.option("index_vector_dim"))


@operator(
    "STABLEHLO_GATHER",
    Operand("operand", DATA, like_output=True),
    Operand("start_indices", INDICES),
)
def stablehlo_gather(setup: Setup, operand: Tensor, indices: Tensor) -> Step:
    windows = _windows(setup, "offset_dims", "collapsed_slice_dims", "start_index_map")
    return WindowGather(windows, setup.option("slice_sizes", ()))


class WindowScatter(Step):
    """Updates that fall outside the operand are left out."""

    windows: Windows
    function: np.ufunc | None  # Combines an element with its update; None replaces it.

    def shape(self, operand: Array, indices: Array, updates: Array) -> Shape:
        windows = self.windows
        if updates.ndim == windows.check(operand, indices) and operand.ndim:
            sizes = [1] * operand.ndim
            for place, axis in zip(windows.window_axes, windows.kept_axes(operand), strict=True):
                sizes[axis] = updates.shape[place]
            if windows.shape(operand, indices, tuple(sizes)) == updates.shape:
                return operand.shape
        raise InputError(f"updates of shape {list(updates.shape)} do not fit the indices")

    def effort(self, operand: Array, indices: Array, updates: Array) -> Effort:
        coordinates = operand.ndim * updates.size
        return Effort(work=400 * coordinates, scratch=16 * (coordinates + updates.size))

    def run(self, operand: Array, indices: Array, updates: Array) -> Array:
        result = operand.copy()
        if not updates.size:
            return result
        places = self.windows.coordinates(operand, self.windows.vectors(indices), updates.shape)
        inside = np.ones(updates.shape, bool)
        for place, extent in zip(places, operand.shape, strict=True):
            inside &= (place >= 0) & (place < extent)
        targets = tuple(place[inside] for place in places)
        if self.function is None:
            result[targets] = updates[inside]
        else:
            self.function.at(result, targets, updates[inside])
        return result


@operator(
    "STABLEHLO_SCATTER",
    Operand("operand", COMBINABLE, like_output=True),
    Operand("scatter_indices", INDICES),
    Operand("updates", COMBINABLE, like_output=True),
)
def stablehlo_scatter(setup: Setup, operand: Tensor, indices: Tensor, updates: Tensor) -> Step:
    names = "update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims"
    function = body_function(setup, "update_computation_subgraph_index")
    return WindowScatter(_windows(setup, *names), function)
