"""What each node of a subgraph costs, found one node at a time so that none can hide the rest."""

from __future__ import annotations

from collections import ChainMap
from dataclasses import dataclass, replace
from itertools import accumulate

from interp.analysis.cutting import cut
from interp.arithmetic.profiles import Profile
from interp.errors import InterpError, LimitError, UnsupportedModelError
from interp.graph import Model, Node, Shape, Subgraph, Tensor, storage
from interp.graph.model import ABSENT
from interp.limits import Limits
from interp.runtime.executor import Executor
from interp.runtime.program import Settings

# Constants above this are passed off as inputs, so that no kernel reads them. Those that decide
# a shape are far smaller.
_LARGEST_READ = 4096
# Nothing runs here but the folding of small constants, and sizes are only added up.
_SETTINGS = Settings(Profile(), Limits(memory=2**62, work=2**62), {})
_FOLDING = Settings(Profile(), Limits(memory=2**24), {})


@dataclass(frozen=True)
class NodeCost:
    position: int
    op: str
    output_shapes: tuple[Shape, ...]
    multiply_adds: int | None  # None where it depends on data, or the node cannot be prepared.
    parameters: int  # Elements of its constant operands.
    problem: str | None  # Why it cannot run.


class Costs:
    def __init__(self, graph: Subgraph, is_called: bool) -> None:
        self.graph = graph
        self.tensors = list(graph.tensors)  # With shapes and small values filled in as they follow.
        for index in graph.inputs:
            self.tensors[index] = replace(self.tensors[index], data=None)
        # Constants, and what is computed from them alone.
        self.fixed = {i for i, t in enumerate(self.tensors) if t.is_constant and not t.is_variable}
        # Tensors whose shapes are only the file's hints, so that a misfit is no fault.
        self.guessed = {
            i for i in graph.inputs if is_called or -1 in (self.tensors[i].shape_signature or ())
        }
        self.nodes = tuple(self._cost(*numbered) for numbered in enumerate(graph.nodes))

    def _cost(self, position: int, node: Node) -> NodeCost:
        operands = set(node.inputs) - {ABSENT}
        parameters = sum(self.tensors[index].size for index in operands & self.fixed)
        if operands and operands <= self.fixed and not node.called_subgraphs:
            self.fixed.update(node.outputs)
            parameters = 0  # They are counted at the node that uses the result.
        multiply_adds, problem = None, _SETTINGS.why_unsupported(node)
        if not problem and not node.called_subgraphs:
            try:
                multiply_adds = self._plan(node)
            except InterpError as error:
                if isinstance(error, UnsupportedModelError) or not operands & self.guessed:
                    problem = str(error).split("): ", 1)[-1].split("\n")[0]
        if multiply_adds is None or operands & self.guessed:
            self.guessed.update(node.outputs)
        shapes = tuple(self.tensors[index].shape for index in node.outputs)
        return NodeCost(position, node.op, shapes, multiply_adds, parameters, problem)

    def _plan(self, node: Node) -> int | None:
        constants = [i for i in node.inputs if i != ABSENT and self.tensors[i].is_constant]
        large = [index for index in constants if self.tensors[index].size > _LARGEST_READ]
        hidden = {i: replace(self.tensors[i], data=None, sparsity=None) for i in large}
        try:
            return self._plan_with(node, hidden)
        except InterpError:
            if not hidden:
                raise
        return self._plan_with(node, {})  # Some kernels must see their weights.

    def _plan_with(self, node: Node, hidden: dict[int, Tensor]) -> int | None:
        used = {i: self.tensors[i] for i in (*node.inputs, *node.outputs, *node.intermediates)}
        part, former = cut([node], ChainMap(hidden, used), node.outputs)
        shapes = [part.tensors[index].shape for index in part.inputs]
        may_fold = not part.inputs
        try:
            plan = Executor(Model((part,)), _FOLDING if may_fold else _SETTINGS).plan(0, shapes)
        except LimitError:
            return None
        for index in part.outputs:
            tensor = part.tensors[index]
            if (
                index in plan.known
                and tensor.dtype.bits
                and plan.known[index].size <= _LARGEST_READ
            ):
                self.tensors[former[index]] = tensor.holding(plan.known[index])
            elif index in plan.shapes:
                self.tensors[former[index]] = replace(tensor, shape=plan.shapes[index])
        costs = [planned.cost for planned in plan.nodes]
        if any(cost is None or None in cost.shapes for cost in costs):
            return None
        return sum(cost.multiply_adds for cost in costs if cost)

    def peak_bytes(self) -> int:
        """The most that is live at once, weights aside, if each tensor is freed after its use."""
        graph, end = self.graph, len(self.graph.nodes)
        born, dies = dict.fromkeys(graph.inputs, 0), dict.fromkeys(graph.inputs, 0)
        for position, node in enumerate(graph.nodes):
            for index in {*node.inputs, *node.outputs} - {ABSENT}:
                lasts = self.tensors[index].is_variable
                born.setdefault(index, 0 if lasts else position)
                dies[index] = end if lasts else position
        dies |= dict.fromkeys(graph.outputs, end)
        changes = [0] * (end + 2)
        for index in born.keys() - self.fixed:
            size = storage.stored_size(self.tensors[index].dtype, self.tensors[index].size)
            changes[born[index]] += size
            changes[dies[index] + 1] -= size
        return max(accumulate(changes))
