"""A node with its step: calls the step, and adds the node to any error."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from interp.errors import InputError, InterpError
from interp.graph import Array, Node, Shape, Tensor
from interp.graph.validation import MAX_RANK
from interp.kernels.registry import Operand, Setup
from interp.kernels.step import Context, EffectStep, Step
from interp.runtime.limits import Limits

_OPERANDS_SHOWN = 8


def describe_node(
    subgraph: int,
    position: int,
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
    return f"subgraph {subgraph}, node {position} ({op})", f"\n  operands {listed}" if shown else ""


@dataclass(frozen=True)
class Cost:
    """What running a node on operands of given shapes will give and take."""

    shapes: tuple[Shape | None, ...]
    output_bytes: int
    scratch_bytes: int
    multiply_adds: int
    work: int


@dataclass(frozen=True, eq=False)
class PreparedNode:
    subgraph: int
    position: int
    setup: Setup
    step: Step
    declarations: tuple[Operand, ...]
    inputs: tuple[int | None, ...]

    @property
    def op(self) -> str:
        return self.setup.node.op

    @cached_property
    def outputs(self) -> tuple[int, ...]:
        return self.setup.node.outputs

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

    @property
    def keeps_state(self) -> bool:
        if any(operand.state for operand in self.declarations):
            return True
        return isinstance(self.step, EffectStep) and self.step.keeps_state

    def explain(self, error: InterpError, operands: Sequence[Array | None] | None = None) -> None:
        node, tensors = self.setup.node, self.setup.inputs
        error.add_context(*describe_node(self.subgraph, self.position, node, tensors, operands))

    def check(
        self,
        context: Context | None,
        operands: Sequence[Array | None],
        limits: Limits,
        held: int = 0,
    ) -> Cost:
        """Infer the output shapes, and refuse if they will not fit beside `held` bytes."""
        try:
            cost = self._cost(context, operands)
            needed = held + cost.output_bytes + cost.scratch_bytes
            limits.check("memory", needed, "the memory in use")
            limits.check("work", cost.work, "its work")
        except InterpError as error:
            self.explain(error, operands)
            raise
        return cost

    def _cost(self, context: Context | None, operands: Sequence[Array | None]) -> Cost:
        step, tensors = self.step, self.setup.outputs
        given = step.shape(context, *operands) if self.has_effects else step.shape(*operands)
        listed = [None] * len(tensors) if given is None else given
        shapes = tuple(
            None if shape is None else _checked(shape)
            for shape in (listed if isinstance(listed, list) else [listed])
        )
        sizes = [0 if shape is None else prod(shape) for shape in shapes]
        multiply_adds = step.multiply_adds(*operands)
        return Cost(
            shapes,
            sum(n * tensor.dtype.numpy.itemsize for n, tensor in zip(sizes, tensors, strict=True)),
            step.scratch_bytes(*operands),
            multiply_adds,
            multiply_adds + sum(sizes),
        )

    def run(self, context: Context | None, operands: Sequence[Array | None]) -> list[Array]:
        step = self.step
        try:
            results = step.run(context, *operands) if self.has_effects else step.run(*operands)
        except InterpError as error:
            self.explain(error, operands)
            raise
        if self.sets_variable:
            results = [np.array(r) for r in (results if isinstance(results, list) else [results])]
        if not isinstance(results, list):
            return [self.setup.outputs[0].dtype.cast(results)]
        return [t.dtype.cast(value) for t, value in zip(self.setup.outputs, results, strict=True)]


def _checked(shape: Sequence[int]) -> Shape:
    sizes = tuple(map(int, shape))
    # NumPy cannot make even an empty array whose other dimensions overflow.
    if len(sizes) > MAX_RANK or min(sizes, default=0) < 0 or prod(filter(None, sizes)) >= 2**48:
        raise InputError(f"its output would have the impossible shape {list(sizes)}")
    return sizes
