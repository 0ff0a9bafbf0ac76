"""A TensorFlow operator's twin: the builtin nodes that compute the same thing."""

from inspect import signature

from interp.errors import BrokenModelError, UnsupportedModelError
from interp.formats.tflite.flex import PREFIX
from interp.graph import Node, Tensor
from interp.graph.model import ABSENT
from interp.kernels.registry import OPERATORS
from interp.kernels.select_tf import direct_twins, formula_twins, layer_twins, optimizer_twins
from interp.kernels.select_tf.attributes import attributes_of
from interp.kernels.select_tf.twin_graph import TWINS, Symbol, TwinGraph

__all__ = ["TWINS", "builtin_nodes"]
_TABLES = direct_twins, formula_twins, layer_twins, optimizer_twins  # Importing them fills TWINS.


def builtin_nodes(node: Node, tensors: list[Tensor]) -> list[Node] | None:
    """The twin of a Select TF node, whose new tensors are appended to the subgraph's `tensors`.

    None if the operator has no twin, or if this use of it needs its own kernel instead.
    """
    twin = TWINS.get(node.op.removeprefix(PREFIX))
    if twin is None:
        return None
    if ABSENT in node.inputs:
        raise BrokenModelError("one of its operands is missing")
    graph = TwinGraph(node, tensors)
    try:
        attributes = attributes_of(node, twin.attributes)
        try:
            signature(twin.write).bind(graph, *graph.operands, **attributes)
        except TypeError as error:
            raise BrokenModelError(f"it has {len(node.inputs)} operands: {error}") from None
        results = twin.write(graph, *graph.operands, **attributes)
    except UnsupportedModelError:
        if _kernel_takes(node.op, graph.operands):
            return None
        raise
    return graph.finish([results] if isinstance(results, Symbol) else results, tensors)


def _kernel_takes(op: str, operands: list[Symbol]) -> bool:
    if op not in OPERATORS:
        return False
    declared = zip(OPERATORS[op].declarations(len(operands)), operands, strict=False)
    return all(given.dtype in operand.types for (_, operand), given in declared)
