"""CUMSUM, in the order and the precision of its kernel."""

from interp.jit.emit import Code, Microkernel, Type, Variable
from interp.jit.emit.rows import lanes_for
from interp.jit.ops.reduction.reduce import around_axis, column_block
from interp.jit.scope import Scope, lowering
from interp.kernels.reductions.axes import CumulativeSum
from interp.plan.nodes import PlanNode


class RunningSum(Microkernel):
    """Each item is `lanes` columns. It starts at the row `first`, and moves by `stride`."""

    element: Type
    lanes: int
    exclusive: bool

    def emit(self, code: Code) -> None:
        count, inner, first, stride = map(code.integer, ("count", "inner", "first", "stride"))
        input, output = (code.pointer(name, self.element) for name in ("input", "output"))
        for item in code.items():
            outer, column = column_block(item, inner, self.lanes)
            start = (outer * count + first) * inner + column
            total = Variable(code.constant(self.element.vector(self.lanes), 0))
            for row in code.range(count):
                place, before = start + row * stride, total.value
                total.value = before + (input + place).load(self.lanes)
                room = inner - column if self.lanes > 1 else None
                (output + place).store(before if self.exclusive else total.value, room)


@lowering(CumulativeSum)
def lower_cumulative_sum(scope: Scope, node: PlanNode, step: CumulativeSum) -> None:
    (input, _), (output,) = node.inputs, node.outputs
    (outer, count, inner), element = around_axis(scope, node), Type.of(scope.dtype(input))
    lanes = 1 if inner == 1 else lanes_for(inner, element, scope.target, 2)
    scope.call(
        RunningSum(element, lanes, step.exclusive),
        items=outer * -(-inner // lanes),
        work=32 * scope.size(input) // lanes,
        input=scope.read(input),
        output=scope.write(output),
        count=count,
        inner=inner,
        first=count - 1 if step.reverse else 0,
        stride=-inner if step.reverse else inner,
    )
