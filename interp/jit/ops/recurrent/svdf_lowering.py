"""Lowers SVDF."""

from __future__ import annotations

from interp.frozen import frozen
from interp.jit.emit import F32, I32, Code, Microkernel, Pointer, Type, Value
from interp.jit.native.schedule import Argument
from interp.jit.ops.recurrent.integer_cell import rescale_arguments, rescaled_by_argument
from interp.jit.ops.recurrent.parameters import TYPES, Parameters
from interp.jit.ops.recurrent.vector_cell import activated, row_at, total, units_at_once
from interp.jit.scope import NotCompiled, Scope, lowering
from interp.kernels.recurrent.svdf import RealFilter, Svdf
from interp.plan.nodes import PlanNode


@frozen
class FilterMemory(Microkernel):
    """An item is one row of the batch: it takes in the `responses`, and gives the units' sums."""

    memory: Type
    output: Type
    activation: str | None  # None for integers.

    @property
    def lane(self) -> Type:
        return F32 if self.activation else I32

    def emit(self, code: Code) -> None:
        units, filters, depth = map(code.integer, ("units", "filters", "depth"))
        lanes, sums = units_at_once(self.lane, code.target), code.scratch.cast(self.lane)
        for item in code.items():
            memory = code.pointer("memory", self.memory) + item * filters * depth
            self._remember(memory, code.pointer("responses", self.lane) + item * filters)
            for unit in code.range(units):
                sums[unit] = self._weigh(memory, unit * code.integer("span"))
            output = code.pointer("output", self.output) + item * units
            for unit in code.range(0, units, lanes):
                values = row_at(sums)(unit)
                if code.has("bias"):
                    values += row_at(code.pointer("bias", self.lane))(unit)
                (output + unit).store(self._finish(values).to(self.output), units - unit)

    def _remember(self, memory: Pointer, responses: Pointer) -> None:
        """Moving the whole memory by one leaves each filter a last place to overwrite."""
        code = memory.code
        filters, depth = code.integer("filters"), code.integer("depth")
        memory.copy_from(memory + 1, filters * depth - 1)
        for filter in code.range(filters):
            response = responses[filter]
            stored = response if self.activation else response + code.integer("memory_zero", I32)
            memory[(filter + 1) * depth - 1] = stored.to(self.memory)

    def _weigh(self, memory: Pointer, start: Value) -> Value:
        code = memory.code
        weights = row_at(code.pointer("weights", self.lane) + start)

        def terms(place: Value) -> Value:
            values = row_at(memory + start)(place).to(self.lane)
            centred = values if self.activation else values - code.integer("memory_zero", I32)
            return centred * weights(place)

        return total(terms, code.integer("span"), self.lane)

    def _finish(self, sums: Value) -> Value:
        if self.activation:
            return activated(self.activation, sums)
        zero_point, low, high = (sums.code.integer(n, I32) for n in ("zero_point", "low", "high"))
        steps = rescaled_by_argument(sums, "output")
        return steps.clamp(low - zero_point, high - zero_point) + zero_point


@lowering(Svdf, types=TYPES)
def svdf(scope: Scope, node: PlanNode, step: Svdf) -> None:
    parameters, filter = Parameters(scope, node, step.parameters), step.filter
    if not isinstance(filter, RealFilter) and filter.curve:
        raise NotCompiled("its activation is not a clamp")
    batch, size = scope.shape(node.inputs[0])[0], step.time_weights.tensor.size
    parameters.require_state(step.memory, batch * size)
    output = scope.write(node.outputs[0])
    if not batch:
        return
    arguments: dict[str, Argument] = {"bias": parameters.joined([step.bias])} if step.bias else {}
    activation = filter.activation if isinstance(filter, RealFilter) else None
    if not isinstance(filter, RealFilter):
        arguments["low"], arguments["high"] = filter.bounds
        arguments |= rescale_arguments("output", filter.rescale)
        arguments |= {"memory_zero": filter.memory_zero_point, "zero_point": filter.zero_point}
    memory, result = Type.of(step.memory.tensor.dtype), Type.of(node.setup.output.dtype)
    scope.call(
        FilterMemory(memory, result, activation),
        arguments,
        items=batch,
        work=batch * (4 * size + 256 * step.units),
        scratch=4 * step.units,
        responses=parameters.multiply(step.respond, step.input),
        weights=parameters.joined([step.time_weights]),
        memory=parameters.read(step.memory),
        output=output,
        units=step.units,
        filters=step.units * step.rank,
        depth=step.depth,
        span=step.rank * step.depth,
    )
