"""Builds a graph in code, for importers, tools and tests."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from interp.graph.dtypes import DType
from interp.graph.model import ABSENT, Model, Node, Subgraph
from interp.graph.tensor import Quantization, Tensor


def quantization(scales: ArrayLike, zero_points: ArrayLike = 0, axis: int = 0) -> Quantization:
    scale_array = np.atleast_1d(np.asarray(scales, np.float32))
    zero_array = np.broadcast_to(np.asarray(zero_points, np.int64), scale_array.shape)
    return Quantization(scale_array, zero_array.copy(), axis)


class GraphBuilder:
    """Collects one subgraph. Tensors are referred to by the indices that the methods return."""

    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.nodes: list[Node] = []
        self.inputs: list[int] = []

    def add(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def tensor(
        self,
        shape: Sequence[int] = (),
        dtype: DType = DType.FLOAT32,
        quantization: Quantization | None = None,
        name: str | None = None,
        **fields: Any,
    ) -> int:
        name = f"t{len(self.tensors)}" if name is None else name
        return self.add(Tensor(name, dtype, tuple(shape), quantization, **fields))

    def input(self, *arguments: Any, **fields: Any) -> int:
        """A tensor, declared as for `tensor`, that is the graph's next input."""
        self.inputs.append(self.tensor(*arguments, **fields))
        return self.inputs[-1]

    def constant(
        self, values: ArrayLike, dtype: DType | None = None, *arguments: Any, **fields: Any
    ) -> int:
        array = np.asarray(values)
        index = self.tensor(array.shape, dtype or DType.of(array.dtype), *arguments, **fields)
        self.tensors[index] = self.tensors[index].holding(array)
        return index

    def node(
        self,
        op: str,
        inputs: Sequence[int | None],
        outputs: Sequence[int],
        *,
        custom_options: bytes | None = None,
        intermediates: Sequence[int] = (),
        op_version: int = 1,
        **options: Any,
    ) -> None:
        """Append a node. Giving `custom_options`, even empty, makes `op` a custom operator."""
        self.nodes.append(
            Node(
                op,
                tuple(ABSENT if index is None else index for index in inputs),
                tuple(outputs),
                options,
                is_custom=custom_options is not None,
                custom_options=custom_options or b"",
                intermediates=tuple(intermediates),
                version=op_version,
            )
        )

    def apply(
        self,
        op: str,
        inputs: Sequence[int | None],
        shape: Sequence[int] = (),
        dtype: DType = DType.FLOAT32,
        quantization: Quantization | None = None,
        **options: Any,
    ) -> int:
        """Append a node with one new output, and return that."""
        output = self.tensor(shape, dtype, quantization)
        self.node(op, inputs, [output], **options)
        return output

    def subgraph(self, *outputs: int) -> Subgraph:
        return Subgraph(tuple(self.tensors), tuple(self.nodes), tuple(self.inputs), outputs)

    def model(self, *outputs: int, callees: Sequence[Subgraph] = ()) -> Model:
        return Model((self.subgraph(*outputs), *callees))
