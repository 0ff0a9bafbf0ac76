"""An exact, fast TFLite interpreter. The names in `__all__` are the public surface."""

from interp.errors import (
    BrokenModelError,
    InputError,
    InterpError,
    LimitError,
    UnsupportedModelError,
)
from interp.interpreter import (
    CompiledModel,
    CpuKernelMode,
    CpuOptions,
    Delegate,
    Environment,
    EnvironmentOptions,
    GpuOptions,
    HardwareAccelerator,
    IntelOpenVinoOptions,
    Interpreter,
    InterpreterWithCustomOps,
    NodeResult,
    OpResolverType,
    Options,
    QualcommOptions,
    SignatureRunner,
    State,
    TensorBuffer,
    load_delegate,
)
from interp.language import Generation, LanguageModel, generate
from interp.limits import Limits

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
