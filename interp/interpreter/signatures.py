"""Calls a model through one of its signatures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from interp.errors import InputError
from interp.graph import Array
from interp.graph.interface import choose_signature
from interp.interpreter.details import Details

if TYPE_CHECKING:
    from interp.interpreter.core import Interpreter


class NotAnArrayError(InputError, AttributeError):
    """Also an `AttributeError`, which is what the official runner raises."""


class SignatureRunner:
    """Shares its shapes and its state with the interpreter."""

    def __init__(
        self, interpreter: Interpreter | None = None, signature_key: str | None = None
    ) -> None:
        if interpreter is None:
            raise InputError("a SignatureRunner needs an interpreter")
        self._session = interpreter._session
        self._key = choose_signature(self._session.model, signature_key)

    def __call__(self, /, **inputs: Any) -> dict[str, Array]:
        """Resize to the inputs, run, and return a copy of each output by name."""
        session = self._session
        signature = session.model.signatures[self._key]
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
        results = session.call(session.entries[signature.subgraph], values, outputs)
        return {name: result if result.ndim else result[()] for name, result in results.items()}

    def get_input_details(self) -> dict[str, Details]:
        return self._details(self._session.model.signatures[self._key].inputs)

    def get_output_details(self) -> dict[str, Details]:
        return self._details(self._session.model.signatures[self._key].outputs)

    def _details(self, names: Mapping[str, int]) -> dict[str, Details]:
        session = self._session
        entry = session.entries[session.model.signatures[self._key].subgraph]
        return {name: session.details(entry, names[name]) for name in sorted(names)}
