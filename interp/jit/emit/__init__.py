"""Writes LLVM IR through typed values that have Python's operators."""

from interp.jit.emit.code import Code, Index, Microkernel, Pointer, Value, Variable
from interp.jit.emit.targets import Target
from interp.jit.emit.types import BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Type

__all__ = [
    "BOOL",
    "F16",
    "F32",
    "F64",
    "I8",
    "I16",
    "I32",
    "I64",
    "U8",
    "U16",
    "U32",
    "U64",
    "Code",
    "Index",
    "Microkernel",
    "Pointer",
    "Target",
    "Type",
    "Value",
    "Variable",
]
