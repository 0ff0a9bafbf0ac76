"""What each node of a subgraph costs. No node's problem hides the rest."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from interp.errors import InterpError, LimitError, UnsupportedModelError
from interp.graph import Model, Node, Shape, storage
from interp.graph.model import ABSENT
from interp.limits import Limits
from interp.plan.budget import Budget
from interp.plan.building import PlanBuilder
from interp.plan.nodes import Place, PlanNode
from interp.plan.preparing import Settings, prepare_subgraphs

_SETTINGS = Settings(limits=Limits(memory=2**62, work=2**62, nodes=2**62))


class _SmallFolds(Budget):
    """Sizes are only added up here, and nothing runs but the folding of small values."""

    def spend(self, work: int) -> None:
        if work > 2**24 or self.work > 2**32:
            raise LimitError("it is not worth computing")
        super().spend(work)


@dataclass(frozen=True)
class NodeCost:
    position: int
    op: str
    output_shapes: tuple[Shape, ...]
    multiply_adds: int | None  # None where it depends on data, or the node cannot be prepared.
    parameters: int  # Elements of its constant operands.
    problem: str | None  # Why it cannot run.


class Costs:
    def __init__(self, model: Model, subgraph: int, is_called: bool) -> None:
        self.graph = graph = model.subgraphs[subgraph]
        self._errors: dict[int, InterpError] = {}
        budget = _SmallFolds(_SETTINGS.limits)
        base = prepare_subgraphs(model, [subgraph], _SETTINGS, budget, self._note)[subgraph]
        hints = {index: base.tensors[index].shape for index in (*base.inputs, *base.state)}
        self._builder = PlanBuilder(budget, replace(base, shapes={**base.shapes, **hints}))
        self._parts: dict[int, list[PlanNode]] = defaultdict(list)
        for part in base.nodes:
            self._parts[part.position].append(part)
        # Constants, and what is computed from them alone.
        # Each has a key, which is the same for all that hold the same values.
        self.fixed: dict[int, Hashable] = {
            index: tensor.data
            for index, tensor in enumerate(graph.tensors)
            if tensor.data and not tensor.is_variable and index not in graph.inputs
        }
        self.weights: dict[str, dict[Hashable, int]] = defaultdict(dict)  # Sizes, by operator.
        # Tensors whose shapes are only the file's hints, so that a misfit is no fault.
        self.guessed = {
            i for i in graph.inputs if is_called or -1 in (graph.tensors[i].shape_signature or ())
        }
        with np.errstate(all="ignore"):
            self.nodes = tuple(self._cost(*numbered) for numbered in enumerate(graph.nodes))

    def _note(self, place: Place, node: Node, error: InterpError) -> None:
        self._errors[place[1]] = error

    def _cost(self, position: int, node: Node) -> NodeCost:
        operands, builder = set(node.inputs) - {ABSENT}, self._builder
        for index in operands:
            builder.assume_declared_shape(index)
        weights = {self.fixed[i]: builder.size(i) for i in operands if i in self.fixed}
        if operands and operands <= self.fixed.keys() and not node.called_subgraphs:
            origin = hash((node.op, *weights))
            self.fixed |= {index: (origin, k) for k, index in enumerate(node.outputs)}
            weights = {}  # They are counted at the node that uses the result.
        self.weights[node.op] |= weights
        parameters = sum(weights.values())
        multiply_adds, problem = None, None
        try:
            multiply_adds = self._plan(position, node)
        except InterpError as error:
            is_fault = not (isinstance(error, LimitError) or operands & self.guessed)
            if is_fault or isinstance(error, UnsupportedModelError):
                first_line = str(error).partition("\n")[0]
                problem = re.sub(r"^subgraph \d+, node \d+ \(.*?\): ", "", first_line)
        if multiply_adds is None or operands & self.guessed:
            self.guessed.update(node.outputs)
        shapes = tuple(map(builder.assume_declared_shape, node.outputs))
        return NodeCost(position, node.op, shapes, multiply_adds, parameters, problem)

    def _plan(self, position: int, node: Node) -> int | None:
        if position in self._errors:
            raise self._errors[position]
        with self._builder.block() as added:
            if node.called_subgraphs or not all(map(self._builder.add, self._parts[position])):
                return None
        return sum(part.cost.multiply_adds for part in added if part.cost)

    def peak_bytes(self) -> int:
        """The most that is live at once, weights aside, if each tensor is freed after its use."""
        graph, end = self.graph, len(self.graph.nodes)
        born, dies = dict.fromkeys(graph.inputs, 0), dict.fromkeys(graph.inputs, 0)
        for position, node in enumerate(graph.nodes):
            for index in {*node.inputs, *node.outputs} - {ABSENT}:
                lasts = graph.tensors[index].is_variable
                born.setdefault(index, 0 if lasts else position)
                dies[index] = end if lasts else position
        dies |= dict.fromkeys(graph.outputs, end)
        changes = [0] * (end + 2)
        for index in born.keys() - self.fixed.keys():
            size = storage.stored_size(graph.tensors[index].dtype, self._builder.size(index))
            changes[born[index]] += size
            changes[dies[index] + 1] -= size
        return max(accumulate(changes))
