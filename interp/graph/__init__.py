"""A model as plain immutable data."""

from interp.graph.constant import Constant
from interp.graph.dtypes import Array, DType, Shape
from interp.graph.model import Model, Node, Signature, Subgraph
from interp.graph.tensor import Quantization, Tensor

__all__ = [
    "Array",
    "Constant",
    "DType",
    "Model",
    "Node",
    "Quantization",
    "Shape",
    "Signature",
    "Subgraph",
    "Tensor",
]
