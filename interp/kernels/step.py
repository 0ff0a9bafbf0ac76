"""What a kernel prepares for a node, and what it may ask of the runtime."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Protocol, TypeAlias

from interp.frozen import dataclass_transform, frozen_by_identity
from interp.graph import Array, Shape

# A tuple for one output, a list for any number; None where only running can tell.
Shapes: TypeAlias = Shape | list[Shape | None] | list[Shape] | None
Results: TypeAlias = Array | list[Array]


class Effort(NamedTuple):
    """For reports and the limits."""

    multiply_adds: int = 0
    work: int = 0  # Any other, as the number of multiply-adds that take as long.
    scratch: int = 0  # Bytes of temporaries that are out of proportion to the operands and outputs.


class Context(Protocol):
    """The running interpreter, as an `EffectStep` sees it."""

    @property
    def resources(self) -> dict[Hashable, Any]:
        """State other than variable tensors. Values are copied and pickled with the interpreter."""

    @property
    def checkpoint_folder(self) -> Path | None:
        """The only folder whose files the model may use. The path is absolute and has no links."""

    record: Callable[[str, Array], None] | None
    """While tracing, takes a named value from inside the running node, such as an LSTM gate."""

    def call_subgraph(self, index: int, arguments: Sequence[Array]) -> list[Array]: ...

    def clear_variables(self, *subgraphs: int) -> None:
        """Give the subgraphs' variable tensors their first values."""

    def subgraph_shapes(self, index: int, shapes: Sequence[Shape]) -> list[Shape | None]:
        """The shapes that a call would return."""

    def checkpoint(self, iteration: int = 0) -> None:
        """Call on each turn of a long loop. Raises if time or the iteration limit has run out."""

    def spend(self, work: int) -> None:
        """Count work that only running reveals. Raises if the work limit is passed."""

    def check_memory(self, size: int, what: str) -> None:
        """Call before allocating `size` bytes that the node's output shapes do not account for."""


@dataclass_transform(eq_default=False, frozen_default=True)
@frozen_by_identity
class Step:
    """A node with every check on its types, options and constants behind it: immutable data.

    A subclass is a dataclass of the fields that it annotates. Each method takes the node's operands
    in declared order, with None for an absent one. Only `run` may look at their values, except for
    operands declared `decides_shape`; the others may be placeholders with just a shape and a type.
    It is no `ABC`, since passes ask `isinstance` all the time; mypy finds a missing method.
    """

    only_moves: ClassVar[bool] = False
    """Whether it reads no more than it gives, and needs no temporaries. Limits count it lightly."""

    packs_weights: ClassVar[bool] = False
    """Whether it keeps its constant operands in a layout of its own."""

    decodes: ClassVar[bool] = False
    """Whether it only converts its one operand and cannot fail, so that weights can wait."""

    def __init_subclass__(cls) -> None:
        if cls.__annotations__:
            frozen_by_identity(cls)

    @abstractmethod
    def shape(self, *operands: Any, **_: Any) -> Shapes:
        """Check the operands' shapes and give the outputs'. Always called before `run`."""

    @abstractmethod
    def run(self, *operands: Any, **_: Any) -> Results:
        """Compute the outputs, which may be views. The runtime casts them to their types."""

    def in_place(self) -> "Step":
        """A form that may change its first operand into its output, if that saves a copy."""
        return self

    def effort(self, *operands: Any, **_: Any) -> Effort:
        """What running it takes, beyond visiting each element."""
        return Effort()

    def state_shapes(self, *operands: Any, **_: Any) -> Mapping[int, Shape]:
        """The shapes that `state` operands must have, by position. They follow the batch size."""
        return {}

    def takes_sequence(self, *operands: Any, **_: Any) -> bool:
        """Whether it steps through time within the call, so that its state is one sample's."""
        return False

    def initializes(self) -> bool:
        """Whether, on constants, it gives a variable its first value and does not run again."""
        return False


class EffectStep(Step):
    """A step whose `shape` and `run` take the `Context` first. It is never folded or dropped."""

    only_moves = True

    keeps_state = True
    """Whether running it can change what a later invoke gives."""

    opens_handles = False
    """Whether it reaches the tensors inside a list or a resource variable."""
