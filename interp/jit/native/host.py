"""What this machine can run."""

import importlib
import os
import sys
from contextlib import suppress
from dataclasses import replace
from functools import cache
from itertools import takewhile

import numpy as np

from interp.errors import InputError, UnsupportedModelError
from interp.jit.emit.targets import TARGETS, Target
from interp.jit.native import elf
from interp.jit.native.cache import named, remembered

IS_LINUX = sys.platform == "linux"

_IDENTIFYING = ("vendor_id", "cpu family", "model", "stepping", "flags")  # In /proc/cpuinfo.


def _numpy_features() -> dict[str, bool]:
    core = "core" if np.__version__.startswith("1.") else "_core"
    return dict(importlib.import_module(f"numpy.{core}._multiarray_umath").__cpu_features__)


def _ask_llvm() -> bytes:
    from interp.jit.native import compiler

    return "\n".join(compiler.describe_processor()).encode()


def _processor() -> bytes:
    """LLVM's description of it, which is remembered where the system tells processors apart."""
    with suppress(OSError), open("/proc/cpuinfo", "rb") as file:
        first = [line.decode() for line in takewhile(bytes.strip, file)]
        identity = [line for line in first if line.startswith(_IDENTIFYING)]
        # An emulator shows its host in that file, and NumPy asks the processor itself.
        return remembered(named("Processor", (identity, _numpy_features())), _ask_llvm)
    return _ask_llvm()


@cache
def runnable_targets() -> dict[str, Target]:
    """The targets that this machine can run. The best is first; on x86 it is tuned to the chip."""
    architecture, cpu, flags = _processor().decode().split("\n")
    features = {flag[1:] for flag in flags.split(",") if flag.startswith("+")}
    if _numpy_features().get("ASIMDDP"):  # LLVM does not report this on every system.
        features.add("dotprod")
    targets = {
        name: target
        for name, target in TARGETS.items()
        if target.architecture == architecture and features.issuperset(target.features)
    }
    if best := next(iter(targets.values()), None):
        targets[best.name] = replace(best, cpu=cpu, host_features=flags)
    return targets


def chosen_target() -> Target:
    """The target that INTERP_TARGET names, or else the best."""
    targets = runnable_targets()
    name = os.environ.get("INTERP_TARGET")
    if name and name not in targets:
        raise InputError(f"INTERP_TARGET is {name!r}, but this machine runs {', '.join(targets)}")
    if not targets:
        raise UnsupportedModelError("this processor has no compiled target; use backend='numpy'")
    require_executable_memory()
    return targets[name] if name else next(iter(targets.values()))


def require_executable_memory() -> None:
    """Loading code without it would crash. A process can give up the right at any time."""
    try:
        if IS_LINUX:
            elf.check_executable_memory()
        else:
            from interp.jit.native import compiler

            compiler.check_executable_memory()
    except OSError:
        raise UnsupportedModelError(
            "this process may not make memory executable, as compiled code needs; "
            "use backend='numpy'"
        ) from None
