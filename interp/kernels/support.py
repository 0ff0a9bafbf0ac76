"""Whether a node's operator is available, and what to do when it is not."""

from dataclasses import replace

from interp.formats.tflite.flex import PREFIX
from interp.graph import Node, Tensor
from interp.kernels.registry import OPERATORS


def runnable_nodes(node: Node, tensors: list[Tensor]) -> list[Node]:
    """The nodes whose kernels compute `node`: its twin if it is TensorFlow's, or else itself.

    A twin appends the tensors between its nodes to the subgraph's `tensors`.
    """
    name = _tensorflow_name(node)
    if name is None:
        return [node]
    from interp.kernels.select_tf.twins import builtin_nodes

    named = replace(node, op=name)
    twin = builtin_nodes(named, tensors)
    return [named] if twin is None else twin


def _tensorflow_name(node: Node) -> str | None:
    """With `allow_custom_ops`, the converter leaves TensorFlow's operators without the prefix."""
    if not node.is_custom or (not node.op.startswith(PREFIX) and node.op in OPERATORS):
        return None
    from interp.kernels.select_tf.twins import TWINS

    bare = node.op.removeprefix(PREFIX)
    return PREFIX + bare if bare in TWINS or PREFIX + bare in OPERATORS else None


def why_unsupported(node: Node) -> str | None:
    if _tensorflow_name(node):
        return None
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
    if node.is_custom and node.op.startswith(PREFIX):
        kind = "this Select TF operator needs TensorFlow"
    else:
        kind = f"this {'custom' if node.is_custom else 'builtin'} operator has no kernel"
    return f"{kind}; supply it as a Python function with Interpreter.register_operator"
