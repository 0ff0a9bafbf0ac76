"""Sums, products and extremes. A tensor is seen as [outer, count, inner], and loses its middle."""

from __future__ import annotations

import operator
from itertools import groupby
from math import nan, prod

from interp.graph import DType, Shape
from interp.jit.emit import F32, Code, Microkernel, Pointer, Type, Value, Variable
from interp.jit.emit.rows import Combine, fold, lanes_for
from interp.jit.native.buffers import Address
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.checks import one_axis
from interp.kernels.reductions.axes import Reduce, Reduction, extremes
from interp.passes.variances import Variance
from interp.plan.nodes import PlanNode

COMBINE: dict[str, Combine] = {
    "sum": operator.add,
    "product": operator.mul,
    "max": Value.max,
    "min": Value.min,
}


def identity(name: str, dtype: DType) -> float:
    least, greatest = extremes(dtype.numpy)
    return {"sum": 0, "product": 1, "max": least, "min": greatest}[name]


class _Reducing(Microkernel):
    """Float results are multiplied by `scale`."""

    name: str
    input: Type
    total: DType
    lanes: int
    deviations: bool  # The terms are squared distances from `centres`, one for each result.

    def term(self, values: Pointer, centre: Value | None) -> Value:
        x = values.load(self.lanes).to(Type.of(self.total))
        return x if centre is None else (x - centre) * (x - centre)

    @property
    def _starts_at_nan(self) -> bool:
        """An extreme is NaN until it meets a number."""
        return self.name in ("max", "min") and Type.of(self.total).is_float

    def start(self, code: Code) -> Value:
        number = nan if self._starts_at_nan else identity(self.name, self.total)
        return code.constant(Type.of(self.total).vector(self.lanes), number)

    def combine(self, total: Value, term: Value) -> Value:
        combined = COMBINE[self.name](total, term)
        return total.equals(total).select(combined, term) if self._starts_at_nan else combined

    def finish(self, total: Value) -> Value:
        return total * total.code.real("scale") if total.type.is_float else total


class ReduceRows(_Reducing):
    """Each item is a row, and inner is 1."""

    def emit(self, code: Code) -> None:
        count, type = code.integer("count"), Type.of(self.total)
        input, output = code.pointer("input", self.input), code.pointer("output", type)
        for row in code.items():
            output[row] = self.finish(self._row(code, input + row * count, row, count))

    def _row(self, code: Code, values: Pointer, row: Value, count: Value) -> Value:
        centre = code.pointer("centres", F32)[row].splat(self.lanes) if self.deviations else None
        return fold(
            count, self.start(code), self.combine, lambda at: self.term(values + at, centre)
        )


class ReduceColumns(_Reducing):
    """Each item is a vector's width of columns."""

    def emit(self, code: Code) -> None:
        count, inner, type = code.integer("count"), code.integer("inner"), Type.of(self.total)
        input, output = code.pointer("input", self.input), code.pointer("output", type)
        for item in code.items():
            outer, column = column_block(item, inner, self.lanes)
            values, total = input + outer * count * inner + column, Variable(self.start(code))
            centres = code.pointer("centres", F32) + outer * inner + column
            centre = centres.load(self.lanes) if self.deviations else None
            for offset in code.range(0, count * inner, inner):
                total.value = self.combine(total.value, self.term(values + offset, centre))
            (output + outer * inner + column).store(self.finish(total.value), inner - column)


def column_block(item: Value, inner: Value, lanes: int) -> tuple[Value, Value]:
    """The position along the outer axis, and the first column."""
    blocks = (inner + (lanes - 1)) // lanes
    return item // blocks, item % blocks * lanes


def around_axis(scope: Scope, node: PlanNode) -> tuple[int, int, int]:
    """(outer, count, inner) of the first operand, around the axis that the second names."""
    shape = scope.shape(node.inputs[0])
    along = one_axis(scope.fixed_value(node.inputs[1]), len(shape))
    return prod(shape[:along]), shape[along], prod(shape[along + 1 :])


def _stages(shape: Shape, axes: Shape, width: int = 0) -> list[tuple[int, int, int]]:
    """(outer, count, inner) for each run of neighbouring axes, from the first."""
    longer = [(axis in axes, size) for axis, size in enumerate(shape) if size != 1]
    runs = [(gone, prod(n for _, n in run)) for gone, run in groupby(longer, lambda axis: axis[0])]
    stages, outer = [], 1
    for position, (gone, count) in enumerate(runs):
        inner = prod(size for _, size in runs[position + 1 :])
        if not gone:
            outer *= count
            continue
        # Many narrow rows are first taken several at a time, to fill the vectors.
        several = range(1, width // inner + 1) if inner > 1 and count > 4 * width else (1,)
        together = max((n for n in several if count % n == 0), default=1)
        if together > 1:
            stages.append((outer, count // together, together * inner))
        stages.append((outer, together if together > 1 else count, inner))
    return stages or [(1, 1, outer)]


def reduce_into(
    scope: Scope,
    node: PlanNode,
    name: str,
    total: DType,
    output: Address,
    scale: float = 1.0,
    deviations: tuple[Address, Address] | None = None,
) -> None:
    """`deviations` stand in for the input, as values and their centres."""
    input, target, element = node.inputs[0], scope.target, Type.of(total)
    source, centres = deviations or (scope.read(input), 0)
    source_type = Type.of(scope.dtype(input))
    width = 0 if deviations else lanes_for(2**16, element, target, 4)
    stages = _stages(scope.shape(input), _axes(scope, node), width)
    for position, (outer, count, inner) in enumerate(stages, 1):
        is_last = position == len(stages)
        result = output if is_last else Address.temporary(outer * inner * element.size)
        if inner == 1:
            kind: type[_Reducing] = ReduceRows
            lanes = lanes_for(count, element, target, 4 if count > 1024 else 1)
        else:
            kind, lanes = ReduceColumns, lanes_for(inner, element, target, 4)
        scope.call(
            kind(name, source_type, total, lanes, deviations is not None),
            items=outer * -(-inner // lanes),
            work=4 * outer * count * inner,
            input=source,
            centres=centres,
            output=result,
            count=count,
            inner=inner,
            scale=scale if is_last else 1.0,
        )
        source, source_type = result, element


def _axes(scope: Scope, node: PlanNode) -> Shape:
    input, axes = node.inputs
    assert isinstance(node.step, Reduction)
    return node.step.axes(scope.shape(input), scope.fixed_value(axes))


def terms_in(scope: Scope, node: PlanNode) -> int:
    if not scope.size(node.inputs[0]):
        raise NotCompiled("its input is empty")
    return scope.size(node.inputs[0]) // scope.size(node.outputs[0])


@lowering(Reduce)
def lower_reduce(scope: Scope, node: PlanNode, step: Reduce) -> None:
    dtype, count, name, scale = scope.dtype(node.inputs[0]), terms_in(scope, node), step.name, 1.0
    if name == "mean":
        if dtype is not DType.FLOAT32:
            raise NotCompiled(f"the mean of {dtype} has no compiled code")
        name, scale = "sum", 1 / count
    elif name == "sum" and dtype is DType.BOOL:
        name = "max"
    reduce_into(scope, node, name, dtype, scope.write(node.outputs[0]), scale)


@lowering(Variance)
def lower_variance(scope: Scope, node: PlanNode, step: Variance) -> None:
    (values, centres), user = node.inputs, node.parts[-1]
    if len(_stages(scope.shape(values), _axes(scope, user))) > 1:
        raise NotCompiled("its axes are not neighbours")
    count, deviations = terms_in(scope, user), (scope.read(values), scope.read(centres))
    reduce_into(
        scope, user, "sum", DType.FLOAT32, scope.write(user.outputs[0]), 1 / count, deviations
    )
