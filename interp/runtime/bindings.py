"""The buffers through which one caller meets one subgraph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from math import prod

import numpy as np

from interp.errors import InputError
from interp.graph import Array, Model, Shape
from interp.graph.memory import address_of, aligned_copy, with_slack
from interp.plan.budget import Budget
from interp.plan.nodes import PlanNode
from interp.plan.plan import Plan
from interp.runtime.state import initial_value

Values = dict[int, Array]


class Bindings:
    """Its buffers are its own, and follow the shapes, unless they are given with `over`."""

    def __init__(self, model: Model, subgraph: int) -> None:
        self.subgraph, self.graph = subgraph, model.subgraphs[subgraph]
        self.shapes = {index: self.graph.tensors[index].shape for index in self.graph.inputs}
        self.inputs: Values = {}
        self.outputs: Values = {}
        self.plan: Plan | None = None  # For these shapes, once every buffer has been made.
        self.is_resized = False  # Since the last plan.
        self.is_borrowed = False
        self._fixed: set[int] = set()  # The outputs that are the caller's.
        self._stand_ins: list[tuple[Array, Array]] = []  # For arrays that compiled code cannot use.

    @classmethod
    def over(
        cls, model: Model, subgraph: int, inputs: Mapping[int, Array], outputs: Mapping[int, Array]
    ) -> Bindings:
        """On the caller's arrays, which must have the tensors' types, by tensor index.

        An output may be the same array as an input, and is then updated in place where it can be.
        An output that is left out gets a buffer of its own.
        """
        bindings, usable = cls(model, subgraph), dict[tuple[int, int], Array]()

        def use(array: Array) -> Array:
            held = with_slack(array)
            if held is not array:
                held = usable.setdefault((address_of(array), array.nbytes), held.reshape(-1))
                held = held.view(array.dtype).reshape(array.shape)
                bindings._stand_ins.append((array, held))
            return held

        bindings.inputs = {index: use(array) for index, array in inputs.items()}
        bindings.outputs = {index: use(array) for index, array in outputs.items()}
        bindings.shapes |= {index: array.shape for index, array in inputs.items()}
        bindings.is_borrowed, bindings._fixed = True, set(outputs)
        return bindings

    def resize(self, index: int, shape: Shape) -> None:
        if self.shapes[index] != shape:
            self.plan, self.is_resized = None, True
            self.inputs.pop(index, None)
            self.shapes[index] = shape

    def forget_plan(self) -> None:
        self.plan = None

    def forget_resize(self) -> None:
        self.is_resized = False

    def input(self, index: int, budget: Budget) -> Array:
        """An input can be set while others still have shapes that do not go with it."""
        if index not in self.inputs:
            tensor, shape = self.graph.tensors[index], self.shapes[index]
            size = prod(filter(None, shape)) * tensor.dtype.numpy.itemsize
            budget.check_memory(size, f"the size of input {tensor.name!r}")
            self.inputs[index] = initial_value(tensor, shape)
        return self.inputs[index]

    def output(self, index: int, shape: Shape) -> Array:
        """The same buffer for as long as its shape lasts, so that views stay valid."""
        present, tensor = self.outputs.get(index), self.graph.tensors[index]
        if present is not None and index in self._fixed and present.shape != shape:
            raise InputError(
                f"output {tensor.name!r} has shape {list(shape)}, "
                f"but the buffer that is bound to it has {list(present.shape)}"
            )
        if present is None or present.shape != shape:
            present = self.outputs[index] = initial_value(tensor, shape)
        return present

    def fit(self, plan: Plan, budget: Budget) -> None:
        """Make the buffers that the plan needs."""
        own = {*plan.outputs} & plan.shapes.keys() - self._fixed
        size = plan.peak_bytes + sum(map(plan.nbytes, own))
        budget.check_memory(size, "the size of the tensors and their buffers")
        for index in plan.inputs:
            self.input(index, budget)
        for index in plan.outputs:
            if index in self.inputs and index not in self._fixed:
                self.outputs[index] = self.inputs[index]
            elif index in plan.shapes:
                output = self.output(index, plan.shapes[index])
                if index in plan.known:
                    output[...] = plan.known[index]
            elif index not in self.outputs or (self.is_resized and index not in self._fixed):
                # Until a late output is computed, the file's hint stands in unless it is absurd.
                hint = plan.tensors[index].shape
                self.output(index, hint if prod(filter(None, hint)) < 2**20 else (0,))
        self.plan, self.is_resized = plan, False

    def aliases(self) -> list[tuple[int, int]]:
        """Each output that is also an input's buffer, with that input."""
        if not self.is_borrowed:
            return [(index, index) for index in self.outputs if index in self.inputs]
        inputs: dict[int, list[int]] = {}
        for index, array in self.inputs.items():
            inputs.setdefault(address_of(array), []).append(index)
        outputs = (
            (index, address_of(array)) for index, array in self.outputs.items() if array.size
        )
        return [(index, input) for index, address in outputs for input in inputs.get(address, ())]

    def store(self, values: Mapping[int, Array]) -> None:
        """Set the outputs from values, which may be views of the inputs."""
        results = {index: values[index] for index in self.graph.outputs}
        if self.is_borrowed and self.aliases():
            results = {i: value.copy() for i, value in results.items() if not self._holds(i, value)}
        for index, value in results.items():
            if (output := self.output(index, value.shape)) is not value:
                output[...] = value

    def _holds(self, index: int, value: Array) -> bool:
        output = self.outputs.get(index)
        return output is not None and output.__array_interface__ == value.__array_interface__

    def updating_in_place(self, plan: Plan) -> Plan:
        """The plan, with no copy where one node alone makes an input into its buffer's output."""
        if not (self.is_borrowed and (aliases := set(self.aliases()))):
            return plan
        uses = Counter((*plan.outputs, *(index for node in plan.nodes for index in node.inputs)))

        def chosen(node: PlanNode) -> PlanNode:
            if (*node.outputs, *node.inputs[:1]) not in aliases or uses[node.inputs[0]] > 1:
                return node
            own = self.inputs[node.inputs[0] or 0]
            is_alone = sum(np.may_share_memory(own, other) for other in self.inputs.values()) == 1
            return replace(node, step=node.step.in_place()) if is_alone else node

        return replace(plan, nodes=tuple(map(chosen, plan.nodes)))

    def copies(self) -> tuple[list[tuple[Array, Array]], list[tuple[Array, Array]]]:
        """What must be copied before an invoke and after it, each as (target, source)."""
        outputs = {id(array) for array in self.outputs.values()}
        before = [(held, given) for given, held in self._stand_ins if id(held) not in outputs]
        return before, [(given, held) for given, held in self._stand_ins if id(held) in outputs]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "plan": None}

    def __setstate__(self, saved: dict[str, object]) -> None:
        vars(self).update(saved)
        self.inputs = {index: aligned_copy(array) for index, array in self.inputs.items()}
        self.outputs = {index: aligned_copy(array) for index, array in self.outputs.items()}
