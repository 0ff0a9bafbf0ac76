"""A stage: as many of a plan's first nodes as have fixed shapes, compiled to one binary.

Most plans are one stage. Where shapes depend on data, the node that decides them runs on NumPy
after its stage, and the rest is planned again.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from interp.graph import Array, Shape
from interp.graph.memory import allocate, with_slack
from interp.jit.native.binary import Binary
from interp.jit.native.buffers import Address, Buffer
from interp.jit.native.routine import Machine, Routine
from interp.jit.scope import Scope, can_lower
from interp.kernels.stateful.variables import Holdings
from interp.passes.order import run_passes
from interp.plan.plan import Plan
from interp.plan.program import Planner
from interp.plan.specialising.prefix import specialise
from interp.plan.structures import ConditionalLoop, every_node
from interp.runtime.bindings import Values
from interp.runtime.executor import Executor

Aliases = Sequence[tuple[int, int]]  # Each output that is also an input's buffer, with that input.


class Stage:
    """Immutable. Operands, results, state and resource variables are all ports of its binary."""

    def __init__(
        self, planner: Planner, machine: Machine, plan: Plan, held: Holdings, aliases: Aliases
    ) -> None:
        special = specialise(planner, plan, held)
        self.plan, self.length, self.obstacle = plan, special.length, special.obstacle
        self.is_last = special.length == len(plan.nodes)
        later = (index for node in plan.nodes[self.length + 1 :] for index in node.inputs)
        # What lives on after the node that follows it.
        self.needed = [
            index
            for index in dict.fromkeys((*plan.outputs, *plan.state, *later))
            if index is not None and not plan.is_known(index)
        ]
        ask = partial(can_lower, machine.target, planner)
        self.flat = flat = run_passes(special.plan, planner, ask)
        self.results = special.results
        scope = Scope(flat, machine.target, machine.threads, planner, special.variables)
        used = {*flat.outputs, *(index for node in flat.nodes for index in node.inputs)}
        given = [i for i in dict.fromkeys((*flat.inputs, *flat.state)) if i in used]
        self.objects = [index for index in given if flat.is_object(index)]
        self._operands = {i: scope.port(i) for i in given if not flat.is_object(i)}
        homes = self._homes(scope, aliases) if self.is_last else {}
        self.takes_aliases = len(homes) == len(aliases)
        if any(isinstance(node.step, ConditionalLoop) for node in every_node(flat.nodes)):
            scope.count_work()
        scope.lower_plan()
        self._results: dict[int, Address] = {}
        for index, result in self.results.items():
            if not flat.is_object(result):
                self._results[index] = homes.get(index) or Address.port(flat.nbytes(result))
                scope.store(result, self._results[index])
        self._variables, self.uncompiled = scope.variables, scope.uncompiled
        self.binary = Binary(scope.schedule, machine.target, machine.threads)
        tables = sum(table.nbytes for table in scope.tables)
        self.nbytes = tables + flat.folded_bytes + 2048 * len(scope.schedule.calls)

    def _homes(self, scope: Scope, aliases: Aliases) -> dict[int, Address]:
        """The inputs' ports that outputs go to, if each has one of the right size to itself."""
        outputs, inputs = ({pair[side] for pair in aliases} for side in (0, 1))
        if not len(outputs) == len(inputs) == len(aliases) or any(
            scope.is_object(input) or scope.nbytes(input) != scope.nbytes(self.results[output])
            for output, input in aliases
        ):
            return {}
        for input in inputs:
            if input not in self._operands:
                self._operands[input] = scope.port(input)
            scope.give_up(self._operands[input])
        return {output: self._operands[input] for output, input in aliases}

    def result_shapes(self) -> dict[int, Shape]:
        """Of those that compiled code writes."""
        return {index: self.flat.shape(self.results[index]) for index in self._results}

    def fresh_results(self) -> Values:
        shapes = self.result_shapes().items()
        return {i: allocate(shape, self.flat.dtype(self.results[i]).numpy) for i, shape in shapes}

    def routine(
        self, machine: Machine, executor: Executor, values: Values, results: Values
    ) -> Routine:
        """`values` has the operands. Any that compiled code cannot read is replaced by a copy."""
        values |= executor.variables_of(self.flat)
        ports: dict[Buffer, Array] = {}
        for index, address in self._operands.items():
            ports[address.buffer] = values[index] = with_slack(values[index])
        for variable, address in self._variables.items():
            held = executor.resources[variable] = with_slack(executor.resources[variable])
            ports[address.buffer] = held
        ports |= {address.buffer: results[index] for index, address in self._results.items()}
        objects = {index: values[index] for index in self.objects}
        return Routine(self.binary, machine, executor, ports, objects)

    def object_results(self, routine: Routine) -> Values:
        return {
            index: routine.objects[i] if i in routine.objects else self.flat.fixed_value(i)
            for index, i in self.results.items()
            if index not in self._results
        }
