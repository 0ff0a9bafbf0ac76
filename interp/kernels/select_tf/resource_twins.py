"""Twins on variables and lookup tables, the optimisers' updates among them."""

from zlib import crc32

from interp.graph import DType, Tensor
from interp.kernels.select_tf.attributes import Ints
from interp.kernels.select_tf.twin_graph import Symbol, TwinGraph, twin


def _name(g: TwinGraph, shared_name: bytes) -> bytes:
    return shared_name or "".join(output.name for output in g.outputs).encode()


def _read(variable: Symbol, dtype: DType) -> Symbol:
    return variable.graph.op("READ_VARIABLE", variable, dtype=dtype, shape=())


def _assign(variable: Symbol, value: Symbol) -> list[Symbol]:
    return variable.graph.node("ASSIGN_VARIABLE", [variable, value], [])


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
twin("AssignVariableOp")(lambda g, var, value, *, validate_shape=False: _assign(var, value))
twin("AssignAddVariableOp")(lambda g, var, value: _assign(var, _read(var, value.dtype) + value))
twin("AssignSubVariableOp")(lambda g, var, value: _assign(var, _read(var, value.dtype) - value))
twin("ResourceApplyGradientDescent")(
    lambda g, var, rate, grad: _assign(var, _read(var, grad.dtype) - rate * grad)
)
twin("ResourceGather")(
    lambda g, var, indices, *, batch_dims=0: g.last(
        "GATHER", _read(var, g.output_type), indices, axis=batch_dims, batch_dims=batch_dims
    )
)


@twin("ResourceApplyKerasMomentum")
def momentum_step(
    g: TwinGraph,
    var: Symbol,
    accum: Symbol,
    rate: Symbol,
    grad: Symbol,
    momentum: Symbol,
    *,
    use_nesterov: bool = False,
) -> list[Symbol]:
    velocity = _read(accum, grad.dtype) * momentum - rate * grad
    change = velocity * momentum - rate * grad if use_nesterov else velocity
    return _assign(accum, velocity) + _assign(var, _read(var, grad.dtype) + change)


@twin("ResourceApplyAdam")
def adam_step(
    g: TwinGraph,
    var: Symbol,
    m: Symbol,
    v: Symbol,
    beta1_power: Symbol,
    beta2_power: Symbol,
    rate: Symbol,
    beta1: Symbol,
    beta2: Symbol,
    epsilon: Symbol,
    grad: Symbol,
    *,
    use_nesterov: bool = False,
) -> list[Symbol]:
    first = beta1 * _read(m, grad.dtype) + (1 - beta1) * grad
    second = beta2 * _read(v, grad.dtype) + (1 - beta2) * grad * grad
    direction = beta1 * first + (1 - beta1) * grad if use_nesterov else first
    corrected = rate * g.op("SQRT", 1 - beta2_power) / (1 - beta1_power)
    change = corrected * direction / (g.op("SQRT", second) + epsilon)
    return _assign(m, first) + _assign(v, second) + _assign(var, _read(var, grad.dtype) - change)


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
