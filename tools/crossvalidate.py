"""Runs every model in a folder beside an official runtime, and prints a table."""

from pathlib import Path
from typing import Any

import click

from interp.analysis.comparison import compare
from interp.analysis.findings import Comparison
from interp.analysis.peer_worker import RUNTIMES
from interp.cli.output import printable
from interp.errors import InterpError


def _details(result: Comparison) -> str:
    if result.blamed:
        first = next(node for node in result.nodes if node.is_blamed)
        cause = f"{result.explained_by} rounding" if result.explained_by else "unexplained"
        return f"{len(result.blamed)} node(s), first {first} by {first.own}; {cause}"
    return " ".join(result.notes if result.agrees else result.summary)


@click.command(help=f"{__doc__} Exits with 1 if any model differs or crashes the other runtime.")
@click.argument("targets", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--against", type=click.Choice(RUNTIMES), default="reference", show_default=True)
@click.option("--arithmetic", default="reference", show_default=True)
@click.option("--backend", default="auto", show_default=True)
@click.option("--samples", default=1, show_default=True)
@click.option("--steps", default=2, show_default=True)
def main(targets: list[Path], **options: Any) -> None:
    verdicts = []
    click.echo(f"{'Model':36}  {'Verdict':8}  {'Outputs':9}  Details")
    for target in targets:
        for path in sorted(target.glob("*.tflite")) if target.is_dir() else [target]:
            try:
                result = compare(path, **options)
                verdict, outputs = str(result.verdict), str(result.output_difference or "")
                details = _details(result)
            except InterpError as error:
                verdict, outputs, details = "refused", "", " ".join(str(error).split())[:200]
            click.echo(printable(f"{path.stem:36}  {verdict:8}  {outputs:9}  {details}".rstrip()))
            verdicts.append(verdict)
    click.echo(", ".join(f"{verdicts.count(word)} {word}" for word in sorted(set(verdicts))))
    raise SystemExit(bool({"differ", "crashed"} & set(verdicts)))


if __name__ == "__main__":
    main()
