"""Bounds on what a model may make the process do."""

from dataclasses import dataclass, fields
from numbers import Real

from interp.errors import InputError, LimitError

_DEEPEST = 100  # Python's own stack must outlast the limit.


@dataclass(frozen=True)
class Limits:
    """Going past one raises `LimitError`, which names it."""

    memory: int = 3 * 2**30
    """Bytes that are in use at once, beyond the file's own weights."""

    work: int = 10**11
    """Multiply-adds in one invoke, with other effort counted as the number that takes as long."""

    loop_iterations: int = 250_000
    """Turns of one loop."""

    subgraph_depth: int = 32
    """Subgraph calls inside one another."""

    nodes: int = 200_000
    """Nodes in the model."""

    metadata: int = 64 * 2**20
    """Bytes of a file that is packed in the model, after unzipping."""

    seconds: float | None = None
    """Time for one invoke."""

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            is_number = isinstance(value, Real) and float(value) >= 0
            if not is_number and not (value is None and field.default is None):
                raise InputError(f"the {field.name} limit is {value!r}, but must be at least 0")
        if self.subgraph_depth > _DEEPEST:
            raise InputError(f"the subgraph_depth limit can be at most {_DEEPEST}")

    def check(self, name: str, amount: float, what: str) -> None:
        limit = getattr(self, name)
        if limit is not None and amount > limit:
            raise LimitError(
                f"{what} comes to {amount:,}, over the {name} limit of {limit:,}; if you trust "
                f"the model, raise it with Limits({name}=...) or --max-{name.replace('_', '-')}"
            )
