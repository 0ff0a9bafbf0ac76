"""Tables for the terminal."""

from collections.abc import Iterable, Iterator, Sequence

import click
from rich.cells import cell_len

from interp.cli.output import printable

_LONGEST_NAME = 48


def shorten(name: str) -> str:
    """What tells tensors apart may be at either end of their names."""
    half = _LONGEST_NAME // 2 - 2
    return name if len(name) <= _LONGEST_NAME else f"{name[:half]}...{name[-half:]}"


def print_table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    click.echo("\n".join(table_lines(titles, rows)))


def print_section(
    titles: Sequence[str], rows: Iterable[Sequence[object]], heading: str = ""
) -> None:
    """A table after an empty line, unless it has no rows."""
    if listed := list(rows):
        print_lines(["", heading] if heading else [""])
        print_table(titles, listed)


def table_lines(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> Iterator[str]:
    """A title that starts with > aligns its column to the right. No cell is cut or wrapped."""
    lines = [[title.lstrip(">") for title in titles], *([*map(printable, row)] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        gaps = (" " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        cells = (
            gap + cell if title.startswith(">") else cell + gap
            for title, cell, gap in zip(titles, line, gaps, strict=True)
        )
        yield "  ".join(cells).rstrip()


def print_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(printable(line))


def format_bytes(size: int) -> str:
    power = min(max(size.bit_length() - 1, 0) // 10, 3)
    return f"{size / 1024**power:.1f} {'KMG'[power - 1]}iB" if power else f"{size} B"
