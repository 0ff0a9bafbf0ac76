"""Questions that passes ask about the arithmetic of nodes."""

from interp.graph import DType
from interp.kernels.elementwise.functions import DIVISIONS
from interp.kernels.elementwise.steps import Function, Lookup
from interp.kernels.fused_activation import UNBOUNDED
from interp.kernels.products.arithmetic import FloatArithmetic
from interp.kernels.products.product import Product
from interp.plan.nodes import PlanNode
from interp.plan.plan import TensorTable

_MODERATE = 2.0**20  # Moving such a factor elsewhere changes only rounding, for all sane operands.


def function_name(node: PlanNode | None) -> str | None:
    """The elementwise function that gives its float32 result, if that is all that it does."""
    if node is None or not isinstance(step := node.step, Function):
        return None
    is_plain = step.bounds == UNBOUNDED and node.setup.output.dtype is DType.FLOAT32
    return step.name if is_plain else None


def scalar(table: TensorTable, index: int | None) -> float | None:
    """The value of a tensor that is one known number."""
    value = table.value(index) if table.is_known(index) and table.size(index) == 1 else None
    return None if value is None else float(value.item())


def scaling(table: TensorTable, node: PlanNode) -> tuple[int, float] | None:
    """The operand and the factor, if the node multiplies by a known number of moderate size."""
    name = function_name(node)
    for side in {"multiply": (1, 0), "divide": (1,)}.get(name or "", ()):
        number, other = scalar(table, node.inputs[side]), node.inputs[1 - side]
        if number is not None and other is not None and 1 / _MODERATE < abs(number) < _MODERATE:
            return other, number if name == "multiply" else 1 / number
    return None


def is_float_layer(table: TensorTable, node: PlanNode) -> bool:
    """Whether it is a product in floats, whose weights and bias are constants."""
    is_float = isinstance(node.step, Product) and isinstance(node.step.arithmetic, FloatArithmetic)
    return is_float and all(i is None or table.tensor(i).is_constant for i in node.inputs[1:])


def forbidden(table: TensorTable, node: PlanNode) -> tuple[int, int] | None:
    """The range that an elementwise node's last operand must avoid, unless it is sure to."""
    step, dtype = node.step, table.dtype(node.inputs[-1])
    if isinstance(step, Lookup) and step.least not in (None, dtype.range[0]):
        return dtype.range[0], (step.least or 0) - 1
    if isinstance(step, Function) and step.name in DIVISIONS and dtype.numpy.kind != "f":
        divisor = table.value(node.inputs[-1])
        return (0, 0) if divisor is None or not divisor.all() else None
    return None
