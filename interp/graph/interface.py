"""The names by which users know a model's inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from interp.errors import InputError
from interp.frozen import frozen
from interp.graph.model import Model, Subgraph


@frozen
class Interface:
    """A subgraph's inputs and outputs in their order, as tensor indices by unique name."""

    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]
    aliases: Mapping[str, str]  # An input's name, by the name of its tensor.

    def input_named(self, name: str) -> str:
        if name in self.inputs or name in self.aliases:
            return name if name in self.inputs else self.aliases[name]
        raise InputError(f"the model has no input {name!r}; its inputs are {list(self.inputs)}")


def choose_signature(model: Model, key: str | None) -> str:
    keys = list(model.signatures)
    if key is None and len(keys) == 1:
        return keys[0]
    if key is None or key not in keys:
        fault = "name a signature" if key is None else f"Invalid signature_key {key!r}"
        raise InputError(f"{fault}: the model has {keys or 'none'}")
    return key


def interface_of(model: Model, key: str | None = None) -> Interface:
    """A signature's interface; by default that of the first subgraph, with a signature's names."""
    if key is None:
        signature = next((s for s in model.signatures.values() if s.subgraph == 0), None)
    else:
        signature = model.signatures[choose_signature(model, key)]
    index = signature.subgraph if signature else 0
    subgraph = model.subgraphs[index]
    inputs = _names(subgraph, "input", subgraph.inputs, signature.inputs if signature else {})
    outputs = _names(subgraph, "output", subgraph.outputs, signature.outputs if signature else {})
    aliases = {subgraph.tensors[i].name: name for name, i in reversed(inputs.items())}
    return Interface(index, inputs, outputs, aliases)


def _names(
    subgraph: Subgraph, side: str, indices: Sequence[int], declared: Mapping[str, int]
) -> dict[str, int]:
    unused: dict[int, list[str]] = {}
    for name, index in declared.items():
        unused.setdefault(index, []).append(name)
    names: dict[str, int] = {}
    for position, index in enumerate(indices):
        name = unused[index].pop(0) if unused.get(index) else subgraph.tensors[index].name
        name = name or f"{side}_{position}"
        while name in names:
            name += f"_{position}"
        names[name] = index
    return names
