"""ARG_MAX and ARG_MIN, on a tensor seen as [outer, count, inner]."""

import operator
from math import inf

from interp.graph import DType
from interp.jit.emit import I32, I64, Code, Microkernel, Type, Value, Variable
from interp.jit.emit.rows import fold_row, lanes_for
from interp.jit.ops.reduction.reduce import COMBINE, around_axis, column_block, identity
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.reductions.axes import ArgExtreme
from interp.plan.nodes import PlanNode


class _Finding(Microkernel):
    name: str  # max or min
    input: DType
    output: Type
    lanes: int

    def worst(self, code: Code) -> Value:
        type, infinite = Type.of(self.input), -inf if self.name == "max" else inf
        number = infinite if type.is_float else identity(self.name, self.input)
        return code.constant(type.vector(self.lanes), number)


class FindInRows(_Finding):
    """Each item is a row: one walk finds the extreme, and another its first position."""

    def emit(self, code: Code) -> None:
        count, lanes, worst = code.integer("count"), self.lanes, self.worst(code)
        input = code.pointer("input", worst.type.scalar)
        output = code.pointer("output", self.output)
        combine = COMBINE[self.name]
        for row in code.items():
            values = input + row * count
            best = fold_row(values, count, worst, combine).splat(lanes)
            first = Variable(code.index(0))
            # Backwards and without branches, so that the position is never mispredicted.
            last = (count - 1) & -lanes
            for distance in code.range(0, count, lanes):
                offset = last - distance
                hits = combine(worst, (values + offset).load(lanes)).equals(best).bit_mask().to(I64)
                first.value = hits.differs(0).select(offset + hits.trailing_zeros(), first.value)
            output[row] = first.value.to(self.output)


class FindInColumns(_Finding):
    """Each item is a vector's width of columns."""

    def emit(self, code: Code) -> None:
        count, inner, worst = code.integer("count"), code.integer("inner"), self.worst(code)
        input = code.pointer("input", worst.type.scalar)
        output = code.pointer("output", self.output)
        beats = operator.gt if self.name == "max" else operator.lt
        for item in code.items():
            outer, column = column_block(item, inner, self.lanes)
            values = input + outer * count * inner + column
            best, position = Variable(worst), Variable(code.constant(I32.vector(self.lanes), 0))
            for row in code.range(count):
                x = (values + row * inner).load(self.lanes)
                position.value = beats(x, best.value).select(row.to(I32), position.value)
                best.value = COMBINE[self.name](best.value, x)
            (output + outer * inner + column).store(position.value.to(self.output), inner - column)


@lowering(ArgExtreme)
def lower_arg_extreme(scope: Scope, node: PlanNode, step: ArgExtreme) -> None:
    (input, _), (output,) = node.inputs, node.outputs
    (outer, count, inner), dtype = around_axis(scope, node), scope.dtype(input)
    if count >= 2**31:
        raise NotCompiled("its axis is too long")
    if inner == 1:
        kind: type[_Finding] = FindInRows
        lanes = lanes_for(count, Type.of(dtype), scope.target)
    else:
        kind, lanes = FindInColumns, lanes_for(inner, I32, scope.target, 2)
    scope.call(
        kind("max" if step.greatest else "min", dtype, Type.of(scope.dtype(output)), lanes),
        items=outer * -(-inner // lanes),
        work=8 * scope.size(input),
        input=scope.read(input),
        output=scope.write(output),
        count=count,
        inner=inner,
    )
