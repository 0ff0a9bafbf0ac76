"""Declares operators, and checks a node against its operator's declaration."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import fields
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from interp.arithmetic.profiles import Fault, Profile, Runtime
from interp.errors import BrokenModelError
from interp.frozen import frozen
from interp.graph import DType, Model, Node, Tensor
from interp.kernels.checks import require_same_type, require_type
from interp.kernels.step import Step

_ANY = frozenset(DType)


@frozen
class Operand:
    name: str
    types: Collection[DType] = _ANY
    optional: bool = False  # Absent if the file says -1, gives an empty tensor, or stops early.
    variadic: bool = False  # The last operand may stand for any number of tensors.
    state: bool = False  # The step updates it in place.
    decides_shape: bool = False  # `Step.shape` reads its value.
    shape_only: bool = False  # `Step.run` does not read its value.
    like_output: bool = False  # It must have the first output's type.


@frozen
class Setup:
    """All that a kernel knows about a node as it prepares it."""

    node: Node
    inputs: Mapping[str, Tensor | None]  # By operand name; variadic ones as "values[0]".
    outputs: tuple[Tensor, ...]
    intermediates: tuple[Tensor, ...]
    profile: Profile
    model: Model
    place: tuple[int, int]  # The node's subgraph, and its position there.

    @property
    def output(self) -> Tensor:
        return self.outputs[0]

    @property
    def runtime(self) -> Runtime:
        """Whose rules apply. CMSIS-NN's are TFLite Micro's, but for `rounds_once`."""
        return Runtime.MICRO if self.rounds_once else self.profile.runtime

    @property
    def rounds_once(self) -> bool:
        """Whether the operators that CMSIS-NN supplies rescale with a single rounding."""
        return self.profile.runtime is Runtime.CMSIS_NN_SINGLE

    def reproduces(self, what: str) -> bool:
        """Whether to copy a fault of the runtime that this node meets. If so, it is reported."""
        if self.profile.on_fault:
            self.profile.on_fault(Fault(self.profile.runtime, *self.place, self.node.op, what))
        return self.profile.on_fault is not None

    def option(self, name: str, default: Any = 0) -> Any:
        """An option's value. The default applies where the node has no option table."""
        return self.node.options.get(name, default)


Kernel = Callable[..., Step]
_KernelT = TypeVar("_KernelT", bound=Kernel)


@frozen
class Operator:
    name: str
    operands: tuple[Operand, ...]
    outputs: int | range | None  # None for any number.
    kernel: Kernel
    custom: bool = False
    version: int = 1  # The newest that is known.
    gives: Collection[DType] = _ANY  # The types that its outputs may have.

    def declarations(self, given: int) -> list[tuple[str, Operand]]:
        """The name and declaration of each position, for a node that lists `given` operands."""
        fixed = [(operand.name, operand) for operand in self.operands if not operand.variadic]
        if len(fixed) < len(self.operands):
            last = self.operands[-1]
            return fixed + [(f"{last.name}[{i}]", last) for i in range(given - len(fixed))]
        if given > len(fixed):
            raise BrokenModelError(f"it has {given} operands, but takes at most {len(fixed)}")
        return fixed

    def prepare(self, setup: Setup, declarations: Sequence[tuple[str, Operand]]) -> Step:
        allowed = [self.outputs] if isinstance(self.outputs, int) else self.outputs
        if allowed is not None and len(setup.outputs) not in allowed:
            counts = " or ".join(map(str, allowed))
            raise BrokenModelError(f"it has {len(setup.outputs)} outputs, but needs {counts}")
        for name, operand in declarations:
            tensor = setup.inputs[name]
            if tensor is None and not operand.optional:
                raise BrokenModelError(f"required operand {name} is missing")
            if tensor is not None:
                require_type(name, tensor, operand.types)
                if operand.like_output:
                    require_same_type(tensor, *setup.outputs[:1])
        for output in setup.outputs:
            require_type("the output", output, self.gives)
        if isinstance(self.kernel, type):
            names, options = (field.name for field in fields(self.kernel)), setup.node.options
            step: Step = self.kernel(**{name: options[name] for name in names if name in options})
            return step
        return self.kernel(setup, *setup.inputs.values())


INDEX = Path(__file__).with_name("index.txt")
"""Each operator's name and module, a pair to a line. Written by tools/generate_schema.py."""


class Registry(Mapping[str, Operator]):
    """Operators by name. Looking one up imports its module; listing them imports all."""

    def __init__(self) -> None:
        self._registered: dict[str, Operator] = {}

    def add(self, operator: Operator) -> None:
        assert operator.name not in self._registered, f"{operator.name} is registered twice"
        self._registered[operator.name] = operator

    def __getitem__(self, name: str) -> Operator:
        if name not in self._registered and name in _modules():
            import_module(f"interp.kernels.{_modules()[name]}")
        if name not in self._registered:  # A new kernel works before the index lists it.
            _import_every_module()
        return self._registered[name]

    def __iter__(self) -> Iterator[str]:
        _import_every_module()
        return iter(self._registered)

    def __len__(self) -> int:
        return sum(1 for _ in self)


@cache
def _modules() -> dict[str, str]:
    return dict(line.split() for line in INDEX.read_text().splitlines())


@cache
def _import_every_module() -> None:
    for module in pkgutil.walk_packages([str(INDEX.parent)], "interp.kernels."):
        import_module(module.name)


OPERATORS = Registry()


def operator(
    name: str,
    *operands: Operand,
    gives: Collection[DType] = _ANY,
    outputs: int | range | None = 1,
    custom: bool = False,
    version: int = 1,
) -> Callable[[_KernelT], _KernelT]:
    """Register a kernel: a function from a `Setup` and the operands' `Tensor`s to a `Step`.

    A class of `Step` is its own kernel, if each of its fields is the option of that name.
    """

    def register(kernel: _KernelT) -> _KernelT:
        OPERATORS.add(Operator(name, operands, outputs, kernel, custom, version, gives))
        return kernel

    return register
