"""The public `Interpreter`, with the official class's contract."""

from interp.interpreter.core import Interpreter, OpResolverType
from interp.interpreter.signatures import SignatureRunner

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner"]
