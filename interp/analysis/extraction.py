"""Cuts nodes out as a small model with inputs and expected outputs: a bug report's reproducer."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from interp.analysis.running import Runner
from interp.analysis.schedules import Inputs, given_or_seeded
from interp.analysis.subject import Analysable, open_subject
from interp.analysis.tracing import npy, safe_name, write_archive
from interp.errors import InputError
from interp.formats.files import atomic_write
from interp.formats.tflite.writer import write_tflite
from interp.graph import Array, DType, Subgraph, Tensor
from interp.graph.model import ABSENT, reached
from interp.graph.renumbering import with_callees
from interp.pipeline.reprs import Viewable
from interp.rewrites.editing import cut


@dataclass(frozen=True, repr=False)
class Extract(Viewable):
    content: bytes = field(repr=False)  # The .tflite file.
    nodes: tuple[int, ...]  # Their positions in the original, with any that had to come along.
    inputs: dict[str, Array]  # By tensor name, in order.
    expected: dict[str, Array]  # The outputs of the first invoke.

    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write NAME.tflite, NAME.inputs.npz and NAME.expected.npz, and give their paths."""
        paths = companion_paths(Path(path))
        with atomic_write(paths[0]) as file:
            file.write(self.content)
            for archive, values in zip(paths[1:], (self.inputs, self.expected), strict=True):
                write_archive(archive, ((f"{k}.npy", npy(v)) for k, v in values.items()))
        return paths


def companion_paths(path: Path) -> list[Path]:
    named = path / "extract" if path.is_dir() else path
    stem = named.with_suffix("") if named.suffix.lower() == ".tflite" else named
    return [Path(f"{stem}.{ending}") for ending in ("tflite", "inputs.npz", "expected.npz")]


def extract(
    model: Analysable,
    first: int,
    last: int | None = None,
    inputs: Inputs | None = None,
    *,
    seed: int | None = None,
    **choices: Any,
) -> Extract:
    """Nodes `first` to `last` inclusive, fed what they get when the model runs on `inputs`."""
    subject = open_subject(model, **choices)
    graph = subject.graph
    last = first if last is None else last
    if not 0 <= first <= last < len(graph.nodes):
        raise InputError(
            f"cannot extract nodes {first} to {last}: the model has 0 to {len(graph.nodes) - 1}"
        )
    # What comes later need not be able to run.
    runner = subject.with_graph(replace(graph, nodes=graph.nodes[: last + 1], outputs=())).runner()
    ((given,),) = given_or_seeded(subject, inputs, seed)
    frame, folded = runner.invoke(given), runner.folded(given)
    positions = _with_prerequisites(graph, range(first, last + 1), runner)
    outputs = _outputs(graph, positions, range(first, last + 1))
    nodes = [graph.nodes[position] for position in positions]
    computed = {index for node in nodes for index in node.outputs}
    tensors = list(graph.tensors)
    for index, value in (folded | frame).items():
        if index in folded and index not in computed:
            tensors[index] = tensors[index].holding(value)
        elif not tensors[index].is_constant or index in graph.inputs:
            name = safe_name(index, tensors[index].name)
            tensors[index] = replace(
                tensors[index], name=name, shape=value.shape, shape_signature=None, data=None
            )
    taken = (i for node in nodes for i in node.inputs if i != ABSENT and i not in computed)
    fed = {index: frame[index] for index in taken if _must_be_given(tensors[index])}
    part = cut(tensors, nodes, list(fed), outputs)
    piece = with_callees(part, subject.model)
    results = replace(subject, model=piece, signature=None).runner().invoke(list(fed.values()))
    return Extract(
        write_tflite(piece),
        tuple(positions),
        {tensors[index].name: value for index, value in fed.items()},
        {part.tensors[index].name: results[index] for index in part.outputs},
    )


def _must_be_given(tensor: Tensor) -> bool:
    return not (tensor.is_constant or tensor.is_variable or tensor.size == 0)


def _with_prerequisites(graph: Subgraph, chosen: range, runner: Runner) -> list[int]:
    """Add the nodes that make handles, set variables or unpack weights for the chosen ones."""
    earlier = graph.nodes[: chosen.stop]
    producers = {i: p for p, node in enumerate(earlier) for i in node.outputs}

    def needed(user: int) -> Iterator[int]:
        for index in producers.keys() & graph.nodes[user].inputs:
            tensor = runner.prepared.tensors[index]
            if tensor.is_constant or tensor.is_handle:
                yield producers[index]
            for position, node in enumerate(earlier if tensor.dtype is DType.RESOURCE else ()):
                if not node.outputs and (index in node.inputs or not node.inputs):
                    yield position

    return sorted(reached(chosen, needed))


def _outputs(graph: Subgraph, positions: list[int], chosen: range) -> list[int]:
    inside = {index for position in positions for index in graph.nodes[position].inputs}
    later = {index for node in graph.nodes[chosen.stop :] for index in node.inputs}
    outputs = [
        index
        for position in chosen
        for index in graph.nodes[position].outputs
        if not graph.tensors[index].is_handle
        and (index in later or index in graph.outputs or index not in inside)
    ]
    if not outputs:
        raise InputError("those nodes give no values to check; take in a node that uses them")
    return outputs
