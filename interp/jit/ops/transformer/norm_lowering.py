"""A norm, as one sweep along the row for each of its sums and one for its results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum

from interp.frozen import frozen
from interp.jit.emit import F32, Code, Microkernel, Value, Variable
from interp.jit.ops.elementwise.operations import Numbers, Operation
from interp.jit.ops.elementwise.translation import Arguments, prefixed, translate
from interp.jit.scope import Scope, lowering
from interp.kernels.movement.reordering import Transpose
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.reductions.axes import Reduce
from interp.passes.norms import RowNorm, Varying
from interp.plan.nodes import PlanNode


class Total(Enum):
    SUM = "sum"
    MEAN = "mean"


@frozen
class NormalizeRows(Microkernel):
    """Each item is a row. Values are numbered: first the sources, then each operation's result."""

    sources: tuple[Varying, ...]
    operations: tuple[tuple[Operation | Total, tuple[int, ...]], ...]
    sinks: tuple[int, ...]

    def emit(self, code: Code) -> None:
        lanes, width = min(4 * code.target.lanes, 32), code.integer("width")
        for row in code.items():
            scalars = {
                n: code.pointer(f"source{n}", F32)[row if varying is Varying.BY_ROW else 0]
                for n, varying in enumerate(self.sources)
                if varying in (Varying.BY_ROW, Varying.NEITHER)
            }
            for n, (operation, operands) in enumerate(self.operations, len(self.sources)):
                if isinstance(operation, Total):
                    sums = Variable(code.constant(F32.vector(lanes), 0))
                    for _, count, value in self._sweep(row, lanes, scalars):
                        terms = value(operands[0])
                        sums.value += (
                            terms
                            if count is None
                            else code.first_lanes(count, lanes).select(terms, 0)
                        )
                    total = sums.value.reduce(Value.__add__)
                    scalars[n] = total / width.to(F32) if operation is Total.MEAN else total
                elif all(operand in scalars for operand in operands):
                    function = operation.bind(Numbers(code, 0).within(n))
                    scalars[n] = function(*(scalars[operand] for operand in operands))
            sinks = {n: code.pointer(f"sink{n}", F32) for n in self.sinks}
            for n in filter(scalars.__contains__, self.sinks):
                sinks.pop(n)[row] = scalars[n]
            for column, count, value in self._sweep(row, lanes, scalars):
                for n, sink in sinks.items():
                    (sink + row * width + column).store(value(n), count)

    def _sweep(
        self, row: Value, lanes: int, scalars: dict[int, Value]
    ) -> Iterator[tuple[Value, Value | None, Callable[[int], Value]]]:
        """Each vector's column, how many lanes count unless all do, and its values by number."""
        code, width = row.code, row.code.integer("width")

        def at(column: Value) -> Callable[[int], Value]:
            found = {n: scalar.splat(lanes) for n, scalar in scalars.items()}

            def value(n: int) -> Value:
                if n not in found and n < len(self.sources):
                    start = row * width if self.sources[n] is Varying.BOTH else 0
                    found[n] = (code.pointer(f"source{n}", F32) + start + column).load(lanes)
                elif n not in found:
                    operation, operands = self.operations[n - len(self.sources)]
                    assert isinstance(operation, Operation)
                    found[n] = operation.bind(Numbers(code, lanes).within(n))(*map(value, operands))
                return found[n]

            return value

        whole = width & -lanes
        for column in code.range(0, whole, lanes):
            yield column, None, at(column)
        with code.when(whole < width):
            yield whole, width - whole, at(whole)


@lowering(RowNorm)
def row_norm(scope: Scope, node: PlanNode, step: RowNorm) -> None:
    same: dict[int | None, int | None] = {}  # What each reshaped tensor was at first.
    uses: dict[PlanNode, list[tuple[int | None, Varying | None]]] = {}
    for part in node.parts:
        if isinstance(part.step, Reshaping | Transpose):
            same[part.outputs[0]] = same.get(part.inputs[0], part.inputs[0])
            continue
        is_total = isinstance(part.step, Reduce)
        result = scope.shape(part.inputs[0] if is_total else part.outputs[0])
        operands = part.inputs[:1] if is_total else part.inputs
        uses[part] = [
            (same.get(i, i), step.varying(part, scope.shape(i), result)) for i in operands
        ]
    made = [part.outputs[0] for part in uses]
    sources = list(dict.fromkeys(use for own in uses.values() for use in own if use[0] not in made))
    numbers: dict[int | None, int] = {index: n for n, index in enumerate(made, len(sources))}
    arguments: Arguments = {f"source{n}": scope.read(index) for n, (index, _) in enumerate(sources)}
    operations: list[tuple[Operation | Total, tuple[int, ...]]] = []
    for part, own in uses.items():
        given = tuple(numbers.get(use[0]) or sources.index(use) for use in own)
        if isinstance(part.step, Reduce):
            operations.append((Total(part.step.name), given))
        else:
            operation, more = translate(scope, part)
            operations.append((operation, given))
            arguments |= prefixed(numbers[part.outputs[0]], more)
    originals = [same.get(index, index) for index in node.outputs]
    sinks = [index for index in made if index in originals]
    arguments |= {f"sink{numbers[index]}": scope.write(index) for index in sinks}
    for index in filter(same.__contains__, node.outputs):
        scope.alias(index, scope.read(same[index]))
    kinds = tuple(varying for _, varying in sources if varying)
    kernel = NormalizeRows(kinds, tuple(operations), tuple(numbers[index] for index in sinks))
    work = 4 * step.rows * step.width * len(operations)
    scope.call(kernel, arguments, items=step.rows, work=work, width=step.width)
