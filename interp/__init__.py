"""An exact, fast TFLite interpreter. The names in `__all__` are the public surface."""

from interp.errors import (
    BrokenModelError,
    InputError,
    InterpError,
    LimitError,
    UnsupportedModelError,
)
from interp.interpreter import CompiledModel, Interpreter, TensorBuffer
from interp.interpreter.accelerators import (
    CpuKernelMode,
    CpuOptions,
    Environment,
    EnvironmentOptions,
    GpuOptions,
    HardwareAccelerator,
    IntelOpenVinoOptions,
    Options,
    QualcommOptions,
)
from interp.interpreter.constructor import OpResolverType
from interp.interpreter.core import InterpreterWithCustomOps
from interp.interpreter.delegates import Delegate, load_delegate
from interp.interpreter.details import NodeResult
from interp.interpreter.signatures import SignatureRunner
from interp.language import Generation, LanguageModel, generate
from interp.limits import Limits
from interp.runtime.state import State

__version__ = "0.1.0"

__all__ = [
    "BrokenModelError",
    "CompiledModel",
    "CpuKernelMode",
    "CpuOptions",
    "Delegate",
    "Environment",
    "EnvironmentOptions",
    "Generation",
    "GpuOptions",
    "HardwareAccelerator",
    "InputError",
    "IntelOpenVinoOptions",
    "InterpError",
    "Interpreter",
    "InterpreterWithCustomOps",
    "LanguageModel",
    "LimitError",
    "Limits",
    "NodeResult",
    "OpResolverType",
    "Options",
    "QualcommOptions",
    "SignatureRunner",
    "State",
    "TensorBuffer",
    "UnsupportedModelError",
    "generate",
    "load_delegate",
]
