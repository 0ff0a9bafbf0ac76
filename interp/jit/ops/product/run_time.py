"""Weights that are known only as the model runs, as in attention, and are packed on every run."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from interp.frozen import frozen
from interp.jit.emit import F32, I32, Code, Microkernel, Pointer, Type, Value, Variable
from interp.jit.emit.dot import Dot
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.ops.product import weights as packing
from interp.jit.ops.product.calls import Factor
from interp.jit.ops.product.tiles import Tile
from interp.jit.scope import NotCompiled, Scope
from interp.kernels.products.arithmetic import Arithmetic, FloatArithmetic, IntegerArithmetic


class PackWeights(Microkernel):
    """`Tile.pack` and the sums' starting values. Each item is a vector of channels of one matrix.

    `template` is the column table as it would be for weights of zero.
    """

    tile: Tile
    source: Type
    slots: int
    channels_first: bool

    def emit(self, code: Code) -> None:
        tile, lanes, depth = self.tile, self.tile.lanes, code.integer("depth")
        vectors, steps = code.integer("vectors"), code.integer("steps")
        matrix_size, step_size = depth * code.integer("channels"), tile.held * lanes
        for item in code.items():
            matrix = code.pointer("source", self.source) + item // vectors * matrix_size
            panel = (
                code.pointer("weights", tile.dot.lane) + item // tile.vectors * steps * step_size
            )
            first, totals = item % vectors * lanes, Variable(code.constant(I32.vector(lanes), 0))
            for step in code.range(steps):
                place = panel + step * step_size
                depths = [step * tile.dot.group + n for n in range(tile.dot.group)]
                values = [self._fetch(matrix, first, k.min(depth - 1)) for k in depths]
                packed = values[0]
                if tile.dot is not Dot.FLOATS:
                    packed = self._integers(place, values, [k < depth for k in depths], totals)
                (place + item % tile.vectors * lanes).store(packed)
            self._columns(code, item, first, totals.value)

    def _fetch(self, matrix: Pointer, first: Value, k: Value) -> Value:
        """Weight `k` of each channel from `first` on."""
        code, lanes = matrix.code, self.tile.lanes
        channels = code.integer("channels")
        if not self.channels_first:
            return (matrix + k * channels + first.min(channels)).load(lanes).to(self.tile.dot.lane)
        chosen = (code.constants(I32, range(lanes)) + first.to(I32)).min(channels.to(I32) - 1)
        # Processors gather nothing smaller than 32 bits.
        words = (matrix + k).gather(chosen * code.integer("depth", I32), self.tile.dot.lane)
        return words if self.source == F32 else words.to(self.source).to(I32)

    def _integers(
        self, place: Pointer, values: list[Value], inside: list[Value], totals: Variable
    ) -> Value:
        code, tile = place.code, self.tile
        excess = code.integer("excess", I32).splat(tile.lanes)
        centred = [value - code.integer("zero_point", I32) for value in values]
        for value, used in zip(centred, inside, strict=True):
            totals.value += used.select(value, 0)
        if tile.corrects:
            (place + tile.width).store(_grouped([excess] * len(values), inside))
        return _grouped([value + excess for value in centred], inside)

    def _columns(self, code: Code, item: Value, first: Value, totals: Value) -> None:
        lanes, lane = self.tile.lanes, self.tile.dot.lane
        template = code.pointer("template", lane) + first * self.slots
        slots = [(template + slot * lanes).load(lanes) for slot in range(self.slots)]
        if code.has("bias"):
            slots[0] += (code.pointer("bias", lane) + first.min(code.integer("channels"))).load(
                lanes
            )
        if self.tile.dot is not Dot.FLOATS:
            slots[0] -= totals * code.integer("input_zero_point", I32)
        for slot, value in enumerate(slots):
            (code.pointer("columns", lane) + (item * self.slots + slot) * lanes).store(value)


def _grouped(values: list[Value], inside: list[Value]) -> Value:
    """The values side by side in each 32-bit lane, with zeros for those not `inside`."""
    bits, word = 32 // len(values), values[0].like(0)
    for n, (value, used) in enumerate(zip(values, inside, strict=True)):
        word |= used.select(value & (2**bits - 1), 0) << (bits * n)
    return word


@frozen
class RunTimeMatrices:
    """`count` matrices of [channels, runs * depth], or if not `channels_first` their transposes."""

    address: Address
    element: Type
    channels: int
    depth: int
    runs: int = 1
    count: int = 1
    channels_first: bool = True

    @property
    def size(self) -> int:
        return self.channels * self.runs * self.depth

    def excess(self, arithmetic: Arithmetic) -> int:
        """How far the weights, as signed bytes, are above their centred values."""
        if not isinstance(arithmetic, IntegerArithmetic):
            return 0
        return arithmetic.weight_zero_point - 128 * (self.element.kind == "u")


def run_time_factor(
    scope: Scope,
    arithmetic: Arithmetic,
    weights: int | None,
    bias: int | None,
    channels: int,
    channels_first: bool,
    depth: int,
    runs: int = 1,
) -> Factor:
    """A node's weights and bias, laid out as `Matrices` describes."""
    element, count = Type.of(scope.dtype(weights)), scope.size(weights) // (channels * runs * depth)
    if isinstance(arithmetic, IntegerArithmetic):
        supported = arithmetic.input_type.bits == element.bits == 8 and runs == 1
    else:
        supported = isinstance(arithmetic, FloatArithmetic)
    if not supported:
        raise NotCompiled("its quantised weights or bias are not constant")
    if scope.size(weights) >= 2**31:
        raise NotCompiled("its weights are too large for 32-bit offsets")
    matrices = RunTimeMatrices(
        scope.read(weights), element, channels, depth, runs, count, channels_first
    )
    tile = packing.choose_tile(scope.target, arithmetic, channels, matrices.excess(arithmetic) != 0)
    return pack_each_run(
        scope, arithmetic, tile, matrices, None if bias is None else scope.read(bias)
    )


def pack_each_run(
    scope: Scope,
    arithmetic: Arithmetic,
    tile: Tile,
    matrices: RunTimeMatrices,
    bias: Address | None,
) -> Factor:
    target, channels = scope.target, matrices.channels
    zeros = np.zeros((channels, 1), np.int8)
    epilogue = packing.epilogue_for(arithmetic, zeros, None)
    table = packing.column_table(target, arithmetic, epilogue, tile.lanes, tile.flips, zeros, None)
    template, limits = packing.in_whole_panels(table, tile), packing.limits_of(arithmetic)
    in_place = Factor(
        tile,
        epilogue,
        weights=matrices.address,
        columns=scope.table(template),
        channels=channels,
        steps=tile.steps(matrices.depth),
        runs=matrices.runs,
        panel_bytes=4 * tile.width,
        strides=(4 * matrices.size, 0),
        arguments={**limits, "weights_step": channels},
    )
    if tile.dot is Dot.FLOATS and not matrices.channels_first and bias is None:
        return in_place  # Such a matrix is already in reading order.
    steps = matrices.runs * in_place.steps
    panel_bytes = 4 * steps * tile.held * tile.lanes
    strides = (tile.panels(channels) * panel_bytes, template.nbytes)
    packed, columns = (Address.temporary(matrices.count * stride) for stride in strides)
    further: dict[str, Argument] = {} if bias is None else {"bias": bias}
    if isinstance(arithmetic, IntegerArithmetic):
        further["zero_point"] = arithmetic.weight_zero_point
        further["excess"] = matrices.excess(arithmetic) * tile.corrects
        further["input_zero_point"] = packing.seen_zero_point(arithmetic, tile.flips)
    scope.call(
        PackWeights(tile, matrices.element, epilogue.slots(target), matrices.channels_first),
        further,
        items=matrices.count * len(template),
        work=32 * matrices.count * matrices.size,
        source=matrices.address,
        template=in_place.columns,
        weights=packed,
        columns=columns,
        channels=channels,
        vectors=len(template),
        depth=matrices.runs * matrices.depth,
        steps=steps,
    )
    return replace(
        in_place,
        weights=packed,
        columns=columns,
        panel_bytes=panel_bytes,
        strides=strides,
        arguments=limits,
    )
