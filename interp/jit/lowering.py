"""The registry of lowerings: functions that turn a prepared step into native calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from interp.graph import DType
from interp.kernels.checks import INTEGERS
from interp.kernels.step import Step
from interp.runtime.prepared import PreparedNode

if TYPE_CHECKING:
    from interp.jit.scope import Scope

PLAIN_TYPES = INTEGERS | {DType.FLOAT32, DType.BOOL}

Lower = Callable[["Scope", PreparedNode, Any], None]
_LowerT = TypeVar("_LowerT", bound=Lower)


class NotCompiled(Exception):
    """Raised, with the reason, by a lowering that has not yet emitted or absorbed anything."""


@dataclass(frozen=True)
class Lowering:
    lower: Lower
    types: Collection[DType]
    fuses: bool

    def __call__(self, scope: Scope, node: PreparedNode) -> None:
        for tensor in (*node.setup.inputs.values(), *node.setup.outputs):
            if tensor is not None and not tensor.is_constant and tensor.dtype not in self.types:
                raise NotCompiled(f"it works on {tensor.dtype}")
        self.lower(scope, node, node.step)


_LOWERINGS: dict[type, list[Lowering]] = defaultdict(list)


def lowering(
    *steps: type, types: Collection[DType] = PLAIN_TYPES, fuses: bool = False
) -> Callable[[_LowerT], _LowerT]:
    """Register a function of (scope, node, step) for these classes of step and their subclasses.

    It is offered nodes whose tensors, constants aside, all have one of `types`. One that `fuses`
    looks for a pattern that starts at the node, and is tried before those that do not.
    """

    def register(lower: _LowerT) -> _LowerT:
        for step in steps:
            _LOWERINGS[step].append(Lowering(lower, types, fuses))
        return lower

    return register


def lowerings_for(step: type[Step]) -> list[Lowering]:
    found = [candidate for base in step.__mro__ for candidate in _LOWERINGS.get(base, ())]
    return sorted(found, key=lambda candidate: not candidate.fuses)
