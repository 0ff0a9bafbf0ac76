"""Twins on variables and lookup tables."""

from zlib import crc32

from interp.graph import DType, Tensor
from interp.kernels.select_tf.attributes import Ints, OnBadIndices
from interp.kernels.select_tf.twin_graph import Symbol, TwinGraph, twin


def _name(g: TwinGraph, shared_name: bytes) -> bytes:
    return shared_name or "".join(output.name for output in g.outputs).encode()


def read(variable: Symbol, dtype: DType) -> Symbol:
    return variable.graph.op("READ_VARIABLE", variable, dtype=dtype, shape=())


def assign(variable: Symbol, value: Symbol) -> Symbol:
    variable.graph.node("ASSIGN_VARIABLE", [variable, value], [])
    return value


@twin("VarHandleOp")
def variable(
    g: TwinGraph,
    *,
    container: bytes = b"",
    shared_name: bytes = b"",
    debug_name: bytes = b"",
    shape: Ints | None = None,
    allowed_devices: tuple[bytes, ...] = (),
) -> list[Symbol]:
    return g.last("VAR_HANDLE", container=container, shared_name=_name(g, shared_name))


twin("ReadVariableOp")(lambda g, resource: g.last("READ_VARIABLE", resource))
twin("AssignVariableOp")(
    lambda g, var, value, *, validate_shape=False: g.last("ASSIGN_VARIABLE", var, value)
)
twin("ResourceGather")(
    lambda g, var, indices, *, batch_dims=0: g.last(
        "GATHER", read(var, g.output_type), indices, axis=batch_dims, batch_dims=batch_dims
    )
)
twin("ResourceGatherNd")(
    lambda g, var, indices: g.last("GATHER_ND", read(var, g.output_type), indices)
)


def _accumulating(name: str, op: str) -> None:
    def whole(g: TwinGraph, var: Symbol, value: Symbol) -> list[Symbol]:
        return g.last("ASSIGN_VARIABLE", var, g.op(op, read(var, value.dtype), value))

    def at(
        g: TwinGraph,
        var: Symbol,
        indices: Symbol,
        updates: Symbol,
        *,
        bad_indices_policy: OnBadIndices = "",
    ) -> list[Symbol]:
        old, places = read(var, updates.dtype), indices.cast(DType.INT32)
        sums = g.op("SCATTER_ND", places, updates, old.sizes(), dtype=old.dtype, shape=())
        return g.last("ASSIGN_VARIABLE", var, g.op(op, old, sums))

    twin(f"Assign{name}VariableOp")(whole)
    twin(f"ResourceScatterNd{name}")(at)
    twin(f"ResourceScatter{name}")(
        lambda g, var, rows, updates: at(g, var, g.op("EXPAND_DIMS", rows, [-1]), updates)
    )


_accumulating("Add", "ADD")
_accumulating("Sub", "SUB")


@twin("HashTableV2")
def table(
    g: TwinGraph,
    *,
    key_dtype: DType,
    value_dtype: DType,
    container: bytes = b"",
    shared_name: bytes = b"",
    use_node_name_sharing: bool = False,
) -> list[Symbol]:
    number = crc32(container + b"/" + _name(g, shared_name)) >> 1
    return g.last("HASHTABLE", table_id=number, key_dtype=key_dtype, value_dtype=value_dtype)


twin("LookupTableImportV2 InitializeTableV2")(
    lambda g, table, keys, values: g.last("HASHTABLE_IMPORT", table, keys, values)
)
twin("LookupTableFindV2")(
    lambda g, table, keys, default: g.last("HASHTABLE_FIND", table, keys, default)
)


@twin("LookupTableSizeV2")
def table_size(g: TwinGraph, table: Symbol) -> Symbol:
    return g.node("HASHTABLE_SIZE", [table], [Tensor("", DType.INT64, (1,))])[0].reshaped(())
