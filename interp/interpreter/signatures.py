"""Calls a model through one of its signatures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from interp.errors import InputError
from interp.graph import Array
from interp.graph.interface import choose_signature
from interp.interpreter.details import Details, tensor_details
from interp.runtime.session import Session


class NotAnArrayError(InputError, AttributeError):
    """Also an `AttributeError`, which is what the official runner raises."""


class HasSession(Protocol):
    session: Session

    @property
    def experimental_compress_quantization_zero_points(self) -> bool: ...


def details_of(interpreter: HasSession, subgraph: int, index: int) -> Details:
    bindings = interpreter.session.bindings[subgraph]
    shape = interpreter.session.shape_of(bindings, index)
    compress = interpreter.experimental_compress_quantization_zero_points
    return tensor_details(bindings.graph.tensors[index], index, shape, compress)


class SignatureRunner:
    """Shares its shapes and its state with the interpreter."""

    def __init__(
        self, interpreter: HasSession | None = None, signature_key: str | None = None
    ) -> None:
        if interpreter is None:
            raise InputError("a SignatureRunner needs an interpreter")
        self._interpreter = interpreter
        self._key = choose_signature(interpreter.session.model, signature_key)
        self._signature = interpreter.session.model.signatures[self._key]

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        """Resize to the inputs, run, and return a copy of each output by name."""
        session, signature = self._interpreter.session, self._signature
        if inputs.keys() != signature.inputs.keys():
            raise InputError(
                f"signature {self._key!r} takes the inputs {sorted(signature.inputs)}, "
                f"not {sorted(inputs)}"
            )
        for name, value in inputs.items():
            if not hasattr(value, "shape"):
                kind = type(value).__name__
                raise NotAnArrayError(f"input {name!r} must be a NumPy array, not a {kind}")
        values = {signature.inputs[name]: value for name, value in inputs.items()}
        outputs = dict(sorted(signature.outputs.items()))
        results = session.call(session.bindings[signature.subgraph], values, outputs)
        return {name: result if result.ndim else result[()] for name, result in results.items()}

    def get_input_details(self) -> dict[str, Details]:
        return self._details(self._signature.inputs)

    def get_output_details(self) -> dict[str, Details]:
        return self._details(self._signature.outputs)

    def _details(self, names: Mapping[str, int]) -> dict[str, Details]:
        subgraph = self._signature.subgraph
        return {
            name: details_of(self._interpreter, subgraph, names[name]) for name in sorted(names)
        }
