"""How tensors and nodes are described to callers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from interp.graph import Array, DType, Quantization, Shape, Subgraph, Tensor
from interp.graph.model import ABSENT
from interp.graph.sparsity import Level, Sparsity

Details = dict[str, Any]


class NodeResult(NamedTuple):
    """A node that has just run. The arrays are read-only; copy those that you keep."""

    subgraph: int
    position: int
    op_name: str
    inputs: tuple[Array | None, ...]
    outputs: tuple[Array, ...]


def tensor_details(tensor: Tensor, index: int, shape: Shape, compress: bool) -> Details:
    quantization = tensor.quantization
    simple = quantization is not None and quantization.per_tensor
    return {
        "name": tensor.name,
        "index": index,
        "shape": _int32(shape),
        "shape_signature": _int32(tensor.shape_signature or shape),
        "dtype": _scalar_class(tensor.dtype),
        "quantization": (tensor.scale, tensor.zero_point) if simple else (0.0, 0),
        "quantization_parameters": _quantization(quantization, compress),
        "sparsity_parameters": _sparsity(tensor.sparsity) if tensor.sparsity else {},
    }


def node_details(subgraph: Subgraph, position: int) -> Details:
    def types(indices: Sequence[int]) -> list[type]:
        return [_scalar_class(subgraph.tensors[i].dtype) for i in indices if i != ABSENT]

    node = subgraph.nodes[position]
    return {
        "index": position,
        "op_name": node.op,
        "inputs": _int32(node.inputs),
        "outputs": _int32(node.outputs),
        "operand_types": types(node.inputs),
        "result_types": types(node.outputs),
    }


def _scalar_class(dtype: DType) -> type:
    return np.bytes_ if dtype is DType.STRING else dtype.numpy.type


def _int32(values: Sequence[int] | Array) -> Array:
    return np.asarray(values).astype(np.int32)


def _quantization(quantization: Quantization | None, compress: bool) -> Details:
    given = quantization or Quantization(np.empty(0), np.empty(0))
    zero_points = given.zero_points
    if compress and np.unique(zero_points).size == 1:
        zero_points = zero_points[:1]
    return {
        "scales": given.scales.astype(np.float32),
        "zero_points": _int32(zero_points),
        "quantized_dimension": given.axis,
        "block_size": given.block_size,
    }


def _sparsity(sparsity: Sparsity) -> Details:
    blocks = {"block_map": _int32(sparsity.block_map)} if sparsity.block_map else {}
    return {
        "traversal_order": _int32(sparsity.traversal_order),
        **blocks,
        "dim_metadata": [_level(level) for level in sparsity.levels],
    }


def _level(level: Level) -> Details:
    if level.segments is None or level.indices is None:
        return {"format": 0, "dense_size": level.size}
    return {
        "format": 1,
        "array_segments": _int32(level.segments),
        "array_indices": _int32(level.indices),
    }
