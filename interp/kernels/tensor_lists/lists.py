"""A TensorList: an immutable list of arrays, some of which may not be set yet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from interp.errors import InputError
from interp.graph import Array, Shape

# -1 stands for an unknown size, and None for an unknown rank.
PartialShape: TypeAlias = Shape | None

_SHIFTS = (24, 16, 8, 0)
_ITEM_BYTES = 128  # What even an empty array costs.


def partial_shape(operand: Array) -> PartialShape:
    if operand.ndim == 0 and operand == -1:
        return None
    if operand.ndim != 1 or operand.size > 16 or (operand < -1).any():
        raise InputError(f"element_shape is {operand.tolist()}, which is not a shape")
    return tuple(operand.tolist())


def merged(first: PartialShape, second: PartialShape) -> PartialShape:
    """All that two descriptions of one shape say."""
    if first is None or second is None or first == second:
        return second if first is None else first
    pairs = list(zip(first, second, strict=False))
    if len(first) != len(second) or any(a != b and -1 not in (a, b) for a, b in pairs):
        raise InputError(f"the list's elements cannot be both {list(first)} and {list(second)}")
    return tuple(map(max, pairs))


def _with_leaf(node: dict[int, Any], index: int, item: Array | None, level: int = 0) -> Any:
    if level == len(_SHIFTS):
        return item
    key = index >> _SHIFTS[level] & 0xFF
    return {**node, key: _with_leaf(node.get(key, {}), index, item, level + 1)}


@dataclass(frozen=True, eq=False)
class TensorList:
    """Items lie in a shallow tree, so that a changed list shares nearly all with the original."""

    dtype: np.dtype[Any] | None  # None until it has held an item.
    element_shape: PartialShape
    length: int = 0
    capacity: int = 2**31 - 1
    nbytes: int = 0
    _tree: dict[int, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.length <= self.capacity:
            raise InputError(f"a list cannot hold {self.length} items; at most {self.capacity}")

    def item(self, index: int) -> Array | None:
        if not 0 <= index < self.length:
            raise InputError(f"index {index} is outside a list of {self.length} items")
        node: Any = self._tree
        for shift in _SHIFTS:
            if (node := node.get(index >> shift & 0xFF)) is None:
                break
        return node  # type: ignore[no-any-return]

    def items(self) -> Iterator[tuple[int, Array]]:
        """Those that are set, with their indices."""
        level: list[tuple[int, Any]] = [(0, self._tree)]
        for _ in _SHIFTS:
            level = [(at << 8 | key, child) for at, node in level for key, child in node.items()]
        return ((index, item) for index, item in level if item is not None)

    def with_item(self, index: int, item: Array | None) -> TensorList:
        old, dtype, nbytes = self.item(index), self.dtype, self.nbytes
        if old is not None:
            nbytes -= old.nbytes + _ITEM_BYTES
        if item is not None:
            merged(self.element_shape, item.shape)
            self.require_type(item.dtype)
            dtype, nbytes = item.dtype, nbytes + item.nbytes + _ITEM_BYTES
        tree = _with_leaf(self._tree, index, item)
        return TensorList(dtype, self.element_shape, self.length, self.capacity, nbytes, tree)

    def with_items(self, items: Iterable[tuple[int, Array]]) -> TensorList:
        """With these set, and longer if they need it."""
        result = self
        for index, item in items:
            result = result.resized(max(result.length, index + 1)).with_item(index, item)
        return result

    def resized(self, length: int) -> TensorList:
        result = self
        if length == self.length - 1:
            result = self.with_item(length, None)
        elif length < self.length:
            kept = ((index, item) for index, item in self.items() if index < length)
            result = replace(self, nbytes=0, _tree={}).with_items(kept)
        return result if length == result.length else replace(result, length=length)

    def require_type(self, dtype: np.dtype[Any]) -> None:
        if self.dtype is not None and self.dtype != dtype:
            raise InputError(f"the list holds {self.dtype}, not {dtype}")

    def full_shape(self, hint: PartialShape) -> Shape:
        """The one shape that all elements have, which unset ones take too."""
        shape = merged(self.element_shape, hint)
        if shape is None or -1 in shape:
            for _, item in self.items():
                shape = merged(shape, item.shape)
        if shape is None or -1 in shape:
            raise InputError("nothing says what shape the list's elements have")
        return shape
