"""Checks on operands for which an integer function has no result."""

from dataclasses import dataclass

from interp.jit.emit import Code, Kernel, Type
from interp.jit.scope import Scope
from interp.kernels.elementwise.functions import DIVISIONS
from interp.kernels.elementwise.steps import Function, Lookup
from interp.runtime.prepared import PreparedNode


@dataclass(frozen=True)
class SignalIfWithin(Kernel):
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


def forbidden(scope: Scope, node: PreparedNode) -> tuple[int, int] | None:
    """The range that the node's last operand must avoid, unless it is sure to."""
    step, dtype = node.step, scope.dtype(node.inputs[-1])
    if isinstance(step, Lookup) and step.least not in (None, dtype.range[0]):
        return dtype.range[0], (step.least or 0) - 1
    if isinstance(step, Function) and step.name in DIVISIONS and dtype.numpy.kind != "f":
        divisor = scope.known(node.inputs[-1])
        return (0, 0) if divisor is None or not divisor.all() else None
    return None


def check_domain(scope: Scope, node: PreparedNode) -> None:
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
