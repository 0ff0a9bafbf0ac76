"""A concatenation whose operands are quantised unlike its output."""

from interp.jit.emit import U8, Code, Microkernel
from interp.jit.native.buffers import Address
from interp.jit.ops.movement.view_lowering import StandIns, copy_view
from interp.jit.scope import Scope, lowering
from interp.kernels.movement.joining import RescalingConcatenation
from interp.plan.nodes import PlanNode


class Translate(Microkernel):
    """Each item is a byte."""

    def emit(self, code: Code) -> None:
        output, input, table = (code.pointer(name, U8) for name in ("output", "input", "table"))
        for item in code.items():
            output[item] = table[input[item]]


@lowering(RescalingConcatenation)
def concatenate(scope: Scope, node: PlanNode, step: RescalingConcatenation) -> None:
    stand_ins = StandIns(scope, node)
    scope.write(node.outputs[0])
    copies = step.join.copies(stand_ins.add(node.outputs[0]), *stand_ins.operands)
    for (part, source), index, table in zip(copies, node.inputs, step.tables, strict=True):
        target, input = stand_ins.address(part), scope.read(index)
        if table is not None:
            output = target if part.flags.c_contiguous else Address.temporary(source.size)
            arguments = {"output": output, "input": input, "table": scope.table(table)}
            scope.call(Translate(), arguments, items=source.size, work=32 * source.size)
            input = output
        copy_view(scope, part, target, source, input)
