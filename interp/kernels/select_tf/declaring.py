"""Declares a kernel by a function's signature, so that it is only its operator's definition.

Positional parameters are the operands, annotated with the types below, and keyword-only ones are
the attributes. The function checks its operands and returns an `Outcome`. If its output shapes
depend on data it returns the outputs themselves, and takes a `Job` first to count what it uses.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from inspect import signature
from typing import Annotated, Any, TypeAlias, TypeVar, get_args

import numpy as np

from interp.errors import BrokenModelError, InputError, InterpError
from interp.formats.tflite.flex import PREFIX
from interp.frozen import frozen, frozen_by_identity
from interp.graph import Array, DType, Shape, Tensor
from interp.graph.validation import shape_fault
from interp.kernels.checks import COMPLEX, DATA, FLOATS, INDICES, INTEGERS, NUMBERS, single_value
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.select_tf.attributes import attributes_of, declared_attributes
from interp.kernels.step import Context, EffectStep, Effort, Shapes, Step


def takes(
    types: Collection[DType], decides_shape: bool = False, like_output: bool = False
) -> Operand:
    return Operand("", frozenset(types), decides_shape=decides_shape, like_output=like_output)


Data: TypeAlias = Annotated[Array, takes(DATA)]
Numbers: TypeAlias = Annotated[Array, takes(NUMBERS | COMPLEX)]
Reals: TypeAlias = Annotated[Array, takes(NUMBERS)]
Floats: TypeAlias = Annotated[Array, takes(FLOATS)]
Inexact: TypeAlias = Annotated[Array, takes(FLOATS | COMPLEX)]
Integers: TypeAlias = Annotated[Array, takes(INTEGERS)]
Indices: TypeAlias = Annotated[Array, takes(INDICES)]
Sizes: TypeAlias = Annotated[Array, takes(INDICES, decides_shape=True)]
Samples: TypeAlias = Annotated[Array, takes({DType.INT16})]
Flags: TypeAlias = Annotated[Array, takes({DType.BOOL})]
Strings: TypeAlias = Annotated[Array, takes({DType.STRING})]
Handle: TypeAlias = Annotated[Array, takes({DType.RESOURCE})]
# For operands that are stored into each other, where NumPy would convert them without a word.
LikeOutput: TypeAlias = Annotated[Array, takes(DATA, like_output=True)]
NumbersLikeOutput: TypeAlias = Annotated[Array, takes(NUMBERS | COMPLEX, like_output=True)]

PYTHON_STEP = 5_000  # A few lines of Python, in multiply-adds that take as long.
NUMPY_CALL = 10 * PYTHON_STEP
_BYTES_PER_ITEM = 128  # A Python object, and its place in a list.

# How NumPy and the readers of stored tables report operands that do not fit each other.
_MISFITS = (ValueError, LookupError, TypeError, ArithmeticError)

_Function = TypeVar("_Function", bound=Callable[..., Any])


@frozen
class Outcome:
    """What a node will give and take. Only `compute` may read operands that are not `Sizes`."""

    shapes: Shapes
    compute: Callable[[], Any]
    work: int = 0
    scratch: int = 0


class Job:
    """Holds one run of a kernel to the limits."""

    def __init__(
        self, context: Context, operand_types: tuple[DType, ...], dtypes: tuple[DType, ...]
    ) -> None:
        self.context, self.operand_types, self.dtypes = context, operand_types, dtypes
        self._held = 0

    def spend(self, work: int) -> None:
        self.context.spend(int(work))
        self.context.checkpoint()

    def steps(self, count: int) -> None:
        """Call before so many turns of a Python loop."""
        self.spend(PYTHON_STEP * int(count))

    def hold(self, size: int, items: int = 0) -> None:
        """Call before making `size` more bytes, and so many Python objects one by one."""
        self._held += int(size) + _BYTES_PER_ITEM * int(items)
        self.context.check_memory(self._held, "the size of its results")
        self.spend(20 * int(size) + PYTHON_STEP * int(items))

    def full(self, shape: Shape, value: Array) -> Array:
        if fault := shape_fault(shape):
            raise InputError(f"its output would have shape {list(shape)[:20]}, which {fault}")
        self.hold(value.itemsize * int(np.prod([size or 1 for size in shape], dtype=object)))
        return np.full(shape, value)


def number(name: str, operand: Array) -> Any:
    return single_value(name, operand).item()


def _guarded(function: Callable[..., Any], *operands: Any, **attributes: Any) -> Any:
    try:
        return function(*operands, **attributes)
    except InterpError:
        raise
    except _MISFITS as error:
        raise InputError(f"its operands and attributes do not fit: {error!s:.200}") from error


def _can_hold(dtype: DType, array: Array) -> bool:
    if not dtype.bits or array.dtype == object:
        is_text = isinstance(array.flat[0], bytes)
        return array.dtype == dtype.numpy and is_text == (dtype is DType.STRING)
    return array.dtype.kind + dtype.numpy.kind == "iu" or np.can_cast(
        array.dtype, dtype.numpy, "same_kind"
    )


@frozen_by_identity
class _Defined:
    function: Callable[..., Any]
    attributes: Mapping[str, Any]
    dtypes: tuple[DType, ...]

    def call(self, *operands: Any) -> Any:
        return _guarded(self.function, *operands, **self.attributes)

    def shapes(self, outcome: Outcome) -> Shapes:
        return self._one_each(outcome.shapes) if outcome.shapes is not None else None

    def results(self, returned: Any) -> list[Array]:
        shapes = self.shapes(returned) if isinstance(returned, Outcome) else None
        values = _guarded(returned.compute) if isinstance(returned, Outcome) else returned
        arrays = [np.asarray(value) for value in self._one_each(values)]
        for position, (array, dtype) in enumerate(zip(arrays, self.dtypes, strict=True)):
            if array.size and not _can_hold(dtype, array):
                raise BrokenModelError(f"output {position} is {dtype}, but must hold {array.dtype}")
            if isinstance(shapes, list) and shapes[position] not in (None, array.shape):
                raise InputError("the shapes of its operands do not fit each other")
        return [
            a if a.size else np.empty(a.shape, t.numpy)
            for a, t in zip(arrays, self.dtypes, strict=True)
        ]

    def _one_each(self, given: Any) -> list[Any]:
        listed = given if isinstance(given, list) else [given]
        if len(listed) != len(self.dtypes):
            raise BrokenModelError(f"it has {len(self.dtypes)} outputs, but needs {len(listed)}")
        return listed


class DefinedStep(_Defined, Step):
    def shape(self, *operands: Array) -> Shapes:
        return self.shapes(self.call(*operands))

    def effort(self, *operands: Array) -> Effort:
        outcome = self.call(*operands)
        return Effort(work=outcome.work + NUMPY_CALL, scratch=outcome.scratch)

    def run(self, *operands: Array) -> list[Array]:
        return self.results(self.call(*operands))


class MeteredStep(_Defined, EffectStep):
    operand_types: tuple[DType, ...]
    knows_shapes: bool
    keeps_state: bool

    only_moves = False

    def shape(self, context: Context, *operands: Array) -> Shapes:
        job = Job(context, self.operand_types, self.dtypes)
        return self.shapes(self.call(job, *operands)) if self.knows_shapes else None

    def run(self, context: Context, *operands: Array) -> list[Array]:
        job = Job(context, self.operand_types, self.dtypes)
        for operand in operands:  # Enough for a few copies of each, and a look at each string.
            job.hold(8 * operand.nbytes, operand.size * (operand.dtype == object))
            if operand.dtype == object:
                job.hold(8 * sum(len(text) for text in operand.flat if isinstance(text, bytes)))
        returned = self.call(job, *operands)
        if isinstance(returned, Outcome):
            job.hold(returned.scratch)
            job.spend(returned.work)
        return self.results(returned)


def custom_operator(names: str, keeps_state: bool = False) -> Callable[[_Function], _Function]:
    """Register the function as the kernel of each of these custom operators."""

    def register(function: _Function) -> _Function:
        described, declared = signature(function), declared_attributes(function)
        positional = [each for name, each in described.parameters.items() if name not in declared]
        is_metered = bool(positional) and positional[0].annotation is Job
        operands = [
            replace(get_args(p.annotation)[1], name=p.name, variadic=p.kind is p.VAR_POSITIONAL)
            for p in positional[is_metered:]
        ]

        def prepare(setup: Setup, *tensors: Tensor) -> Step:
            attributes = attributes_of(setup.node, declared)
            dtypes = tuple(output.dtype for output in setup.outputs)
            if not is_metered:
                return DefinedStep(function, attributes, dtypes)
            knows_shapes = described.return_annotation is Outcome
            given = tuple(tensor.dtype for tensor in tensors)
            return MeteredStep(function, attributes, dtypes, given, knows_shapes, keeps_state)

        prepare.__module__ = function.__module__  # For the registry's index.
        for name in names.split():
            operator(name, *operands, outputs=None, custom=True)(prepare)
        return function

    return register


def select_tf(names: str, keeps_state: bool = False) -> Callable[[_Function], _Function]:
    """The same, for TensorFlow's operators."""
    return custom_operator(" ".join(PREFIX + name for name in names.split()), keeps_state)
