"""Lookups by key: in tables that the interpreter keeps, and in a pair of sorted tensors."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from interp.errors import BrokenModelError, InputError
from interp.frozen import frozen
from interp.graph import Array, DType, Shape, Tensor
from interp.kernels.checks import DATA, require_rank, require_shape, require_type, single_value
from interp.kernels.registry import Operand, Setup, operator
from interp.kernels.step import Context, EffectStep, Effort, Step

_ENTRY_TYPES = {DType.STRING, DType.INT32, DType.INT64, DType.FLOAT32}
_TABLE = Operand("table", {DType.RESOURCE})
_WORK_PER_KEY = 1_000
_BYTES_PER_ENTRY = 160


@frozen
class TableHandle:
    table_id: int


@dataclass
class Table:
    types: tuple[DType, DType]
    entries: dict[Any, Any] = field(default_factory=dict)
    filled: bool = False


def _table(context: Context, handle: Array, types: tuple[DType, DType] | None = None) -> Table:
    table = context.resources.get(single_value("table", handle).item())
    if not isinstance(table, Table):
        raise InputError("table is not the handle of a hash table")
    if types and types != table.types:
        raise BrokenModelError("the table maps {} to {}, not {} to {}".format(*table.types, *types))
    return table


class OpenTable(EffectStep):
    handle: TableHandle
    types: tuple[DType, DType]

    keeps_state = False

    def shape(self, context: Context) -> Shape:
        return (1,)

    def run(self, context: Context) -> Array:
        context.resources.setdefault(self.handle, Table(self.types))
        return np.full(1, self.handle, object)


@operator("HASHTABLE", gives={DType.RESOURCE})
def hashtable(setup: Setup) -> Step:
    types = setup.option("key_dtype", DType.FLOAT32), setup.option("value_dtype", DType.FLOAT32)
    return OpenTable(TableHandle(setup.option("table_id")), types)


class ImportTable(EffectStep):
    """Only a table's first import counts, and in it only the first value for each key."""

    types: tuple[DType, DType]

    def shape(self, context: Context, handle: Array, keys: Array, values: Array) -> list[Shape]:
        require_shape("values", values, *keys.shape)
        return []

    def effort(self, handle: Array, keys: Array, values: Array) -> Effort:
        return Effort(scratch=_BYTES_PER_ENTRY * keys.size)

    def run(self, context: Context, handle: Array, keys: Array, values: Array) -> list[Array]:
        table = _table(context, handle, self.types)
        if not table.filled:
            pairs = zip(keys.ravel()[::-1].tolist(), values.ravel()[::-1].tolist(), strict=True)
            table.entries, table.filled = dict(pairs), True
        return []


@operator(
    "HASHTABLE_IMPORT",
    _TABLE,
    Operand("keys", _ENTRY_TYPES),
    Operand("values", _ENTRY_TYPES),
    outputs=0,
)
def hashtable_import(setup: Setup, table: Tensor, keys: Tensor, values: Tensor) -> Step:
    return ImportTable((keys.dtype, values.dtype))


class FindInTable(EffectStep):
    types: tuple[DType, DType]

    keeps_state = False

    def shape(self, context: Context, handle: Array, keys: Array, default: Array) -> Shape:
        if not default.size:
            raise InputError("default_value is empty")
        return keys.shape

    def effort(self, handle: Array, keys: Array, default: Array) -> Effort:
        return Effort(work=_WORK_PER_KEY * keys.size, scratch=48 * keys.size)

    def run(self, context: Context, handle: Array, keys: Array, default: Array) -> Array:
        table, missing = _table(context, handle, self.types), default.flat[0]
        if not table.filled:
            raise InputError("the table is searched before anything has been imported into it")
        found = [table.entries.get(key, missing) for key in keys.ravel().tolist()]
        return np.array(found, default.dtype).reshape(keys.shape)


@operator(
    "HASHTABLE_FIND",
    _TABLE,
    Operand("keys", _ENTRY_TYPES),
    Operand("default_value", _ENTRY_TYPES, like_output=True),
)
def hashtable_find(setup: Setup, table: Tensor, keys: Tensor, default: Tensor) -> Step:
    return FindInTable((keys.dtype, default.dtype))


@operator("HASHTABLE_SIZE", _TABLE, gives={DType.INT64})
class TableSize(EffectStep):
    keeps_state = False

    def shape(self, context: Context, handle: Array) -> Shape:
        return (1,)

    def run(self, context: Context, handle: Array) -> Array:
        return np.array([len(_table(context, handle).entries)])


class SortedLookup(Step):
    """The row of `values` for each key, or zeros if it is not found, and which were found."""

    def shape(self, lookups: Array, keys: Array, values: Array) -> list[Shape]:
        require_rank("lookups", lookups, 1)
        require_rank("keys", keys, 1)
        require_shape("keys", keys, *values.shape[:1])
        return [(lookups.size, *values.shape[1:]), lookups.shape]

    def run(self, lookups: Array, keys: Array, values: Array) -> list[Array]:
        rows = np.searchsorted(keys, lookups)
        hits = rows < keys.size
        hits[hits] = keys[rows[hits]] == lookups[hits]
        missing = b"" if values.dtype == object else 0
        found = np.full((lookups.size, *values.shape[1:]), missing, values.dtype)
        found[hits] = values[rows[hits]]
        return [found, hits]


@operator(
    "HASHTABLE_LOOKUP",
    Operand("lookups", {DType.INT32}),
    Operand("keys", {DType.INT32}),
    Operand("values", DATA, like_output=True),
    outputs=2,
)
def hashtable_lookup(setup: Setup, lookups: Tensor, keys: Tensor, values: Tensor) -> Step:
    require_type("the hits output", setup.outputs[1], {DType.UINT8})
    return SortedLookup()
