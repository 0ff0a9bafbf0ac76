"""The first stage of preparing a subgraph: once, whatever its input shapes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from interp.arithmetic.profiles import Profile
from interp.errors import BrokenModelError, InterpError, UnsupportedModelError
from interp.graph import DType, Model, Node, Subgraph, Tensor
from interp.graph.model import ABSENT
from interp.kernels.registry import OPERATORS, Operator, Setup
from interp.kernels.support import runnable_nodes, why_unsupported
from interp.limits import Limits
from interp.runtime.budget import Budget
from interp.runtime.prepared import PreparedNode, describe_node

_TOO_SMALL_TO_COUNT = 1024  # Bytes. A tensor's description takes about as many.


@dataclass(frozen=True)
class Settings:
    profile: Profile
    limits: Limits
    user_operators: Mapping[str, Operator]

    def why_unsupported(self, node: Node) -> str | None:
        return None if node.op in self.user_operators else why_unsupported(node)


@dataclass(frozen=True, eq=False)
class Program:
    index: int
    tensors: tuple[Tensor, ...]  # With folded results as constants.
    nodes: tuple[PreparedNode, ...]  # Those left to run.
    folded: tuple[PreparedNode, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    state: tuple[int, ...]
    first_state: Mapping[int, Tensor]
    standing_bytes: int  # Of constants that are folded, decoded or copied, so not the file's own.

    @cached_property
    def keeps_state(self) -> bool:
        inputs = set(self.inputs)
        return bool(self.state) or any(
            node.keeps_state or not inputs.isdisjoint(node.updated) for node in self.nodes
        )


def prepare_programs(
    model: Model, indices: Sequence[int], settings: Settings, budget: Budget
) -> dict[int, Program]:
    """Prepare the subgraphs, and report everything unsupported in them at once."""
    settings.limits.check("nodes", sum(len(s.nodes) for s in model.subgraphs), "the node count")
    unsupported: dict[str, list[InterpError]] = {}
    ledger = _Ledger(budget)
    with np.errstate(all="ignore"), budget.separately():
        programs = {
            i: _Preparer(model, i, settings, unsupported, ledger).program() for i in indices
        }
    if unsupported:
        lines = [
            f"\n- {first}" + (f"\n  and {len(rest)} more nodes like it" if rest else "")
            for first, *rest in unsupported.values()
        ]
        raise UnsupportedModelError("the model needs what is not supported:" + "".join(lines))
    return programs


class _Ledger:
    """Counts the memory that constants take beyond one copy of what the file stores."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.uses: set[tuple[object, bool]] = set()

    def add(self, size: int, what: str) -> None:
        self.budget.check_memory(size, what)
        self.budget.live_bytes += size

    def is_repeat(self, tensor: Tensor, packed: bool) -> bool:
        if tensor.data is None or tensor.data.size < _TOO_SMALL_TO_COUNT:
            return False
        use = (tensor.data, packed)
        repeat = use in self.uses
        self.uses.add(use)
        return repeat

    def declare(self, index: int, tensor: Tensor) -> None:
        size, what = tensor.size * tensor.dtype.numpy.itemsize, "the size of tensor {} {}"
        if size >= _TOO_SMALL_TO_COUNT:
            if tensor.is_constant and (tensor.sparsity or self.is_repeat(tensor, False)):
                self.add(size, what.format(index, tensor))
            else:
                self.budget.limits.check("memory", size, what.format(index, tensor))

    def use(self, node: PreparedNode) -> None:
        for tensor in node.setup.inputs.values() if node.step.packs_weights else ():
            if tensor is not None and self.is_repeat(tensor, True):
                self.add(4 * tensor.size, f"the size of another copy of {tensor}")


class _Preparer:
    def __init__(
        self,
        model: Model,
        index: int,
        settings: Settings,
        unsupported: dict[str, list[InterpError]],
        ledger: _Ledger,
    ) -> None:
        self.model, self.index, self.settings = model, index, settings
        self.unsupported, self.ledger, self.budget = unsupported, ledger, ledger.budget
        self.bytes_before = self.budget.live_bytes
        self.subgraph: Subgraph = model.subgraphs[index]
        self.tensors = list(self.subgraph.tensors)
        self.computed = {output for node in self.subgraph.nodes for output in node.outputs}
        self.defined = set(self.subgraph.inputs)
        self.state: dict[int, Tensor | None] = {}  # With any first value that a node gives.
        for i, tensor in enumerate(self.tensors):
            if i in self.defined or tensor.is_variable:
                self.tensors[i] = replace(tensor, data=None)
                if i not in self.defined and i not in self.computed:
                    self.state[i] = None
            elif tensor.size == 0 and i not in self.computed:
                self.tensors[i] = tensor.holding(np.empty(tensor.shape, tensor.dtype.numpy))
            if i not in self.computed:
                ledger.declare(i, tensor)

    def program(self) -> Program:
        nodes: list[PreparedNode] = []
        folded: list[PreparedNode] = []
        for position, node in enumerate(self.subgraph.nodes):
            try:
                is_users = node.op in self.settings.user_operators
                parts = [node] if is_users else runnable_nodes(node, self.tensors)
            except InterpError as error:
                self.refuse(position, node, error)
                parts = []
            for part in parts:
                self.computed.update(part.outputs)
                try:
                    prepared = self.prepare(position, part)
                except InterpError as error:
                    self.refuse(position, node, error)
                    break
                self.ledger.use(prepared)
                (folded if self.fold(prepared) else nodes).append(prepared)
                self.defined.update(part.outputs)
            self.defined.update(node.outputs)
        for output in self.subgraph.outputs:
            self.require_defined(output, f"subgraph {self.index}: output")
        return Program(
            self.index,
            tuple(self.tensors),
            tuple(nodes),
            tuple(folded),
            self.subgraph.inputs,
            self.subgraph.outputs,
            tuple(self.state),
            {index: first or self.subgraph.tensors[index] for index, first in self.state.items()},
            self.budget.live_bytes - self.bytes_before,
        )

    def refuse(self, position: int, node: Node, error: InterpError) -> None:
        """Raise the error, unless it can wait to be reported with others of its kind."""
        reason = f"{node.op} {error}"
        operands = {str(k): self.tensors[i] for k, i in enumerate(node.inputs) if i >= 0}
        error.add_context(*describe_node(self.index, position, node, operands))
        if not isinstance(error, UnsupportedModelError):
            raise error
        self.unsupported.setdefault(reason, []).append(error)

    def require_defined(self, index: int, role: str) -> None:
        if not (index in self.defined or index in self.state or self.tensors[index].is_constant):
            raise BrokenModelError(
                f"{role} is tensor {index} {self.tensors[index]}, which nothing has set by then"
            )

    def prepare(self, position: int, node: Node) -> PreparedNode:
        if reason := self.settings.why_unsupported(node):
            raise UnsupportedModelError(reason)
        operator = self.settings.user_operators.get(node.op) or OPERATORS[node.op]
        listed = list(node.inputs)
        while listed and listed[-1] == ABSENT:
            listed.pop()
        declarations = operator.declarations(len(listed))
        listed += [ABSENT] * (len(declarations) - len(listed))
        inputs: dict[str, int | None] = {}
        for (name, operand), index in zip(declarations, listed, strict=True):
            if index == ABSENT or (operand.optional and self.is_empty(index)):
                inputs[name] = None
                continue
            if operand.state:
                self.claim_state(index, name)
            self.require_defined(index, name)
            inputs[name] = index
        setup = Setup(
            node,
            {name: None if i is None else self.tensors[i] for name, i in inputs.items()},
            tuple(self.tensors[i] for i in node.outputs),
            tuple(self.tensors[i] for i in node.intermediates),
            self.settings.profile,
            self.model,
            (self.index, position),
        )
        step = operator.prepare(setup, declarations)
        operands = tuple(operand for _, operand in declarations)
        return PreparedNode(self.index, position, setup, step, operands, tuple(inputs.values()))

    def is_empty(self, index: int) -> bool:
        return self.tensors[index].size == 0 and index not in self.computed

    def claim_state(self, index: int, name: str) -> None:
        if index in self.computed and self.tensors[index].is_variable:
            return  # A node sets it afresh in each invoke, so nothing is remembered.
        if index in self.computed or (self.tensors[index].is_constant and not self.is_empty(index)):
            raise BrokenModelError(f"{name} is updated in place, so it must be a variable tensor")
        if index not in self.subgraph.inputs:
            self.tensors[index] = replace(self.tensors[index], data=None)
            self.state[index] = None

    def fold(self, node: PreparedNode) -> bool:
        """Run a node whose operands are all constants, and make constants of its outputs."""
        tensors = node.setup.inputs.values()
        if (
            not (node.can_be_folded or node.step.initializes())
            or not all(tensor is None or tensor.is_constant for tensor in tensors)
            or any(tensor.dtype in (DType.RESOURCE, DType.VARIANT) for tensor in node.setup.outputs)
        ):
            return False
        operands = [tensor.value if tensor else None for tensor in tensors]
        held = self.budget.standing_bytes + self.budget.live_bytes
        self.budget.spend(node.check(None, operands, self.settings.limits, held).work)
        self.budget.checkpoint()
        for index, value in zip(node.outputs, node.run(None, operands), strict=True):
            if node.sets_variable:
                self.state[index] = self.tensors[index].holding(value)
            else:
                self.tensors[index] = self.tensors[index].holding(value)
            self.budget.live_bytes += value.nbytes
        return True
