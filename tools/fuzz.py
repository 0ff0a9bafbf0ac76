"""Check that mutated models run or raise InterpError, on both backends, within the caps.

python tools/fuzz.py --count 20000 --save findings

The originals are the tests' comparison cases and models/, unless MODELS are given.
"""

import gc
import re
import sys
from collections import Counter
from pathlib import Path

import click
from fuzzing.trials import RAN, REFUSED, from_file, make_mutant, originals, trial, warm_up


def cause(report: str) -> str:
    """The innermost place in `interp`, and the kind of error, to group findings by."""
    places = re.findall(r'interp/(\S+)", line (\d+)', report) or [("", "")]
    file, line = places[0 if "most recent call first" in report else -1]
    return f"{file}:{line} {report.strip().splitlines()[-1].split(':')[0][:60]}"


@click.command(help=__doc__)
@click.option("--count", default=20_000, show_default=True)
@click.option("--start", default=0, help="The first mutant's number.")
@click.option("--seed", default=0)
@click.option("--save", type=click.Path(path_type=Path), help="A folder for the mutants that fail.")
@click.option("--operators", default="", metavar="REGEX", help="Take only these in turn.")
@click.argument("models", nargs=-1, type=click.Path(path_type=Path))
def main(
    count: int, start: int, seed: int, save: Path | None, operators: str, models: tuple[Path, ...]
) -> None:
    groups, tally = [[from_file(path)] for path in models] or originals(operators), Counter[str]()
    warm_up(groups)
    gc.freeze()  # Collecting in a child would copy all of the parent's pages.
    slowest, most_memory = (0.0, start), (0, start)
    for number in range(start, start + count):
        mutant = make_mutant(groups, seed, number)
        report, seconds, memory = trial(mutant)
        slowest, most_memory = max(slowest, (seconds, number)), max(most_memory, (memory, number))
        if report in (RAN, REFUSED):
            tally[report] += 1
            continue
        tally[cause(report)] += 1
        print(f"mutant {number} of {mutant.name}: {cause(report)}: {report.splitlines()[-1][:150]}")
        if save:
            save.mkdir(parents=True, exist_ok=True)
            (save / f"{seed}-{number}.tflite").write_bytes(mutant.content)
            (save / f"{seed}-{number}.txt").write_text(report)
    for outcome, times in tally.most_common():
        print(f"{times:6} {outcome}")
    print("slowest: {:.1f} s on all backends together (mutant {})".format(*slowest))
    print(f"most memory: {most_memory[0] / 2**30:.2f} GiB (mutant {most_memory[1]})")
    sys.exit(bool(tally.keys() - {RAN, REFUSED}))


if __name__ == "__main__":
    main()
