"""Checks that hold for every model, whatever its operators."""

from collections.abc import Iterable
from graphlib import CycleError, TopologicalSorter
from math import prod

import numpy as np

from interp.errors import BrokenModelError, error_context
from interp.graph.dtypes import Shape
from interp.graph.model import ABSENT, Model, Subgraph
from interp.graph.storage import stored_size
from interp.graph.tensor import Quantization, Tensor

MAX_RANK = 16


def validate(model: Model) -> None:
    if not model.subgraphs:
        raise BrokenModelError("the model has no subgraphs")
    for index, subgraph in enumerate(model.subgraphs):
        with error_context(f"subgraph {index}"):
            _validate_subgraph(subgraph, len(model.subgraphs))
    _refuse_recursion(model)
    for key, signature in model.signatures.items():
        _check_indices([signature.subgraph], len(model.subgraphs), f"signature {key!r}: subgraph")
        subgraph = model.subgraphs[signature.subgraph]
        _check_indices(
            signature.outputs.values(), len(subgraph.tensors), f"signature {key!r}: tensor"
        )
        if not set(signature.inputs.values()) <= set(subgraph.inputs):
            raise BrokenModelError(f"signature {key!r} names an input that its subgraph lacks")


def require_finite_scales(model: Model) -> None:
    """Apart from `validate`, because a model without them can still be described."""
    for number, subgraph in enumerate(model.subgraphs):
        for index, tensor in enumerate(subgraph.tensors):
            if tensor.quantization and not np.isfinite(tensor.quantization.scales).all():
                where = f"subgraph {number}: tensor {index} {tensor}"
                raise BrokenModelError(f"{where} has a scale that is not a finite number")


def _check_indices(indices: Iterable[int], count: int, what: str) -> None:
    for index in indices:
        if not 0 <= index < count:
            raise BrokenModelError(f"{what} {index} does not exist; there are {count}")


def _validate_subgraph(subgraph: Subgraph, subgraph_count: int) -> None:
    count = len(subgraph.tensors)
    _check_indices(subgraph.inputs, count, "input tensor")
    _check_indices(subgraph.outputs, count, "output tensor")
    for index, tensor in enumerate(subgraph.tensors):
        if fault := _tensor_fault(tensor):
            raise BrokenModelError(f"tensor {index} {tensor} {fault}")
    defined = set(subgraph.inputs)
    for index, node in enumerate(subgraph.nodes):
        where = f"node {index} ({node.op[:80]!r})"
        _check_indices((i for i in node.inputs if i != ABSENT), count, f"{where}: tensor")
        _check_indices((*node.outputs, *node.intermediates), count, f"{where}: tensor")
        _check_indices(node.called_subgraphs, subgraph_count, f"{where}: subgraph")
        for output in node.outputs:
            tensor = subgraph.tensors[output]
            if tensor.is_constant:
                raise BrokenModelError(f"{where} writes to constant tensor {output} {tensor}")
            if output in defined:
                raise BrokenModelError(f"{where} writes to tensor {output}, which is already set")
            defined.add(output)


def shape_fault(shape: Shape) -> str | None:
    if len(shape) > MAX_RANK:
        return f"has more than {MAX_RANK} dimensions"
    if min(shape, default=0) < 0:
        return "has a negative dimension"
    # NumPy cannot make even an empty array whose other dimensions overflow.
    return "is impossibly large" if prod(filter(None, shape)) >= 2**48 else None


def _tensor_fault(tensor: Tensor) -> str | None:
    if fault := shape_fault(tensor.shape):
        return fault
    if tensor.data is not None and tensor.sparsity:
        try:
            tensor.sparsity.check(tensor.shape, tensor.sparse_capacity)
        except BrokenModelError as error:
            return f"is sparse, but {error}"
    elif tensor.data is not None:
        needed = stored_size(tensor.dtype, tensor.size)
        if tensor.data.size < needed:
            return f"needs {needed} bytes but its buffer has {tensor.data.size}"
    return _quantization_fault(tensor, tensor.quantization) if tensor.quantization else None


def _quantization_fault(tensor: Tensor, quantization: Quantization) -> str | None:
    scales, zero_points = quantization.scales, quantization.zero_points
    if scales.size != zero_points.size:
        return f"has {scales.size} scales but {zero_points.size} zero points"
    if quantization.block_size or quantization.block_shape:
        block = quantization.block(tensor.shape)
        if len(block) != len(tensor.shape) or min(block) < 1 or np.mod(tensor.shape, block).any():
            return f"cannot be cut into quantisation blocks of {list(block)}"
    if not quantization.per_tensor and prod(quantization.grid(tensor.shape)) != scales.size:
        return f"has {scales.size} scales along dimension {quantization.axis}"
    return None


def _refuse_recursion(model: Model) -> None:
    calls = {index: subgraph.callees for index, subgraph in enumerate(model.subgraphs)}
    try:
        TopologicalSorter(calls).prepare()
    except CycleError as cycle:
        raise BrokenModelError(f"subgraphs {cycle.args[1]} call each other in a cycle") from None
