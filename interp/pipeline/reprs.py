"""How results show themselves at a prompt and in a notebook."""

from __future__ import annotations

import io
from base64 import b64encode
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields, is_dataclass
from html import escape
from itertools import islice
from typing import Any

import numpy as np

_LONGEST_TEXT, _LONGEST_VALUE, _MOST_ROWS = 60, 80, 20
_PICTURE_SIDE = 640


def html_text(text: object) -> str:
    return escape("".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text)))


def html_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A title that starts with > aligns its column to the right."""
    sides = ["right" if title.startswith(">") else "left" for title in titles]
    styles = [f"text-align:{side};padding:0.3em 0.6em" for side in sides]

    def row(tag: str, cells: Iterable[object]) -> str:
        pairs = zip(styles, map(html_text, cells), strict=True)
        inner = "".join(f'<{tag} style="{style}">{text}</{tag}>' for style, text in pairs)
        return f"<tr>{inner}</tr>"

    head = row("th", (title.removeprefix(">") for title in titles))
    body = "".join(row("td", cells) for cells in rows)
    return f'<table style="width:auto"><thead>{head}</thead><tbody>{body}</tbody></table>'


def html_picture(picture: Any) -> str:
    """A PIL image, made small enough to be kept in a notebook."""
    small, file = picture.copy(), io.BytesIO()
    small.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    small.save(file, "JPEG", quality=85)
    return f'<img alt="" src="data:image/jpeg;base64,{b64encode(file.getvalue()).decode()}">'


def some(items: Sequence[str], most: int, separator: str = ", ") -> str:
    return separator.join([*items[:most], *["..."] * (len(items) > most)])


def sample_name(source: str, sample: int | None) -> str:
    return source if sample is None else f"{source}[{sample}]"


def short(value: Any) -> str:
    """A value as `repr` gives it, but with only the size of what is large."""
    if isinstance(value, np.ndarray):
        return f"<{value.dtype.name}{list(value.shape)}>"
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, str | bytes):
        return repr(value[:_LONGEST_TEXT]) + "..." * (len(value) > _LONGEST_TEXT)
    if isinstance(value, Mapping | list | tuple):
        is_small = len(value) <= 8 and len(text := repr(value)) <= _LONGEST_VALUE
        return text if is_small else f"<{len(value)} item{'s' * (len(value) != 1)}>"
    return text if len(text := repr(value)) <= _LONGEST_VALUE else f"<{type(value).__name__}>"


def _shown(record: Any) -> dict[str, Any]:
    values = {field.name: getattr(record, field.name) for field in fields(record) if field.repr}
    return {name: value for name, value in values.items() if not _is_nothing(value)}


def _is_nothing(value: Any) -> bool:
    return value is None or (isinstance(value, str | Mapping | list | tuple) and not value)


class Viewable:
    """A base for dataclasses that are too large to print. They are declared with `repr=False`."""

    def __repr__(self) -> str:
        shown = ", ".join(f"{name}={short(value)}" for name, value in _shown(self).items())
        return f"{type(self).__name__}({shown})"

    def _repr_html_(self) -> str:
        """The plain fields, and a table for each that lists records."""
        plain, tables = [], []
        for name, value in _shown(self).items():
            if isinstance(value, list | tuple) and is_dataclass(value[0]):
                titles = [field.name for field in fields(value[0]) if field.repr]
                rows = ([_cell(getattr(v, t)) for t in titles] for v in islice(value, _MOST_ROWS))
                more = f" (the first {_MOST_ROWS} of {len(value)})" * (len(value) > _MOST_ROWS)
                tables.append(f"<p><b>{name}</b>{more}</p>{html_table(titles, rows)}")
            else:
                plain.append((name, _cell(value)))
        return html_table([type(self).__name__, ""], plain) + "".join(tables)


def _cell(value: Any) -> str:
    if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
        return "; ".join(value[:_MOST_ROWS])
    return value if isinstance(value, str) else "" if value is None else short(value)
