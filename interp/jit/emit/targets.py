"""What the generated code may assume about a processor."""

import importlib
import os
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from llvmlite import binding as llvm

from interp.errors import InputError


@dataclass(frozen=True)
class Target:
    name: str
    architecture: str
    features: tuple[str, ...]  # In LLVM's spelling; the processor must have them all.
    vector_bytes: int
    registers: int
    byte_dot: bool = False  # Has a four-way dot product of bytes that cannot saturate.
    cpu: str = ""
    host_features: str = ""

    @property
    def lanes(self) -> int:
        """32-bit elements in a vector."""
        return self.vector_bytes // 4

    @property
    def is_x86(self) -> bool:
        return self.architecture == "x86_64"

    @property
    def has_fma(self) -> bool:
        """Also whether float16 converts in hardware; elsewhere it must not be emitted."""
        return not self.is_x86 or "fma" in self.features

    @property
    def has_masks(self) -> bool:
        return "avx512bw" in self.features

    @property
    def permutes_bytes(self) -> bool:
        return self.has_masks and "+avx512vbmi" in self.host_features.split(",")

    @property
    def splits_vectors(self) -> bool:
        """Whether a full vector takes as long as two half ones."""
        return self.has_masks and self.cpu == "znver4"


_SSE = ("ssse3", "sse4.1", "sse4.2")
_AVX2 = (*_SSE, "avx", "avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512dq", "avx512vl")

# The best of each architecture comes first.
TARGETS = {
    target.name: target
    for target in (
        Target("avx512vnni", "x86_64", (*_AVX512, "avx512vnni"), 64, 32, byte_dot=True),
        Target("avx512", "x86_64", _AVX512, 64, 32),
        Target("avxvnni", "x86_64", (*_AVX2, "avxvnni"), 32, 16, byte_dot=True),
        Target("avx2", "x86_64", _AVX2, 32, 16),
        Target("sse4", "x86_64", _SSE, 16, 16),
        Target("neondot", "aarch64", ("dotprod",), 16, 32, byte_dot=True),
        Target("neon", "aarch64", (), 16, 32),
    )
}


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


def chosen_target() -> Target | None:
    """The target that INTERP_TARGET names, or else the best; None if the machine has none."""
    targets = runnable_targets()
    name = os.environ.get("INTERP_TARGET")
    if name and name not in targets:
        raise InputError(f"INTERP_TARGET is {name!r}, but this machine runs {', '.join(targets)}")
    return targets[name] if name else next(iter(targets.values()), None)
