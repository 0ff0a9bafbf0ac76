"""Chooses where each tensor lies, in place or not, while the nodes of a block are lowered."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from math import inf, prod

from interp.graph import Array, Tensor
from interp.graph.memory import aligned_copy, with_slack
from interp.jit.native.buffers import Address, Buffer
from interp.jit.native.schedule import Schedule
from interp.kernels.stateful.variables import (
    AssignVariable,
    Holdings,
    ReadVariable,
    VariableHandle,
    variable_of,
)
from interp.plan.nodes import PlanNode
from interp.plan.plan import Plan, TensorTable
from interp.plan.structures import Block, every_node


class Allocation(TensorTable):
    """Every tensor lies dense, in row-major order. Several may be *tenants* of one buffer."""

    def __init__(self, plan: Plan, variables: Holdings) -> None:
        self.plan, self.schedule = plan, Schedule()
        self.tensors, self.shapes, self.known = plan.tensors, plan.shapes, plan.known
        self.addresses: dict[int, Address] = {}
        self.variables = {
            variable: Address.port(prod(shape) * dtype.itemsize)
            for variable, (shape, dtype) in variables.items()
        }
        self.tables: list[Array] = []  # Read-only arrays made for this plan alone.
        self.enter(Block(plan.nodes, plan.outputs), ())

    def enter(self, block: Block, expendable: Iterable[Address]) -> None:
        """Start on a block. It may overwrite what is `expendable`, once that has been read."""
        self._now: float = 0
        self._own: set[Buffer] = set()  # Made in this block, so still free to move.
        self._expendable = {address.resolved().buffer for address in expendable}
        self._last_use: dict[int | None, float] = {
            index: now for now, node in enumerate(block.nodes) for index in _operands(node)
        } | dict.fromkeys(block.results, inf)
        self._tenants: dict[Buffer, set[int]] = defaultdict(set)
        for index in self._last_use:
            if index in self.addresses:
                self._tenants[self.addresses[index].resolved().buffer].add(index)
        self._last_reads: set[PlanNode] = set()  # What each reads is next assigned, not read.
        assigned_next: set[VariableHandle] = set()
        for node in reversed(block.nodes) if self.variables else ():
            for variable, access in self.accesses(node):
                if variable in assigned_next and access is node:
                    self._last_reads.add(node)
                assigned_next.discard(variable)
                if access is node and isinstance(node.step, AssignVariable):
                    assigned_next.add(variable)

    def accesses(self, node: PlanNode) -> Iterator[tuple[VariableHandle, PlanNode]]:
        """The nodes in this one, or itself, that read or assign a resource variable."""
        for inner in every_node([node]):
            if isinstance(inner.step, ReadVariable | AssignVariable):
                handle = self.value(inner.inputs[0])
                assert handle is not None
                yield variable_of(handle), inner

    def _place(self, index: int, address: Address) -> Address:
        self.addresses[index] = address
        self._tenants[address.resolved().buffer].add(index)
        return address

    def _living(self, buffer: Buffer) -> set[int]:
        """Its tenants that this node or a later one reads."""
        tenants = self._tenants[buffer]
        tenants -= {index for index in tenants if self._last_use.get(index, -1) < self._now}
        return tenants

    def port(self, index: int) -> Address:
        """The tensor comes in memory that the caller gives for each run."""
        return self._place(index, Address.port(self.nbytes(index)))

    def give_up(self, address: Address) -> None:
        """What is there may be overwritten, once every node that needs it has read it."""
        self._expendable.add(address.buffer)

    def read(self, index: int | None) -> Address:
        assert index is not None
        if index not in self.addresses:
            tensor = self.tensors[index]
            held = Address.of(tensor.elements) if tensor.data else self.table(self.known[index])
            self.addresses[index] = held
        return self.addresses[index]

    def write(self, index: int) -> Address:
        """Fresh memory for an output."""
        address = self._place(index, Address.temporary(self.nbytes(index)))
        self._own.add(address.buffer)
        return address

    def table(self, values: Array) -> Address:
        """Read-only numbers for this plan alone."""
        self.tables.append(aligned_copy(values))
        return Address.of(self.tables[-1])

    def stored(self, tensor: Tensor) -> Address:
        """A constant's bytes as the file has them."""
        data = tensor.data
        assert data is not None
        return Address.of(data.layout("stored", lambda: with_slack(data.read())))

    def alias(self, index: int, address: Address) -> None:
        """The output is bytes that are already somewhere."""
        if self.tensors[index].is_variable:  # It will be updated in place.
            self.schedule.copy(self.write(index), address, self.nbytes(index))
        else:
            self._place(index, address)

    def relocate(self, index: int | None, home: Address) -> bool:
        """Have the tensor's producer write it at `home` in the first place, if it can."""
        buffer = self.read(index).resolved().buffer
        if buffer not in self._own or not self.read(index).move_to(home, self.nbytes(index)):
            return False
        self.schedule.merge_mentions(buffer, home.resolved().buffer)
        self._tenants[home.resolved().buffer] |= self._living(buffer)
        return True

    def is_spare(self, index: int | None, operands: Sequence[int | None]) -> bool:
        """Whether it has a buffer to itself that nothing needs once these operands are read."""
        buffer = self.read(index).resolved().buffer
        if buffer.size != self.nbytes(index) or not (
            buffer in self._own or buffer in self._expendable
        ):
            return False
        tenants = self._living(buffer)
        is_last = all(self._last_use[tenant] == self._now for tenant in tenants)
        return is_last and sum(operand in tenants for operand in operands) == 1

    def overwrite(self, node: PlanNode, index: int | None, output: int) -> Address:
        """Memory for an output that starts out as an operand: its own, if that is spare."""
        if self.is_spare(index, node.inputs):
            self.alias(output, self.read(index))
        else:
            self.schedule.copy(self.write(output), self.read(index), self.nbytes(index))
        return self.read(output)

    def write_over(self, operands: Sequence[int | None], output: int) -> Address:
        """For a result that goes element by element: over an operand that it is to replace."""
        for index in operands:
            address = self.read(index).resolved()
            fits = address.buffer.is_port and self.size(index) == self.size(output)
            fits = fits and self.dtype(index) is self.dtype(output)
            if fits and not self.tensors[output].is_variable and self.is_spare(index, operands):
                return self._place(output, address)
        return self.write(output)

    def vacate(self, address: Address, staying: int | None = None) -> None:
        """The buffer is about to change, so the tensors that are still needed move out."""
        tenants = self._living(address.resolved().buffer)
        for index in sorted(tenants - {staying}):
            tenants.remove(index)
            old = self.read(index)
            self.schedule.copy(self.write(index), old, self.nbytes(index))

    def fetch(self, node: PlanNode, home: Address) -> None:
        """The node's output is what a variable holds, for as long as that stays."""
        self.alias(node.outputs[0], home)
        if node in self._last_reads:
            self.give_up(home)

    def store(self, index: int | None, home: Address) -> None:
        """Make the tensor the content of a port, with no copy if it can be written there."""
        self._expendable.discard(home.buffer)
        if self.read(index).resolved() == home:
            return
        self.vacate(home)
        is_free = self.schedule.is_done_before(home.buffer, self.read(index).resolved().buffer)
        if not (is_free and self.relocate(index, home)):
            self.schedule.copy(home, self.read(index), self.nbytes(index))


def _operands(node: PlanNode) -> Iterator[int | None]:
    yield from node.inputs
    for part in node.parts:
        yield from _operands(part)
