"""One signature on one set of the caller's buffers."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from interp.errors import InputError
from interp.graph import Array
from interp.graph.interface import Interface
from interp.graph.memory import address_of
from interp.interpreter.tensor_buffer import TensorBuffer
from interp.plan.plan import Plan
from interp.runtime.bindings import Bindings
from interp.runtime.session import Session


class BoundCall:
    """An output is copied only if its shape depends on data, or it overlaps part of another."""

    def __init__(
        self,
        session: Session,
        plan: Plan,
        signature: Interface,
        inputs: Mapping[str, TensorBuffer],
        outputs: Mapping[str, TensorBuffer],
    ) -> None:
        def as_tensor(buffer: TensorBuffer, index: int) -> Array:
            return buffer.as_tensor(plan.shape(index), plan.dtype(index).numpy)

        read = {index: as_tensor(inputs[name], index) for name, index in signature.inputs.items()}
        written: dict[int, Array] = {}
        self._copied: list[tuple[TensorBuffer, int]] = []
        for name, index in signature.outputs.items():
            if not outputs[name].array.flags.writeable:
                raise InputError(f"the buffer for output {name!r} is read-only")
            array = as_tensor(outputs[name], index) if index in plan.shapes else None
            if array is None or index in written or _overlaps(array, read, written):
                self._copied.append((outputs[name], index))
            else:
                written[index] = array
        self._session = session
        self._bindings = Bindings.over(session.model, signature.subgraph, read, written)

    def run(self) -> None:
        self._session.invoke(self._bindings)
        results = [self._bindings.outputs[index].copy() for _, index in self._copied]
        for (buffer, _), result in zip(self._copied, results, strict=True):
            buffer.as_tensor(result.shape, result.dtype)[...] = result


def _overlaps(output: Array, inputs: Mapping[int, Array], outputs: Mapping[int, Array]) -> bool:
    """With another output, or with an input that is not the very same bytes."""
    place = address_of(output), output.nbytes
    shared = (input for input in inputs.values() if np.may_share_memory(output, input))
    return any((address_of(input), input.nbytes) != place for input in shared) or any(
        np.may_share_memory(output, other) for other in outputs.values()
    )
