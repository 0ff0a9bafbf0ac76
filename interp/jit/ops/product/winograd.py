"""3 x 3 convolution by Winograd's F(2 x 2, 3 x 3): 16 products for 4 outputs, not 36.

Larger patches would save more, but only this size rounds about as little as the direct sum. Its
terms cancel, so a huge or infinite pixel would disturb outputs that it has no weight in. Where the
terms dwarf an output, that output is summed directly instead.

Bytes are transformed as int16, with weights four times too large so that they stay whole. Their
sums are exact.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import product

import numpy as np

from interp.graph import Array
from interp.jit.emit import F32, I32, U64, Code, Microkernel, Pointer, Type, Value, Variable
from interp.jit.native.buffers import Address
from interp.jit.ops.product import weights as packing
from interp.jit.ops.product.epilogues import Destination, Epilogue
from interp.jit.ops.product.factors import constant_value
from interp.jit.ops.product.finishing import tail_arguments, tail_epilogue
from interp.jit.ops.product.images import Placement
from interp.jit.ops.product.tiles import Tile
from interp.jit.scope import Scope
from interp.kernels.products.convolution import WindowedProduct
from interp.passes.tails import Tail
from interp.plan.nodes import PlanNode

_POINTS = 16
_CANCELLING = [point for point in range(_POINTS) if point not in (0, 3, 12, 15)]
# Terms may be this many times an output, or than the least that matters, for an error of 2**-14.
_MOST_CANCELLED, _LEAST_OUTPUT = 2.0**10, 2.0**-3
_WEIGHT_TRANSFORM = np.array([[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]], np.float32)
_Transform = Callable[[Sequence[Value]], list[Value]]


def _input_transform(d: Sequence[Value]) -> list[Value]:
    return [d[0] - d[2], d[1] + d[2], d[2] - d[1], d[1] - d[3]]


def _output_transform(m: Sequence[Value]) -> list[Value]:
    return [m[0] + m[1] + m[2], m[1] - m[2] - m[3]]


def _along_both_axes(transform: _Transform, points: Sequence[Value]) -> list[Value]:
    columns = [transform(points[column::4]) for column in range(4)]
    return [value for row in zip(*columns, strict=True) for value in transform(row)]


def _pixel(image: Value, y: Value, x: Value) -> Pointer:
    """By its place in the padded image."""
    code = image.code
    height, width, depth = (code.integer(name) for name in ("height", "width", "depth"))
    y, x = y - code.integer("top"), x - code.integer("left")
    inside = (y.to(U64) < height) & (x.to(U64) < width)
    address = (code.pointer("input", F32) + ((image * height + y) * width + x) * depth).address
    return Pointer.at(inside.select(address, code.integer("border")), F32)


class Winograd(Microkernel):
    """Each item is `block` patches, held in scratch memory as [patch, point, channel]."""

    tile: Tile
    epilogue: Epilogue
    element: Type

    def emit(self, code: Code) -> None:
        block = code.integer("block")
        inputs = code.scratch.cast(self.tile.dot.lane)
        sums = inputs + block * code.integer("input_pitch")
        for item in code.items():
            count = (code.integer("patches") - item * block).min(block)
            for patch in code.range(count):
                self._transform_input(
                    code, item * block + patch, inputs + patch * code.integer("input_pitch")
                )
            for point in code.range(_POINTS):
                for panel in code.range(code.integer("panels")):
                    # Rows past the count hold leftovers, and their sums are never read.
                    for first in code.range(0, count, self.tile.rows):
                        self._multiply(code, inputs, sums, point, panel, first)
            for patch in code.range(count):
                self._transform_output(
                    code, item * block + patch, sums + patch * code.integer("sums_pitch")
                )

    def _locate(self, code: Code, patch: Value) -> tuple[Value, Value, Value]:
        """The image, and the patch's first output row and column."""
        across, down = ((code.integer(f"output_{side}") + 1) >> 1 for side in ("width", "height"))
        row = patch // across
        return row // down, 2 * (row % down), 2 * (patch % across)

    def _transform_input(self, code: Code, patch: Value, target: Pointer) -> None:
        height, width, depth = (code.integer(name) for name in ("height", "width", "depth"))
        image, top, left = self._locate(code, patch)
        top, left = top - code.integer("top"), left - code.integer("left")
        corner = (
            code.pointer("input", self.element) + ((image * height + top) * width + left) * depth
        )
        pixels = []
        for y, x in product(range(4), repeat=2):
            inside = ((top + y).to(U64) < height) & ((left + x).to(U64) < width)
            address = (corner + (y * width + x) * depth).address
            pixels.append(Pointer.at(inside.select(address, code.integer("border")), self.element))
        dot = self.tile.dot
        lanes = code.target.lanes * dot.group
        for channel in code.range(0, depth, lanes):
            loaded = [(pixel + channel).load(lanes).to(dot.weight) for pixel in pixels]
            for point, value in enumerate(_along_both_axes(_input_transform, loaded)):
                place = target + point * code.integer("padded_steps")
                (place.cast(dot.weight) + channel).store(value)

    def _multiply(
        self, code: Code, inputs: Pointer, sums: Pointer, point: Value, panel: Value, first: Value
    ) -> None:
        tile, steps = self.tile, code.integer("steps")
        column = (point * code.integer("panels") + panel) * tile.width
        zero = code.constant(tile.dot.lane.vector(tile.lanes), 0)
        totals = [[Variable(zero) for _ in range(tile.vectors)] for _ in range(tile.rows)]
        start = inputs + point * code.integer("padded_steps")
        rows = [start + (first + row) * code.integer("input_pitch") for row in range(tile.rows)]
        tile.accumulate(totals, rows, code.pointer("weights", I32) + column * steps, steps)
        for row, vector in product(range(tile.rows), range(tile.vectors)):
            place = sums + (first + row) * code.integer("sums_pitch") + column
            (place + vector * tile.lanes).store(totals[row][vector].value)

    def _transform_output(self, code: Code, patch: Value, sums: Pointer) -> None:
        height, width = code.integer("output_height"), code.integer("output_width")
        channels, lanes = code.integer("channels"), self.tile.lanes
        image, top, left = self._locate(code, patch)
        # An output beyond the edge goes to its neighbour's place, and the neighbour overwrites it.
        down, right = (top + 1 < height).select(width, 0), (left + 1 < width).to(U64)
        first = (image * height + top) * width + left
        offsets = [(first + step) * channels for step in (down + right, down, right, 0)]
        for channel in code.range(0, channels, lanes):
            columns = code.pointer("columns", I32) + channel * self.epilogue.slots(code.target)
            stride = code.integer("panels") * self.tile.width
            points = [(sums + point * stride + channel).load(lanes) for point in range(_POINTS)]
            outputs = self._outputs(patch, channel, points, columns.cast(sums.element).load(lanes))
            places = [Destination(0, offset + channel) for offset in offsets]
            rows = [[output] for output in reversed(outputs)]
            self.epilogue.store(code, rows, columns, places, channels - channel)

    def _outputs(
        self, patch: Value, channel: Value, points: list[Value], bias: Value
    ) -> list[Value]:
        if self.element != F32:
            return [(total >> 2) + bias for total in _along_both_axes(_output_transform, points)]
        code, squares = patch.code, [bias.like(0)] * 2
        for turn, point in enumerate(_CANCELLING):
            squares[turn % 2] = points[point].multiply_add(points[point], squares[turn % 2])
        energy = squares[0] + squares[1]
        points[5] += bias  # This point reaches all four outputs.
        outputs = [Variable(value) for value in _along_both_axes(_output_transform, points)]

        def dwarfs(output: Value) -> Value:
            return (~(energy < output * output * _MOST_CANCELLED**2)).any()

        def look_closer() -> None:
            least = reduce(Value.min, (abs(output.value) for output in outputs))
            with code.when(dwarfs(least.max(_LEAST_OUTPUT))):
                sums = self._direct_sums(patch, channel)
                for place, output in enumerate(outputs):
                    output.assign((sums + place * self.tile.lanes).load(self.tile.lanes) + bias)

        code.rarely(dwarfs(bias.like(_LEAST_OUTPUT)), look_closer)
        return [output.value for output in outputs]

    def _direct_sums(self, patch: Value, channel: Value) -> Pointer:
        """[4, lanes] for one vector of channels, from the weights as the file has them."""
        code, lanes = patch.code, self.tile.lanes
        depth, sums = code.integer("depth"), code.local(F32, 4 * lanes)
        image, top, left = self._locate(code, patch)
        for place in code.range(4):
            for lane in code.range(lanes):
                unit = (channel + lane).min(code.integer("channels") - 1)
                total = Variable(code.constant(F32.vector(lanes), 0))
                for tap in code.range(9):
                    y, x = top + (place >> 1) + tap // 3, left + (place & 1) + tap % 3
                    pixel = _pixel(image, y, x)
                    weights = code.pointer("plain_weights", F32) + (unit * 9 + tap) * depth
                    for done in code.range(0, depth, lanes):
                        terms = (pixel + done).load(lanes) * (weights + done).load(lanes)
                        total.value += code.first_lanes(depth - done, lanes).select(terms, 0)
                sums[place * lanes + lane] = total.value.reduce(Value.__add__)
        return sums


def _pack(tile: Tile, weights: Array) -> Array:
    units, *_, depth = weights.shape
    points = np.zeros((_POINTS, tile.panels(units) * tile.width, depth), np.float32)
    transform = np.kron(_WEIGHT_TRANSFORM, _WEIGHT_TRANSFORM) * tile.dot.group**2
    points[:, :units] = np.tensordot(transform, weights.reshape(units, 9, depth), (1, 1))
    return tile.pack(points.reshape(-1, 1, depth))


def convolve_winograd(
    scope: Scope, node: PlanNode, step: WindowedProduct, at: Placement, tail: Tail
) -> None:
    tensor, bias = scope.tensor(node.inputs[1]), constant_value(scope, node.inputs[2])
    (images, height, width, depth), units = at.shape, tensor.shape[0]
    target, arithmetic = scope.target, step.arithmetic
    tile = packing.choose_tile(target, arithmetic, units, False)
    element, values = (
        packing.stored_activation(arithmetic),
        packing.centred(arithmetic, tensor.value),
    )
    key = Winograd, tile, packing.packing_key(target, arithmetic)
    weights = tensor.layout(key, lambda: _pack(tile, values))
    epilogue = packing.epilogue_for(arithmetic, values, bias, tail.slopes is not None)
    columns = packing.column_table(
        target, arithmetic, epilogue, tile.lanes, False, values, bias, tail.slopes
    )
    patches = images * -(-at.output[0] // 2) * -(-at.output[1] // 2)
    panels, lanes = tile.panels(units), scope.target.lanes
    padded_steps = -(-tile.steps(depth) // lanes) * lanes
    # One more vector keeps the patches from all falling on the same sets of the cache.
    input_pitch, sums_pitch = (_POINTS * n + lanes for n in (padded_steps, panels * tile.width))
    # Small weights stay in cache anyway; large ones should serve many patches on each visit.
    tiles = min(weights.nbytes // 2**17 + 1, 4, -(-patches // (tile.rows * scope.threads)))
    block = tiles * tile.rows
    output, extra = tail_arguments(scope, tail)
    scope.call(
        Winograd(tile, tail_epilogue(tail, epilogue), element),
        packing.limits_of(step.arithmetic) | extra,
        items=-(-patches // block),
        work=patches * _POINTS * (padded_steps + 8) * panels * tile.width,
        scratch=4 * block * (input_pitch + sums_pitch),
        input=scope.read(at.source),
        border=scope.table(packing.border_pixel(arithmetic, depth)),
        weights=Address.of(weights),
        plain_weights=scope.read(node.inputs[1]),
        columns=scope.table(columns),
        output=output,
        height=height,
        width=width,
        depth=depth,
        steps=tile.steps(depth),
        top=at.before[0],
        left=at.before[1],
        output_height=at.output[0],
        output_width=at.output[1],
        channels=units,
        panels=panels,
        patches=patches,
        block=block,
        padded_steps=padded_steps,
        input_pitch=input_pitch,
        sums_pitch=sums_pitch,
    )
