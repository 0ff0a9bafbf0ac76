"""A loop that the passes found to be a recurrent layer, as one native call."""

from __future__ import annotations

from functools import partial

from interp.frozen import frozen
from interp.graph import Array, Tensor
from interp.jit.emit import F32, Code, Microkernel, Pointer, Type, Value
from interp.jit.native.buffers import Address
from interp.jit.ops.elementwise.operations import Numbers, Operation
from interp.jit.ops.elementwise.translation import Arguments, prefixed, translate
from interp.jit.ops.flow.jumps import enter_loop
from interp.jit.ops.recurrent.triangles import Triangles
from interp.jit.scope import Scope, lowering
from interp.passes.recurrences import Applied, GateUnits, Recurrence, UnitRun
from interp.plan.nodes import PlanNode

_TERM_WORK = 8


@frozen
class _Read:
    type: Type
    varies: bool


@frozen
class _Compute:
    operation: Operation
    operands: tuple[int, ...]


@frozen
class LoopCell(Microkernel):
    """Each item is a turn. A term that is a number is that gate of the product, with any `bias`."""

    triangles: Triangles
    terms: tuple[_Read | _Compute | int, ...]
    writes: tuple[tuple[Type, int], ...]

    def emit(self, code: Code) -> None:
        units, lanes = code.integer("units"), 2 * code.target.lanes
        sums, last, begun = (code.scratch.cast(F32) + n * code.integer("pitch") for n in range(3))
        hidden = code.pointer("hidden", F32)
        for turn, start, stop in self.triangles.walk(
            code.begin, code.end, hidden, sums, last, begun
        ):
            for unit in code.range(start, stop, lanes):
                values: list[Value] = []
                for number, term in enumerate(self.terms):
                    numbers = Numbers(code, lanes).within(number)
                    values.append(_value(term, numbers, values, sums, turn, unit))
                for number, (type, written) in enumerate(self.writes):
                    place = _row(Numbers(code, lanes).within(f"write{number}"), type, turn)
                    (place + unit).store(values[written], units - unit)


def _row(numbers: Numbers, type: Type, turn: Value) -> Pointer:
    code, stride = numbers.code, f"{numbers.prefix}stride"
    return numbers.pointer("start", type) + (turn * code.integer(stride) if code.has(stride) else 0)


def _value(
    term: _Read | _Compute | int,
    numbers: Numbers,
    values: list[Value],
    sums: Pointer,
    turn: Value,
    unit: Value,
) -> Value:
    code, lanes = numbers.code, numbers.lanes
    if isinstance(term, _Compute):
        return term.operation.bind(numbers)(*(values[n] for n in term.operands))
    if isinstance(term, _Read):
        row = _row(numbers, term.type, turn)
        return (row + unit).load(lanes) if term.varies else row.load().splat(lanes)
    channel = term * code.integer("units") + unit
    total = (sums + channel).load(lanes)
    return total + (code.pointer("bias", F32) + channel).load(lanes) if code.has("bias") else total


@lowering(Recurrence)
def recurrence(scope: Scope, node: PlanNode, loop: Recurrence) -> None:
    translations = {t.node: translate(scope, t.node) for t in loop.terms if isinstance(t, Applied)}
    weights, bias = scope.tensor(loop.product.inputs[1]), loop.product.inputs[2]
    channels, units = weights.shape
    triangles = Triangles.of(scope.target, channels // units)
    packed = weights.layout(triangles, partial(_pack, scope, triangles, weights))
    enter_loop(scope, node, loop)
    arguments: Arguments = {} if bias is None else {"bias": scope.read(bias)}
    terms: list[_Read | _Compute | int] = []
    for number, term in enumerate(loop.terms):
        if isinstance(term, Applied):
            terms.append(_Compute(translations[term.node].operation, term.operands))
            arguments |= prefixed(number, translations[term.node].arguments)
        elif isinstance(term, GateUnits):
            terms.append(term.number)
        else:
            terms.append(_Read(Type.of(scope.dtype(term.tensor)), term.varies))
            arguments |= prefixed(number, _place(scope, term))
    for number, (run, _) in enumerate(loop.writes):
        arguments |= prefixed(f"write{number}", _place(scope, run))
    writes = tuple((Type.of(scope.dtype(run.tensor)), term) for run, term in loop.writes)
    pitch = triangles.gates * (units + -units % triangles.block + triangles.block)
    scope.call(
        LoopCell(triangles, tuple(terms), writes),
        arguments,
        items=loop.turns,
        parallel=False,
        work=loop.turns * units * (3 * channels + _TERM_WORK * len(terms)),
        scratch=3 * 4 * pitch,
        pitch=pitch,
        units=units,
        hidden=scope.read(loop.hidden),
        recurrent_weights=Address.of(packed),
    )


def _place(scope: Scope, run: UnitRun) -> Arguments:
    start = scope.read(run.tensor) + run.offset * scope.dtype(run.tensor).numpy.itemsize
    return {"start": start, "stride": run.stride} if run.stride else {"start": start}


def _pack(scope: Scope, triangles: Triangles, weights: Tensor) -> Array:
    scope.check_memory(6 * weights.size, "the size of the packed weights")
    packed, units = triangles.pack(weights.value), weights.shape[1]
    weights.release(partial(triangles.unpack, packed, units))
    return packed
