"""The two forms that most data movement takes.

Both are written as NumPy views, which read no element. Given stand-ins for the operands, the same
methods tell the compiled backend every offset and stride.
"""

from abc import abstractmethod
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from interp.errors import InputError
from interp.graph import Array, Shape
from interp.kernels.checks import DATA, INDICES, require_rank
from interp.kernels.registry import Operand
from interp.kernels.step import Shapes, Step

Copy: TypeAlias = tuple[Array, Array]  # Destination and source.
MOVED = Operand("input", DATA, like_output=True)


class Viewing(Step):
    """Each output is a view of an operand."""

    only_moves = True

    @abstractmethod
    def views(self, *operands: Any, **_: Any) -> list[Array]:
        """Each output's elements in row-major order."""

    def shape(self, *operands: Any, **_: Any) -> Shapes:
        return [view.shape for view in self.views(*operands)]

    def run(self, *operands: Any, **_: Any) -> list[Array]:
        return self.views(*operands)


class Regrouping(Viewing):
    """One output, whose view may have more axes than it does."""

    @abstractmethod
    def shape(self, *operands: Any, **_: Any) -> Shape: ...

    def run(self, *operands: Any, **_: Any) -> list[Array]:
        shape = self.shape(*operands)
        return [np.empty(shape) if 0 in shape else self.views(*operands)[0].reshape(shape)]


class Placing(Step):
    """One output, of the first operand's type, filled by copying into views of it."""

    only_moves = True

    @abstractmethod
    def shape(self, *operands: Any, **_: Any) -> Shape: ...

    @abstractmethod
    def copies(self, *output_and_operands: Any, **_: Any) -> Iterable[Copy]:
        """The copies, in order. A source broadcasts, and may be an earlier part of the output."""

    def run(self, *operands: Any, **_: Any) -> Array:
        output = np.empty(self.shape(*operands), operands[0].dtype)
        if output.size:
            for destination, source in self.copies(output, *operands):
                destination[...] = source
        return output


def parameter(name: str) -> Operand:
    """An integer operand that decides a shape."""
    return Operand(name, INDICES, decides_shape=True)


def integers(name: str, array: Array, count: int | None = None) -> tuple[int, ...]:
    """The values of a vector operand."""
    require_rank(name, array, 1)
    if count is not None and array.size != count:
        raise InputError(f"{name} has {array.size} values, but needs {count}")
    return tuple(array.tolist())


def sizes(name: str, array: Array, count: int | None = None) -> Shape:
    values = integers(name, array, count)
    if min(values, default=0) < 0:
        raise InputError(f"{name} is {list(values)}, but must not be negative")
    return values


def margins(name: str, array: Array, count: int) -> list[tuple[int, int]]:
    """An amount before and after each of `count` axes."""
    if array.shape != (count, 2):
        raise InputError(f"{name} has shape {list(array.shape)}, but needs {[count, 2]}")
    amounts = sizes(name, array.reshape(-1))
    return list(zip(amounts[::2], amounts[1::2], strict=True))


def along(array: Array, axis: int, index: int | slice | Array) -> Array:
    """Index one axis. The result is an array even if it has no axes left."""
    key: tuple[Any, ...] = (*(slice(None),) * axis, index, ...)
    view: Array = array[key]
    return view


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def require_within(name: str, indices: Array, size: int) -> None:
    """Check indices that come from data."""
    if indices.size:
        # Reductions cost more than the rest of a loop body's lookup.
        few = indices.size == 1
        for index in (indices.item(),) if few else (indices.min(), indices.max()):
            if not 0 <= index < size:
                raise InputError(f"{name} holds {index}, which is outside [0, {size})")
