"""A rotary embedding."""

from math import prod

import numpy as np

from interp.jit.emit import F32, I64, Code, Microkernel, Variable
from interp.jit.scope import Scope, lowering
from interp.passes.rotary import Rotary
from interp.plan.nodes import PlanNode

_FACTORS = 8


class RotateHalves(Microkernel):
    """Each item is a row. `axes` has, from the innermost, a size and then each factor's step."""

    negatives: tuple[bool, ...]

    def emit(self, code: Code) -> None:
        lanes, half = code.target.lanes, code.integer("half")
        for row in code.items():
            offsets, rest = Variable(code.constant(I64.vector(_FACTORS), 0)), Variable(row)
            for number in code.range(code.integer("rank")):
                axis = code.pointer("axes", I64) + number * (1 + _FACTORS)
                offsets.value += (axis + 1).load(_FACTORS) * (rest.value % axis[0])
                rest.value //= axis[0]
            factors = [
                code.pointer(f"factor{n}", F32) + offsets.value.lane(n) for n in range(_FACTORS)
            ]
            for at in code.range(0, half, lanes):
                read = [(factor + at).load(lanes) for factor in factors]
                terms = zip(self.negatives, read[::2], read[1::2], strict=True)
                a, b, c, d = (-(x * y) if is_negative else x * y for is_negative, x, y in terms)
                output = code.pointer("output", F32) + 2 * half * row + at
                output.store_rows([0, half], [[a + b], [c + d]], half - at)


@lowering(Rotary)
def rotary(scope: Scope, node: PlanNode, step: Rotary) -> None:
    *outer, width = scope.shape(node.outputs[0])
    factors = [factor for summand in step.summands for factor in summand.factors]
    axes = [
        [size, *(strides.step(axis) for _, strides in factors)]
        for axis, size in enumerate(outer)
        if size > 1
    ]
    scope.call(
        RotateHalves(tuple(summand.is_negative for summand in step.summands)),
        {f"factor{n}": scope.read(i) + 4 * strides.start for n, (i, strides) in enumerate(factors)},
        items=prod(outer),
        work=8 * prod(outer) * width,
        output=scope.write(node.outputs[0]),
        axes=scope.table(np.array(axes[::-1], np.int64)),
        rank=len(axes),
        half=width // 2,
    )
