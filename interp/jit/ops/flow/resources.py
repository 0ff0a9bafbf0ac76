"""Resource variables. Each is a port, which is read and assigned where it lies."""

from interp.graph import DType
from interp.jit.scope import Scope, lowering
from interp.kernels.stateful.variables import AssignVariable, ReadVariable
from interp.plan.nodes import PlanNode


@lowering(ReadVariable, AssignVariable, types=tuple(DType))
def access(scope: Scope, node: PlanNode, step: ReadVariable | AssignVariable) -> None:
    ((variable, _),) = scope.accesses(node)
    if isinstance(step, ReadVariable):
        scope.fetch(node, scope.variables[variable])
    else:
        scope.store(node.inputs[1], scope.variables[variable])
