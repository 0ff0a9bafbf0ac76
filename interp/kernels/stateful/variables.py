"""Resource variables: named arrays that last between invokes and that all subgraphs share."""

from collections.abc import Mapping
from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from interp.errors import BrokenModelError, InputError
from interp.frozen import frozen
from interp.graph import Array, DType, Shape, Tensor
from interp.graph.memory import aligned_copy
from interp.kernels.checks import DATA, require_type, single_value
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Context, EffectStep, Step

# Early converters numbered their variables instead of naming them.
_HANDLE = Operand("resource", {DType.RESOURCE, DType.INT32})


@frozen
class VariableHandle:
    """A handle, and the variable's key in `Context.resources`."""

    container: bytes
    name: bytes

    def __str__(self) -> str:
        return f"variable {self.name.decode(errors='replace')!r}"


class Holding(NamedTuple):
    """What a variable holds, apart from the values."""

    shape: Shape
    dtype: np.dtype[Any]


Holdings: TypeAlias = Mapping[VariableHandle, Holding]


def variable_of(resource: Array) -> VariableHandle:
    handle = single_value("resource", resource).item()
    if isinstance(handle, int):
        return VariableHandle(b"#", b"%d" % handle)
    if not isinstance(handle, VariableHandle):
        raise BrokenModelError("resource is not a variable; it must come from VAR_HANDLE")
    return handle


class VarHandle(Step):
    variable: VariableHandle

    def shape(self) -> Shape:
        return ()

    def run(self) -> Array:
        return np.array(self.variable, object)


@operator("VAR_HANDLE", gives={DType.RESOURCE})
def var_handle(setup: Setup) -> Step:
    return VarHandle(
        VariableHandle(setup.option("container", b""), setup.option("shared_name", b""))
    )


class ReadVariable(EffectStep):
    dtype: DType
    declared: Shape | None  # None where the file leaves it open.

    opens_handles = True

    def shape(self, context: Context, resource: Array) -> Shape | None:
        return self.declared

    def run(self, context: Context, resource: Array) -> Array:
        variable = variable_of(resource)
        value: Array | None = context.resources.get(variable)
        if value is None:
            raise InputError(f"{variable} is read before anything has assigned it")
        shape = value.shape if self.declared is None else self.declared
        if value.dtype != self.dtype.numpy or value.size != prod(shape):
            raise InputError(
                f"{variable} holds {value.dtype}{list(value.shape)}, "
                f"but is read as {self.dtype}{list(shape)}"
            )
        return value.reshape(shape).copy()


@operator("READ_VARIABLE", _HANDLE)
def read_variable(setup: Setup, resource: Tensor) -> Step:
    output = setup.output
    require_type("the output", output, DATA)
    # The file writes an unknown rank as it does a scalar.
    is_open = not output.shape or -1 in (output.shape_signature or ())
    return ReadVariable(output.dtype, None if is_open else output.shape)


@operator("ASSIGN_VARIABLE", _HANDLE, Operand("value", DATA), outputs=0)
class AssignVariable(EffectStep):
    opens_handles = True

    def shape(self, context: Context, resource: Array, value: Array) -> list[Shape]:
        return []

    def run(self, context: Context, resource: Array, value: Array) -> list[Array]:
        variable = variable_of(resource)
        held = context.resources.get(variable)
        if held is not None and (held.shape, held.dtype) == (value.shape, value.dtype):
            held[...] = value
        else:
            others = (v for key, v in context.resources.items() if isinstance(key, VariableHandle))
            context.check_memory(
                value.nbytes + sum(v.nbytes for v in others), "the variables' size"
            )
            context.resources[variable] = aligned_copy(value)
        return []
