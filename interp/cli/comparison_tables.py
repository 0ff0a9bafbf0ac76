"""A comparison as rows and columns, for both the terminal and the report."""

from __future__ import annotations

import math
from dataclasses import dataclass

from interp.analysis.differences import Difference
from interp.analysis.findings import Comparison, NodeComparison
from interp.analysis.quantization_noise import InputNoise, LayerNoise, QuantizationReport


@dataclass(frozen=True)
class ReportCell:
    text: str
    order: float | None = None  # What to sort by, if not the text.


@dataclass(frozen=True)
class ReportRow:
    position: int | None  # None for an input.
    op: str
    name: str
    cells: list[ReportCell]
    stands_out: bool
    total: float | None  # The two series that are plotted along the graph.
    own: float | None
    distribution: Difference | None


@dataclass(frozen=True)
class ReportTable:
    title: str
    subtitle: str
    findings: list[str]
    titles: list[str]
    rows: list[ReportRow]


def tabulate(result: Comparison | QuantizationReport) -> ReportTable:
    runs = f"{result.samples} sample(s)"
    if result.steps > 1:
        runs = f"{result.samples} run(s) of " * (result.samples > 1) + f"{result.steps} invokes"
    if isinstance(result, Comparison):
        signature = f"signature {result.signature}, " if result.signature else ""
        return ReportTable(
            f"{result.model}: interp against {result.against}",
            f"{signature}{result.arithmetic} arithmetic, {runs}",
            [*result.summary, *result.notes],
            [">Node", "Operator", ">Total", ">Own", ">Values off", "Reproduced by"],
            [_node_row(node) for node in result.nodes],
        )
    return ReportTable(
        f"{result.model} against {result.original}",
        f"signal-to-noise ratios, {runs}",
        list(result.summary),
        [">Node", "Operator", ">Total SNR", ">Own SNR", ">Saturated", "Original node"],
        [*map(_input_row, result.inputs), *(_layer_row(x, result.min_snr) for x in result.layers)],
    )


def _node_row(node: NodeComparison) -> ReportRow:
    total, own = (found.relative if found else None for found in (node.total, node.own))
    share = node.own.differing / node.own.elements if node.own and node.own.elements else None
    cells = [
        ReportCell(str(node.position), node.position),
        ReportCell(node.op),
        ReportCell(str(node.total or "not seen"), total),
        ReportCell(str(node.own or ("unknown" if node.total else "not seen")), own),
        _share(share),
        ReportCell(", ".join(node.explained_by) or "NONE" * node.is_blamed),
    ]
    name = f"{node.tensor} {node.name}"
    return ReportRow(node.position, node.op, name, cells, node.is_blamed, total, own, node.own)


def _input_row(given: InputNoise) -> ReportRow:
    """Its own ratio is that of its weakest channel, which a strong one hides in the total."""
    own = min(given.channel_snr, default=given.snr)
    cells = [ReportCell("input", -1), ReportCell("quantising"), *map(_decibels, (given.snr, own))]
    cells += [_share(given.clipped), ReportCell("")]
    return ReportRow(None, "quantising", given.name, cells, given.blamed, given.snr, own, None)


def _decibels(snr: float | None) -> ReportCell:
    return ReportCell("" if snr is None else "exact" if snr == math.inf else f"{snr:.1f} dB", snr)


def _layer_row(layer: LayerNoise, min_snr: float) -> ReportRow:
    match = "" if layer.matched_by is None else f"{layer.original_position}, by {layer.matched_by}"
    cells = [
        ReportCell(str(layer.position), layer.position),
        ReportCell(layer.op),
        *map(_decibels, (layer.snr, layer.own_snr)),
        _share(layer.saturated),
        ReportCell(match, layer.original_position),
    ]
    noisy = layer.own_snr is not None and layer.own_snr < min_snr
    return ReportRow(
        layer.position,
        layer.op,
        layer.name,
        cells,
        noisy,
        layer.snr,
        layer.own_snr,
        layer.difference,
    )


def _share(share: float | None) -> ReportCell:
    if not share:
        return ReportCell("", share)
    return ReportCell(f"{share:.2%}" if share >= 1e-4 else "<0.01%", share)
