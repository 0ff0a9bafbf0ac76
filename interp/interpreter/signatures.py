"""Calls a model through one of its signatures."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from interp.errors import InputError
from interp.graph import Array, Signature
from interp.interpreter.details import tensor_details
from interp.runtime.entry import Entry


class SignatureRunner:
    def __init__(
        self, entry: Entry, signature: Signature, run: Callable[..., dict[str, Array]]
    ) -> None:
        self._entry, self._signature, self._run = entry, signature, run

    def __call__(self, **inputs: Any) -> dict[str, Array]:
        names = self._signature.inputs
        if inputs.keys() != names.keys():
            raise InputError(f"the signature takes inputs {sorted(names)}, not {sorted(inputs)}")
        values = {names[name]: value for name, value in inputs.items()}
        return self._run(self._entry, values, self._signature.outputs)

    def get_input_details(self) -> dict[str, dict[str, Any]]:
        return self._details(self._signature.inputs)

    def get_output_details(self) -> dict[str, dict[str, Any]]:
        return self._details(self._signature.outputs)

    def _details(self, names: Mapping[str, int]) -> dict[str, dict[str, Any]]:
        tensors = self._entry.subgraph.tensors
        return {
            name: tensor_details(tensors[i], i, self._entry.shape_of(i))
            for name, i in names.items()
        }
