"""The runtimes whose integer arithmetic can be reproduced, and whether their faults are too."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum

from interp.errors import InputError


class Runtime(Enum):
    """Each operator family has a table of rules keyed by this, which it consults as it prepares."""

    REFERENCE = "reference"
    MICRO = "micro"
    CMSIS_NN_SINGLE = "cmsis-nn-single"
    XNNPACK = "xnnpack"


PROFILE_NAMES = tuple(runtime.value for runtime in Runtime)


@dataclass(frozen=True)
class Fault:
    """A node for which a runtime, repeatably, does not compute what the operator is defined to."""

    runtime: Runtime
    subgraph: int
    node: int
    op: str
    what: str

    def __str__(self) -> str:
        return (
            f"subgraph {self.subgraph}, node {self.node} ({self.op}): "
            f"the {self.runtime.value} runtime {self.what}"
        )


def warn_of(fault: Fault) -> None:
    advice = "name no arithmetic or resolver to follow the operator's definition"
    warnings.warn(f"{fault}. Its wrong result is reproduced; {advice}", RuntimeWarning, 2)


@dataclass(frozen=True)
class Profile:
    runtime: Runtime = Runtime.REFERENCE  # Whose rounding is followed.
    on_fault: Callable[[Fault], None] | None = None
    """With this, the runtime's faults are reproduced, and each is reported to it."""

    @classmethod
    def named(cls, name: str | None) -> Profile:
        """What a user means by `arithmetic=name`."""
        if name is None:
            return cls()
        if name not in PROFILE_NAMES:
            raise InputError(f"arithmetic is {name!r}, but must be one of {list(PROFILE_NAMES)}")
        return cls(Runtime(name), warn_of)
