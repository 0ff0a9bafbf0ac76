"""RFFT2D by Cooley and Tukey's transform, in float64. Each lane works on a line of its own."""

from __future__ import annotations

import numpy as np

from interp.graph import Array, DType
from interp.jit.emit import F32, F64, I64, Code, Microkernel, Pointer, Type, Value
from interp.jit.native.buffers import Address
from interp.jit.scope import PLAIN_TYPES, NotCompiled, Scope, lowering
from interp.kernels.signal.spectral import Rfft2d
from interp.plan.nodes import PlanNode

_LANES = 4
_POINT = 2 * _LANES  # Numbers in scratch memory for one point: its real parts, then the imaginary.


class FourierLines(Microkernel):
    """An item is `_LANES` lines. Each reads `taken` points, has zeros after, and writes `kept`.

    Float32 sources are real; all else is complex. `starts` has each line's offsets into the source
    and the target, and in both its points are `stride` points apart.
    """

    source: Type
    target: Type

    def emit(self, code: Code) -> None:
        size, stride, points = code.integer("size"), code.integer("stride"), code.scratch.cast(F64)
        parts = 1 if self.source == F32 else 2
        for item in code.items():
            starts = [code.pointer("starts", I64) + 2 * (item * _LANES + n) for n in range(_LANES)]
            sources = [code.pointer("source", self.source) + parts * start[0] for start in starts]
            targets = [code.pointer("target", self.target) + 2 * start[1] for start in starts]
            for point in code.range(size):
                (points + point * _POINT).store(code.constant(F64.vector(_POINT), 0))
            for point in code.range(code.integer("taken")):
                place = points + code.pointer("reversed", I64)[point] * _POINT
                for part in range(parts):
                    for lane, source in enumerate(sources):
                        place[part * _LANES + lane] = source[point * stride * parts + part].to(F64)
            self._transform(points, size)
            for point in code.range(code.integer("kept")):
                both = (points + point * _POINT).load(_POINT).to(self.target)
                for lane, target in enumerate(targets):
                    (target + 2 * point * stride).store(both.shuffle([lane, _LANES + lane]))

    def _transform(self, points: Pointer, size: Value) -> None:
        """In place, from points in bit-reversed order."""
        code = size.code
        for stage in code.range(size.trailing_zeros()):
            half = 1 << stage
            for start in code.range(0, size, 2 * half):
                for offset in code.range(half):
                    root = code.pointer("roots", F64) + offset * (size >> stage)
                    cosine, sine = root[0], root[1]
                    even = points + (start + offset) * _POINT
                    odd = even + half * _POINT
                    real, imaginary = odd.load(_LANES), (odd + _LANES).load(_LANES)
                    turned = (real * cosine - imaginary * sine, real * sine + imaginary * cosine)
                    for part, value in zip((0, _LANES), turned, strict=True):
                        other = (even + part).load(_LANES)
                        (even + part).store(other + value)
                        (odd + part).store(other - value)


@lowering(Rfft2d, types=PLAIN_TYPES | {DType.COMPLEX64})
def lower_rfft2d(scope: Scope, node: PlanNode, step: Rfft2d) -> None:
    (input, lengths), (output,) = node.inputs, node.outputs
    height, width = np.asarray(scope.value(lengths)).tolist()
    if height & (height - 1) or width & (width - 1) or not scope.size(input):
        raise NotCompiled("a length is not a power of two, or its input is empty")
    (*_, input_height, input_width), bins = scope.shape(input), width // 2 + 1
    images = np.arange(scope.size(input) // (input_height * input_width))[:, None]
    rows = np.arange(min(height, input_height))

    def transform(
        kernel: FourierLines, size: int, starts: tuple[Array, Array], **more: Address | int
    ) -> None:
        lines = np.stack(starts, axis=-1, dtype=np.int64).reshape(-1, 2)
        lines = np.pad(lines, ((0, -len(lines) % _LANES), (0, 0)), mode="edge")
        bit_reversed = np.arange(size).reshape((2,) * (size.bit_length() - 1)).T.ravel()
        scope.call(
            kernel,
            more,
            items=len(lines) // _LANES,
            work=16 * len(lines) * size * size.bit_length(),
            scratch=8 * _POINT * size,
            starts=scope.table(lines),
            reversed=scope.table(bit_reversed.astype(np.int64)),
            roots=scope.table(np.exp(-2j * np.pi * np.arange(size // 2) / size)),
            size=size,
        )

    result = scope.write(output)
    halfway = result if height == 1 else Address.temporary(16 * images.size * rows.size * bins)
    transform(
        FourierLines(F32, F32 if height == 1 else F64),
        width,
        ((images * input_height + rows) * input_width, (images * rows.size + rows) * bins),
        source=scope.read(input),
        target=halfway,
        stride=1,
        taken=min(width, input_width),
        kept=bins,
    )
    if height > 1:
        columns = np.arange(bins)
        transform(
            FourierLines(F64, F32),
            height,
            (images * rows.size * bins + columns, images * height * bins + columns),
            source=halfway,
            target=result,
            stride=bins,
            taken=rows.size,
            kept=height,
        )
