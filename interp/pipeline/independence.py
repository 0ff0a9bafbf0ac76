"""Decides from the graph whether the rows of an open first axis can be run one at a time.

An open axis may count samples, or be time. It is cut only if every node on the way to the outputs
is known to treat each row alone. Anything else runs whole, which is always right.
"""

from __future__ import annotations

from collections.abc import Sequence

from interp.graph import Node, Subgraph, Tensor
from interp.graph.model import ABSENT


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_ELEMENTWISE = _names("""
    ABS ADD ADD_N CAST CEIL COS DEQUANTIZE DIV ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GELU GREATER
    GREATER_EQUAL HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR
    LOGISTIC MAXIMUM MINIMUM MUL NEG NOT_EQUAL POW PRELU QUANTIZE RELU RELU6 RELU_0_TO_1
    RELU_N1_TO_1 ROUND RSQRT SELECT_V2 SIGN SIN SQRT SQUARE SQUARED_DIFFERENCE SUB TANH
""")
# The first axis of the first operand is a batch to these.
_LAYERS = _names("""
    AVERAGE_POOL_2D BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN CONV_2D CONV_3D
    DEPTHWISE_CONV_2D DEPTH_TO_SPACE L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION
    LOG_SOFTMAX MAX_POOL_2D RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SOFTMAX SPACE_TO_DEPTH TOPK_V2
    UNIDIRECTIONAL_SEQUENCE_LSTM UNIDIRECTIONAL_SEQUENCE_RNN
""")
_REGROUPING = _names("EXPAND_DIMS FULLY_CONNECTED RESHAPE SQUEEZE")
# Where each has its axes, as an operand's position or an option's name.
_AXES: dict[str, int | str] = {
    **dict.fromkeys(_names("ARG_MAX ARG_MIN CUMSUM MEAN REDUCE_MAX REDUCE_MIN REVERSE_V2 SUM"), 1),
    **dict.fromkeys(_names("CONCATENATION PACK UNPACK"), "axis"),
    "SPLIT": 0,
    "SPLIT_V": 2,
}


def rows_are_independent(graph: Subgraph) -> bool:
    tensors = graph.tensors
    if len(graph.inputs) != 1 or len(tensors[graph.inputs[0]].shape) < 2:
        return False
    if not all(_is_open(tensors[index]) for index in (*graph.inputs, *graph.outputs)):
        return False
    rows = set(graph.inputs)  # Tensors with rows that each come from one row of the input.
    sizes: set[int] = set()  # Tensors that are computed from how many rows there are.
    for node in graph.nodes:
        if node.op == "SHAPE" or (sizes.intersection(node.inputs) and rows.isdisjoint(node.inputs)):
            sizes.update(node.outputs)
        elif rows.intersection(node.inputs):
            counted = sizes.intersection(node.inputs[: 1 if node.op == "RESHAPE" else None])
            if counted or not _keeps_rows_apart(node, tensors, rows):
                return False
            rows.update(node.outputs)
    return rows.issuperset(graph.outputs)


def _is_open(tensor: Tensor) -> bool:
    signature = tensor.shape_signature or ()
    return len(signature) == len(tensor.shape) > 0 and signature[0] < 0


def _keeps_rows_apart(node: Node, tensors: Sequence[Tensor], rows: set[int]) -> bool:
    operands = [index for index in node.inputs if index != ABSENT]
    if not node.outputs or node.is_custom:
        return False
    first, result = tensors[operands[0]], tensors[node.outputs[0]]
    rank = len(tensors[next(index for index in operands if index in rows)].shape)
    only_first = rows.intersection(operands) == {operands[0]} and operands[0] not in operands[1:]

    def constant(position: int) -> list[int]:
        known = position < len(operands) and tensors[operands[position]].is_constant
        return tensors[operands[position]].value.reshape(-1).tolist() if known else []

    if node.op in _ELEMENTWISE or (node.op == "BATCH_MATMUL" and rank > 2):
        return all(
            len(shape) == len(result.shape)
            if index in rows
            else shape[-len(result.shape) :][:1] == (1,) or len(shape) < len(result.shape)
            for index in operands
            for shape in [tensors[index].shape]
        )
    if node.op in _LAYERS:
        return only_first and rank > 1 and not node.options.get("time_major")
    if node.op in _REGROUPING:
        # The file's shapes are for one row, so a row may be divided but rows are not joined.
        divided = node.op == "FULLY_CONNECTED" or (first.size == result.size and _is_open(result))
        weights = tensors[operands[1]].shape if node.op == "FULLY_CONNECTED" else (1,)
        per_row = first.size // max(first.shape[0], 1) if first.shape else 0
        return only_first and divided and per_row % max((0, *weights)[-1], 1) == 0
    if node.op in _AXES:
        where = _AXES[node.op]
        axes = constant(where) if isinstance(where, int) else [node.options.get(where, 0)]
        whole = isinstance(where, int) or rows.issuperset(operands)
        return whole and bool(axes) and not {0, -rank - (node.op == "PACK")}.intersection(axes)
    if node.op in ("PAD", "PADV2", "MIRROR_PAD"):
        return only_first and constant(1)[:2] == [0, 0]
    if node.op == "TRANSPOSE":
        return only_first and constant(1)[:1] == [0]
    if node.op == "SLICE":
        return only_first and constant(1)[:1] == [0] and constant(2)[:1] == [-1]
    if node.op == "STRIDED_SLICE":
        masks = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
        first_bits = [node.options.get(f"{mask}_mask", 0) & 1 for mask in masks]
        return only_first and first_bits == [1, 1, 0, 0, 0] and constant(3)[:1] == [1]
    if node.op == "GATHER":  # An embedding.
        return operands[0] not in rows and not node.options.get("axis")
    return False
