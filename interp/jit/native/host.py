"""What this machine can run."""

import importlib
import os
from dataclasses import replace
from functools import cache

import numpy as np
from llvmlite import binding as llvm

from interp.errors import InputError, UnsupportedModelError
from interp.jit.emit.targets import TARGETS, Target


def _host_features(architecture: str) -> dict[str, bool]:
    if architecture == "x86_64":
        return dict(llvm.get_host_cpu_features())
    # On Arm, LLVM does not report this feature on every system, and NumPy does.
    core = "core" if np.__version__.startswith("1.") else "_core"
    detected = importlib.import_module(f"numpy.{core}._multiarray_umath").__cpu_features__
    return {"dotprod": bool(detected.get("ASIMDDP"))}


@cache
def runnable_targets() -> dict[str, Target]:
    """The targets that this machine can run. The best is first; on x86 it is tuned to the chip."""
    architecture = llvm.get_process_triple().partition("-")[0].replace("arm64", "aarch64")
    features = _host_features(architecture)
    targets = {
        name: target
        for name, target in TARGETS.items()
        if target.architecture == architecture and all(map(features.get, target.features))
    }
    best = next(iter(targets.values()), None)
    if best is not None and best.is_x86:
        flags = ",".join("-+"[present] + feature for feature, present in sorted(features.items()))
        targets[best.name] = replace(best, cpu=llvm.get_host_cpu_name(), host_features=flags)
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
        llvm.check_jit_execution()
    except OSError:
        raise UnsupportedModelError(
            "this process may not make memory executable, as compiled code needs; "
            "use backend='numpy'"
        ) from None
