"""The public `Interpreter` and `CompiledModel`, with the official classes' contracts."""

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
from interp.interpreter.compiled_model import CompiledModel
from interp.interpreter.constructor import OpResolverType
from interp.interpreter.core import Interpreter, InterpreterWithCustomOps
from interp.interpreter.delegates import Delegate, load_delegate
from interp.interpreter.details import NodeResult
from interp.interpreter.signatures import SignatureRunner
from interp.interpreter.tensor_buffer import TensorBuffer
from interp.runtime.state import State

__all__ = [
    "CompiledModel",
    "CpuKernelMode",
    "CpuOptions",
    "Delegate",
    "Environment",
    "EnvironmentOptions",
    "GpuOptions",
    "HardwareAccelerator",
    "IntelOpenVinoOptions",
    "Interpreter",
    "InterpreterWithCustomOps",
    "NodeResult",
    "OpResolverType",
    "Options",
    "QualcommOptions",
    "SignatureRunner",
    "State",
    "TensorBuffer",
    "load_delegate",
]
