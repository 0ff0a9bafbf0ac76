"""Sums, products and extremes. A tensor is seen as [outer, count, inner], and loses its middle."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from itertools import groupby
from math import prod

from interp.graph import DType, Shape
from interp.jit.elementwise.operations import ToStored
from interp.jit.elementwise.passes import map_elements
from interp.jit.elementwise.translation import Translation, rescaled, stored_arguments
from interp.jit.emit import I32, Code, Kernel, Type, Value, Variable
from interp.jit.emit.rows import Combine, fold_row, lanes_for
from interp.jit.lowering import NotCompiled, lowering
from interp.jit.native.buffers import Address
from interp.jit.scope import Scope
from interp.kernels.elementwise.steps import rescaled_to
from interp.kernels.reductions import QuantizedSum, Reduce, Reduction, SumScaling, extremes
from interp.runtime.plan import placeholder
from interp.runtime.prepared import PreparedNode

COMBINE: dict[str, Combine] = {
    "sum": operator.add,
    "product": operator.mul,
    "max": Value.max,
    "min": Value.min,
}


def identity(name: str, dtype: DType) -> float:
    least, greatest = extremes(dtype.numpy)
    return {"sum": 0, "product": 1, "max": least, "min": greatest}[name]


@dataclass(frozen=True)
class _Reducing(Kernel):
    """Float results are multiplied by `scale`."""

    name: str
    input: Type
    total: DType
    lanes: int

    def start(self, code: Code) -> Value:
        return code.constant(
            Type.of(self.total).vector(self.lanes), identity(self.name, self.total)
        )

    def finish(self, total: Value) -> Value:
        return total * total.code.real("scale") if total.type.is_float else total


class ReduceRows(_Reducing):
    """Each item is a row, and inner is 1."""

    def emit(self, code: Code) -> None:
        count, type = code.integer("count"), Type.of(self.total)
        input, output = code.pointer("input", self.input), code.pointer("output", type)
        for row in code.items():
            total = fold_row(input + row * count, count, self.start(code), COMBINE[self.name])
            output[row] = self.finish(total)


class ReduceColumns(_Reducing):
    """Each item is a vector's width of columns."""

    def emit(self, code: Code) -> None:
        count, inner, type = code.integer("count"), code.integer("inner"), Type.of(self.total)
        input, output = code.pointer("input", self.input), code.pointer("output", type)
        for item in code.items():
            outer, column = column_block(item, inner, self.lanes)
            values, total = input + outer * count * inner + column, Variable(self.start(code))
            for offset in code.range(0, count * inner, inner):
                terms = (values + offset).load(self.lanes).to(type)
                total.value = COMBINE[self.name](total.value, terms)
            (output + outer * inner + column).store(self.finish(total.value), inner - column)


def column_block(item: Value, inner: Value, lanes: int) -> tuple[Value, Value]:
    """The position along the outer axis, and the first column."""
    blocks = (inner + (lanes - 1)) // lanes
    return item // blocks, item % blocks * lanes


def _stages(shape: Shape, axes: Shape, width: int) -> list[tuple[int, int, int]]:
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


def _reduce(
    scope: Scope, node: PreparedNode, name: str, total: DType, output: Address, scale: float = 1.0
) -> None:
    input, target = node.inputs[0], scope.target
    source, source_type, element = scope.read(input), Type.of(scope.dtype(input)), Type.of(total)
    stages = _stages(scope.shape(input), _axes(scope, node), lanes_for(2**16, element, target, 4))
    for position, (outer, count, inner) in enumerate(stages, 1):
        is_last = position == len(stages)
        result = output if is_last else Address.temporary(outer * inner * element.size)
        if inner == 1:
            kind: type[_Reducing] = ReduceRows
            lanes = lanes_for(count, element, target, 4 if count > 1024 else 1)
        else:
            kind, lanes = ReduceColumns, lanes_for(inner, element, target, 4)
        scope.call(
            kind(name, source_type, total, lanes),
            items=outer * -(-inner // lanes),
            work=4 * outer * count * inner,
            input=source,
            output=result,
            count=count,
            inner=inner,
            scale=scale if is_last else 1.0,
        )
        source, source_type = result, element


def _axes(scope: Scope, node: PreparedNode) -> Shape:
    input, axes = node.inputs
    assert isinstance(node.step, Reduction) and axes is not None
    return node.step.axes(placeholder(scope.shape(input), DType.BOOL), scope.plan.known[axes])


def _count(scope: Scope, node: PreparedNode) -> int:
    if not scope.size(node.inputs[0]):
        raise NotCompiled("its input is empty")
    return scope.size(node.inputs[0]) // scope.size(node.outputs[0])


@lowering(Reduce)
def lower_reduce(scope: Scope, node: PreparedNode, step: Reduce) -> None:
    dtype, count, name, scale = scope.dtype(node.inputs[0]), _count(scope, node), step.name, 1.0
    if name == "mean":
        if dtype is not DType.FLOAT32:
            raise NotCompiled(f"the mean of {dtype} has no compiled code")
        name, scale = "sum", 1 / count
    elif name == "sum" and dtype is DType.BOOL:
        name = "max"
    _reduce(scope, node, name, dtype, scope.write(node.outputs[0]), scale)


@lowering(QuantizedSum)
def lower_quantized_sum(scope: Scope, node: PreparedNode, step: QuantizedSum) -> None:
    count, size, dtype = _count(scope, node), scope.size(node.outputs[0]), step.output.dtype
    sums = Address.temporary(4 * size)
    _reduce(scope, node, "sum", DType.INT32, sums)
    if step.scaling is SumScaling.FIXED_POINT:
        finish = rescaled(
            scope, rescaled_to(step.output, step.fixed_point(count)), DType.INT32, dtype
        )
    else:
        (factor, offset), to_even = (
            step.factor_and_offset(count),
            step.scaling is SumScaling.TO_EVEN,
        )
        arguments = stored_arguments(dtype, factor, 0 if to_even else step.output.zero_point)
        operation = ToStored(Type.of(dtype), divides=False, to_even=to_even, offsets=True)
        finish = Translation(operation, arguments | {"offset": offset})
    map_elements(scope, finish, size, (I32, sums), (Type.of(dtype), scope.write(node.outputs[0])))
