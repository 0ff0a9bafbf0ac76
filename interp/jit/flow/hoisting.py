"""Takes out of a counted loop the work that does not depend on earlier turns.

What is the same on every turn is done once. What depends only on the turn's number, such as the
product of a recurrent layer's input, is done for all turns at once, as a *stack*: a tensor with
one more axis in front. The loop then only fetches its row.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from math import prod

import numpy as np

from interp.graph import Array, Shape
from interp.jit.flow.graph import FlatGraph, FlatNode, bound, needed_nodes
from interp.jit.flow.steps import Block, free_tensors
from interp.kernels.elementwise.conversion import Conversion
from interp.kernels.elementwise.steps import Elementwise
from interp.kernels.movement.gathering import EmbeddingLookup, Gather
from interp.kernels.movement.reordering import Transpose
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.products.dense import BatchMatmul, FullyConnected
from interp.runtime.plan import PlannedNode
from interp.runtime.prepared import PreparedNode

_SHARE_OF_MEMORY = 16  # One loop's stacks may take this fraction of the memory limit.


def hoist(
    graph: FlatGraph,
    loop: PreparedNode,
    body: Block,
    carried: Collection[int],
    counters: Mapping[int, Array],
    turn: int,
    turns: int,
) -> Block:
    """Add the hoisted nodes to the graph, and give what is left of the body.

    `counters` has the value of some of the body's tensors on each turn.
    """
    stacker = _Stacker(graph, turns, counters)
    varying, kept = {*carried, *counters}, list[PlannedNode]()
    with graph.block() as before:
        for planned in needed_nodes(body.nodes, body.results):
            node = planned.node
            changing = varying.intersection(node.inputs)
            if not changing and not node.has_effects:
                graph.append(planned)
                continue
            varying.update(node.outputs)
            if node.has_effects or not (changing <= stacker.stacks.keys() and stacker.lift(node)):
                kept.append(planned)
    with graph.block() as fetches:
        for index in free_tensors([Block(kept, body.results)]):
            if (stack := stacker.stacks.get(index)) is None:
                continue
            known = graph.value(stack)
            if (
                graph.dtype(index) is graph.dtype(turn)
                and graph.size(index) == 1
                and (known is not None and np.array_equal(known.reshape(-1), np.arange(turns)))
            ):
                graph.reshape(loop, turn, graph.shape(index), into=index)
            else:
                graph.gather(loop, stack, turn, into=index)
    rest = Block(fetches + kept, body.results)
    graph.nodes += needed_nodes(before, free_tensors([rest]))
    return rest


class _Stacker:
    def __init__(self, graph: FlatGraph, turns: int, counters: Mapping[int, Array]) -> None:
        self.graph, self.turns = graph, turns
        self.stacks: dict[int | None, int] = {
            index: graph.literal(values.reshape(turns, *graph.shape(index)), index)
            for index, values in counters.items()
        }
        self.allowance = bound(graph.limits.memory) // _SHARE_OF_MEMORY

    def lift(self, node: PreparedNode) -> bool:
        """Make the stack of the node's output, if there is a way to."""
        if len(node.outputs) != 1:
            return False
        graph, (output,) = self.graph, node.outputs
        shape = (self.turns, *graph.shape(output))
        size = prod(shape) * graph.dtype(output).numpy.itemsize
        if not 0 < size <= self.allowance or (stack := self._all_turns(node)) is None:
            return False
        self.allowance -= size
        self.stacks[output] = graph.reshape(node, stack, shape)
        return True

    def _all_turns(self, node: PreparedNode) -> int | None:
        """The output's elements, turn after turn, in any shape."""
        graph, step, (first, *others) = self.graph, node.step, node.inputs
        stacked = [index in self.stacks for index in node.inputs]
        only_first = not any(stacked[1:])
        match step:
            case Reshaping():
                return self.stacks.get(first)
            case Conversion() if not step.quantization.per_tensor:
                return None
            case Elementwise():
                return self._elementwise(node, step)
            case FullyConnected() if only_first and (depth := graph.shape(others[0])[-1]):
                return self._again(node, self._as(node, first, (-1, depth)), *others)
            case BatchMatmul() if only_first and len(graph.shape(others[0])) == 2:
                return self._again(node, self.stacks[first], *others)
            case EmbeddingLookup() if only_first:
                return self._again(node, self._as(node, first, (-1,)), *others)
            case Gather(batch_dims=0) if stacked == [False, True]:
                return self._gather(node, step)
        return None

    def _as(self, node: PreparedNode, index: int | None, shape: Shape) -> int:
        return self.graph.reshape(node, self.stacks[index], shape)

    def _again(self, node: PreparedNode, *inputs: int | None) -> int:
        output = self.graph.like(node.outputs[0])
        self.graph.add(FlatNode.copy(node, inputs, [output]))
        return output

    def _elementwise(self, node: PreparedNode, step: Elementwise) -> int | None:
        graph = self.graph
        rank, shapes = len(graph.shape(node.outputs[0])), tuple(map(graph.shape, node.inputs))
        inputs = [
            self._as(node, i, (self.turns, *(1,) * (rank - len(s)), *s)) if i in self.stacks else i
            for i, s in zip(node.inputs, shapes, strict=True)
        ]
        # A step with its own rule for broadcasting is safe only where none is needed.
        plain = type(step).aligned is Elementwise.aligned
        if plain or (len(set(shapes)) == 1 and self.stacks.keys() >= set(node.inputs)):
            return self._again(node, *inputs)
        return None

    def _gather(self, node: PreparedNode, step: Gather) -> int:
        graph, (params, indices) = self.graph, node.inputs
        gathered = self._again(node, params, self.stacks[indices])
        rank, axis = len(graph.shape(gathered)), step.axis % len(graph.shape(params))
        if prod(graph.shape(params)[:axis]) == 1:
            return gathered
        order = [axis, *range(axis), *range(axis + 1, rank)]
        return graph.apply(node, Transpose(), gathered, graph.integers(order))
