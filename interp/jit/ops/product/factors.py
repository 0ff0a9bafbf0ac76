"""A node's constant weights as a factor, packed once for all input shapes."""

from __future__ import annotations

from collections.abc import Callable

from interp.graph import Array, DType, Tensor
from interp.jit.lowering import NotCompiled
from interp.jit.native.buffers import Address
from interp.jit.ops.product import weights as packing
from interp.jit.ops.product.calls import Factor
from interp.jit.scope import Scope
from interp.kernels.products.arithmetic import Arithmetic
from interp.kernels.products.product import Product
from interp.runtime.memory import aligned_copy
from interp.runtime.prepared import PreparedNode


def constant_value(scope: Scope, index: int | None) -> Array | None:
    tensor = None if index is None else scope.plan.program.tensors[index]
    return tensor.value if tensor is not None and tensor.is_constant else None


def are_constant(scope: Scope, *indices: int | None) -> bool:
    return all(index is None or constant_value(scope, index) is not None for index in indices)


def stored_bytes(scope: Scope, tensor: Tensor) -> Address:
    """A constant as the file has it."""
    return Address.of(scope.packed((tensor, "stored"), aligned_copy, tensor.data))


def require_ordinary(scope: Scope, node: PreparedNode) -> None:
    """Refuse what only NumPy handles: empty operands, and float16 constants as activations."""
    if any(index is not None and not scope.size(index) for index in (*node.inputs, *node.outputs)):
        raise NotCompiled("an operand is empty")
    if any(t is not None and t.dtype is DType.FLOAT16 for t in node.setup.inputs.values()):
        raise NotCompiled("it works on float16")
    if isinstance(node.step, Product) and node.step.arithmetic.channel_zero_points is not None:
        raise NotCompiled("its signed weights have zero points")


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
        weights, offsets = arrange(), constant_value(scope, bias)
        channels, runs, depth = weights.shape
        # Narrow groups and shallow runs are mostly padding once packed.
        size = (channels + groups * scope.target.lanes) * runs * (depth + 3) * weights.itemsize
        scope.workshop.executor.check_memory(size, "the size of the packed weights")
        return packing.pack(scope.target, arithmetic, weights, offsets, groups, slopes)

    return Factor.of(scope.packed((key, slopes is None), pack))
