"""A runtime, as the objections that it has to a node."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from interp.arithmetic.profiles import Runtime
from interp.graph import DType, Node, Subgraph, Tensor
from interp.graph.model import ABSENT

Kind: TypeAlias = Literal["operator", "type", "option", "shape"]

# The operands that hold a product's input and its weights.
_PRODUCTS = {
    **dict.fromkeys(("BATCH_MATMUL", "CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"), (0, 1)),
    **dict.fromkeys(("RNN", "SVDF", "UNIDIRECTIONAL_SEQUENCE_RNN"), (0, 1)),
    **dict.fromkeys(
        ("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", "BIDIRECTIONAL_SEQUENCE_LSTM"), (0, 2)
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": (0, 1),
    "TRANSPOSE_CONV": (2, 1),
}


class Objection(NamedTuple):
    kind: Kind
    reason: str
    advice: str = ""  # What to do about it, where `convert` cannot help.


@dataclass(frozen=True)
class Use:
    """A node with its tensors."""

    node: Node
    tensors: Sequence[Tensor]

    def operand(self, position: int) -> Tensor | None:
        index = self.node.inputs[position] if position < len(self.node.inputs) else ABSENT
        return None if index == ABSENT else self.tensors[index]

    @property
    def inputs(self) -> list[Tensor]:
        """Those that are present."""
        return [self.tensors[index] for index in self.node.inputs if index != ABSENT]

    @property
    def outputs(self) -> list[Tensor]:
        return [self.tensors[index] for index in self.node.outputs]

    def option(self, name: str, default: Any = 0) -> Any:
        return self.node.options.get(name, default)

    @property
    def activation(self) -> str:
        return str(self.option("fused_activation_function", "NONE"))

    @property
    def is_dynamic_range(self) -> bool:
        """Whether it multiplies floats by integer weights, and so rounds them as it runs."""
        if self.node.op not in _PRODUCTS:
            return False
        input, weights = map(self.operand, _PRODUCTS[self.node.op])
        is_float = input is not None and input.dtype is DType.FLOAT32
        return is_float and weights is not None and weights.dtype.numpy.kind in "iu"

    @property
    def types(self) -> str:
        inputs, outputs = (
            ", ".join(dict.fromkeys(str(tensor.dtype) for tensor in side))
            for side in (self.inputs, self.outputs)
        )
        return f"{inputs} -> {outputs}"


def uses_in(*graphs: Subgraph) -> list[Use]:
    return [Use(node, graph.tensors) for graph in graphs for node in graph.nodes]


@dataclass(frozen=True)
class Device:
    name: str
    title: str
    arithmetic: Runtime
    objections: Callable[[Use], Iterator[Objection]]
    fixed_shapes: bool  # Whether it takes every tensor's shape from the file.

    def accepts(self, use: Use) -> bool:
        return next(self.objections(use), None) is None
