"""Whether a node's operator is available, and what to do when it is not."""

from interp.graph import Node
from interp.kernels.registry import OPERATORS


def why_unsupported(node: Node) -> str | None:
    operator = OPERATORS.get(node.op)
    if operator is None or operator.custom != node.is_custom:
        return _missing(node)
    newest = operator.version
    if not node.is_custom and node.version > newest:
        return f"operator version {node.version} is newer than {newest}, the last that is known"
    return None


def _missing(node: Node) -> str:
    if node.op == "edgetpu-custom-op":
        return (
            "the model was compiled for the Coral Edge TPU and holds only that chip's code; "
            "use the .tflite file that was given to edgetpu_compiler"
        )
    if node.op == "ethos-u":
        return (
            "Vela compiled the model for an Arm Ethos-U NPU, and it holds only that chip's "
            "commands; run the .tflite file that was given to Vela"
        )
    if node.is_custom and node.op.startswith("Flex"):
        kind = "this Select TF operator needs TensorFlow"
    else:
        kind = f"this {'custom' if node.is_custom else 'builtin'} operator has no kernel"
    return f"{kind}; supply it as a Python function with Interpreter.register_operator"
