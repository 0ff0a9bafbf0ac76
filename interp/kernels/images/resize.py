"""Resizing images, which are [batch, height, _, channels]."""

from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from interp.arithmetic.fixed_point import round_half_away, shift_right_rounding
from interp.arithmetic.profiles import Runtime
from interp.errors import BrokenModelError, InputError
from interp.frozen import frozen
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import FLOATS, NUMBERS, QUANTIZED, require_rank, require_shape
from interp.kernels.elementwise.steps import widened
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Effort, Step

_SIZE = Operand("size", {DType.INT32}, decides_shape=True)
_HALF = np.float32(0.5)


class Resize(Step):
    align_corners: bool
    half_pixel_centers: bool

    def shape(self, input: Array, size: Array) -> Shape:
        require_rank("input", input, 4)
        require_shape("size", size, 2)
        if size.min() < 1 or 0 in input.shape[1:3]:
            raise InputError(f"cannot resize {list(input.shape[1:3])} to {size.tolist()}")
        return (len(input), *size.tolist(), input.shape[3])

    def effort(self, input: Array, size: Array) -> Effort:
        """Positions, and an image with the new size in one direction only."""
        batch, height, _, channels = input.shape
        new_height, new_width = map(int, size)
        halfway = 8 * batch * channels * height * new_width
        return Effort(scratch=64 * (new_height + new_width) + halfway)

    def spans(self, old: int, new: int) -> tuple[int, int]:
        """The lengths that map onto each other."""
        return (old - 1, new - 1) if self.align_corners and new > 1 else (old, new)

    def step(self, old: int, new: int) -> np.float32:
        covered, steps = self.spans(old, new)
        return np.float32(covered) / np.float32(steps)


class ResizeNearest(Resize):
    in_fixed_point: bool  # The optimised kernel for bytes steps in 65536ths.

    def sources(self, old: int, new: int) -> Array:
        if self.in_fixed_point:
            places = np.arange(new, dtype=np.int64) * ((old << 16) // new + 1) >> 16
            return np.asarray(np.minimum(places, old - 1), np.intp)
        centres = np.arange(new, dtype=np.float32) + _HALF * np.float32(self.half_pixel_centers)
        rounded = round_half_away if self.align_corners else np.floor
        return np.asarray(np.minimum(rounded(centres * self.step(old, new)), old - 1), np.intp)

    def run(self, input: Array, size: Array) -> Array:
        rows, columns = map(self.sources, input.shape[1:3], size.tolist())
        return np.asarray(input.take(columns, 2).take(rows, 1))


class Blend(Enum):
    FLOAT = auto()
    FOUR_PRODUCTS = auto()  # Float32 products of each corner in turn, then ties up.
    Q10 = auto()  # Positions and weights in 1024ths; ties away from zero.
    Q11 = auto()  # Float32 positions, weights in 2048ths; ties up.


WEIGHT_BITS = {Blend.Q10: 10, Blend.Q11: 11}


class Taps(NamedTuple):
    """For each output position along an axis: two neighbours, and the weight of the second."""

    lower: Array
    upper: Array
    weight: Array


@frozen  # Equal steps share their taps.
class ResizeBilinear(Resize):
    blend: Blend

    def taps(self, old: int, new: int) -> Taps:
        return _taps(self, old, new)

    def run(self, input: Array, size: Array) -> Array:
        rows, columns = map(self.taps, input.shape[1:3], size.tolist())
        down, across = rows.weight[:, None, None], columns.weight[:, None]
        if self.blend is Blend.FOUR_PRODUCTS:
            total = np.zeros((), np.float32)
            for x, x_weight in ((columns.lower, 1 - across), (columns.upper, across)):
                for y, y_weight in ((rows.lower, 1 - down), (rows.upper, down)):
                    total = total + input.take(x, 2).take(y, 1) * y_weight * x_weight
            return np.asarray(total + _HALF)
        bits = WEIGHT_BITS.get(self.blend, 0)
        whole = np.int32 if input.itemsize == 1 else np.int64
        values: Array = input.astype(whole) if bits else widened(input)
        for axis, taps, weight in ((2, columns, across), (1, rows, down)):
            lower, upper = values.take(taps.lower, axis), values.take(taps.upper, axis)
            values = lower * (2**bits - weight) + upper * weight
        if self.blend is Blend.Q10:
            return shift_right_rounding(values, 2 * bits)
        return (values + (1 << (2 * bits - 1))) >> (2 * bits) if bits else values


@lru_cache(maxsize=64)
def _taps(resize: ResizeBilinear, old: int, new: int) -> Taps:
    if resize.blend is Blend.Q10:
        covered, steps = resize.spans(old, new)
        stride = (1024 * covered + steps // 2) // steps
        fixed = np.arange(new) * stride + (stride // 2 - 512) * resize.half_pixel_centers
        lower, weight = np.divmod(np.clip(fixed, 0, 1024 * (old - 1)), 1024)
        return Taps(lower, np.minimum(lower + 1, old - 1), weight.astype(np.int32))
    step, outputs = resize.step(old, new), np.arange(new, dtype=np.float32)
    half = _HALF * np.float32(resize.half_pixel_centers)
    if resize.blend is Blend.Q11:
        positions = np.clip(outputs * step + (half * step - half), 0, old - 1)
    else:
        positions = (outputs + half) * step - half
    lower, upper = (np.clip(edge(positions), 0, old - 1) for edge in (np.floor, np.ceil))
    weight = positions - lower
    if resize.blend is Blend.Q11:
        weight = np.rint(weight * 2048).astype(np.int32)
    return Taps(lower.astype(np.intp), upper.astype(np.intp), weight)


def _alignment(setup: Setup) -> tuple[bool, bool]:
    return bool(setup.option("align_corners")), bool(setup.option("half_pixel_centers"))


@operator(
    "RESIZE_NEAREST_NEIGHBOR",
    Operand("input", NUMBERS | {DType.BOOL}, like_output=True),
    _SIZE,
    version=4,
)
def resize_nearest_neighbor(setup: Setup, input: Tensor, size: Tensor) -> Step:
    optimised = setup.runtime is Runtime.XNNPACK and input.dtype.bits == 8
    return ResizeNearest(*_alignment(setup), optimised and not any(_alignment(setup)))


@operator(
    "RESIZE_BILINEAR", Operand("input", FLOATS | QUANTIZED, like_output=True), _SIZE, version=4
)
def resize_bilinear(setup: Setup, input: Tensor, size: Tensor) -> Step:
    if all(_alignment(setup)):
        raise BrokenModelError("align_corners and half_pixel_centers cannot both be set")
    to_xnnpack = input.dtype.bits == 8 and size.is_constant and input.quantization is not None
    if input.dtype in FLOATS:
        blend = Blend.FLOAT
    elif setup.runtime is Runtime.XNNPACK and to_xnnpack:
        blend = Blend.Q11
    else:
        blend = Blend.FOUR_PRODUCTS if input.dtype is DType.UINT8 else Blend.Q10
    return ResizeBilinear(*_alignment(setup), blend)
