"""Whether a model runs on a device's runtime, and what it needs there."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from interp.analysis.costs import NodeCost
from interp.analysis.faults import known_faults
from interp.analysis.lasting_state import Reset, reset_needed
from interp.devices import MICRO
from interp.devices.arena import Arena, arena_of, resource_sizes, scratch_sizes
from interp.devices.micro import micro_kernels
from interp.devices.objections import Device, Kind, Objection, Use
from interp.errors import InterpError
from interp.graph import Model, Shape
from interp.limits import Limits
from interp.plan.nodes import Place
from interp.rewrites.targeting import InconvertibleError, open_inputs, rewritten_for

_LARGEST_TRIED = 2**26  # Bytes of a model that is converted only to find the remedies.
_FIX_SHAPES = "export the model with fixed shapes"
_UNPLANNED = Objection(
    "option",
    "it crashes on a node that needs scratch memory outside the first signature",
    "export the model with one signature",
)


@dataclass(frozen=True)
class Blocker:
    kind: Kind
    op: str
    reason: str
    remedy: str
    nodes: tuple[Place, ...]


@dataclass(frozen=True)
class Firmware:
    """What a program needs in order to run the model on TFLite Micro."""

    arena: Arena
    flash_bytes: int  # Of the model, without the kernels' code.
    resolver: tuple[str, ...]  # Lines of C++.
    resource_variables: int
    reset: Reset


@dataclass(frozen=True)
class Verdict:
    target: str
    runs: bool
    blockers: tuple[Blocker, ...]
    warnings: tuple[str, ...]
    firmware: Firmware | None  # For a model that TFLite Micro runs.


def judge(model: Model, size: int, costs: Sequence[Sequence[NodeCost]], device: Device) -> Verdict:
    """`costs` are those of each subgraph's nodes, and `size` is the file's."""
    places: dict[tuple[str, Objection], list[Place]] = defaultdict(list)
    planned = model.reachable_from(0) if device is MICRO else range(len(model.subgraphs))
    for number, graph in enumerate(model.subgraphs):
        for node, cost in zip(graph.nodes, costs[number], strict=True):
            use = Use(node, graph.tensors)
            unplanned = [_UNPLANNED] if number not in planned and scratch_sizes(use) else []
            for objection in _objections(model, use, cost, device) or unplanned:
                places[node.op, objection].append((number, cost.position))
    is_convertible = _convertible(model, device) if places and size < _LARGEST_TRIED else None
    command = f"interp convert --for {device.name}" + " --shape ..." * bool(open_inputs(model, {}))

    def remedy(found: Objection, nodes: Sequence[Place]) -> str:
        if is_convertible and all(map(is_convertible, nodes)):
            return f"`{command}` rewrites it"
        return found.advice or "change this layer in the source model, and export it again"

    blockers = tuple(
        Blocker(found.kind, op, found.reason, remedy(found, nodes), tuple(nodes))
        for (op, found), nodes in places.items()
    )
    firmware = firmware_for(model, size) if device is MICRO and not blockers else None
    return Verdict(device.name, not blockers, blockers, tuple(_warnings(model, device)), firmware)


def _convertible(model: Model, device: Device) -> Callable[[Place], bool] | None:
    """Found by trying, so that no remedy is promised that would fail."""
    try:
        rewritten_for(model, device, {}, Limits())
    except InconvertibleError as error:
        stuck = set(error.places)
        return (lambda place: place not in stuck) if stuck else None
    except InterpError:
        return None
    return lambda place: True


def _objections(model: Model, use: Use, cost: NodeCost, device: Device) -> list[Objection]:
    if found := list(device.objections(use)):
        return found
    if cost.problem and not use.node.is_custom:
        return [Objection("option", cost.problem, "export the model again")]
    return list(_shape_objections(model, use, cost))[:1] if device.fixed_shapes else []


def _shape_objections(model: Model, use: Use, cost: NodeCost) -> Iterator[Objection]:
    def extents(shape: Shape) -> list[int]:
        return [size for size in shape if size != 1]

    sizes = use.operand(2)
    if use.node.op == "SLICE" and cost.multiply_adds is None and sizes and not sizes.is_constant:
        reason = "its size changes as the model runs, so it overwrites other tensors or hangs"
        yield Objection("shape", reason, _FIX_SHAPES)
    for output, shape in zip(use.outputs, cost.output_shapes, strict=True):
        if extents(output.shape) != extents(shape) and not use.node.is_custom:
            yield Objection("shape", "the file does not state its output's real shape", _FIX_SHAPES)
    if use.node.op == "WHILE":
        body = model.subgraphs[use.option("body_subgraph_index")]
        inside = ([body.tensors[i] for i in side] for side in (body.inputs, body.outputs))
        carried = zip(use.inputs, use.outputs, *inside, strict=False)
        if any(len({tensor.size for tensor in forms}) > 1 for forms in carried):
            yield Objection("shape", "a value that it carries changes its shape", _FIX_SHAPES)


def _warnings(model: Model, device: Device) -> Iterator[str]:
    with suppress(InterpError):  # The blockers say why.
        yield from map(str, known_faults(model, device.arithmetic.value))
    main = model.subgraphs[0]
    if device.fixed_shapes:
        for tensor in (main.tensors[index] for index in main.inputs):
            if -1 in (tensor.shape_signature or ())[1:]:
                yield f"input {tensor} has open sizes, which stay as stated; use convert --shape"
        if len(model.signatures) > 1:
            yield f"{device.title} runs only the first of the {len(model.signatures)} signatures"


def firmware_for(model: Model, size: int) -> Firmware:
    methods = sorted(micro_kernels()[op].method for op in {node.op for node in model.nodes})
    resolver = (
        f"static tflite::MicroMutableOpResolver<{max(len(methods), 1)}> resolver;",
        *(f"resolver.{method}();" for method in methods),
    )
    resources = len(resource_sizes(model))
    return Firmware(arena_of(model), size, resolver, resources, reset_needed(model))
