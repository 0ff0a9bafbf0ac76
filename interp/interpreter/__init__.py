"""The public `Interpreter` and `CompiledModel`, with the official classes' contracts."""

from interp.interpreter.compiled_model import CompiledModel
from interp.interpreter.core import Interpreter
from interp.interpreter.tensor_buffer import TensorBuffer

__all__ = ["CompiledModel", "Interpreter", "TensorBuffer"]
