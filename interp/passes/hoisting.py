"""Takes out of a counted loop the work that does not depend on earlier turns.

    loop { h = f(h, x[t] @ w) }      =>      all = x @ w; loop { h = f(h, all[t]) }

What is the same on every turn is done once. What depends only on the turn's number, such as the
product of a recurrent layer's input, is done for all turns at once, as a *stack*: a tensor with
one more axis in front. The loop then only fetches its row.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from interp.graph import Array, Shape
from interp.kernels.elementwise.conversion import Conversion
from interp.kernels.elementwise.steps import Elementwise
from interp.kernels.movement.gathering import EmbeddingLookup, Gather
from interp.kernels.movement.reordering import Transpose
from interp.kernels.movement.reshaping import Reshaping
from interp.kernels.products.dense import BatchMatmul, FullyConnected
from interp.plan.budget import Budget
from interp.plan.building import PlanBuilder, derived_node
from interp.plan.nodes import PlanNode
from interp.plan.plan import Plan
from interp.plan.structures import Block, CountedLoop, Structure, free_tensors

_MOST_BYTES = 2**28  # Of one loop's stacks.


def hoist(plan: Plan, budget: Budget) -> Plan:
    builder = PlanBuilder(budget, plan)
    _add_all(builder, plan.nodes)
    return builder.finish()


def _add_all(builder: PlanBuilder, nodes: Sequence[PlanNode]) -> None:
    """Inner loops come first, so that what leaves them can leave the outer ones too."""
    for node in nodes:
        if not isinstance(step := node.step, Structure):
            builder.append(node)
            continue
        blocks = []
        for block in step.blocks:
            with builder.block() as inner:
                _add_all(builder, block.nodes)
            blocks.append(Block(inner, block.results))
        step, inputs = replace(step, blocks=blocks), node.inputs
        if isinstance(step, CountedLoop):
            step = replace(step, blocks=[_hoist_from(builder, node, step)], counters={})
            free = free_tensors(step.blocks, [*step.carried, step.turn])
            inputs = (*node.inputs[: len(step.carried)], *free)
        changed = derived_node(builder, node, step, inputs, node.outputs)
        builder.append(replace(changed, cost=node.cost))


def _hoist_from(builder: PlanBuilder, loop: PlanNode, step: CountedLoop) -> Block:
    """Add the hoisted nodes to the plan, and give what is left of the body."""
    body, turn, turns = step.body, step.turn, step.turns
    stacker = _Stacker(builder, turns, step.counters)
    varying, kept = {*step.carried, *step.counters}, list[PlanNode]()
    with builder.block() as before:
        for node in body.nodes:
            changing = varying.intersection(node.inputs)
            if not changing and not node.has_effects:
                builder.append(node)
                continue
            varying.update(node.outputs)
            if node.has_effects or not (changing <= stacker.stacks.keys() and stacker.lift(node)):
                kept.append(node)
    with builder.block() as fetches:
        for index in free_tensors([Block(kept, body.results)]):
            if (stack := stacker.stacks.get(index)) is None:
                continue
            known = builder.value(stack)
            counts = known is not None and np.array_equal(known.reshape(-1), np.arange(turns))
            if counts and builder.dtype(index) is builder.dtype(turn):
                builder.reshape(loop, turn, builder.shape(index), into=index)
            else:
                builder.gather(loop, stack, turn, into=index)
    rest = Block(fetches + kept, body.results)
    for node in Block(before, free_tensors([rest])).pruned().nodes:
        builder.append(node)
    return rest


class _Stacker:
    def __init__(self, builder: PlanBuilder, turns: int, counters: Mapping[int, Array]) -> None:
        self.builder, self.turns = builder, turns
        self.stacks: dict[int | None, int] = {
            index: builder.literal(values.reshape(turns, *builder.shape(index)), index)
            for index, values in counters.items()
        }
        self.allowance = min(builder.limits.memory / 16, _MOST_BYTES)

    def lift(self, node: PlanNode) -> bool:
        """Make the stack of the node's output, if there is a way to."""
        if len(node.outputs) != 1:
            return False
        builder, (output,) = self.builder, node.outputs
        shape = (self.turns, *builder.shape(output))
        size = prod(shape) * builder.dtype(output).numpy.itemsize
        if not 0 < size <= self.allowance or (stack := self._all_turns(node)) is None:
            return False
        self.allowance -= size
        self.stacks[output] = builder.reshape(node, stack, shape)
        return True

    def _all_turns(self, node: PlanNode) -> int | None:
        """The output's elements, turn after turn, in any shape."""
        builder, step, (first, *others) = self.builder, node.step, node.inputs
        stacked = [index in self.stacks for index in node.inputs]
        only_first = not any(stacked[1:])
        match step:
            case Reshaping():
                return self.stacks.get(first)
            case Conversion() if not step.quantization.per_tensor:
                return None
            case Elementwise():
                return self._elementwise(node, step)
            case FullyConnected() if only_first and (depth := builder.shape(others[0])[-1]):
                return self._again(node, self._as(node, first, (-1, depth)), *others)
            case BatchMatmul() if only_first and len(builder.shape(others[0])) == 2:
                return self._again(node, self.stacks[first], *others)
            case EmbeddingLookup() if only_first:
                return self._again(node, self._as(node, first, (-1,)), *others)
            case Gather(batch_dims=0) if stacked == [False, True]:
                return self._gather(node, step)
        return None

    def _as(self, node: PlanNode, index: int | None, shape: Shape) -> int:
        return self.builder.reshape(node, self.stacks[index], shape)

    def _again(self, node: PlanNode, *inputs: int | None) -> int:
        output = self.builder.like(node.outputs[0])
        self.builder.add(node.on(inputs, [output]))
        return output

    def _elementwise(self, node: PlanNode, step: Elementwise) -> int | None:
        builder = self.builder
        rank, shapes = len(builder.shape(node.outputs[0])), tuple(map(builder.shape, node.inputs))
        inputs = [
            self._as(node, i, (self.turns, *(1,) * (rank - len(s)), *s)) if i in self.stacks else i
            for i, s in zip(node.inputs, shapes, strict=True)
        ]
        # A step with its own rule for broadcasting is safe only where none is needed.
        plain = type(step).aligned is Elementwise.aligned
        if plain or (len(set(shapes)) == 1 and self.stacks.keys() >= set(node.inputs)):
            return self._again(node, *inputs)
        return None

    def _gather(self, node: PlanNode, step: Gather) -> int:
        builder, (params, indices) = self.builder, node.inputs
        gathered = self._again(node, params, self.stacks[indices])
        rank, axis = len(builder.shape(gathered)), step.axis % len(builder.shape(params))
        if prod(builder.shape(params)[:axis]) == 1:
            return gathered
        order = [axis, *range(axis), *range(axis + 1, rank)]
        return builder.apply(node, Transpose(), gathered, builder.integers(order))
