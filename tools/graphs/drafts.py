"""A subgraph while it is being written, and what is known of each value in it.

Floats are kept near 1, and whatever would amplify rounding (a comparison, a quantisation, an
argmax) is only given values that every runtime computes exactly. So results can be compared with
a plain tolerance after any number of nodes.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from random import Random
from typing import Any, TypeVar

import numpy as np

from interp.graph import Array, DType, Quantization, Shape, Subgraph
from interp.graph.builder import GraphBuilder, quantization

F32, I8, I32, BOOL = DType.FLOAT32, DType.INT8, DType.INT32, DType.BOOL
DECLARED_ROWS = 2  # What the file says of an axis that can change.
GRIDS = ((1 / 32, 0), (0.023, -7), (0.051, 20))
_T = TypeVar("_T")


@dataclass(frozen=True)
class Form:
    """A tensor's type. Its first axis has a fixed length, or a name if that can change."""

    dtype: DType
    rows: int | str
    rest: Shape
    grid: tuple[float, int] | None = None  # The scale and zero point of int8.

    @property
    def width(self) -> int:
        return prod(self.rest)

    @property
    def declared(self) -> Shape:
        return (self.rows if isinstance(self.rows, int) else DECLARED_ROWS, *self.rest)

    @property
    def quantization(self) -> Quantization | None:
        return quantization(*self.grid) if self.grid else None


@dataclass(frozen=True)
class Item:
    index: int
    form: Form
    exact: bool  # Whether every runtime gives the same bits.


@dataclass
class Shared:
    """What the subgraphs of one model have in common."""

    random: Random
    numbers: np.random.Generator
    special: bool  # Whether inputs hold NaN, infinities and denormals.
    initializer: int  # The subgraph that gives the resources their first values.
    subgraphs: list[Subgraph | None] = field(default_factory=list)
    arrays: dict[tuple[Any, ...], list[Array]] = field(default_factory=dict)
    callees: dict[tuple[Any, ...], list[int]] = field(default_factory=dict)
    resources: dict[str, Form] = field(default_factory=dict)
    unofficial: set[str] = field(default_factory=set)  # What the official runtime gets wrong in it.

    def values(self, shape: Shape, dtype: DType, spread: float = 1.0) -> Array:
        if dtype is F32:  # Coarse, so that there are ties and zeros.
            return np.asarray(self.numbers.integers(-16, 17, shape) * (spread / 8), np.float32)
        high = 127 if dtype is I8 else 9
        return np.asarray(self.numbers.integers(-high, high + 1, shape), dtype.numpy)


class Draft(GraphBuilder):
    def __init__(self, shared: Shared, depth: int) -> None:
        super().__init__()
        self.shared, self.depth = shared, depth
        self.items: list[Item] = []
        self.states: list[int] = []
        self.count = -1  # An int32 scalar from 0 to 3 that is known only at run time.
        self.parameters: list[Item] = []  # Arguments that a caller may give constants for.
        self._constants: dict[tuple[Any, ...], int] = {}

    def pick(self, options: Sequence[_T]) -> _T:
        return self.shared.random.choice(options)

    def chance(self, probability: float) -> bool:
        return self.shared.random.random() < probability

    def recent(self, suits: Callable[[Item], bool]) -> Item | None:
        found = [item for item in self.items if suits(item)]
        return self.pick(found[-2:] if self.chance(0.7) else found) if found else None

    def declare(self, form: Form, exact: bool, **fields: Any) -> Item:
        if isinstance(form.rows, str):
            fields["shape_signature"] = (-1, *form.rest)
        index = self.tensor(form.declared, form.dtype, form.quantization, **fields)
        return Item(index, form, exact or form.dtype is not F32)

    def argument(self, form: Form, exact: bool) -> Item:
        item = self.declare(form, exact)
        self.inputs.append(item.index)
        return item

    def ints(self, values: Any) -> int:
        return self.constant(np.array(values, np.int32))

    def weights(
        self,
        shape: Shape,
        dtype: DType = F32,
        spread: float = 1.0,
        grid: Quantization | None = None,
    ) -> int:
        """Often the same tensor as before, or another tensor on the same bytes."""
        pool = self.shared.arrays.setdefault((shape, dtype, spread), [])
        if not pool or self.chance(0.4):
            pool.append(self.shared.values(shape, dtype, spread))
        values = self.pick(pool)
        scales = grid and (grid.scales.tobytes(), grid.zero_points.tobytes(), grid.axis)
        if (id(values), scales) not in self._constants or self.chance(0.3):
            self._constants[id(values), scales] = self.constant(values, dtype, grid)
        return self._constants[id(values), scales]

    def emit(
        self,
        op: str,
        operands: Sequence[Item | int | None],
        form: Form | None = None,
        rounds: bool = False,
        **options: Any,
    ) -> Item:
        """Add a node. Its output has the form of its first item, unless another is given."""
        items = [operand for operand in operands if isinstance(operand, Item)]
        result = self.declare(form or items[0].form, not rounds and all(i.exact for i in items))
        self.node(op, indices(operands), [result.index], **options)
        if result.form.dtype is not BOOL:
            self.items.append(result)
        return result

    def reshaped(self, item: Item, *rest: int) -> Item:
        if item.form.rest == rest:
            return item
        return self.emit("RESHAPE", [item, self.ints([-1, *rest])], replace(item.form, rest=rest))

    def partner(self, item: Item, exact: bool = False) -> Item:
        """Something that broadcasts to `item`: another value, an argument or a constant."""
        form = item.form
        like = [p for p in self.parameters if p.form == replace(form, rows=1) and p.exact >= exact]
        if like and self.chance(0.6):
            return self.pick(like)
        other = self.recent(
            lambda other: (
                (other.form.dtype, other.form.rest) == (form.dtype, form.rest)
                and other.form.rows in (1, form.rows)
                and other.exact >= exact
                and other is not item
            )
        )
        if other and self.chance(0.7):
            return other
        shape = self.pick([form.rest, form.rest[-1:], ()])
        return Item(self.weights(shape, form.dtype, grid=form.quantization), form, True)

    def regridded(self, form: Form) -> Form:
        return replace(form, grid=form.grid and self.pick(GRIDS))

    def activation(self) -> str:
        return self.pick(["NONE", "NONE", "RELU", "RELU6"])


def indices(operands: Sequence[Item | int | None]) -> list[int | None]:
    return [operand.index if isinstance(operand, Item) else operand for operand in operands]
