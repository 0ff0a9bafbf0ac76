"""The public `Interpreter`, with the official class's contract."""

from interp.interpreter.core import Interpreter, InterpreterWithCustomOps
from interp.interpreter.delegates import Delegate, load_delegate
from interp.interpreter.details import NodeResult
from interp.interpreter.options import OpResolverType
from interp.interpreter.signatures import SignatureRunner
from interp.runtime.state import State

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "NodeResult",
    "OpResolverType",
    "SignatureRunner",
    "State",
    "load_delegate",
]
