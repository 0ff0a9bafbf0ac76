"""Checks on operands for which an integer function has no result."""

from interp.jit.emit import Code, Microkernel, Type
from interp.jit.scope import Scope
from interp.passes.formulas import forbidden
from interp.plan.nodes import PlanNode


class SignalIfWithin(Microkernel):
    """Each item is an element."""

    element: Type

    def emit(self, code: Code) -> None:
        lanes, values = code.target.lanes, code.pointer("values", self.element)
        low, high = code.integer("low", self.element), code.integer("high", self.element)
        for start in code.range(code.begin, code.end, lanes):
            x = (values + start).load(lanes)
            code.signal_if(
                (code.first_lanes(code.end - start, lanes) & (x >= low) & (x <= high)).any()
            )


def check_domain(scope: Scope, node: PlanNode) -> None:
    """If the check fails, the NumPy kernel runs and says why."""
    if (bounds := forbidden(scope, node)) is None:
        return
    operand = node.inputs[-1]
    scope.write(node.outputs[0])
    scope.call(
        SignalIfWithin(Type.of(scope.dtype(operand))),
        items=scope.size(operand),
        work=4 * scope.size(operand),
        parallel=False,
        on_signal=scope.on_numpy(node),
        values=scope.read(operand),
        low=bounds[0],
        high=bounds[1],
    )
