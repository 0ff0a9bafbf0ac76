"""Times set_tensor + invoke + get_tensor beside the official runtime, and checks the outputs.

python tools/benchmark.py recurrent feedforward --json results.json
python tools/benchmark.py numpy --backend numpy --against reference
python tools/benchmark.py recurrent --against onnxruntime
python tools/benchmark.py path/to/model.tflite --startup
"""

import json
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import click
from benchmark_limit import limit_seconds
from benchmark_onnx import ONNX_RUNTIME, OnnxBench
from benchmark_suites import SUITES, suite

from interp.analysis.benchmark import Bench, Benchmark, Side, format_seconds
from interp.errors import InterpError

_WIDTHS = (34, 18, 18, 8, 18, 0)


def _row(*cells: str) -> None:
    """A line of a Markdown table that also lines up on a terminal."""
    padded = (cell.ljust(width) for cell, width in zip(cells, _WIDTHS, strict=False))
    click.echo(f"| {' | '.join(padded)} |")


def _header(*titles: str) -> None:
    _row(*titles)
    _row(*("-" * max(width, 3) for width in _WIDTHS[: len(titles)]))


def _time(side: Side | None) -> str:
    if side is None or side.timing is None:
        return "failed" if side and side.error else "-"
    return f"{format_seconds(side.timing.median)} ±{side.timing.spread / 2:.0%}"


def _remark(result: Benchmark) -> str:
    if result.difference is None:
        errors = (side.error for side in (result.ours, result.theirs) if side and side.error)
        return " ".join(next(errors, "").split())[:160]
    verdict = "" if result.difference.agrees else "DIFFERS: "
    return f"{verdict}{result.difference} ({result.checked_against})"


def _time_models(bench: Bench, paths: Sequence[Path], seconds: float, clock: str) -> list[Any]:
    _header("Model", "interp", str(bench.against), "Speed-up", "Share of the limit", "Outputs")
    results = []
    for path in paths:
        try:
            result = bench.time(path, seconds, clock)
        except InterpError as error:
            _row(path.stem, "failed", "-", "-", "-", str(error))
            continue
        speedup = f"{result.speedup:.2f}x" if result.speedup else "-"
        limit, timing = limit_seconds(path), result.ours.timing
        share = limit / (bench.threads * timing.median) if limit and timing else None
        times = _time(result.ours), _time(result.theirs)
        _row(path.stem, *times, speedup, f"{share:.0%}" if share else "-", _remark(result))
        results.append(asdict(result) | {"share_of_limit": share})
    if speedups := {row["model"]: row["speedup"] for row in results if row["speedup"]}:
        lowest = min(speedups, key=speedups.__getitem__)
        click.echo(
            f"\nGeometric mean {geometric_mean(speedups.values()):.2f}x over {len(speedups)} of "
            f"{len(paths)} models; lowest {speedups[lowest]:.2f}x ({lowest})."
        )
    return results


def _time_startups(bench: Bench, paths: Sequence[Path]) -> list[Any]:
    _header("First result, peak memory", "cold cache", "warm cache", "", str(bench.against))
    results = []
    for path in paths:
        try:
            startups = bench.time_startup(path)
        except InterpError as error:
            _row(path.stem, "failed", "-", "", " ".join(str(error).split()))
            continue
        cold, warm, theirs = (
            f"{format_seconds(startup.seconds)}, {(startup.peak_bytes or 0) / 2**20:.1f} MiB"
            for startup in startups.values()
        )
        _row(path.stem, cold, warm, "", theirs)
        results.append({"model": path.stem} | {k: asdict(v) for k, v in startups.items()})
    return results


def _groups(targets: Sequence[str], scratch: Path) -> Iterator[tuple[str, list[Path]]]:
    files = []
    for target in targets:
        path = Path(target)
        if target in SUITES:
            yield target, list(suite(target, scratch))
        elif path.is_dir():
            yield path.name, sorted(path.glob("*.tflite"))
        else:
            files.append(path)
    yield "files", files


@click.command(help=f"Time TARGETS: model files, folders, or the suites {', '.join(SUITES)}.")
@click.argument("targets", nargs=-1, required=True)
@click.option(
    "--against",
    type=click.Choice(["xnnpack", "reference", "optimized", ONNX_RUNTIME]),
    default="xnnpack",
)
@click.option("--backend", type=click.Choice(["auto", "numpy", "jit"]), default="auto")
@click.option("--arithmetic", default="reference")
@click.option("--threads", type=click.IntRange(1), default=1)
@click.option("--seconds", default=1.0, show_default=True, help="Time spent timing each model.")
@click.option(
    "--clock",
    type=click.Choice(["wall", "cpu"]),
    help="By default cpu for one thread, since other processes disturb it less, or else wall.",
)
@click.option("-k", "--only", default="", help="Only models whose name contains this.")
@click.option("--startup", is_flag=True, help="Measure the time and memory to the first result.")
@click.option("--json", "json_path", type=Path, help="Also save the results, by target.")
def main(
    targets: Sequence[str],
    seconds: float,
    clock: str | None,
    only: str,
    startup: bool,
    json_path: Path | None,
    **options: Any,
) -> None:
    clock = clock or ("cpu" if options["threads"] == 1 and not startup else "wall")
    results = {}
    kind = OnnxBench if options["against"] == ONNX_RUNTIME else Bench
    with kind(**options) as bench, tempfile.TemporaryDirectory() as scratch:
        for name, listed in _groups(targets, Path(scratch)):
            if paths := [path for path in listed if only in path.stem]:
                click.echo(f"\n{name}: {bench.threads} thread(s), {clock} clock\n")
                results[name] = (
                    _time_startups(bench, paths)
                    if startup
                    else _time_models(bench, paths, seconds, clock)
                )
    if not results:
        raise click.UsageError("no model matches")
    if json_path:
        json_path.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
