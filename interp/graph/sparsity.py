"""Sparse constants: nested levels, each dense or compressed, over a possibly blocked shape."""

from math import prod

import numpy as np

from interp.errors import BrokenModelError
from interp.frozen import frozen_by_identity
from interp.graph.dtypes import Array, Shape


@frozen_by_identity
class Level:
    """Dense of `size`, or compressed: parent p owns indices[segments[p]:segments[p+1]]."""

    size: int = 0
    segments: Array | None = None
    indices: Array | None = None


@frozen_by_identity
class Sparsity:
    traversal_order: tuple[int, ...]
    block_map: tuple[int, ...]
    levels: tuple[Level, ...]

    def check(self, shape: Shape, capacity: int) -> int:
        """The number of stored elements, which must fit the shape and be at most `capacity`."""
        count = 1
        for level, (extent, _) in zip(self.levels, self._level_geometry(shape), strict=True):
            if level.segments is not None and level.indices is not None:
                _check_compressed(level.segments.astype(np.int64), level.indices, count, extent)
                count = level.indices.size
            elif level.size != extent:
                raise BrokenModelError(f"a dense level has size {level.size}, not {extent}")
            else:
                count *= extent
        if count > capacity:
            raise BrokenModelError(f"it has {capacity} of its {count} sparse values")
        return count

    def positions(self, shape: Shape, capacity: int) -> Array:
        """Where each stored element lies in the flattened dense tensor."""
        if not self.check(shape, capacity):
            return np.zeros(0, np.int64)
        positions = np.zeros(1, np.int64)
        for level, (extent, stride) in zip(self.levels, self._level_geometry(shape), strict=True):
            if level.segments is None or level.indices is None:
                positions = (positions[:, None] + np.arange(extent) * stride).reshape(-1)
            else:
                counts: Array = np.diff(level.segments.astype(np.intp))
                positions = np.repeat(positions, counts) + level.indices.astype(np.int64) * stride
        return positions

    def _level_geometry(self, shape: Shape) -> list[tuple[int, int]]:
        """Each level's extent, and its stride in the dense tensor."""
        rank, order = len(shape), self.traversal_order
        axes = list(range(rank + len(self.block_map)))
        blocked_axes_valid = len(set(self.block_map) & set(range(rank))) == len(self.block_map)
        if sorted(order) != axes or len(self.levels) != len(axes) or not blocked_axes_valid:
            raise BrokenModelError(
                f"sparse traversal order {list(order)}, block map {list(self.block_map)} and "
                f"{len(self.levels)} levels do not fit shape {list(shape)}"
            )
        geometry = [(shape[axis], prod(shape[axis + 1 :])) for axis in range(rank)]
        for block_axis, axis in enumerate(self.block_map, rank):
            block, (extent, stride) = self.levels[order.index(block_axis)].size, geometry[axis]
            if block < 1 or extent % block:
                raise BrokenModelError(f"sparse blocks of {block} do not divide size {extent}")
            geometry[axis] = (extent // block, stride * block)
            geometry.append((block, stride))
        return [geometry[axis] for axis in order]


def _check_compressed(segments: Array, indices: Array, parents: int, extent: int) -> None:
    if segments.size != parents + 1 or segments[0] != 0 or segments[-1] != indices.size:
        raise BrokenModelError(
            f"{segments.size} sparse segment bounds do not divide {indices.size} indices "
            f"among {parents} rows"
        )
    counts = np.diff(segments)
    outside = indices.size and (indices.min() < 0 or int(indices.max()) >= extent)
    if outside or ((counts < 0) | (counts > extent)).any():
        raise BrokenModelError(f"sparse segments or indices fall outside a dimension of {extent}")
