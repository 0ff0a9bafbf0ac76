"""A product and then a depthwise window, with only a ring of a few narrow rows between them."""

from __future__ import annotations

from itertools import product
from math import prod

from interp.jit.emit import F32, I32, I64, U8, Code, Microkernel, Pointer, Value, Variable
from interp.jit.emit.rows import Prefetcher
from interp.jit.ops.product.epilogues import Destination, FloatEpilogue
from interp.jit.ops.product.matrix import ItemOperands, MatrixProduct

_WORKING_REGISTERS = 5
_Sums = list[Value | None]  # Of successive pixels. None is a pixel beyond an end of the row.


class SlidingWindow(Microkernel):
    """An item is one panel of channels, for one band of the rows of one image.

    It goes by `turns`, which `bands` has the first of. A turn is the start and stop of the pixels
    that the product then writes to the ring, and those of the `lines` that can then be finished.
    A line is an output row's offset, and the ring's offset for each row of the window. The ring is
    the scratch memory, and what is never written there is the image's border.

    The product's arguments begin with `product_`. Its `columns` and this kernel's are alike, and
    `weights` are [vectors, window columns, window rows, lanes].
    """

    product: MatrixProduct
    epilogue: FloatEpilogue
    size: tuple[int, int]
    stride: int  # Along a row. It is 1 if there is a `dilation`.
    ragged: bool  # The last vector of channels is not full.

    def emit(self, code: Code) -> None:
        panels, bands, tile = code.integer("panels"), code.integer("band_count"), self.product.tile
        for offset in code.range(0, code.integer("ring_size"), tile.lanes):
            (code.scratch.cast(F32) + offset).store(code.constant(F32.vector(tile.lanes), 0))
        for item in code.items():
            panel, band, image = item % panels, item // panels % bands, item // panels // bands
            output = code.pointer("output", F32) + image * code.integer("output_size")
            matrices, first = self._matrices(code, panel, image), panel * tile.width
            for turn in code.range(*_pair(code.pointer("bands", I32) + band)):
                bounds = code.pointer("turns", I32) + 4 * turn
                with code.given({**code.prefixed("product_"), "output": code.scratch}):
                    self.product.multiply_block(code, matrices, *_pair(bounds))
                stop = (code.integer("channels") - first).min(tile.width)
                for channel in code.range(0, stop, tile.lanes):
                    slide, ring = _Slide(self, first + channel), code.scratch.cast(F32) + channel
                    for line in code.range(*_pair(bounds + 2)):
                        offsets = code.pointer("lines", I32) + (1 + self.size[0]) * line
                        rows = [ring + offsets[1 + row] for row in range(self.size[0])]
                        slide.emit(rows, output + offsets[0])

    def _matrices(self, code: Code, panel: Value, image: Value) -> ItemOperands:
        weights = code.pointer("product_weights", U8)
        following = (panel + 1 < code.integer("panels")).select(panel + 1, 0)
        ahead = weights + following * code.integer("product_panel_bytes")
        return ItemOperands(
            code.pointer("product_input", U8) + image * code.integer("input_bytes"),
            weights,
            code.pointer("product_columns", I32),
            panel * -self.product.tile.width,
            (panel, None),
            Prefetcher(ahead, code.integer("ahead_step")),
        )


class _Slide:
    """One vector of channels along a row. Each input is read once, for all the pixels it is in."""

    def __init__(self, kernel: SlidingWindow, channel: Value) -> None:
        code, tile, taps = channel.code, kernel.product.tile, prod(kernel.size)
        self.kernel, self.channel, self.code = kernel, channel, code
        self.lanes, self.pixel_size = tile.lanes, tile.width
        self.carried = (kernel.size[1] - 1) // kernel.stride  # Sums begun, and not yet complete.
        columns = code.pointer("columns", I32) + channel * kernel.epilogue.slots(code.target)
        self.bias, self.finish = columns.cast(F32), kernel.epilogue.finisher(columns, 0, tile.lanes)
        self.weights = code.pointer("weights", F32) + channel * taps
        self.held: list[Value] = []
        if taps + self.carried + _WORKING_REGISTERS <= code.target.registers:
            self.held = [self._weight(tap) for tap in range(taps)]
        self.dilation = code.integer("dilation") if code.has("dilation") else code.index(1)
        self.source, self.target = Variable(code.index(0)), Variable(code.index(0))

    def _weight(self, tap: int) -> Value:
        return self.held[tap] if self.held else (self.weights + tap * self.lanes).load(self.lanes)

    def emit(self, rows: list[Pointer], output: Pointer) -> None:
        code = self.code
        dilation, channels = self.dilation, code.integer("channels")
        step = dilation * channels

        def give(total: Value | None) -> None:
            assert total is not None
            place = output + self.channel + self.target.value
            count = channels - self.channel if self.kernel.ragged else None
            place.store(self.finish(total, Destination(0, self.channel)), count)
            self.target.value += step

        # A dilated window meets only every so many pixels.
        for phase in code.range(dilation) if code.has("dilation") else [code.index(0)]:
            self.source.value, self.target.value = phase * self.pixel_size, phase * channels
            sums: _Sums = [None] * self.carried
            for _ in range(self.carried):
                sums = self._advance(rows, sums, begins=True)[1:]
            carried = [Variable(total) for total in sums if total is not None]
            stop = code.integer("width") * channels - self.carried * step
            for _ in code.range(self.target.value, stop, step):
                done, *sums = self._advance(rows, [total.value for total in carried], begins=True)
                give(done)
                for variable, total in zip(carried, sums, strict=True):
                    assert total is not None
                    variable.value = total
            sums = [total.value for total in carried]
            for _ in range(self.carried):
                done, *sums = self._advance(rows, sums, begins=False)
                give(done)

    def _advance(self, rows: list[Pointer], carried: _Sums, begins: bool) -> _Sums:
        """Add the columns that complete the first pixel. Another pixel perhaps `begins` in them."""
        (height, width), stride = self.kernel.size, self.kernel.stride
        sums = [*carried, self.bias.load(self.lanes) if begins else None]
        for column, row in product(range(width - stride, width), range(height)):
            offset = (column - self.carried * stride) * self.pixel_size
            values = (rows[row] + self.source.value + offset).load(self.lanes)
            for pixel, total in enumerate(sums):
                if total is not None and (tap := column - pixel * stride) >= 0:
                    weight = self._weight(tap * height + row)
                    sums[pixel] = values.multiply_add(weight, total).pinned()
        self.source.value += self.dilation * (stride * self.pixel_size)
        return sums


def _pair(place: Pointer) -> tuple[Value, Value]:
    return place[0].to(I64), place[1].to(I64)
