"""Max pooling with positions, and its inverse. Each item is a row of the pooled image."""

from itertools import product
from math import inf, prod

from interp.jit.emit import F32, Code, Microkernel
from interp.jit.emit.rows import lanes_for, store_ahead
from interp.jit.ops.image.pooling_lowering import UNROLLED_TAPS
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.images.argmax_pooling import ArgmaxPool, MaxUnpool
from interp.plan.nodes import PlanNode


class TiledPooling(Microkernel):
    """The windows tile the image, with no overlap, gap or padding."""

    window: tuple[int, ...]
    lanes: int
    inverse: bool

    def emit(self, code: Code) -> None:
        (height, width), lanes = self.window, self.lanes
        image, values, positions = (code.pointer(n, F32) for n in ("image", "values", "positions"))
        channels, columns = code.integer("channels"), code.integer("columns")
        pitch = columns * width * channels
        for row, column, channel in (
            (row, column, channel)
            for row in code.items()
            for column in code.range(columns)
            for channel in code.range(0, channels, lanes)
        ):
            corner = image + row * height * pitch + column * width * channels + channel
            taps = {
                y * width + x: corner + y * pitch + x * channels
                for x, y in product(range(width), range(height))
            }
            pooled = (row * columns + column) * channels + channel
            if self.inverse:
                value, position = ((at + pooled).load(lanes) for at in (values, positions))
                wrong = ~((position >= 0) & (position < len(taps)))
                code.signal_if((wrong & code.first_lanes(channels - channel, lanes)).any())
                for number, tap in taps.items():
                    chosen = position.apply("trunc").equals(number)
                    store_ahead(tap, chosen.select(value, 0), channels - channel)
                continue
            best, position = (code.constant(F32.vector(lanes), start) for start in (-inf, 0))
            for number, tap in taps.items():
                x = tap.load(lanes)
                wins = ~(x <= best) & best.equals(best)  # The first NaN wins, and stays.
                best, position = wins.select(x, best), wins.select(number, position)
            for output, result in ((values, best), (positions, position)):
                store_ahead(output + pooled, result, code.end * columns * channels - pooled)


@lowering(ArgmaxPool, MaxUnpool)
def lower_tiled_pooling(scope: Scope, node: PlanNode, step: ArgmaxPool | MaxUnpool) -> None:
    inverse, window = isinstance(step, MaxUnpool), step.window
    (image,), pooled = (node.outputs, node.inputs) if inverse else (node.inputs, node.outputs)
    batch, rows, columns, channels = scope.shape(pooled[0])
    tiled = (batch, rows * window.size[0], columns * window.size[1], channels)
    if window.size != window.stride or scope.shape(image) != tiled:
        raise NotCompiled("its windows do not tile the image")
    if prod(window.size) > UNROLLED_TAPS:
        raise NotCompiled("its window is large")
    for index in node.outputs:
        scope.write(index)
    values, positions = map(scope.read, pooled)
    scope.call(
        TiledPooling(window.size, lanes_for(channels, F32, scope.target), inverse),
        items=batch * rows,
        work=8 * scope.size(image),
        image=scope.read(image),
        values=values,
        positions=positions,
        channels=channels,
        columns=columns,
        on_signal=scope.on_numpy(node) if inverse else None,
    )
