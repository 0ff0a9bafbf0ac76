"""Max, average and L2 pooling. Each item is a row of the output."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from math import inf, prod
from typing import NamedTuple

from interp.jit.emit import F32, F64, I32, Code, Microkernel, Pointer, Type, Value, Variable
from interp.jit.emit.rows import lanes_for, store_ahead
from interp.jit.native.schedule import Argument
from interp.jit.ops.elementwise.translation import clamp_arguments
from interp.jit.ops.elementwise.vector_functions import max_or_nan
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.images.pooling import AveragePool, L2Pool, MaxPool, Pool
from interp.kernels.windows import Geometry
from interp.plan.nodes import PlanNode

UNROLLED_TAPS = 9


class Span(NamedTuple):
    """The part of a window that lies on the image, along one axis. The first three are offsets."""

    first: Value
    stop: Value
    step: Value
    taps: Value


class Pooling(Microkernel):
    name: str  # max, average or l2
    element: Type
    lanes: int
    unrolled: tuple[int, ...] = ()  # A small window for max, whose taps outside repeat an edge.

    def emit(self, code: Code) -> None:
        number, lanes = code.integer, self.lanes
        input, output = code.pointer("input", self.element), code.pointer("output", self.element)
        channels, rows, columns = map(number, ("channels", "output_height", "output_width"))
        low, high = (code.number(name, self.element).splat(lanes) for name in ("low", "high"))
        pitch = number("width") * channels
        for item in code.items():
            image = input + item // rows * number("height") * pitch
            down = _inside(code, item % rows, "height", pitch)
            for column in code.range(columns):
                across = _inside(code, column, "width", channels)
                start = (item * columns + column) * channels
                count = down.taps * across.taps
                for channel in code.range(0, channels, lanes):
                    taps = self._taps(image + channel, down, across)
                    if self.name == "max":
                        result = self._greatest(code, taps)
                    else:
                        result = self._mean(count, taps)
                    room = code.end * columns * channels - start - channel
                    store_ahead(output + start + channel, result.clamp(low, high), room)

    def _taps(self, image: Pointer, down: Span, across: Span) -> Iterator[Value]:
        code = image.code
        if self.unrolled:
            rows, columns = (
                [(first + tap * step).min(stop - step) if tap else first for tap in range(size)]
                for (first, stop, step, _), size in zip((down, across), self.unrolled, strict=True)
            )
            yield from ((image + y + x).load(self.lanes) for y in rows for x in columns)
            return
        for y in code.range(*down[:3]):
            for x in code.range(*across[:3]):
                yield (image + y + x).load(self.lanes)

    def _greatest(self, code: Code, taps: Iterator[Value]) -> Value:
        if self.unrolled:
            return reduce(max_or_nan, taps)
        type = self.element
        least = -inf if type.is_float else type.range[0]
        best = Variable(code.constant(type.vector(self.lanes), least))
        for tap in taps:
            best.value = max_or_nan(best.value, tap)
        return best.value

    def _mean(self, count: Value, taps: Iterator[Value]) -> Value:
        type = F32 if self.element.is_float else I32
        total = Variable(count.code.constant(type.vector(self.lanes), 0))
        for tap in taps:
            total.value += tap * tap if self.name == "l2" else tap.to(type)
        if self.element.is_float:
            mean = total.value * (1.0 / count.to(F32))
            return mean.apply("sqrt") if self.name == "l2" else mean
        # The extra half keeps a whole quotient clear of the reciprocal's error.
        nudged = abs(total.value).to(F64) + ((count >> 1).to(F64) + 0.5)
        size = (nudged * (1.0 / count.to(F64))).to(I32)
        return (total.value < 0).select(-size, size).to(self.element)


def _inside(code: Code, position: Value, axis: str, step: Value) -> Span:
    first = position * code.integer(f"{axis}_stride") - code.integer(f"{axis}_before")
    stop = (first + code.integer(f"{axis}_window")).min(code.integer(axis))
    return Span(first.max(0) * step, stop * step, step, stop - first.max(0))


def window_arguments(geometry: Geometry) -> dict[str, Argument]:
    parts = {
        "{}": geometry.input,
        "output_{}": geometry.output,
        "{}_stride": geometry.window.stride,
        "{}_before": geometry.before,
        "{}_window": geometry.window.size,
    }
    return {
        name.format(axis): sizes[n]
        for name, sizes in parts.items()
        for n, axis in enumerate(("height", "width"))
    }


@lowering(MaxPool, AveragePool, L2Pool)
def lower_pool(scope: Scope, node: PlanNode, step: Pool) -> None:
    (input,), (output,) = node.inputs, node.outputs
    (batch, *space, channels), dtype = scope.shape(input), scope.dtype(input)
    geometry, window, element = step.window.over(tuple(space)), step.window, Type.of(dtype)
    name = "max" if isinstance(step, MaxPool) else "l2" if isinstance(step, L2Pool) else "average"
    taps = prod(map(min, window.size, space))
    if name == "average" and not element.is_float and taps << dtype.bits >= 2**31:
        raise NotCompiled("its sums may not fit 32 bits")
    unrolls = name == "max" and prod(window.size) <= UNROLLED_TAPS
    working = element if name == "max" else F32
    lanes = lanes_for(channels, working, scope.target, 1 if unrolls else 4)
    scope.call(
        Pooling(name, element, lanes, window.size if unrolls else ()),
        clamp_arguments(step.bounds, dtype) | window_arguments(geometry),
        items=batch * geometry.output[0] if scope.size(output) else 0,
        work=4 * scope.size(output) * (taps + 2),
        input=scope.read(input),
        output=scope.write(output),
        channels=channels,
    )
