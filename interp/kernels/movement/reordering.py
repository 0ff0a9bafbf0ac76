"""Operators that give all of a tensor's elements, reordered or repeated."""

import numpy as np

from interp.errors import InputError
from interp.graph import Array, Shape, Tensor
from interp.kernels.checks import DATA, normalize_axis, require_positive, require_rank, single_value
from interp.kernels.movement.base import MOVED, Regrouping, Viewing, integers, parameter, sizes
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step


def _distinct_axes(name: str, values: tuple[int, ...], rank: int) -> list[int]:
    axes = [normalize_axis(axis, rank) for axis in values]
    if len(set(axes)) != len(axes):
        raise InputError(f"{name} {list(values)} names an axis twice")
    return axes


@operator("TRANSPOSE", MOVED, parameter("perm"), version=9)
class Transpose(Viewing):
    def views(self, input: Array, perm: Array) -> list[Array]:
        order = integers("perm", perm, input.ndim)
        return [input.transpose(_distinct_axes("perm", order, input.ndim))]


@operator("REVERSE_V2", MOVED, parameter("axis"), version=4)
class Reverse(Viewing):
    def views(self, input: Array, axis: Array) -> list[Array]:
        axes = _distinct_axes("axis", integers("axis", axis), input.ndim)
        return [np.flip(input, tuple(axes)) if axes else input]


@operator("TILE", MOVED, parameter("multiples"), version=3)
class Tiling(Regrouping):
    def shape(self, input: Array, multiples: Array) -> Shape:
        counts = sizes("multiples", multiples, input.ndim)
        return tuple(count * size for count, size in zip(counts, input.shape, strict=True))

    def views(self, input: Array, multiples: Array) -> list[Array]:
        pairs = zip(multiples.tolist(), input.shape, strict=True)
        spaced = np.expand_dims(input, tuple(range(0, 2 * input.ndim, 2)))
        return [np.broadcast_to(spaced, [size for pair in pairs for size in pair])]


@operator("BROADCAST_TO", MOVED, parameter("shape"), version=5)
class BroadcastTo(Regrouping):
    def shape(self, input: Array, shape: Array) -> Shape:
        wanted = sizes("shape", shape)
        aligned = zip(reversed(input.shape), reversed(wanted), strict=False)
        if input.ndim > len(wanted) or any(have not in (1, want) for have, want in aligned):
            raise InputError(f"cannot broadcast {list(input.shape)} to {list(wanted)}")
        return wanted

    def views(self, input: Array, shape: Array) -> list[Array]:
        return [np.broadcast_to(input, shape.tolist())]


@operator("FILL", parameter("dims"), Operand("value", DATA, like_output=True), version=5)
class Fill(Regrouping):
    def shape(self, dims: Array, value: Array) -> Shape:
        single_value("value", value)
        return sizes("dims", dims)

    def views(self, dims: Array, value: Array) -> list[Array]:
        return [np.broadcast_to(value.reshape(()), dims.tolist())]


class SpaceToDepth(Regrouping):
    block: int

    def shape(self, input: Array) -> Shape:
        require_rank("input", input, 4)
        batch, height, width, depth = input.shape
        if height % self.block or width % self.block:
            raise InputError(f"{height} x {width} does not divide into blocks of {self.block}")
        return batch, height // self.block, width // self.block, depth * self.block**2

    def views(self, input: Array) -> list[Array]:
        batch, rows, columns, _ = self.shape(input)
        return [input.reshape(batch, rows, self.block, columns, self.block, -1).swapaxes(2, 3)]


class DepthToSpace(Regrouping):
    block: int

    def shape(self, input: Array) -> Shape:
        require_rank("input", input, 4)
        batch, height, width, depth = input.shape
        if depth % self.block**2:
            raise InputError(f"a depth of {depth} does not fill blocks of side {self.block}")
        return batch, height * self.block, width * self.block, depth // self.block**2

    def views(self, input: Array) -> list[Array]:
        return [input.reshape(*input.shape[:3], self.block, self.block, -1).swapaxes(2, 3)]


@operator("SPACE_TO_DEPTH", MOVED, version=2)
@operator("DEPTH_TO_SPACE", MOVED, version=2)
def move_blocks(setup: Setup, input: Tensor) -> Step:
    require_positive(block_size=setup.option("block_size"))
    kind = SpaceToDepth if setup.node.op == "SPACE_TO_DEPTH" else DepthToSpace
    return kind(setup.option("block_size"))
