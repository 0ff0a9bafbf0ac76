"""Bounds on what a model may make the process do."""

from dataclasses import dataclass

from interp.errors import LimitError


@dataclass(frozen=True)
class Limits:
    """Going past one raises `LimitError`, which names it."""

    memory: int = 2 * 2**30
    """Bytes of tensors that are live at once, with scratch and folded constants."""

    work: int = 10**11
    """Multiply-adds and elements visited in one invoke."""

    loop_iterations: int = 1_000_000
    """Turns of one loop."""

    subgraph_depth: int = 32
    """Subgraph calls inside one another."""

    nodes: int = 200_000
    """Nodes in the model."""

    seconds: float | None = None
    """Time for one invoke."""

    def check(self, name: str, amount: float, what: str) -> None:
        limit = getattr(self, name)
        if limit is not None and amount > limit:
            raise LimitError(
                f"{what} comes to {amount:,}, over the {name} limit of {limit:,}; if you trust "
                f"the model, raise it with Limits({name}=...) or --max-{name.replace('_', '-')}"
            )
