"""An exact, fast TFLite interpreter. The names in `__all__` are the public surface."""

from interp.errors import (
    BrokenModelError,
    InputError,
    InterpError,
    LimitError,
    UnsupportedModelError,
)
from interp.interpreter import (
    Delegate,
    Interpreter,
    InterpreterWithCustomOps,
    NodeResult,
    OpResolverType,
    SignatureRunner,
    State,
    load_delegate,
)
from interp.limits import Limits

__version__ = "0.1.0"

__all__ = [
    "BrokenModelError",
    "Delegate",
    "InputError",
    "InterpError",
    "Interpreter",
    "InterpreterWithCustomOps",
    "LimitError",
    "Limits",
    "NodeResult",
    "OpResolverType",
    "SignatureRunner",
    "State",
    "UnsupportedModelError",
    "load_delegate",
]
