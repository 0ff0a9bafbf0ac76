"""A user's Python function as an operator."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from interp.errors import ArgumentTypeError, BrokenModelError, InputError
from interp.formats.tflite.flexbuffer import read_options
from interp.graph import Array, DType, Node, Tensor
from interp.kernels.registry import Operand, Operator, Setup
from interp.kernels.step import Step


def user_operator(name: str, function: Callable[..., Any]) -> Operator:
    """An operator that calls `function(*inputs, options=...)`.

    The inputs are read-only arrays as stored (None for an absent one), and the options are a dict.
    Custom options that are not a FlexBuffer map come as `{"bytes": ...}`. The function returns an
    array, or a tuple or list with one for each output. Its results must depend on its arguments
    alone: a node whose operands are constants is run only once.
    """
    if not isinstance(name, str) or not callable(function):
        raise ArgumentTypeError("register_operator takes an operator's name and a function")

    def prepare(setup: Setup, *_: Tensor | None) -> Step:
        dtypes = tuple(output.dtype for output in setup.outputs)
        return UserStep(function, _options(setup.node), dtypes, len(setup.node.inputs))

    return Operator(name, (Operand("inputs", optional=True, variadic=True),), None, prepare)


def _options(node: Node) -> dict[str, Any]:
    if not node.is_custom:
        return {
            name: value.numpy if isinstance(value, DType) else value
            for name, value in node.options.items()
        }
    try:
        return read_options(node.custom_options)
    except BrokenModelError:
        return {"bytes": node.custom_options}


class UserStep(Step):
    function: Callable[..., Any]
    options: Mapping[str, Any]
    dtypes: tuple[DType, ...]
    operands: int  # With the absent ones at the end, which a step is not given.

    def shape(self, *inputs: Array | None) -> None:
        return None

    def run(self, *inputs: Array | None) -> list[Array]:
        views = [None if array is None else np.broadcast_to(array, array.shape) for array in inputs]
        views += [None] * (self.operands - len(views))
        returned = self.function(*views, options=dict(self.options))
        results = returned if isinstance(returned, tuple | list) else [returned]
        if len(results) != len(self.dtypes):
            raise InputError(
                f"the registered function returned {len(results)} arrays, "
                f"but the node has {len(self.dtypes)} outputs"
            )
        return [_output(k, result, self.dtypes[k]) for k, result in enumerate(results)]


def _output(position: int, result: Any, dtype: DType) -> Array:
    """A copy in the output's type, which may round floats but must not change integers."""
    array = np.asarray(result, object if dtype is DType.STRING else None)
    if dtype is DType.STRING:
        fits = all(isinstance(text, bytes) for text in array.flat)
    elif dtype.numpy.kind in "iu":
        fits = array.dtype.kind in "biuf" and np.array_equal(array.astype(dtype.numpy), array)
    else:
        fits = np.can_cast(array.dtype, dtype.numpy, "same_kind")
    if not fits:
        raise InputError(
            f"the registered function returned {type(result).__name__} values of type "
            f"{array.dtype} that output {position}, which is {dtype}, cannot hold"
        )
    return array.astype(dtype.numpy)
