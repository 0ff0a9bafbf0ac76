"""A TensorList: an immutable list of arrays, some of which may not be set yet."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field, replace
from typing import Any, TypeAlias

import numpy as np

from interp.errors import InputError
from interp.frozen import frozen_by_identity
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


def _with_leaves(tree: dict[int, Any], leaves: Mapping[int, Array | None]) -> dict[int, Any]:
    """A tree that shares every branch but those that lead to these leaves."""
    root, twigs = dict(tree), dict[int, Any]()
    for index, item in leaves.items():
        if index >> 8 not in twigs:
            node = root
            for key in (index >> shift & 0xFF for shift in _SHIFTS[:-1]):
                node[key] = dict(node.get(key, {}))
                node = node[key]
            twigs[index >> 8] = node
        twigs[index >> 8][index & 0xFF] = item
    return root


@frozen_by_identity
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

    @property
    def most_items(self) -> int:
        """A bound on how many are set."""
        return min(self.length, self.nbytes // _ITEM_BYTES)

    def replacing(self, items: Mapping[int, Array | None]) -> TensorList:
        """With these items set, or unset by None."""
        dtype, nbytes = self.dtype, self.nbytes
        for index, item in items.items():
            if (old := self.item(index)) is not None:
                nbytes -= old.nbytes + _ITEM_BYTES
            if item is not None:
                merged(self.element_shape, item.shape)
                _require_type(dtype, item.dtype)
                dtype, nbytes = item.dtype, nbytes + item.nbytes + _ITEM_BYTES
        tree = _with_leaves(self._tree, items)
        return TensorList(dtype, self.element_shape, self.length, self.capacity, nbytes, tree)

    def with_items(self, items: Iterable[tuple[int, Array]]) -> TensorList:
        """With these set, and longer if they need it."""
        by_index = dict(items)
        return self.resized(max(self.length, max(by_index, default=-1) + 1)).replacing(by_index)

    def resized(self, length: int) -> TensorList:
        result = self
        if length == self.length - 1:
            result = self.replacing({length: None})
        elif length < self.length:
            kept = ((index, item) for index, item in self.items() if index < length)
            result = replace(self, nbytes=0, _tree={}).with_items(kept)
        return result if length == result.length else replace(result, length=length)

    def plus(self, other: TensorList) -> TensorList:
        """Item by item. An unset one counts as zero."""
        if self.length != other.length:
            raise InputError(f"lists of {self.length} and {other.length} items cannot be added")
        sums = dict(other.items())
        for index, item in sums.items():
            if (own := self.item(index)) is not None:
                _require_type(own.dtype, item.dtype)
                merged(own.shape, item.shape)
                sums[index] = np.asarray(own + item)
        shape = merged(self.element_shape, other.element_shape)
        return replace(self, element_shape=shape).replacing(sums)

    def require_type(self, dtype: np.dtype[Any]) -> None:
        _require_type(self.dtype, dtype)


def _require_type(held: np.dtype[Any] | None, dtype: np.dtype[Any]) -> None:
    if held is not None and held != dtype:
        raise InputError(f"the list holds {held}, not {dtype}")
