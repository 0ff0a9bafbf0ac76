"""A norm, as one sweep along the row for each of its sums and one for its results."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from enum import Enum

from interp.jit.emit import F32, Code, Microkernel, Pointer, Value, Variable
from interp.jit.ops.elementwise.operations import Numbers, Operation
from interp.jit.ops.elementwise.translation import Arguments, prefixed, translate
from interp.jit.scope import Scope, lowering
from interp.kernels.movement.reordering import Transpose
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.reductions.axes import Reduce
from interp.passes.norms import RowNorm, Varying
from interp.plan.nodes import PlanNode

_CACHED = 1024  # Numbers in an item, which stay in the nearest cache with their operands.


class Total(Enum):
    SUM = "sum"
    MEAN = "mean"


class NormalizeRows(Microkernel):
    """Values are numbered: first the sources, then each operation's result.

    An item is a `share` of rows, at most a vector's lanes. They take each sweep in turn, so that
    none waits for its own sum, and what is worked out for each row is worked out for all at once.
    """

    sources: tuple[Varying, ...]
    operations: tuple[tuple[Operation | Total, tuple[int, ...]], ...]
    sinks: tuple[int, ...]

    def emit(self, code: Code) -> None:
        share, width, lanes = code.integer("share"), code.integer("width"), code.target.lanes
        for item in code.items():
            first = item * share
            count = (code.integer("rows") - first).min(share)
            by_row: dict[int, Pointer] = {}

            def keep(n: int, vector: Value, by_row: dict[int, Pointer] = by_row) -> None:
                by_row[n] = code.local(F32, lanes)
                by_row[n].store(vector)

            for n, varying in enumerate(self.sources):
                source = code.pointer(f"source{n}", F32)
                if varying is Varying.BY_ROW:
                    keep(n, (source + first).load(lanes))
                elif varying is Varying.NEITHER:
                    keep(n, source.load().splat(lanes))
            for n, (operation, operands) in enumerate(self.operations, len(self.sources)):
                if isinstance(operation, Total):
                    totals = self._totals(operands[0], first, count, by_row)
                    keep(n, totals / width.to(F32) if operation is Total.MEAN else totals)
                elif all(operand in by_row for operand in operands):
                    function = operation.bind(Numbers(code, lanes).within(n))
                    keep(n, function(*(by_row[operand].load(lanes) for operand in operands)))
            sinks = {n: code.pointer(f"sink{n}", F32) for n in self.sinks}
            for n in filter(by_row.__contains__, self.sinks):
                (sinks.pop(n) + first).store(by_row[n].load(lanes), count)
            for row in code.range(count):
                for column, used, value in self._sweep(first, row, by_row):
                    for n, sink in sinks.items():
                        (sink + (first + row) * width + column).store(value(n), used)

    def _totals(self, term: int, first: Value, count: Value, by_row: dict[int, Pointer]) -> Value:
        code, lanes = first.code, _sweep_lanes(first.code)
        totals = Variable(code.constant(F32.vector(code.target.lanes), 1))
        for row in code.range(count):
            sums = Variable(code.constant(F32.vector(lanes), 0))
            for _, used, value in self._sweep(first, row, by_row):
                terms = value(term)
                sums.value += (
                    terms if used is None else code.first_lanes(used, lanes).select(terms, 0)
                )
            is_earlier = code.first_lanes(row, code.target.lanes)
            totals.value = is_earlier.select(totals.value, sums.value.reduce(Value.__add__))
        return totals.value

    def _sweep(
        self, first: Value, row: Value, by_row: dict[int, Pointer]
    ) -> Iterator[tuple[Value, Value | None, Callable[[int], Value]]]:
        """Each vector's column, how many lanes count unless all do, and its values by number."""
        code, width, lanes = row.code, row.code.integer("width"), _sweep_lanes(row.code)
        scalars = {n: numbers[row] for n, numbers in by_row.items()}

        def at(column: Value) -> Callable[[int], Value]:
            found = {n: scalar.splat(lanes) for n, scalar in scalars.items()}

            def value(n: int) -> Value:
                if n not in found and n < len(self.sources):
                    start = (first + row) * width if self.sources[n] is Varying.BOTH else 0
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


def _sweep_lanes(code: Code) -> int:
    return min(4 * code.target.lanes, 32)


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
    share = min(scope.target.lanes, -(-_CACHED // step.width))
    arguments |= {"rows": step.rows, "width": step.width, "share": share}
    scope.call(kernel, arguments, items=-(-step.rows // share), work=work)
