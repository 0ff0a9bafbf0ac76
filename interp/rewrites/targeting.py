"""Rewrites a whole model for a device, or says which nodes stand in the way."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from interp.arithmetic.profiles import Profile
from interp.devices.objections import Device, Objection, Use, uses_in
from interp.errors import InputError, UnsupportedModelError
from interp.graph import Array, DType, Model, Node, Shape, Signature, Subgraph
from interp.graph.builder import GraphBuilder
from interp.graph.renumbering import without_uncalled
from interp.kernels.support import runnable_nodes
from interp.limits import Limits
from interp.plan.preparing import Settings
from interp.plan.program import Planner, Program
from interp.rewrites.editing import Workspace, renamed
from interp.rewrites.equivalents import narrow_weights, real_weights
from interp.rewrites.freezing import frozen
from interp.rewrites.idle_variables import without_idle_variables
from interp.rewrites.replacing import with_equivalents

Shapes = Mapping[tuple[int, int], Shape]  # By subgraph and tensor.

_OFFLINE_PLAN = "OfflineMemoryAllocation"  # It places tensors by their former indices.
_WORTH_HALVING = 256


class InconvertibleError(UnsupportedModelError):
    """Some nodes have no equivalent on the device."""

    def __init__(self, message: str, places: Sequence[tuple[int, int]] = ()) -> None:
        super().__init__(message)
        self.places = places


def open_inputs(model: Model, shapes: Shapes) -> list[str]:
    """Those with an open size, other than a batch's, for which the file has only a stand-in."""
    return [
        f"{tensor.name!r} {list(tensor.shape_signature)}"
        for number in model.entry_points
        for index in model.subgraphs[number].inputs
        if (number, index) not in shapes
        if (tensor := model.subgraphs[number].tensors[index]).shape_signature
        if (-1, 1) in zip(tensor.shape_signature[1:], tensor.shape[1:], strict=False)
    ]


def rewritten_for(
    model: Model, device: Device, shapes: Shapes, limits: Limits, keep_loops: bool = False
) -> Model:
    """Inputs that are not in `shapes` keep those that the file declares."""
    settings = Settings(Profile(device.arithmetic), limits)

    def evaluate(graph: Subgraph) -> list[Array]:
        plan = Planner(Program(Model((graph,)), settings)).plan(0, [])
        if not all(map(plan.is_known, graph.outputs)):
            raise InputError(f"{graph.nodes[0].op} gives no constant")
        return [np.asarray(plan.value(index)) for index in graph.outputs]

    workspace = Workspace(device, evaluate, list(model.subgraphs), keep_loops)
    planner = Planner(Program(model, settings))
    starters = {i for node in model.nodes if node.op == "CALL_ONCE" for i in node.called_subgraphs}
    for number in sorted({*model.entry_points, *starters}):
        before = model.subgraphs[number]
        given = [shapes.get((number, i), before.tensors[i].shape) for i in before.inputs]
        workspace.subgraphs[number] = frozen(workspace, planner, number, given)
    metadata = {name: data for name, data in model.metadata.items() if name != _OFFLINE_PLAN}
    result = replace(model, subgraphs=tuple(workspace.subgraphs))
    graphs = without_idle_variables((result := without_uncalled(result)).subgraphs)
    result = without_uncalled(replace(result, subgraphs=tuple(graphs), metadata=metadata))
    workspace.subgraphs[:] = result.subgraphs
    halves = any(tensor.dtype is DType.FLOAT16 and tensor.is_constant for tensor in model.tensors)
    for number, before in enumerate(result.subgraphs):
        after = with_equivalents(workspace, before)
        after = _with_half_weights(after) if halves and not device.fixed_shapes else after
        workspace.subgraphs[number] = after
    signatures = {
        key: _moved(now, model.subgraphs[model.signatures[key].subgraph], workspace.subgraphs)
        for key, now in result.signatures.items()
    }
    result = replace(result, subgraphs=tuple(workspace.subgraphs), signatures=signatures)
    _require_accepted(result, device)
    return result


def with_twins(model: Model) -> Model:
    """Select TF operators as the builtin ones that compute the same. Shapes stay open."""
    subgraphs = []
    for graph in model.subgraphs:
        tensors = list(graph.tensors)
        nodes = tuple(part for node in graph.nodes for part in runnable_nodes(node, tensors))
        subgraphs.append(replace(graph, tensors=tuple(tensors), nodes=nodes))
    return replace(model, subgraphs=tuple(subgraphs))


def _needs_floats(use: Use, device: Device) -> bool:
    return use.is_dynamic_range and not device.accepts(use)


def needs_widening(model: Model, device: Device) -> bool:
    return any(_needs_floats(use, device) for use in uses_in(*model.subgraphs))


def with_float_weights(model: Model, device: Device) -> Model:
    """The same nodes, but with floats for the dynamic-range weights that the device refuses."""
    subgraphs = []
    for graph in model.subgraphs:
        builder, nodes = GraphBuilder(), []
        builder.tensors += graph.tensors
        for node in graph.nodes:
            use = Use(node, graph.tensors)
            narrow = narrow_weights(use) if _needs_floats(use, device) else {}
            wide = {index: builder.constant(real_weights(t)) for index, t in narrow.items()}
            nodes.append(renamed(node, wide))
        subgraphs.append(replace(graph, tensors=tuple(builder.tensors), nodes=tuple(nodes)))
    return replace(model, subgraphs=tuple(subgraphs))


def _moved(signature: Signature, before: Subgraph, graphs: Sequence[Subgraph]) -> Signature:
    """Inputs and outputs keep their positions, though not their indices."""
    after = graphs[signature.subgraph]
    inputs = dict(zip(before.inputs, after.inputs, strict=True))
    outputs = dict(zip(before.outputs, after.outputs, strict=True))
    if stray := [name for name, index in signature.outputs.items() if index not in outputs]:
        raise UnsupportedModelError(f"the signature's output {stray[0]!r} is not its subgraph's")
    return Signature(
        signature.subgraph,
        {name: inputs[index] for name, index in signature.inputs.items()},
        {name: outputs[index] for name, index in signature.outputs.items()},
    )


def _with_half_weights(graph: Subgraph) -> Subgraph:
    """Planning widened the file's float16 weights; store them as they were."""
    tensors, nodes = list(graph.tensors), []
    for index, tensor in enumerate(graph.tensors):
        if tensor.is_constant and tensor.dtype is DType.FLOAT32 and tensor.size >= _WORTH_HALVING:
            with np.errstate(over="ignore"):
                half = replace(tensor, name="", dtype=DType.FLOAT16).holding(tensor.value)
            if np.array_equal(half.value, tensor.value) and index not in graph.outputs:
                nodes.append(Node("DEQUANTIZE", (len(tensors),), (index,), version=3))
                tensors[index] = replace(tensor, data=None, sparsity=None)
                tensors.append(half)
    return replace(graph, tensors=tuple(tensors), nodes=(*nodes, *graph.nodes))


def _require_accepted(model: Model, device: Device) -> None:
    found: dict[tuple[str, Objection], dict[tuple[int, int], None]] = defaultdict(dict)
    for use in uses_in(*model.subgraphs):
        origins = [use.node.origin] if use.node.origin else []
        for objection in device.objections(use):
            found[use.node.op, objection] |= dict.fromkeys(origins)
    lines = []
    for (op, objection), places in found.items():
        where = "".join(f"subgraph {s}, node {n} " for s, n in list(places)[:1])
        more = f" and {len(places) - 1} more" * (len(places) > 1)
        advice = f"; {objection.advice}" * bool(objection.advice)
        lines.append(f"\n- {where}({op}){more}: {objection.reason}{advice}")
    if lines:
        message = f"{device.title} cannot run these nodes, and nothing can replace them:"
        raise InconvertibleError(message + "".join(lines), [p for ps in found.values() for p in ps])
