"""An exact, fast TFLite interpreter. The names in `__all__` are the public surface."""

from interp.errors import (
    BrokenModelError,
    InputError,
    InterpError,
    LimitError,
    UnsupportedModelError,
)
from interp.interpreter import Interpreter, OpResolverType, SignatureRunner
from interp.runtime.limits import Limits

__version__ = "0.1.0"

__all__ = [
    "BrokenModelError",
    "InputError",
    "InterpError",
    "Interpreter",
    "LimitError",
    "Limits",
    "OpResolverType",
    "SignatureRunner",
    "UnsupportedModelError",
]
