"""Nodes, subgraphs and the model that holds them."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import field
from functools import cached_property
from typing import Any, TypeVar

from interp.frozen import frozen_by_identity
from interp.graph.dtypes import Array
from interp.graph.tensor import Tensor

ABSENT = -1
# Ends the name of a variable tensor that holds a sequence layer's state, once the layer itself has
# been replaced by other operators. No node then shows that the state is one window's.
WINDOW_STATE = "/of_window"

_Item = TypeVar("_Item")


def reached(starts: Iterable[_Item], neighbours: Callable[[_Item], Iterable[_Item]]) -> list[_Item]:
    """The starts and all that they lead to, directly or not, each once."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for item in found:
        found += (new := [each for each in dict.fromkeys(neighbours(item)) if each not in seen])
        seen.update(new)
    return found


@frozen_by_identity
class Node:
    """One use of an operator. Operands are tensor indices, or ABSENT.

    `options` has the schema's field names. Enumerations are their member's name ("RELU", "SAME"),
    tensor types are `DType`s, strings and byte vectors are `bytes`, and other vectors are tuples.
    """

    op: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    options: Mapping[str, Any] = field(default_factory=dict)
    is_custom: bool = False
    custom_options: bytes = b""
    intermediates: tuple[int, ...] = ()
    version: int = 1
    origin: tuple[int, int] | None = None  # After a rewrite, its place in the file, for messages.

    @cached_property
    def called_subgraphs(self) -> tuple[int, ...]:
        named = (index for name, index in self.options.items() if name.endswith("subgraph_index"))
        return (*named, *self.options.get("branch_subgraph_indices", ()))


@frozen_by_identity
class Subgraph:
    tensors: tuple[Tensor, ...]
    nodes: tuple[Node, ...]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    name: str = ""

    @property
    def callees(self) -> set[int]:
        return {callee for node in self.nodes for callee in node.called_subgraphs}

    @property
    def variable_handles(self) -> dict[int, tuple[bytes, bytes]]:
        """The container and the name of the resource variable that each tensor stands for."""
        return {
            index: (node.options.get("container") or b"", node.options.get("shared_name") or b"")
            for node in self.nodes
            for index in (node.outputs if node.op == "VAR_HANDLE" else ())
        }

    def __deepcopy__(self, memo: object) -> Subgraph:
        return self  # It never changes, and copies of an interpreter share its weights.


@frozen_by_identity
class Signature:
    """A named way into a subgraph, with names for its input and output tensors."""

    subgraph: int
    inputs: Mapping[str, int]
    outputs: Mapping[str, int]


@frozen_by_identity
class Model:
    subgraphs: tuple[Subgraph, ...]
    signatures: Mapping[str, Signature] = field(default_factory=dict)
    metadata: Mapping[str, Array] = field(default_factory=dict)
    description: str = ""
    archive: bytes = b""  # The zip file that is appended to it, with labels and the like.

    @property
    def nodes(self) -> list[Node]:
        return [node for graph in self.subgraphs for node in graph.nodes]

    @property
    def tensors(self) -> list[Tensor]:
        return [tensor for graph in self.subgraphs for tensor in graph.tensors]

    @property
    def entry_points(self) -> list[int]:
        """The first subgraph, and the signatures'."""
        return sorted({0, *(signature.subgraph for signature in self.signatures.values())})

    @cached_property
    def digest(self) -> str:
        """Tells models apart by their wiring and weights, wherever their bytes came from."""
        digest = hashlib.sha256()
        for graph in self.subgraphs:
            wiring = [(node.op, node.inputs, node.outputs, node.options) for node in graph.nodes]
            scales = (t.quantization.scales[:1].tolist() for t in graph.tensors if t.quantization)
            digest.update(repr([wiring, *map(str, graph.tensors), *scales]).encode())
        for data in dict.fromkeys(tensor.data for tensor in self.tensors if tensor.data):
            digest.update(data.read().data)
        return digest.hexdigest()

    def reachable_from(self, *subgraphs: int) -> list[int]:
        """These, and all those that they call, directly or not."""
        return sorted(reached(subgraphs, lambda index: self.subgraphs[index].callees))
