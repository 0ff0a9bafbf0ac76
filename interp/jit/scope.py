"""A plan, or one block of it, being lowered: where its tensors are, and what is still to do."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from interp.graph import Array, DType, Shape, Tensor
from interp.graph.memory import aligned_copy, with_slack
from interp.jit.emit import Target
from interp.jit.lowering import NotCompiled, lowerings_for
from interp.jit.native.buffers import Address, Buffer
from interp.jit.native.schedule import Handler, Schedule
from interp.runtime.executor import Executor, Values
from interp.runtime.plan import Plan, PlannedNode
from interp.runtime.prepared import PreparedNode

Uncompiled = dict[tuple[int, int], str]  # Why nodes, by subgraph and position, run on NumPy.


@dataclass
class Workshop:
    """What all the scopes of one interpreter share, across resizes."""

    executor: Executor
    target: Target
    threads: int
    packed: dict[Hashable, Any] = field(default_factory=dict)


class Scope:
    """Every tensor lies dense, in row-major order. Lowerings never change their operands."""

    def __init__(
        self, workshop: Workshop, plan: Plan, results: Iterable[int], uncompiled: Uncompiled
    ) -> None:
        """The plan's nodes all have shapes; `results` are the tensors needed afterwards."""
        self.workshop, self.schedule, self.plan = workshop, Schedule(), plan
        self.target, self.call, self.uncompiled = workshop.target, self.schedule.call, uncompiled
        self.addresses: dict[int, Address] = {}
        self.objects: Values = {}  # Strings and handles, which only Python can hold.
        self.variables: Mapping[Any, Any] = {}  # The layout of each resource variable.
        self.work_counter: Address | None = None  # Where loops of unknown length add up theirs.
        self.tables: list[Array] = []  # Read-only arrays made for this plan alone.
        self._on_numpy: list[_OnNumpy] = []
        self._begin(plan.nodes, results)
        for index, value in workshop.executor.state_for(plan).items():
            self.hold(index, value)

    def _begin(self, nodes: Sequence[PlannedNode], results: Iterable[int]) -> None:
        self.results = set(results)
        self.carried: set[Buffer] = set()  # A loop's values, which its body may overwrite.
        self._movable: set[Buffer] = set()
        self._pending = {planned.node: planned for planned in nodes}
        self._consumers: dict[int | None, list[PreparedNode]] = defaultdict(list)
        self._producers = {index: node for node in self._pending for index in node.outputs}
        for node in self._pending:
            for index in dict.fromkeys(node.inputs):
                self._consumers[index].append(node)

    def nested(self, nodes: Sequence[PlannedNode], results: Iterable[int]) -> Scope:
        """A scope for a loop's body or a branch, with the same tensors and schedule."""
        inner = copy(self)
        inner._begin(nodes, results)
        return inner

    def start_counting_work(self) -> None:
        self.work_counter = Address.temporary(8)
        self.schedule.copy(self.work_counter, self.table(np.array(self.plan.work, np.int64)), 8)

    def shape(self, index: int | None) -> Shape:
        assert index is not None
        return self.plan.shapes[index]

    def dtype(self, index: int | None) -> DType:
        assert index is not None
        return self.plan.program.tensors[index].dtype

    def size(self, index: int | None) -> int:
        return prod(self.shape(index))

    def nbytes(self, index: int | None) -> int:
        return self.size(index) * self.dtype(index).numpy.itemsize

    def known(self, index: int | None) -> Array | None:
        """The tensor's value, if it follows from constants and shapes."""
        return None if index is None else self.plan.known.get(index)

    def is_object(self, index: int) -> bool:
        return self.dtype(index).numpy.kind == "O"

    def hold(self, index: int, array: Array) -> None:
        """The tensor lives in this array, which is from `graph.memory` unless it has objects."""
        if self.is_object(index):
            self.objects[index] = array
        else:
            self.addresses[index] = Address.of(array)

    def read(self, index: int | None) -> Address:
        assert index is not None
        if index not in self.addresses:
            value, tensor = self.plan.known[index], self.plan.program.tensors[index]
            if tensor.is_constant:
                self.hold(index, tensor.layout("elements", lambda: with_slack(value)))
            else:
                self.addresses[index] = self.table(value)
        return self.addresses[index]

    def write(self, index: int) -> Address:
        """Fresh memory for an output."""
        address = self.addresses[index] = Address.temporary(self.nbytes(index))
        self._movable.add(address.buffer)
        return address

    def relocate(self, index: int | None, home: Address) -> bool:
        """Have the tensor's producer write it at `home` in the first place, if it can."""
        address = self.read(index)
        return address.resolved().buffer in self._movable and address.move_to(
            home, self.nbytes(index)
        )

    def is_spare(self, index: int | None, node: PreparedNode) -> bool:
        """Whether the tensor has a buffer to itself that nothing needs once `node` has read it."""
        buffer = self.read(index).resolved().buffer
        if buffer.size != self.nbytes(index) or not (
            buffer in self._movable or buffer in self.carried
        ):
            return False
        sharing = {i for i, at in self.addresses.items() if at.resolved().buffer is buffer}
        readers = (reader for i in sharing for reader in self._consumers[i])
        uses = sum(i in sharing for i in node.inputs)
        return uses == 1 and not (sharing & self.results or any(map(self.is_pending, readers)))

    def overwrite(self, node: PreparedNode, index: int | None, output: int) -> Address:
        """Memory for an output that starts out as an operand: its own, if that is spare."""
        if self.is_spare(index, node):
            self.alias(output, self.read(index))
        else:
            self.schedule.copy(self.write(output), self.read(index), self.nbytes(index))
        return self.read(output)

    def alias(self, index: int, address: Address) -> None:
        """The output is bytes that are already somewhere, and that will not change."""
        if self.plan.program.tensors[index].is_variable:  # It will be updated in place.
            self.schedule.copy(self.write(index), address, self.nbytes(index))
        else:
            self.addresses[index] = address

    def table(self, values: Array) -> Address:
        """Read-only numbers for this plan alone."""
        self.tables.append(aligned_copy(values))
        return Address.of(self.tables[-1])

    def tensor(self, index: int | None) -> Tensor:
        assert index is not None
        return self.plan.program.tensors[index]

    def stored(self, tensor: Tensor) -> Address:
        """A constant's bytes as the file has them."""
        data = tensor.data
        assert data is not None
        return Address.of(data.layout("stored", lambda: with_slack(data.read())))

    def check_memory(self, size: int, what: str) -> None:
        self.workshop.executor.check_memory(size, what)

    def consumers(self, index: int) -> Sequence[PreparedNode]:
        return self._consumers[index]

    def producer(self, index: int | None) -> PreparedNode | None:
        return None if index is None else self._producers.get(index)

    def sole_consumer(self, index: int) -> PreparedNode | None:
        """The one node that needs the tensor, if it could take place now given that tensor."""
        consumers = self._consumers[index]
        if len(consumers) != 1 or index in self.results or not self.is_pending(consumers[0]):
            return None
        others = (other for other in consumers[0].inputs if other != index)
        return consumers[0] if all(map(self.is_ready, others)) else None

    def is_ready(self, index: int | None) -> bool:
        return index is None or index in self.addresses or index in self.plan.known

    def is_pending(self, node: PreparedNode) -> bool:
        return node in self._pending

    def absorb(self, node: PreparedNode) -> None:
        """A later node's work is being done now, as part of the current one."""
        del self._pending[node]

    def lower_all(self) -> None:
        outer = self.schedule.owner
        for node in list(self._pending):
            if planned := self._pending.pop(node, None):
                self.schedule.owner = (node.subgraph, node.position)
                self._lower(planned)
        self.schedule.owner = outer

    def _lower(self, planned: PlannedNode) -> None:
        node, reason = planned.node, "the operator has no compiled form"
        for lower in lowerings_for(type(node.step)):
            try:
                return lower(self, node)
            except NotCompiled as refusal:
                reason = reason if lower.fuses else str(refusal)
        self.uncompiled[node.subgraph, node.position] = reason
        for index in node.outputs:
            if not self.is_object(index):
                self.write(index)
        return self.schedule.python(self.on_numpy(node))

    def on_numpy(self, node: PreparedNode) -> Handler:
        """Runs the node's NumPy kernel in place. As `on_signal`, it explains a failed check."""
        self._on_numpy.append(_OnNumpy(self, node))
        return self._on_numpy[-1].handler()

    def forget_views(self) -> None:
        """The buffers are about to move."""
        for runner in self._on_numpy:
            vars(runner).pop("views", None)


class _OnNumpy:
    def __init__(self, scope: Scope, node: PreparedNode) -> None:
        self.node, self.plan, self.objects = node, scope.plan, scope.objects
        self.executor = scope.workshop.executor
        used = [index for index in (*node.inputs, *node.outputs) if index is not None]
        self.places = {
            index: scope.addresses[index]
            for index in used
            if index not in scope.plan.known and not scope.is_object(index)
        }
        # A handle or a subgraph may keep an operand, and the arena's memory is soon reused.
        self.may_keep = node.has_effects or any(map(scope.is_object, node.outputs))

    def handler(self) -> Handler:
        return Handler(self.run, list(self.places.values()))

    @cached_property
    def views(self) -> Values:
        tensors, shapes = self.plan.program.tensors, self.plan.shapes
        return {i: at.view(shapes[i], tensors[i].dtype.numpy) for i, at in self.places.items()}

    def operand(self, index: int, is_state: bool) -> Array:
        if index in self.views:
            view = self.views[index]
            return view.copy() if self.may_keep and not is_state else view
        return self.plan.known[index] if index in self.plan.known else self.objects[index]

    def run(self) -> None:
        operands = [
            None if index is None else self.operand(index, declared.state)
            for index, declared in zip(self.node.inputs, self.node.declarations, strict=True)
        ]
        results = self.executor.run_timed(self.node, operands)
        for index, result in zip(self.node.outputs, results, strict=True):
            if index in self.views:
                self.views[index][...] = result
            else:
                self.objects[index] = result
