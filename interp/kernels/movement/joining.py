"""Operators that join tensors along an axis."""

from collections.abc import Iterator

import numpy as np

from interp.arithmetic.fixed_point import round_half_away
from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import DATA, normalize_axis
from interp.kernels.movement.base import Copy, Placing, along, with_size
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Step

_VALUES = Operand("values", DATA, variadic=True, like_output=True)


def _require_some(values: tuple[Tensor, ...]) -> None:
    if not values:
        raise BrokenModelError("it has no operands to join")


def _misfit(values: tuple[Array, ...], how: str) -> InputError:
    shapes = ", ".join(dict.fromkeys(str(list(value.shape)) for value in values))
    return InputError(f"cannot join shapes {shapes} {how}")


class Concatenation(Placing):
    axis: int

    def shape(self, *values: Array) -> Shape:
        shapes = [value.shape or (1,) for value in values]
        axis = normalize_axis(self.axis, len(shapes[0]))
        if len({(len(shape), with_size(shape, axis, 0)) for shape in shapes}) > 1:
            raise _misfit(values, f"along axis {axis}")
        return with_size(shapes[0], axis, sum(shape[axis] for shape in shapes))

    def copies(self, output: Array, *values: Array) -> Iterator[Copy]:
        axis, start = self.axis % output.ndim, 0
        for value in map(np.atleast_1d, values):
            yield along(output, axis, slice(start, start + value.shape[axis])), value
            start += value.shape[axis]

    def run(self, *values: Array) -> Array:
        return np.concatenate([value if value.ndim else value[None] for value in values], self.axis)


class RescalingConcatenation(Step):
    """Operands that are quantised unlike the output first go through a table."""

    join: Concatenation
    tables: tuple[Array | None, ...]  # Indexed by the stored byte.

    def shape(self, *values: Array) -> Shape:
        return self.join.shape(*values)

    def run(self, *values: Array) -> Array:
        pairs = zip(self.tables, values, strict=True)
        return self.join.run(*(x if table is None else np.asarray(table[x]) for table, x in pairs))


def _rescaling_table(value: Tensor, output: Tensor) -> Array | None:
    are_quantized = value.quantization and output.quantization
    if value.dtype not in (DType.UINT8, DType.INT8) or not are_quantized:
        return None
    if (value.scale, value.zero_point) == (output.scale, output.zero_point):
        return None
    scale = np.float32(value.scale) * (np.float32(1) / np.float32(output.scale))
    stored = np.arange(256, dtype=np.uint8).view(value.dtype.numpy).astype(np.float32)
    steps = stored * scale + np.float32(-value.zero_point) * scale
    if not np.isfinite(steps).all():
        raise BrokenModelError(f"cannot rescale from {value.scale} to {output.scale}")
    rescaled = round_half_away(steps).astype(np.float64) + output.zero_point
    return output.dtype.cast(np.clip(rescaled, *output.dtype.range))


@operator("CONCATENATION", _VALUES, version=7)
def concatenation(setup: Setup, *values: Tensor) -> Step:
    _require_some(values)
    if (activation := setup.option("fused_activation_function", "NONE")) != "NONE":
        raise UnsupportedModelError(f"it takes no fused activation, but has {activation}")
    join = Concatenation(setup.option("axis"))
    tables = tuple(_rescaling_table(value, setup.output) for value in values)
    return join if all(t is None for t in tables) else RescalingConcatenation(join, tables)


class Pack(Placing):
    axis: int

    def shape(self, *values: Array) -> Shape:
        shape = values[0].shape
        if any(value.shape != shape for value in values):
            raise _misfit(values, "along a new axis")
        axis = normalize_axis(self.axis, len(shape) + 1)
        return (*shape[:axis], len(values), *shape[axis:])

    def copies(self, output: Array, *values: Array) -> Iterator[Copy]:
        for index, value in enumerate(values):
            yield along(output, self.axis % output.ndim, index), value


@operator("PACK", _VALUES, version=5)
def pack(setup: Setup, *values: Tensor) -> Step:
    _require_some(values)
    if (count := setup.option("values_count")) != len(values):
        raise BrokenModelError(f"values_count is {count}, but it has {len(values)} operands")
    return Pack(setup.option("axis"))
