"""`interp inspect`."""

from collections.abc import Iterator
from pathlib import Path

import click

from interp.analysis.inspection import Inspection, TensorInfo, inspect
from interp.analysis.planning import PlannedStep
from interp.cli.options import json_option
from interp.cli.output import print_json
from interp.cli.terminal_tables import format_bytes, print_lines, print_section, shorten
from interp.cli.verdict_lines import places, verdict_lines
from interp.devices import DEVICES


@click.command("inspect")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--nodes", "show_nodes", is_flag=True, help="List every node with its tensors.")
@click.option("--plan", is_flag=True, help="List the steps that the compiled backend would run.")
@click.option(
    "--for",
    "target",
    type=click.Choice(list(DEVICES), case_sensitive=False),
    help="Say whether that runtime runs the model, and exit with 1 if not.",
)
@json_option
def command(model: Path, show_nodes: bool, plan: bool, target: str | None, as_json: bool) -> None:
    """Describe a model, even one that cannot run.

    \b
    Example:
      interp inspect models/digits_bilstm.tflite
      interp inspect models/digits_bilstm.tflite --for micro
    """
    found = inspect(model, target=target, plan=plan)
    if as_json:
        print_json(found)
    else:
        _describe(found, show_nodes)
    if found.verdict and not found.verdict.runs:
        raise SystemExit(1)


def _describe(found: Inspection, show_nodes: bool) -> None:
    main = found.subgraphs[0]
    print_lines(
        [
            f"{found.model}: {format_bytes(found.file_bytes)}, {len(found.subgraphs)} subgraph(s)"
            + f", {found.description!r}" * bool(found.description),
            f"{found.parameters:,} parameters, {found.multiply_adds:,} multiply-adds, "
            f"peak live memory {format_bytes(main.peak_bytes)}",
        ]
    )
    print_section(
        ["Part of the bundle", "Kind", ">Size"],
        ([part.name, part.kind, format_bytes(part.size)] for part in found.bundle),
    )
    print_section(["Tensor", ">Index", "Name", "Type", "Quantisation"], _tensor_rows(found))
    print_section(["Signature", "Role", "Name", "Type", "Quantisation"], _signature_rows(found))
    print_section(["Resource variable"], ([name] for name in found.resource_variables))
    print_section(
        ["Metadata", ">Size", "Text"],
        ([entry.name, format_bytes(entry.size), entry.text or ""] for entry in found.metadata),
    )
    packed = ([file.name, format_bytes(file.size)] for file in found.packed_files)
    print_section(["Packed file", ">Size"], packed)
    print_section(
        ["Operator", ">Nodes", ">Multiply-adds", ">Parameters"],
        ([t.op, t.nodes, f"{t.multiply_adds:,}", f"{t.parameters:,}"] for t in found.operators),
    )
    if show_nodes:
        titles = [">Subgraph", ">Node", "Operator", ">Multiply-adds", ">Parameters", "Outputs"]
        print_section(titles, _node_rows(found))
        titles = [">Subgraph", ">Node", "Role", ">Tensor", "Name", "Type", "Quantisation"]
        print_section(titles, _operand_rows(found))
    for plan in found.plans:
        name = "" if plan.signature is None else f" of {plan.signature!r}"
        print_lines(["", f"The plan{name} for {plan.target}, at the declared input shapes:"])
        print_section(["Step", "Outputs", "Stands for"], map(_step_row, plan.steps))
    if found.verdict:
        print_lines(["", *verdict_lines(found.verdict)])
    elif found.unsupported:
        print_lines(["", "Unsupported:"])
        print_lines(f"  {u.op} ({places(u.nodes)}): {u.reason}" for u in found.unsupported)
    else:
        print_lines(["", "interp runs every operator. For a device, add --for micro or litert."])
    print_lines(f"Warning: {warning}" for warning in found.warnings)


def _type_cells(tensor: TensorInfo) -> list[str]:
    quantization = f"a scale for every {tensor.block_size}" if tensor.block_size else ""
    if len(scales := tensor.scales) > 1:
        quantization = f"{len(scales)} scales from {min(scales):.4g} to {max(scales):.4g}"
    elif scales:
        quantization = f"scale {tensor.scales[0]:.8g}, zero point {tensor.zero_points[0]}"
    return [f"{tensor.dtype}{list(tensor.shape_signature)}", quantization]


def _tensor_rows(found: Inspection) -> Iterator[list[object]]:
    main = found.subgraphs[0]
    state = [tensor for graph in found.subgraphs for tensor in graph.state]
    for role, tensors in (("input", main.inputs), ("output", main.outputs), ("state", state)):
        for tensor in tensors:
            yield [role, tensor.index, tensor.name, *_type_cells(tensor)]


def _signature_rows(found: Inspection) -> Iterator[list[object]]:
    for signature in found.signatures:
        for role, tensors in (("input", signature.inputs), ("output", signature.outputs)):
            for name, tensor in tensors.items():
                yield [signature.key, role, name, *_type_cells(tensor)]


def _node_rows(found: Inspection) -> Iterator[list[object]]:
    for index, graph in enumerate(found.subgraphs):
        for node in graph.nodes:
            work = "?" if node.multiply_adds is None else f"{node.multiply_adds:,}"
            shapes = " ".join(str(list(shape)) for shape in node.output_shapes)
            yield [index, node.position, node.op, work, f"{node.parameters:,}", shapes]


def _operand_rows(found: Inspection) -> Iterator[list[object]]:
    for index, graph in enumerate(found.subgraphs):
        for node, operands in enumerate(graph.operands):
            for role, tensors in (("input", operands.inputs), ("output", operands.outputs)):
                for k, tensor in enumerate(tensors):
                    if tensor:
                        named = [tensor.index, shorten(tensor.name)]
                        yield [index, node, f"{role} {k}", *named, *_type_cells(tensor)]


def _step_row(step: PlannedStep) -> list[str]:
    name = "| " * step.depth + step.step + f" (block {step.block})" * bool(step.block)
    name += f", {step.turns} turns" * bool(step.turns) + " (late)" * step.is_late
    shapes = ("?" if shape is None else str(list(shape)) for shape in step.output_shapes)
    nodes = (f"{node.op} {node.subgraph}:{node.position}" for node in step.nodes)
    return [name, " ".join(shapes), ", ".join(nodes)]
