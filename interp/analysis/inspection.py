"""Describes a model without running it, and without reading its weights."""

from __future__ import annotations

import io
import zipfile
from collections import defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cache, partial

from interp.analysis.costs import Costs, NodeCost
from interp.analysis.lasting_state import leaking_states
from interp.analysis.planning import SignaturePlan, plans_of
from interp.analysis.running import ModelFile, display_name
from interp.analysis.scale_faults import scale_faults
from interp.analysis.verdict import Verdict, judge
from interp.devices import device_named
from interp.formats import bundles
from interp.formats.loading import Source
from interp.formats.tflite.metadata import ZIP_ERRORS
from interp.graph import Array, Model, Shape, Subgraph
from interp.graph.model import ABSENT
from interp.pipeline.reprs import Viewable

_LONGEST_TEXT = 200


@dataclass(frozen=True)
class TensorInfo:
    index: int
    name: str
    dtype: str
    shape: Shape
    shape_signature: Shape  # With -1 where a size is open.
    scales: tuple[float, ...]  # Empty for weights that have a scale for each block.
    zero_points: tuple[int, ...]
    block_size: int


@dataclass(frozen=True)
class SignatureInfo:
    key: str
    subgraph: int
    inputs: dict[str, TensorInfo]
    outputs: dict[str, TensorInfo]


@dataclass(frozen=True)
class NodeTensors:
    inputs: tuple[TensorInfo | None, ...]
    outputs: tuple[TensorInfo, ...]


@dataclass(frozen=True)
class SubgraphInfo:
    name: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    state: tuple[TensorInfo, ...]
    peak_bytes: int
    nodes: tuple[NodeCost, ...]
    operands: tuple[NodeTensors, ...]  # Of each node.


@dataclass(frozen=True)
class OperatorTotal:
    op: str
    nodes: int
    multiply_adds: int  # For one pass through each subgraph.
    parameters: int  # Those that its nodes share count once.


@dataclass(frozen=True)
class MetadataEntry:
    name: str
    size: int
    text: str | None  # If it is short text.


@dataclass(frozen=True)
class PartInfo:
    name: str
    kind: str
    size: int


@dataclass(frozen=True)
class Unsupported:
    op: str
    reason: str
    nodes: tuple[tuple[int, int], ...]  # By subgraph and position.


@dataclass(frozen=True, repr=False)
class Inspection(Viewable):
    model: str
    file_bytes: int
    description: str
    parameters: int
    multiply_adds: int
    signatures: tuple[SignatureInfo, ...]
    resource_variables: tuple[str, ...]
    metadata: tuple[MetadataEntry, ...]
    packed_files: tuple[MetadataEntry, ...]  # In the zip archive that is appended to the file.
    operators: tuple[OperatorTotal, ...]
    unsupported: tuple[Unsupported, ...]
    subgraphs: tuple[SubgraphInfo, ...]
    bundle: tuple[PartInfo, ...]  # All that is in the .task or .litertlm file, if it is one.
    warnings: tuple[str, ...]  # Faults in the model that no runtime reports.
    verdict: Verdict | None  # If a target was named.
    plans: tuple[SignaturePlan, ...]  # If they were asked for.


def inspect(model: ModelFile, *, target: str | None = None, plan: bool = False) -> Inspection:
    """Figures are for the input shapes that the file declares. `target` is "micro" or "litert"."""
    device = device_named(target) if target else None
    source, parts = _open(model)
    parsed = source.parse(to_describe=True)
    called = {index for graph in parsed.subgraphs for index in graph.callees}
    costs = [Costs(parsed, index, index in called) for index in range(len(parsed.subgraphs))]
    subgraphs, operators = tuple(map(_subgraph, costs)), tuple(_totals(costs))
    return Inspection(
        display_name(source),
        len(source.content),
        parsed.description,
        sum({tensor.data: tensor.size for tensor in parsed.tensors if tensor.data}.values()),
        sum(total.multiply_adds for total in operators),
        tuple(_signatures(parsed)),
        _resource_variables(parsed),
        tuple(MetadataEntry(k, data.size, _text(data)) for k, data in parsed.metadata.items()),
        _packed_files(parsed.archive),
        operators,
        tuple(_unsupported(subgraphs)),
        subgraphs,
        parts,
        (*(fault.text for fault in scale_faults(parsed)), *leaking_states(parsed)),
        judge(parsed, len(source.content), [g.nodes for g in costs], device) if device else None,
        plans_of(source.parse()) if plan else (),
    )


def _open(model: ModelFile) -> tuple[Source, tuple[PartInfo, ...]]:
    """With what its bundle holds. Of several models, the first is described unless one is named."""
    if isinstance(model, bytes):
        return Source.from_bytes(model), ()
    if (located := bundles.locate(model)) is None:
        return Source.from_path(model, mapped=True), ()
    file, name = located
    with bundles.open_bundle(file) as bundle:
        parts = tuple(PartInfo(part.name, part.kind, part.size) for part in bundle.parts)
        name = bundle.model(name, or_first=True).name
    return Source.from_path(file / name, mapped=True), parts


def _tensor(graph: Subgraph, index: int) -> TensorInfo:
    tensor = graph.tensors[index]
    block_size = tensor.quantization.block_size if tensor.quantization else 0
    scales, zero_points = ((), ()) if block_size else tensor.scaling
    return TensorInfo(
        index,
        tensor.name,
        str(tensor.dtype),
        tensor.shape,
        tensor.shape_signature or tensor.shape,
        scales,
        zero_points,
        block_size,
    )


def _subgraph(costs: Costs) -> SubgraphInfo:
    graph = costs.graph
    variables = [index for index, tensor in enumerate(graph.tensors) if tensor.is_variable]
    described = cache(partial(_tensor, graph))
    listed = (tuple(map(described, each)) for each in (graph.inputs, graph.outputs, variables))
    inputs, outputs, state = listed
    operands = tuple(
        NodeTensors(
            tuple(None if index == ABSENT else described(index) for index in node.inputs),
            tuple(map(described, node.outputs)),
        )
        for node in graph.nodes
    )
    return SubgraphInfo(
        graph.name, inputs, outputs, state, costs.peak_bytes(), costs.nodes, operands
    )


def _signatures(model: Model) -> Iterator[SignatureInfo]:
    for key, signature in model.signatures.items():
        graph = model.subgraphs[signature.subgraph]
        inputs, outputs = (
            {name: _tensor(graph, index) for name, index in names.items()}
            for names in (signature.inputs, signature.outputs)
        )
        yield SignatureInfo(key, signature.subgraph, inputs, outputs)


def _resource_variables(model: Model) -> tuple[str, ...]:
    names = (name for graph in model.subgraphs for _, name in graph.variable_handles.values())
    return tuple(dict.fromkeys(name.decode(errors="replace") for name in names))


def _packed_files(content: bytes) -> tuple[MetadataEntry, ...]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            return tuple(MetadataEntry(f.filename, f.file_size, None) for f in archive.infolist())
    except ZIP_ERRORS:
        return ()


def _text(data: Array) -> str | None:
    if data.size > _LONGEST_TEXT:
        return None
    text = data.tobytes().rstrip(b"\0").decode(errors="replace")
    return text if text.isprintable() and "\ufffd" not in text else None


def _totals(subgraphs: list[Costs]) -> list[OperatorTotal]:
    by_op: dict[str, list[NodeCost]] = defaultdict(list)
    weights: dict[str, dict[Hashable, int]] = defaultdict(dict)
    for costs in subgraphs:
        for node in costs.nodes:
            by_op[node.op].append(node)
        for op, sizes in costs.weights.items():
            weights[op] |= sizes
    totals = (
        OperatorTotal(
            op,
            len(nodes),
            sum(node.multiply_adds or 0 for node in nodes),
            sum(weights[op].values()),
        )
        for op, nodes in by_op.items()
    )
    return sorted(totals, key=lambda total: (-total.multiply_adds, -total.nodes, total.op))


def _unsupported(subgraphs: tuple[SubgraphInfo, ...]) -> Iterator[Unsupported]:
    places: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)
    for index, graph in enumerate(subgraphs):
        for node in graph.nodes:
            if node.problem:
                places[node.op, node.problem].append((index, node.position))
    return (Unsupported(op, reason, tuple(nodes)) for (op, reason), nodes in places.items())
