"""`interp inspect`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from interp.analysis.inspection import Inspection, TensorInfo, inspect
from interp.cli.options import json_option
from interp.cli.output import print_json
from interp.cli.tables import format_bytes, print_lines, print_table


@click.command("inspect")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--nodes", "show_nodes", is_flag=True, help="List every node too.")
@json_option
def command(model: Path, show_nodes: bool, as_json: bool) -> None:
    """Describe a model, even one that cannot run.

    \b
    Example:
      interp inspect models/digits_bilstm.tflite
    """
    found = inspect(model)
    if as_json:
        print_json(found)
        return
    main = found.subgraphs[0]
    print_lines(
        [
            f"{found.model}: {format_bytes(found.file_bytes)}, {len(found.subgraphs)} subgraph(s)"
            + f", {found.description!r}" * bool(found.description),
            f"{found.parameters:,} parameters, {found.multiply_adds:,} multiply-adds, "
            f"peak live memory {format_bytes(main.peak_bytes)}",
        ]
    )
    _section(["Tensor", ">Index", "Name", "Type", "Quantisation"], _tensor_rows(found))
    _section(["Signature", "Role", "Name", "Type", "Quantisation"], _signature_rows(found))
    _section(["Resource variable"], ([name] for name in found.resource_variables))
    _section(
        ["Metadata", ">Size", "Text"],
        ([entry.name, format_bytes(entry.size), entry.text or ""] for entry in found.metadata),
    )
    _section(["Packed file", ">Size"], ([f.name, format_bytes(f.size)] for f in found.packed_files))
    _section(
        ["Operator", ">Nodes", ">Multiply-adds", ">Parameters"],
        ([t.op, t.nodes, f"{t.multiply_adds:,}", f"{t.parameters:,}"] for t in found.operators),
    )
    if show_nodes:
        titles = [">Subgraph", ">Node", "Operator", ">Multiply-adds", ">Parameters", "Outputs"]
        _section(titles, _node_rows(found))
    print_lines(["", "Unsupported:" if found.unsupported else "Every operator is supported."])
    for item in found.unsupported:
        (subgraph, position), count = item.nodes[0], len(item.nodes)
        where = f"subgraph {subgraph}, node {position}" + f" and {count - 1} more" * (count > 1)
        print_lines([f"  {item.op} ({where}): {item.reason}"])


def _section(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    if listed := list(rows):
        click.echo()
        print_table(titles, listed)


def _type_cells(tensor: TensorInfo) -> list[str]:
    quantization = f"{len(tensor.scales)} scales" if tensor.scales else ""
    if len(tensor.scales) == 1:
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
