"""Estimates how busy the inner loops keep the multipliers of a Cortex-A76, and finds any spills.

python tools/check_arm_loops.py recurrent feedforward --llvm /usr/lib/llvm-19/bin

It compiles for Arm on any machine, and gives each loop to llvm-mca, which assumes that all data is
in the nearest cache. LLVM 17 or later has a model of the Neoverse N1, the A76's twin for servers.
"""

import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import click
from benchmark_suites import SUITES, suite

from interp import Interpreter
from interp.jit import backend
from interp.jit.emit import Microkernel
from interp.jit.emit.targets import TARGETS
from interp.jit.native import binary, compiler, routine

_TARGET = TARGETS["neondot"]
_MULTIPLIERS = 2  # Each takes one vector a cycle.
_LEAST_MULTIPLIES = 8
_TURNS = 100

_MULTIPLY = re.compile(r"(fmla|sdot)\s")
_SPILL = re.compile(r"(ld|st)u?[rp]\s+q\d+.*\[sp")


class Loop(NamedTuple):
    multiplies: int
    spills: int
    busy: float


def _kernels(models: Iterable[Path]) -> list[tuple[Microkernel, tuple[str, ...]]]:
    """Those that the models would compile, with the names of their arguments."""
    with (
        mock.patch.object(backend, "chosen_target", return_value=_TARGET),
        mock.patch.object(routine, "callable_function"),
        mock.patch.object(binary, "function_address", return_value=1) as wanted,
    ):
        for model in models:
            Interpreter(str(model), backend="jit").allocate_tensors()
    return list(dict.fromkeys(call.args[:2] for call in wanted.call_args_list))


def _run(*command: str | Path, given: bytes) -> str:
    return subprocess.run(command, input=given, capture_output=True, check=True).stdout.decode()


def _inner_loops(llvm: Path, code: bytes) -> Iterator[list[str]]:
    """The instructions of each loop that has no branch but its last."""
    listing = _run(llvm / "llvm-objdump", "-d", "--no-show-raw-insn", "-", given=code)
    block: dict[int, str] = {}
    for address, text in re.findall(r"(?m)^\s*([0-9a-f]+):\s+([^/\n]*)", listing):
        block[int(address, 16)] = text
        if branch := re.match(r"(?:b|b\.\w+|[ct]bn?z)\s.*?0x(\w+) <", text):
            if (top := int(branch[1], 16)) in block:
                yield [line for place, line in block.items() if place >= top][:-1]
            block = {}


def _measure(llvm: Path, lines: Sequence[str], multiplies: int) -> Loop:
    options = "-mtriple=aarch64", "-mcpu=neoverse-n1", f"-iterations={_TURNS}"
    report = _run(
        llvm / "llvm-mca", *options, given="\n".join(["top:", *lines, "b.lt top"]).encode()
    )
    cycles = int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / _TURNS
    spills = sum(bool(_SPILL.match(line)) for line in lines)
    return Loop(multiplies, spills, multiplies / _MULTIPLIERS / cycles)


@click.command(help=__doc__)
@click.argument("suites", nargs=-1, required=True, type=click.Choice(list(SUITES)))
@click.option("--llvm", type=Path, default="/usr/bin", help="The folder with LLVM's programs.")
def main(suites: Sequence[str], llvm: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        kernels = _kernels(path for name in suites for path in suite(name, Path(scratch)))
    loops: dict[tuple[str, str], list[Loop]] = defaultdict(list)
    for kernel, names in kernels:
        for lines in _inner_loops(llvm, compiler.object_code(kernel, names, _TARGET, "kernel")):
            found = [match[1] for match in map(_MULTIPLY.match, lines) if match]
            if len(found) >= _LEAST_MULTIPLIES:
                loops[type(kernel).__name__, found[0]].append(_measure(llvm, lines, len(found)))
    titles = "Kernel", "Instruction", "Loops", "With spills", "Busy in the longest", "Most", "Least"
    click.echo(f"| {' | '.join(titles)} |\n|---|---|--:|--:|--:|--:|--:|")
    for (name, instruction), own in sorted(loops.items()):
        spilling, busy = sum(loop.spills > 0 for loop in own), [loop.busy for loop in own]
        shares = (f"{share:.0%}" for share in (max(own).busy, max(busy), min(busy)))
        click.echo(f"| {' | '.join(map(str, (name, instruction, len(own), spilling, *shares)))} |")
    sys.exit(any(loop.spills for own in loops.values() for loop in own))


if __name__ == "__main__":
    main()
