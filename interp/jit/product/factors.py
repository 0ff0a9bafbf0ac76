"""A node's weights as a factor: packed once if they are constant, and otherwise on every run."""

from __future__ import annotations

from collections.abc import Callable
from math import prod

import numpy as np

from interp.graph import Array, DType
from interp.jit.emit import Type
from interp.jit.lowering import NotCompiled
from interp.jit.native.buffers import Address
from interp.jit.native.schedule import Argument
from interp.jit.product import weights as packing
from interp.jit.product.calls import Factor
from interp.jit.product.staging import PackWeights
from interp.jit.scope import Scope
from interp.kernels.products.arithmetic import Arithmetic, FloatArithmetic, IntegerArithmetic
from interp.runtime.prepared import PreparedNode


def constant_value(scope: Scope, index: int | None) -> Array | None:
    tensor = None if index is None else scope.plan.program.tensors[index]
    return tensor.value if tensor is not None and tensor.is_constant else None


def are_constant(scope: Scope, *indices: int | None) -> bool:
    return all(index is None or constant_value(scope, index) is not None for index in indices)


def require_ordinary(scope: Scope, node: PreparedNode) -> None:
    """Refuse what only NumPy handles: empty operands, and float16 constants as activations."""
    if any(index is not None and not scope.size(index) for index in (*node.inputs, *node.outputs)):
        raise NotCompiled("an operand is empty")
    if any(t is not None and t.dtype is DType.FLOAT16 for t in node.setup.inputs.values()):
        raise NotCompiled("it works on float16")


def constant_factor(
    scope: Scope,
    key: object,
    arithmetic: Arithmetic,
    arrange: Callable[[], Array],
    bias: int | None,
    groups: int = 1,
    slopes: Array | None = None,
) -> Factor:
    """`arrange` gives the weights as [channels, runs, depth], and `key` names that arrangement."""

    def pack() -> packing.Packed:
        weights = arrange()
        # Narrow groups and shallow runs are mostly padding once packed.
        padded = (
            (len(weights) + groups * scope.target.lanes) * weights.shape[1] * (weights.shape[2] + 3)
        )
        scope.workshop.executor.check_memory(
            padded * weights.itemsize, "the size of the packed weights"
        )
        return packing.pack(
            scope.target, arithmetic, weights, constant_value(scope, bias), groups, slopes
        )

    return Factor.of(scope.packed((key, slopes is None), pack))


def run_time_factor(
    scope: Scope,
    arithmetic: Arithmetic,
    weights: int | None,
    bias: int | None,
    channels: int,
    channels_first: bool,
    depth: int,
    runs: int = 1,
) -> Factor:
    """Matrices of [channels, runs * depth] if `channels_first`, or else their transposes."""
    source, total_depth = Type.of(scope.dtype(weights)), runs * depth
    integers = isinstance(arithmetic, IntegerArithmetic)
    if not isinstance(arithmetic, FloatArithmetic) and not (
        integers and source.bits == 8 and runs == 1
    ):
        raise NotCompiled("its quantised weights or bias are not constant")
    zero_point = arithmetic.weight_zero_point if isinstance(arithmetic, IntegerArithmetic) else 0
    if (
        integers and packing.stored_activation(arithmetic).bits > 8
    ) or channels * total_depth >= 2**31:
        raise NotCompiled("its 16-bit or huge weights are not constant")
    target, zeros = scope.target, np.zeros((channels, 1), np.int8)
    tile = packing.choose_tile(target, arithmetic, channels, zero_point != 0 or source.kind == "u")
    epilogue = packing.epilogue_for(arithmetic, zeros, None)
    vectors, steps = tile.panels(channels) * tile.vectors, tile.steps(total_depth)
    table = packing.column_table(target, arithmetic, epilogue, tile.lanes, tile.flips, zeros, None)
    template = table[np.minimum(np.arange(vectors), len(table) - 1)]
    limits: dict[str, Argument] = {**packing.limits_of(arithmetic)}
    matrices = prod(scope.shape(weights)) // (channels * total_depth)
    if not integers and not channels_first and bias is None and runs == 1:
        # Such a matrix is already in reading order.
        strides = (4 * channels * depth, 0)
        limits["weights_step"] = channels
        return Factor(
            tile,
            epilogue,
            scope.read(weights),
            scope.table(template),
            channels,
            steps,
            1,
            4 * tile.width,
            strides,
            limits,
        )
    panel_bytes = 4 * steps * tile.held * tile.lanes
    strides = (tile.panels(channels) * panel_bytes, template.nbytes)
    packed, columns = (Address.temporary(matrices * stride) for stride in strides)
    extra: dict[str, Argument] = {} if bias is None else {"bias": scope.read(bias)}
    if isinstance(arithmetic, IntegerArithmetic):
        extra["zero_point"] = zero_point
        extra["excess"] = (zero_point - 128 * (source.kind == "u")) * tile.corrects
        extra["input_zero_point"] = packing.seen_zero_point(arithmetic, tile.flips)
    scope.call(
        PackWeights(tile, source, epilogue.slots(target), not channels_first),
        extra,
        items=matrices * vectors,
        work=32 * scope.size(weights),
        source=scope.read(weights),
        weights=packed,
        columns=columns,
        template=scope.table(template),
        channels=channels,
        vectors=vectors,
        depth=total_depth,
        steps=steps,
        matrix_size=channels * total_depth,
        channel_stride=total_depth if channels_first else 1,
        depth_stride=1 if channels_first else channels,
    )
    return Factor(
        tile, epilogue, packed, columns, channels, steps // runs, runs, panel_bytes, strides, limits
    )
