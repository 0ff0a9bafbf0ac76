"""A comparison as one page that needs no other file."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

from interp.analysis.differences import Difference
from interp.analysis.findings import Comparison
from interp.analysis.quantization_noise import QuantizationReport
from interp.cli.comparison_tables import ReportCell, ReportRow, tabulate
from interp.cli.page import framed
from interp.pipeline.reprs import html_text

_WIDTH, _HEIGHT = 1100, 280
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 1088, 14, 240
_BAR, _BARS_HEIGHT = 9, 22

Axis = tuple[Callable[[float], float], list[tuple[float, str]]]  # Value to 0..1, and the ticks.


def render_report(result: Comparison | QuantizationReport) -> str:
    table = tabulate(result)
    values = [v for row in table.rows for v in (row.total, row.own) if v and math.isfinite(v)]
    if isinstance(result, Comparison):
        axis, about = _decades(values), "Largest difference, as a share of the largest value"
    else:
        axis, about = _decibels(values), "Signal-to-noise ratio in decibels; higher is better"
    verdict = f'<span class="verdict {result.verdict}">{result.verdict}</span>'
    findings = "".join(f"<li>{html_text(line)}</li>" for line in table.findings)
    details = f"""<h2>Error along the graph</h2>
<p class="about">{about}. <span class="key total"></span>Total, with what a node inherits.
<span class="key own"></span>Own, when both sides' nodes get the same values.</p>
{_plot(table.rows, axis)}
<h2>Operators</h2>
<p class="about">Select a heading to sort. Each distribution counts values by their
{"own " * isinstance(result, Comparison)}difference, on a logarithmic scale: lower to the left,
equal in grey, higher to the right. Point at a bar for its count.</p>
<div class="scroll">{_table(table.titles, table.rows)}</div>"""
    body = f"""<p class="about">{html_text(table.subtitle)}</p>
<ul class="findings">{findings}</ul>
{details if table.rows else ""}"""
    return framed(table.title, body, verdict)


def _decades(values: Sequence[float]) -> Axis:
    """A logarithmic axis, with a place for zero below its lowest decade."""
    top = math.ceil(math.log10(max(values, default=1)))
    low = max(math.floor(math.log10(min(values, default=1e-3))), top - 10)
    span = top - low + 1

    def place(value: float) -> float:
        return (min(max(math.log10(value), low), top) - low + 1) / span if value else 0

    ticks = [((power - low + 1) / span, f"1e{power}") for power in range(low, top + 1)]
    return place, [(0, "equal"), *ticks]


def _decibels(values: Sequence[float]) -> Axis:
    low = 10 * math.floor(min([0, *values]) / 10)
    top = 10 * math.floor(max([0, *values]) / 10) + 10
    stride = 10 * math.ceil((top - low) / 80)

    def place(value: float) -> float:
        return min(max((value - low) / (top - low), 0), 1)

    return place, [(place(tick), str(tick)) for tick in range(low, top + 1, stride)]


def _plot(rows: Sequence[ReportRow], axis: Axis) -> str:
    marks = "".join(_marks(rows, axis)) if rows else ""
    label = "Error along the graph"
    return f'<svg class="plot" viewBox="0 0 {_WIDTH} {_HEIGHT}" aria-label="{label}">{marks}</svg>'


def _marks(rows: Sequence[ReportRow], axis: Axis) -> Iterator[str]:
    place, ticks = axis
    pitch = (_RIGHT - _LEFT) / len(rows)

    def height(share: float) -> float:
        return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)

    for share, label in ticks:
        yield f'<path class="grid" d="M{_LEFT} {height(share)}H{_RIGHT}"/>'
        yield f'<text x="{_LEFT - 8}" y="{height(share) + 4}" text-anchor="end">{label}</text>'
    yield f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">node</text>'
    line, radius = "", min(max(pitch / 3, 1.2), 4)
    for number, row in enumerate(rows):
        x = round(_LEFT + (number + 0.5) * pitch, 1)
        label = row.cells[0].text
        if number % math.ceil(len(rows) / 24) == 0:
            yield f'<text x="{x}" y="{_BOTTOM + 20}" text-anchor="middle">{label}</text>'
        if row.total is None:
            continue
        line += f"{x},{height(place(row.total))} "
        total, own = (cell.text for cell in row.cells[2:4])
        hint = html_text(f"{label} {row.op}: total {total}, own {own}")
        yield f'<a href="#node-{label}"><title>{hint}</title>'
        if row.own is not None:
            yield (
                f'<rect class="own" x="{x - pitch * 0.3:.1f}" width="{pitch * 0.6:.2f}" '
                f'y="{height(place(row.own))}" height="{_BOTTOM - height(place(row.own)):.1f}"/>'
            )
        yield f'<circle class="total" cx="{x}" cy="{height(place(row.total))}" r="{radius}"/></a>'
    yield f'<polyline class="total" points="{line}"/>'


def _table(titles: Sequence[str], rows: Sequence[ReportRow]) -> str:
    classes = [' class="number"' if title.startswith(">") else "" for title in titles]
    edges = {
        abs(edge) for row in rows if row.distribution for edge, _ in row.distribution.histogram
    }
    # One scale for all the rows in steps, and one for all the rows of floats.
    scales = {
        True: [2.0**power for power in range(int(math.log2(max([1, *edges]))) + 1)][:17],
        False: [10.0**power for power in range(-8, 1)],
    }

    def cell(content: ReportCell, kind: str) -> str:
        order = "" if content.order is None else max(min(content.order, 1e300), -1e300)
        return f'<td{kind} data-order="{order}">{html_text(content.text)}</td>'

    head = "".join(
        f"<th{kind}><button>{title.lstrip('>')}</button></th>"
        for title, kind in zip(titles, classes, strict=True)
    )
    body = "\n".join(
        f'<tr id="node-{row.cells[0].text}" class="{"marked" * row.stands_out}">'
        + "".join(map(cell, row.cells, classes))
        + f"<td>{_bars(row.distribution, scales) if row.distribution else ''}</td>"
        + f'<td class="name" title="{html_text(row.name)}">{html_text(row.name)}</td></tr>'
        for row in rows
    )
    in_steps = any(row.distribution and row.distribution.steps for row in rows)
    reach = f", ±{scales[True][-1]:g} step(s)" if in_steps else ""
    last = f"<th>Distribution{reach}</th><th><button>Tensor</button></th>"
    return f"<table><thead><tr>{head}{last}</tr></thead><tbody>{body}</tbody></table>"


def _bars(difference: Difference, scales: dict[bool, list[float]]) -> str:
    bars, scale = [], scales[difference.steps is not None]
    tallest = max((count for _, count in difference.histogram), default=1)
    for edge, count in difference.histogram:
        distance = min(sum(abs(edge) >= 0.99 * mark for mark in scale), len(scale))
        slot = len(scale) + int(math.copysign(distance, edge))
        height = 2 + (_BARS_HEIGHT - 2) * math.log(count) / math.log(max(tallest, 2))
        unit = " of the largest value" if difference.steps is None else " step(s)"
        hint = f"{count:,} off by up to {edge:+g}{unit}" if edge else f"{count:,} equal"
        bars.append(
            f'<rect class="{"own" if edge else "equal"}" x="{slot * _BAR}" width="{_BAR - 1}" '
            f'y="{_BARS_HEIGHT - height:.1f}" height="{height:.1f}"><title>{hint}</title></rect>'
        )
    width = (2 * len(scale) + 1) * _BAR
    base = f'<path class="grid" d="M0 {_BARS_HEIGHT}H{width}"/>'
    return (
        f'<svg class="bars" width="{width}" height="{_BARS_HEIGHT + 1}">{base}{"".join(bars)}</svg>'
    )
