"""Resource variables at fixed addresses, which the interpreter's `resources` then hold too."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from operator import is_
from typing import Any, NamedTuple

import numpy as np

from interp.graph import Array, DType, Shape
from interp.graph.memory import allocate
from interp.jit.lowering import lowering
from interp.jit.native.buffers import Address
from interp.jit.scope import Scope, Workshop
from interp.kernels.stateful.variables import AssignVariable, ReadVariable, Variable, variable_of
from interp.runtime.prepared import PreparedNode


class Layout(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]


def _storage(workshop: Workshop, variable: Variable, layout: Layout) -> Array:
    """All of an interpreter's signatures share it."""
    key = (variable, layout)
    if key not in workshop.packed:
        workshop.packed[key] = allocate(*layout)
    storage: Array = workshop.packed[key]
    return storage


def _address(scope: Scope, node: PreparedNode) -> Address:
    handle = scope.known(node.inputs[0])
    assert handle is not None
    variable = variable_of(handle)
    return Address.of(_storage(scope.workshop, variable, scope.variables[variable]))


@lowering(ReadVariable, types=tuple(DType))
def read(scope: Scope, node: PreparedNode, step: ReadVariable) -> None:
    # A copy, since the variable may be assigned while its old value is still in use.
    (output,) = node.outputs
    scope.schedule.copy(scope.write(output), _address(scope, node), scope.nbytes(output))


@lowering(AssignVariable, types=tuple(DType))
def assign(scope: Scope, node: PreparedNode, step: AssignVariable) -> None:
    value = node.inputs[1]
    scope.schedule.copy(_address(scope, node), scope.read(value), scope.nbytes(value))


class Residence:
    """Checks before each run that the variables are where compiled code expects them."""

    def __init__(
        self,
        workshop: Workshop,
        initializers: Sequence[PreparedNode],
        layouts: Mapping[Variable, Layout],
    ) -> None:
        self._executor, self._initializers = workshop.executor, initializers
        self._resources = workshop.executor.resources
        self._homes = {name: _storage(workshop, name, layout) for name, layout in layouts.items()}
        self._settled: list[Any] = [object()]  # What `resources` held after the last check.

    def is_unchanged(self) -> bool:
        held, settled = self._resources, self._settled
        return len(held) == len(settled) and all(map(is_, held.values(), settled))

    def settle(self) -> bool:
        """Initialise and move the variables. False if one is missing or has another shape."""
        for node in self._initializers:
            node.run(self._executor, [])
        for variable, home in self._homes.items():
            held = self._resources.get(variable)
            if held is None or (held.shape, held.dtype) != (home.shape, home.dtype):
                return False
            home[...] = held
            self._resources[variable] = home
        self._settled = list(self._resources.values())
        return True
