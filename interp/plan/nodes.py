"""The one kind of node in a plan. It calls its step, and adds itself to any error."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np

from interp.errors import InputError, InterpError, LimitError
from interp.frozen import frozen, frozen_by_identity
from interp.graph import Array, DType, Node, Shape, Tensor
from interp.graph.validation import MAX_RANK, shape_fault
from interp.kernels.registry import Operand, Setup
from interp.kernels.step import Context, EffectStep, Step
from interp.plan.budget import Budget

_OPERANDS_SHOWN = 8

# What the NumPy kernels take for each element: work, in multiply-adds, and bytes of temporaries.
_MOVING, _FLOAT32, _WIDENED = (4, 0), (24, 12), (80, 32)
_WORK_PER_OPERAND = 12_000  # Even a node with empty operands takes microseconds.
_BYTES_TO_LIST = 48  # For each integer that `Step.shape` may turn into one of Python's.


Place = tuple[int, int]  # A node of the file: its subgraph, and its position there.


@lru_cache(maxsize=1024)
def placeholder(shape: Shape, dtype: DType) -> Array:
    """An array that has a shape and a type but takes no memory."""
    return np.broadcast_to(np.zeros((), dtype.numpy), shape)


def describe_node(
    place: Place,
    node: Node,
    operands: Mapping[str, Tensor | None],
    values: Sequence[Array | None] | None = None,
) -> tuple[str, str]:
    """Where a node is, and a list of its operands, to go around an error message."""
    shown = [
        f"{name}: {tensor.name!r} {tensor.dtype}{list((tensor if value is None else value).shape)}"
        for (name, tensor), value in zip(
            operands.items(), values or [None] * len(operands), strict=True
        )
        if tensor is not None
    ]
    listed = ", ".join(shown[:_OPERANDS_SHOWN] + ["..."] * (len(shown) > _OPERANDS_SHOWN))
    op = repr(node.op) if node.is_custom else node.op
    return f"subgraph {place[0]}, node {place[1]} ({op})", f"\n  operands {listed}" if shown else ""


@frozen
class Cost:
    """What running a node on operands of given shapes will give and take."""

    shapes: tuple[Shape | None, ...]
    output_bytes: int
    scratch_bytes: int
    multiply_adds: int
    work: int


@frozen_by_identity
class PlanNode:
    setup: Setup
    step: Step
    declarations: tuple[Operand, ...]
    inputs: tuple[int | None, ...]
    outputs: tuple[int, ...]
    cost: Cost | None = None  # None while its operands' shapes depend on data: it is *late*.
    parts: tuple[PlanNode, ...] = ()  # If a pass made it: the nodes whose work it does.

    def on(
        self, inputs: Iterable[int | None], outputs: Iterable[int], cost: Cost | None = None
    ) -> PlanNode:
        """The same step, on other tensors."""
        described = self.setup, self.step, self.declarations
        return PlanNode(*described, tuple(inputs), tuple(outputs), cost, self.parts)

    @property
    def subgraph(self) -> int:
        return self.setup.place[0]

    @property
    def position(self) -> int:
        return self.setup.place[1]

    @property
    def op(self) -> str:
        return self.setup.node.op

    @property
    def originals(self) -> list[PlanNode]:
        """The nodes whose work it does, as they were before any pass; or itself."""
        return [original for part in self.parts for original in part.originals] or [self]

    @property
    def places(self) -> list[Place]:
        """The nodes of the file that it stands for."""
        return list(dict.fromkeys(original.setup.place for original in self.originals))

    @property
    def principal(self) -> PlanNode:
        """Itself; or of its parts, the first with the most multiply-adds."""
        heaviest = max(
            self.parts, key=lambda p: p.cost.multiply_adds if p.cost else 0, default=None
        )
        return heaviest.principal if heaviest else self

    @cached_property
    def taken(self) -> list[int | None]:
        """Each tensor from outside that it reads, or that its parts would."""
        made = {index for part in self.parts for index in part.outputs}
        inner = (index for part in self.parts for index in part.taken if index not in made)
        return list(dict.fromkeys((*self.inputs, *inner)))

    @property
    def has_shapes(self) -> bool:
        return self.cost is not None and None not in self.cost.shapes

    @cached_property
    def has_effects(self) -> bool:
        return isinstance(self.step, EffectStep)

    @cached_property
    def sets_variable(self) -> bool:
        """Whether a later node may update one of its outputs in place."""
        return any(tensor.is_variable for tensor in self.setup.outputs)

    @property
    def can_be_folded(self) -> bool:
        return not (self.has_effects or self.sets_variable)

    @cached_property
    def updated(self) -> list[int]:
        """The operands that it changes in place."""
        operands = zip(self.inputs, self.declarations, strict=True)
        return [index for index, operand in operands if operand.state and index is not None]

    @property
    def keeps_state(self) -> bool:
        """Whether it keeps any outside the variable tensors."""
        return isinstance(self.step, EffectStep) and self.step.keeps_state

    def explain(self, error: InterpError, operands: Sequence[Array | None] | None = None) -> None:
        node, tensors = self.setup.node, self.setup.inputs
        error.add_context(*describe_node(self.setup.place, node, tensors, operands))

    def check(self, budget: Budget, operands: Sequence[Array | None], held: int = 0) -> Cost:
        """Infer the output shapes, and refuse if they will not fit beside `held` bytes."""
        try:
            cost = self._cost(budget, operands)
            budget.check_memory(
                held + cost.output_bytes + cost.scratch_bytes, "the memory that it needs"
            )
            budget.limits.check("work", cost.work, "its work")
        except InterpError as error:
            self.explain(error, operands)
            raise
        return cost

    def _cost(self, context: Budget, operands: Sequence[Array | None]) -> Cost:
        step, tensors = self.step, self.setup.outputs
        for position in self._shape_operands:
            if (operand := operands[position]) is not None and operand.dtype.kind in "iu":
                context.check_memory(_BYTES_TO_LIST * operand.size, "the size of a shape or axes")
        given = step.shape(context, *operands) if self.has_effects else step.shape(*operands)
        listed = [None] * len(tensors) if given is None else given
        shapes = tuple(
            None if shape is None else _checked(shape)
            for shape in (listed if isinstance(listed, list) else [listed])
        )
        sizes = [0 if shape is None else prod(shape) for shape in shapes]
        (multiply_adds, work, scratch), elements = map(int, step.effort(*operands)), sum(sizes)
        if not step.only_moves and operands and operands[0] is not None:
            elements = max(elements, operands[0].size)
        work_each, bytes_each = self._rates
        overhead = _WORK_PER_OPERAND * (len(operands) + len(tensors)) + scratch
        return Cost(
            shapes,
            sum(n * tensor.dtype.numpy.itemsize for n, tensor in zip(sizes, tensors, strict=True)),
            scratch + bytes_each * elements,
            multiply_adds,
            multiply_adds + work + work_each * elements + overhead,
        )

    @cached_property
    def _shape_operands(self) -> list[int]:
        return [n for n, operand in enumerate(self.declarations) if operand.decides_shape]

    @cached_property
    def _rates(self) -> tuple[int, int]:
        if self.step.only_moves:
            return _MOVING
        tensors = (*list(self.setup.inputs.values())[:1], *self.setup.outputs)
        is_plain = all(t is None or t.dtype in (DType.FLOAT32, DType.BOOL) for t in tensors)
        return _FLOAT32 if is_plain else _WIDENED

    @cached_property
    def _plain_output(self) -> np.dtype[Any] | None:
        """The NumPy type of a lone output that needs nothing more than that type."""
        outputs = self.setup.outputs
        if len(outputs) != 1 or self.sets_variable or outputs[0].dtype is DType.BFLOAT16:
            return None
        return outputs[0].dtype.numpy

    def run(self, context: Context | None, operands: Sequence[Array | None]) -> list[Array]:
        step = self.step
        try:
            results = step.run(context, *operands) if self.has_effects else step.run(*operands)
            if not isinstance(results, list):
                if self._plain_output is not None:
                    return [np.asarray(results, self._plain_output)]
                results = [results]
            values = [t.dtype.cast(v) for t, v in zip(self.setup.outputs, results, strict=True)]
            return [value.copy() for value in values] if self.sets_variable else values
        except InterpError as error:
            self.explain(error, operands)
            raise
        except MemoryError:
            refusal = LimitError("the machine has less free memory than the memory limit allows")
            self.explain(refusal, operands)
            raise refusal from None


def _checked(shape: Sequence[int]) -> Shape:
    sizes = tuple(map(int, shape))
    if fault := shape_fault(sizes):
        raise InputError(
            f"its output would have shape {list(sizes[: MAX_RANK + 1])}, which {fault}"
        )
    return sizes
