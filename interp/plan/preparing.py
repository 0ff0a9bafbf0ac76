"""Gives each node of a subgraph its step: once, whatever the input shapes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Any

import numpy as np

from interp.arithmetic.profiles import Profile
from interp.errors import BrokenModelError, InterpError, UnsupportedModelError
from interp.frozen import frozen
from interp.graph import Constant, Model, Node, Subgraph, Tensor
from interp.graph.model import ABSENT, WINDOW_STATE
from interp.kernels.registry import OPERATORS, Operand, Operator, Setup
from interp.kernels.support import runnable_nodes, why_unsupported
from interp.kernels.user import user_operator
from interp.limits import Limits
from interp.plan.budget import Budget
from interp.plan.building import PlanBuilder, derived_node
from interp.plan.nodes import Place, PlanNode, describe_node
from interp.plan.plan import Plan
from interp.plan.structures import Store

_TOO_SMALL_TO_COUNT = 1024  # Bytes. A tensor's description takes about as many.


@frozen
class Settings:
    profile: Profile = field(default_factory=Profile)
    limits: Limits = field(default_factory=Limits)
    functions: Mapping[str, Callable[..., Any]] = field(default_factory=dict)  # Users' operators.
    checkpoint_folder: Path | None = None

    def why_unsupported(self, node: Node) -> str | None:
        return None if node.op in self.functions else why_unsupported(node)

    def operator(self, name: str) -> Operator:
        function = self.functions.get(name)
        return OPERATORS[name] if function is None else user_operator(name, function)


Refusal = Callable[[Place, Node, InterpError], None]


def prepare_subgraphs(
    model: Model,
    indices: Sequence[int],
    settings: Settings,
    budget: Budget,
    tolerate: Refusal | None = None,
) -> dict[int, Plan]:
    """Plans with no input shapes. Everything unsupported in them is reported at once.

    With `tolerate`, a node that cannot be prepared is told to that function and left out.
    """
    settings.limits.check("nodes", len(model.nodes), "the node count")
    unsupported: dict[str, list[InterpError]] = {}

    def refuse(place: Place, node: Node, error: InterpError) -> None:
        reason, tensors = f"{node.op} {error}", model.subgraphs[place[0]].tensors
        operands = {str(k): tensors[i] for k, i in enumerate(node.inputs) if i != ABSENT}
        error.add_context(*describe_node(place, node, operands))
        if not isinstance(error, UnsupportedModelError):
            raise error
        unsupported.setdefault(reason, []).append(error)

    ledger = _Ledger(budget)
    with np.errstate(all="ignore"), budget.separately():
        plans = {i: _Preparer(model, i, settings, ledger).plan(tolerate, refuse) for i in indices}
    if unsupported:
        lines = [
            f"\n- {first}" + (f"\n  and {len(rest)} more nodes like it" if rest else "")
            for first, *rest in unsupported.values()
        ]
        raise UnsupportedModelError("the model needs what is not supported:" + "".join(lines))
    return plans


class _Ledger:
    """Counts the memory that constants take beyond one copy of what the file stores."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.layouts: dict[tuple[Constant, bool], set[Hashable]] = defaultdict(set)

    def add(self, size: int, what: str) -> None:
        self.budget.check_memory(size, what)
        self.budget.hold(size)

    def is_another_copy(self, tensor: Tensor, use: Hashable = None) -> bool:
        if tensor.data is None or tensor.data.size < _TOO_SMALL_TO_COUNT:
            return False
        seen = self.layouts[tensor.data, use is None]
        count = len(seen)
        seen.add((tensor.dtype, tensor.shape, tensor.quantization, use))
        return 0 < count < len(seen)

    def declare(self, index: int, tensor: Tensor) -> None:
        size, what = tensor.size * tensor.dtype.numpy.itemsize, "the size of tensor {} {}"
        if size >= _TOO_SMALL_TO_COUNT:
            if tensor.is_constant and (tensor.sparsity or self.is_another_copy(tensor)):
                self.add(size, what.format(index, tensor))
            else:
                self.budget.limits.check("memory", size, what.format(index, tensor))

    def use(self, node: PlanNode) -> None:
        if not node.step.packs_weights:
            return
        tensors = [tensor for tensor in node.setup.inputs.values() if tensor]
        use = node.op, str(node.setup.node.options), tensors[0].dtype, tensors[0].quantization
        for tensor in tensors:
            if self.is_another_copy(tensor, use):
                self.add(4 * tensor.size, f"the size of another copy of {tensor}")


class _Preparer:
    def __init__(self, model: Model, index: int, settings: Settings, ledger: _Ledger) -> None:
        self.model, self.index, self.settings = model, index, settings
        self.ledger, self.budget = ledger, ledger.budget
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
        self.builder = PlanBuilder(self.budget, Plan(index, tuple(self.tensors)))
        self.tensors = self.builder.tensors

    def plan(self, tolerate: Refusal | None, refuse: Refusal) -> Plan:
        for position, node in enumerate(self.subgraph.nodes):
            prepared = None
            try:
                is_users = node.op in self.settings.functions
                for part in [node] if is_users else runnable_nodes(node, self.tensors):
                    self.computed.update(part.outputs)
                    prepared = None
                    prepared = self.prepare(position, part)
                    self.add(prepared)
                    self.defined.update(part.outputs)
            except InterpError as error:
                if prepared and not tolerate:
                    raise  # It has named its node.
                (tolerate or refuse)((self.index, position), node, error)
            self.defined.update(node.outputs)
        for output in () if tolerate else self.subgraph.outputs:
            self.require_defined(output, f"subgraph {self.index}: output")
        return Plan(
            self.index,
            tuple(self.tensors),
            tuple(self.builder.nodes),
            self.subgraph.inputs,
            self.subgraph.outputs,
            {index: first or self.subgraph.tensors[index] for index, first in self.state.items()},
            {index: tensor.shape for index, tensor in enumerate(self.tensors) if tensor.data},
            folded_bytes=self.budget.live_bytes - self.bytes_before,
        )

    def require_defined(self, index: int, role: str) -> None:
        if not (index in self.defined or index in self.state or self.tensors[index].is_constant):
            raise BrokenModelError(
                f"{role} is tensor {index} {self.tensors[index]}, which nothing has set by then"
            )

    def prepare(self, position: int, node: Node) -> PlanNode:
        if reason := self.settings.why_unsupported(node):
            raise UnsupportedModelError(reason)
        operator = self.settings.operator(node.op)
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
            elif self.tensors[index].is_variable and index not in self.defined:
                self.state.setdefault(index, None)  # It reads what the last invoke left.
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
        return PlanNode(setup, step, operands, tuple(inputs.values()), node.outputs)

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

    def add(self, node: PlanNode) -> None:
        """Make constants of what follows from constants, for the later nodes' kernels to see."""
        self.ledger.use(node)
        if not self.state.keys().isdisjoint(node.outputs):
            self.add_with_stores(node)
        elif not all(tensor is None or tensor.is_constant for tensor in node.setup.inputs.values()):
            self.builder.append(node)
        elif node.sets_variable and node.step.initializes():
            for index, value in zip(node.outputs, self.builder.compute(node), strict=True):
                self.state[index] = self.tensors[index].holding(value)
        elif node.can_be_folded and not any(t.is_handle for t in node.setup.outputs):
            self.budget.hold(self.builder.fold(node))
        else:
            self.builder.append(node)

    def add_with_stores(self, node: PlanNode) -> None:
        """The node writes tensors of its own, from which its results go into the state."""
        builder = self.builder
        own = {
            index: builder.declare(replace(self.tensors[index], is_variable=False))
            for index in node.outputs
            if index in self.state
        }
        builder.append(node.on(node.inputs, (own.get(index, index) for index in node.outputs)))
        for state, value in own.items():
            step = Store(self.tensors[state].name.endswith(WINDOW_STATE))
            store = derived_node(builder, node, step, [value, state], [])
            operands = Operand("value"), Operand("state", state=True)
            builder.append(replace(store, declarations=operands))
