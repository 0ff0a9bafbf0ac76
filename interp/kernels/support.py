"""Whether a node's operator is available, and what to do when it is not."""

from interp.graph import Node
from interp.kernels.registry import OPERATORS

# The newest version of each builtin operator that ai-edge-litert 2.4.1 accepts; 1 if not listed.
_BY_NEWEST_VERSION = {
    2: """
        COS DEPTH_TO_SPACE DIV EXP FAKE_QUANT FLOOR_MOD L2_NORMALIZATION LEAKY_RELU LESS_EQUAL LOG
        LOG_SOFTMAX RANGE REDUCE_PROD SELECT_V2 SIGN SIN SPACE_TO_DEPTH SQRT SQUARED_DIFFERENCE
        SQUEEZE SUM WHERE
    """,
    3: """
        ARG_MAX ARG_MIN AVERAGE_POOL_2D BIDIRECTIONAL_SEQUENCE_LSTM BIDIRECTIONAL_SEQUENCE_RNN
        FLOOR_DIV GELU GREATER GREATER_EQUAL LESS LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD REDUCE_MAX
        REDUCE_MIN RELU RELU6 RNN RSQRT SPARSE_TO_DENSE SPLIT_V TANH TILE TOPK_V2
        UNIDIRECTIONAL_SEQUENCE_RNN
    """,
    4: """
        BATCH_TO_SPACE_ND LSTM MAXIMUM MINIMUM NOT_EQUAL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR
        REVERSE_V2 SELECT SOFTMAX SPACE_TO_BATCH_ND SVDF UNIDIRECTIONAL_SEQUENCE_LSTM
    """,
    5: "ABS BATCH_MATMUL BROADCAST_TO EQUAL FILL PACK SPLIT SUB TRANSPOSE_CONV",
    6: "ADD DYNAMIC_UPDATE_SLICE EMBEDDING_LOOKUP GATHER_ND PAD PADV2 QUANTIZE UNPACK",
    7: "CONCATENATION DEPTHWISE_CONV_2D",
    8: "CONV_2D GATHER MUL SLICE STRIDED_SLICE",
    9: "TRANSPOSE",
    10: "CAST DEQUANTIZE",
    17: "FULLY_CONNECTED",
}
NEWEST_VERSION = {op: version for version, ops in _BY_NEWEST_VERSION.items() for op in ops.split()}


def why_unsupported(node: Node) -> str | None:
    operator = OPERATORS.get(node.op)
    if operator is None or operator.custom != node.is_custom:
        return _missing(node)
    newest = NEWEST_VERSION.get(node.op, 1)
    if not node.is_custom and node.version > newest:
        return f"operator version {node.version} is newer than {newest}, the last that is known"
    return None


def _missing(node: Node) -> str:
    if node.op == "edgetpu-custom-op":
        return (
            "the model was compiled for the Coral Edge TPU and holds only that chip's code; "
            "use the .tflite file that was given to edgetpu_compiler"
        )
    if node.is_custom and node.op.startswith("Flex"):
        kind = "this Select TF operator needs TensorFlow"
    else:
        kind = f"this {'custom' if node.is_custom else 'builtin'} operator has no kernel"
    return f"{kind}; supply it as a Python function with Interpreter.register_operator"
