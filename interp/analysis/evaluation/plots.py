"""An evaluation as HTML that needs no style sheet, for a notebook as well as a page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from interp.analysis.evaluation.figures import ErrorMeasures, Figures, Flip
from interp.analysis.evaluation.wording import class_table, flip_table, mistake_table, summary_table
from interp.pipeline.reprs import html_table, html_text

_RIGHT, _WRONG = "#2f74dd", "#e0782e"
_MOST_DRAWN, _MOST_ROWS, _LONGEST_NAME = 24, 100, 18
_LETTER = 7  # About how wide one is drawn.
_SIDE = 340


def figures_html(own: Figures, other: Figures | None, notes: Sequence[str]) -> str:
    both = [own, other] if other else [own]
    parts = [html_table(*summary_table(both))]
    parts += [f"<p>Note: {html_text(note)}</p>" for note in notes]
    if own.errors:
        parts += ["<h2>Predicted against true</h2>"]
        parts += [_scatter(each.model, each.errors) for each in both if each.errors]
    else:
        labels = {c.index: c.label for each in reversed(both) for c in each.classes}
        shown = [(index, labels[index]) for index in _most_confused(both)]
        some = f" The {len(shown)} classes with the most mistakes are shown."
        parts += [
            "<h2>Confusion</h2><p>A row is a true class, and a column is what the model chose."
            f"{some * (len(shown) < len(labels))}</p>",
            *(_matrix(each, shown) for each in both),
            "<h2>Classes</h2>",
            _cut(*class_table(both)),
        ]
    if own.mistakes:
        parts += ["<h2>Worst mistakes</h2>", _cut(*mistake_table(own))]
    return "\n".join(parts)


def flips_html(flips: Sequence[Flip], own: Figures, other: Figures) -> str:
    return f"<h2>Flipped samples</h2>{_cut(*flip_table(flips, own, other))}" if flips else ""


def _cut(titles: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    more = f"<p>These are the first {_MOST_ROWS}.</p>" * (len(rows) > _MOST_ROWS)
    return f'<div style="overflow-x:auto">{html_table(titles, rows[:_MOST_ROWS])}</div>{more}'


def _most_confused(both: Sequence[Figures]) -> list[int]:
    wrong: Counter[int] = Counter()
    for figures in both:
        rows = figures.confusion
        for k, (each, row) in enumerate(zip(figures.classes, rows, strict=True)):
            wrong[each.index] += sum(row) + sum(other[k] for other in rows) - 2 * row[k]
    return sorted(index for index, _ in wrong.most_common(_MOST_DRAWN))


def _svg(title: str, width: float, height: float, marks: Sequence[str]) -> str:
    width = max(width, _LETTER * (len(title) + 4))
    return (
        f'<svg width="{width:.0f}" viewBox="0 0 {width:.0f} {height:.0f}" role="img" '
        f'aria-label="{html_text(title)}" fill="currentColor" font-size="12" '
        'style="max-width:100%;margin-right:2rem;vertical-align:top">'
        f'<text y="14" font-weight="bold">{html_text(title)}</text>{"".join(marks)}</svg>'
    )


def _matrix(figures: Figures, shown: Sequence[tuple[int, str]]) -> str:
    places = {each.index: k for k, each in enumerate(figures.classes)}
    names = [n if len(n) <= _LONGEST_NAME else f"{n[: _LONGEST_NAME - 1]}…" for _, n in shown]
    cell = max(
        min(_SIDE // len(shown), 56), _LETTER * len(str(max(map(max, figures.confusion)))) + 12
    )
    longest = _LETTER * max(map(len, names))
    is_slanted = longest > cell
    left, top = longest + 16, 44 + is_slanted * round(longest * 0.75)
    marks = []
    for j, (true, name) in enumerate(shown):
        middle, label = (j + 0.5) * cell, html_text(names[j])
        heading = f"translate({left + middle} {top - 6})" + " rotate(-45)" * is_slanted
        anchor = "start" if is_slanted else "middle"
        marks += [
            f'<text x="{left - 8}" y="{top + middle + 4}" text-anchor="end">{label}</text>',
            f'<text transform="{heading}" text-anchor="{anchor}">{label}</text>',
        ]
        row = figures.confusion[places[true]] if true in places else ()
        for k, (chosen, other) in enumerate(shown):
            count = row[places[chosen]] if row and chosen in places else 0
            colour = (_RIGHT if j == k else _WRONG) if count else "#888"
            x, y, shade = left + k * cell, top + j * cell, 0.1 + 0.65 * count / max(sum(row), 1)
            marks.append(
                f"<g><title>{html_text(f'{count} of {name} taken for {other}')}</title>"
                f'<rect x="{x}" y="{y}" width="{cell - 2}" height="{cell - 2}" fill="{colour}" '
                f'opacity="{shade:.2f}"/><text x="{x + cell / 2 - 1}" y="{y + cell / 2 + 3}" '
                f'text-anchor="middle">{count or ""}</text></g>'
            )
    side = cell * len(shown)
    return _svg(figures.model, left + side + is_slanted * longest * 0.75, top + side + 4, marks)


def _scatter(model: str, errors: ErrorMeasures) -> str:
    values = [value for point in errors.points for value in point]
    low, high = min(values), max(values)
    left, top = 76, 30

    def along(value: float) -> float:
        return _SIDE * ((value - low) / (high - low) if high > low else 0.5)

    marks = []
    for tick in sorted({low + (high - low) * quarter / 4 for quarter in range(5)}):
        x, y = left + along(tick), top + _SIDE - along(tick)
        text = f"{tick:.3g}" if high - low > abs(high) / 10 else f"{tick:.7g}"
        marks += [
            f'<path d="M{left} {y:.1f}h{_SIDE}M{x:.1f} {top}v{_SIDE}" stroke="#8884"/>',
            f'<text x="{left - 6}" y="{y + 4:.1f}" text-anchor="end">{text}</text>',
            f'<text x="{x:.1f}" y="{top + _SIDE + 18}" text-anchor="middle">{text}</text>',
        ]
    marks += [
        f'<path d="M{left} {top + _SIDE}l{_SIDE} -{_SIDE}" stroke="{_WRONG}"/>',
        f'<text x="{left + _SIDE / 2}" y="{top + _SIDE + 38}" text-anchor="middle">true</text>',
        f'<text transform="translate(10 {top + _SIDE / 2}) rotate(-90)" '
        'text-anchor="middle">predicted</text>',
        *(
            f'<circle cx="{left + along(true):.1f}" cy="{top + _SIDE - along(given):.1f}" r="2.5" '
            f'fill="{_RIGHT}" opacity="0.5"/>'
            for true, given in errors.points
        ),
    ]
    return _svg(model, left + _SIDE + 30, top + _SIDE + 44, marks)
