"""Draws the speed-ups that `benchmark.py --json` saved as a bar chart, losses included.

python tools/draw_performance.py results.json -o docs/performance.svg
"""

import json
from pathlib import Path
from statistics import geometric_mean

import click
import matplotlib
from matplotlib.figure import Figure

_FASTER, _SLOWER = "#2563c9", "#e08a2e"
_TICKS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 16, 32)
_ROW_INCHES = 0.2


@click.command(help=__doc__)
@click.argument("results", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("-o", "--output", type=Path, default="docs/performance.svg", show_default=True)
def main(results: list[Path], output: Path) -> None:
    groups: dict[str, dict[str, float]] = {}
    for path in results:
        for suite, rows in json.loads(path.read_text()).items():
            for row in (row for row in rows if row.get("speedup")):
                title = f"{suite}, {row['threads']} thread{'s' * (row['threads'] > 1)}"
                groups.setdefault(title, {})[row["model"]] = row["speedup"]
    if not groups:
        raise click.UsageError("the files hold no speed-ups")
    heights = [len(speedups) + 0.5 for speedups in groups.values()]
    size = (8, _ROW_INCHES * sum(heights) + 0.4 * len(groups) + 0.5)
    # Text stays text, and the same results give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8})
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(groups), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, (title, speedups) in zip(panels, groups.items(), strict=True):
        names = sorted(speedups, key=speedups.__getitem__)
        values = [speedups[name] for name in names]
        colors = [_FASTER if value >= 1 else _SLOWER for value in values]
        bars = panel.barh(names, [value - 1 for value in values], left=1, color=colors)
        panel.bar_label(bars, [f"{value:.2f}" for value in values], padding=3)
        mean = geometric_mean(values)
        panel.set_title(f"{title}: geometric mean {mean:.2f}", loc="left", fontweight="bold")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(xscale="log", ylim=(-0.6, len(names) - 0.4))
        panel.spines[["top", "right", "left"]].set_visible(False)
        panel.tick_params(axis="y", length=0)
        panel.minorticks_off()
    every = [value for speedups in groups.values() for value in speedups.values()]
    panels[-1].set_xticks(_TICKS, [f"{tick:g}" for tick in _TICKS])
    panels[-1].set_xlim(min(1, *every) / 1.3, max(1, *every) * 1.3)
    panels[-1].set_xlabel("Times as fast as the official runtime")
    figure.savefig(output, metadata={"Date": None})


if __name__ == "__main__":
    main()
