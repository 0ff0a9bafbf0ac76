"""A plan that runs as one routine, from the user's input buffers to the output buffers."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from interp.graph import Array
from interp.graph.memory import allocate
from interp.jit.flow.flatten import Flattened
from interp.jit.native.buffers import Address, Buffer
from interp.jit.native.routine import Routine
from interp.jit.native.schedule import Handler
from interp.jit.native.threads import Pool
from interp.jit.scope import Uncompiled, Workshop
from interp.jit.stages import root_scope
from interp.runtime.entry import Ports

_MOST_KEPT_BYTES = 2**18


class Whole:
    """The lowered calls. They can be given other ports, when the same input shapes come back."""

    def __init__(self, workshop: Workshop, flat: Flattened, ports: Ports) -> None:
        self.flat, self.uncompiled = flat, Uncompiled()
        self._scope = scope = root_scope(workshop, flat, self.uncompiled)
        program = flat.plan.program
        self._ports: dict[int, Buffer] = {}
        self._snapshots: dict[int, Buffer] = {}
        self._take_inputs(ports)
        scope.lower_all()
        self._give_outputs(ports)
        used = {address.resolved().buffer for _, address in scope.schedule.mentions()}
        self._own = [buffer for buffer in used if buffer.array is None]
        self.is_worth_keeping = sum(
            table.nbytes for table in scope.tables
        ) <= _MOST_KEPT_BYTES and (
            not any(map(scope.is_object, (*program.inputs, *program.outputs)))
        )

    def _take_inputs(self, ports: Ports) -> None:
        scope, program = self._scope, self.flat.plan.program
        for index in (*program.inputs, *program.state):
            scope.hold(index, ports.buffers[index])
            if not scope.is_object(index):
                self._ports[index] = scope.read(index).buffer
        for index, copy in ports.snapshot.items():
            if scope.is_object(index):
                scope.schedule.python(Handler(partial(copy.__setitem__, ..., ports.buffers[index])))
            else:
                self._snapshots[index] = buffer = Buffer(copy.nbytes, copy)
                scope.schedule.copy(Address(buffer), scope.read(index), copy.nbytes)

    def _give_outputs(self, ports: Ports) -> None:
        scope = self._scope
        for index, result in self.flat.results.items():
            if scope.is_object(result):
                source = scope.plan.known if result in scope.plan.known else scope.objects
                scope.schedule.python(Handler(partial(_store, ports, index, source, result)))
                continue
            port, size = Address.of(self._output(ports, index)), scope.nbytes(result)
            self._ports[index] = port.buffer
            if not scope.read(result).move_to(port, size):
                scope.schedule.copy(port, scope.read(result), size)

    def _output(self, ports: Ports, index: int) -> Array:
        """The output's buffer, whose shape it may have taken flattening to find."""
        scope, result = self._scope, self.flat.results[index]
        if ports.buffers[index].shape != scope.shape(result):
            ports.buffers[index] = allocate(scope.shape(result), scope.dtype(result).numpy)
        return ports.buffers[index]

    def attach(self, ports: Ports, pool: Pool) -> Routine:
        for index, buffer in self._ports.items():
            is_output = index in self.flat.results
            buffer.array = self._output(ports, index) if is_output else ports.buffers[index]
        for index, buffer in self._snapshots.items():
            buffer.array = ports.snapshot[index]
        scope = self._scope
        return Routine(scope.schedule, scope.target, pool, scope.workshop.executor)

    def detach(self) -> None:
        """Let go of the arena and the ports. The last routine must never run again."""
        for buffer in (*self._own, *self._ports.values(), *self._snapshots.values()):
            buffer.array = None
        self._scope.forget_views()


def _store(ports: Ports, index: int, values: Mapping[int, Array], key: int) -> None:
    ports.store(index, values[key])
