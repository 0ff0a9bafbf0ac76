"""Operators that report shapes, make simple tensors, or restate how one is stored."""

from math import ceil

import numpy as np

from interp.errors import InputError
from interp.graph import Array, DType, Shape, Tensor, storage
from interp.kernels.checks import DATA, INDICES, single_value
from interp.kernels.movement.base import sizes
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step

_MEASURED = Operand("input", shape_only=True)
_WHOLE_BYTES = frozenset(dtype for dtype in DType if dtype.bits >= 8)


@operator("SHAPE", _MEASURED, gives={DType.INT32, DType.INT64})
class ShapeOf(Step):
    only_moves = True

    def shape(self, input: Array) -> Shape:
        return (input.ndim,)

    def run(self, input: Array) -> Array:
        return np.array(input.shape, np.int64)


@operator("RANK", _MEASURED, gives={DType.INT32, DType.INT64})
class RankOf(Step):
    only_moves = True

    def shape(self, input: Array) -> Shape:
        return ()

    def run(self, input: Array) -> Array:
        return np.array(input.ndim)


@operator("ZEROS_LIKE", Operand("input", DATA - {DType.STRING}, shape_only=True, like_output=True))
class ZerosLike(Step):
    def shape(self, input: Array) -> Shape:
        return input.shape

    def run(self, input: Array) -> Array:
        return np.zeros(input.shape, input.dtype)


@operator(
    "RANGE",
    *(
        Operand(name, INDICES | {DType.FLOAT32}, decides_shape=True, like_output=True)
        for name in ("start", "limit", "delta")
    ),
    version=2,
)
class Range(Step):
    def shape(self, *bounds: Array) -> Shape:
        start, limit, delta = map(single_value, ("start", "limit", "delta"), bounds)
        if delta == 0 or not (start <= limit if delta > 0 else start >= limit):
            raise InputError(f"steps of {delta} never lead from {start} to {limit}")
        if start.dtype.kind == "i":
            return (-((int(start) - int(limit)) // int(delta)),)
        count = (limit - start) / delta
        if not np.isfinite(count):
            raise InputError(f"steps of {delta} from {start} to {limit} cannot be counted")
        return (ceil(count),)

    def run(self, start: Array, limit: Array, delta: Array) -> Array:
        # A running sum, whose rounding errors build up as the official kernel's do.
        steps = np.full(self.shape(start, limit, delta), delta.reshape(()))
        steps[:1] = start.reshape(())
        return np.cumsum(steps, dtype=steps.dtype)


@operator(
    "BROADCAST_ARGS",
    *(Operand(f"shape{n}", INDICES, decides_shape=True, like_output=True) for n in (1, 2)),
)
class BroadcastArgs(Step):
    def shape(self, first: Array, second: Array) -> Shape:
        return (max(len(sizes("shape1", first)), len(sizes("shape2", second))),)

    def run(self, first: Array, second: Array) -> Array:
        rank = max(first.size, second.size)
        left, right = (np.r_[np.ones(rank - s.size, s.dtype), s] for s in (first, second))
        if ((left != right) & (left != 1) & (right != 1)).any():
            raise InputError(f"shapes {first.tolist()} and {second.tolist()} do not broadcast")
        return np.asarray(np.where(left == 1, right, left))


@operator("DENSIFY", Operand("input", DATA, like_output=True))
class Identity(Reshaping):
    """A sparse constant is made dense as it is read."""

    decodes = True

    def shape(self, input: Array) -> Shape:
        return input.shape


class Bitcast(Step):
    source: DType
    target: DType

    def shape(self, input: Array) -> Shape:
        if self.source.bits == self.target.bits:
            return input.shape
        if self.source.bits > self.target.bits:
            return (*input.shape, self.source.bits // self.target.bits)
        parts = self.target.bits // self.source.bits
        if input.shape[-1:] != (parts,):
            raise InputError(
                f"{self.source}{list(input.shape)} needs a last axis of {parts} "
                f"to become {self.target}"
            )
        return input.shape[:-1]

    def run(self, input: Array) -> Array:
        return storage.decode(storage.encode(input, self.source), self.target, self.shape(input))


@operator("BITCAST", Operand("input", _WHOLE_BYTES), gives=_WHOLE_BYTES)
def bitcast(setup: Setup, input: Tensor) -> Step:
    return Bitcast(input.dtype, setup.output.dtype)
