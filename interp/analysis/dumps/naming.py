"""Which tensor a file, a C array or a line of a log is about."""

from __future__ import annotations

import re
from collections import defaultdict

from interp.errors import InputError
from interp.graph import Subgraph
from interp.graph.interface import Interface

_INDEXED = re.compile(r"(?:tensor|t)?[ _-]?(\d{1,9})(?:[ _.-](.*))?", re.IGNORECASE)
_PORT = re.compile(r"(?:model)?(?:(in)|out)(?:puts?)?(?:tensor)?(\d{1,4})?(?:data|values)?")


def letters(name: str) -> str:
    """What is left of a name however it was made safe for a file system."""
    return re.sub("[^a-z0-9]", "", name.lower())


class TensorNames:
    def __init__(self, graph: Subgraph, interface: Interface) -> None:
        self.graph = graph
        self._own: dict[str, list[int]] = defaultdict(list)
        for index, tensor in enumerate(graph.tensors):
            self._own[letters(tensor.name)].append(index)
        ports = (*interface.outputs.items(), *interface.inputs.items())
        self._in_signature = {letters(name): index for name, index in ports}

    def has(self, name: str) -> bool:
        return any(self.graph.tensors[index].name == name for index in self._namesakes(name))

    def of_file(self, name: str) -> int | None:
        """By index, by name, or as `input` or `output`."""
        tensors, matches = self.graph.tensors, self._namesakes(name)
        if (indexed := _INDEXED.fullmatch(name)) and int(indexed[1]) < len(tensors):
            index, rest = int(indexed[1]), indexed[2]
            if letters(tensors[index].name).startswith(letters(rest or "")):
                matches = matches | {index} if rest is None else {index}
        return _only(name, matches or self._ports(name))

    def of_label(self, name: str) -> int | None:
        """By name, or as `input` or `output`: in running text, a bare number is no index."""
        return _only(name, self._namesakes(name) or self._ports(name))

    def _namesakes(self, name: str) -> set[int]:
        named = self._own.get(letters(name), []) if letters(name) else []
        return {index for index in named if self.graph.tensors[index].name == name} or set(named)

    def _ports(self, name: str) -> set[int]:
        if letters(name) and letters(name) in self._in_signature:
            return {self._in_signature[letters(name)]}
        port = _PORT.fullmatch(letters(name))
        if port is None:
            return set()
        listed = self.graph.inputs if port[1] else self.graph.outputs
        return set(listed if port[2] is None else listed[int(port[2]) :][:1])


def _only(name: str, matches: set[int]) -> int | None:
    if len(matches) > 1:
        raise InputError(
            f"{name!r} could be any of tensors {sorted(matches)}; "
            "name it INDEX_NAME or INDEX_ as a file, or `tensor INDEX` in a log"
        )
    return next(iter(matches), None)
