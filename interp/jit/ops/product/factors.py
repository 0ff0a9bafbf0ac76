"""A node's constant weights as a factor, packed once for all nodes and input shapes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any

import numpy as np

from interp.graph import Array, DType, Shape, Tensor
from interp.graph.memory import address_of
from interp.jit.ops.product import weights as packing
from interp.jit.ops.product.calls import Factor
from interp.jit.ops.product.tiles import Tile
from interp.jit.scope import NotCompiled, Scope
from interp.kernels.products.arithmetic import Arithmetic
from interp.kernels.products.product import Product
from interp.plan.nodes import PlanNode


def constant_value(scope: Scope, index: int | None) -> Array | None:
    return scope.tensor(index).value if index is not None and are_constant(scope, index) else None


def are_constant(scope: Scope, *indices: int | None) -> bool:
    return all(index is None or scope.tensor(index).is_constant for index in indices)


def require_ordinary(scope: Scope, node: PlanNode) -> None:
    """Refuse what only NumPy handles: empty operands, and float16 constants as activations."""
    if any(index is not None and not scope.size(index) for index in (*node.inputs, *node.outputs)):
        raise NotCompiled("an operand is empty")
    if any(t is not None and t.dtype is DType.FLOAT16 for t in node.setup.inputs.values()):
        raise NotCompiled("it works on float16")
    arithmetic = node.step.arithmetic if isinstance(node.step, Product) else None
    if arithmetic and arithmetic.channel_zero_points is not None:
        raise NotCompiled("its signed weights have zero points")
    if (requantizer := getattr(arithmetic, "requantizer", None)) and np.ndim(requantizer.ties_up):
        raise NotCompiled("this profile rounds its last few channels in another way")


def constant_factor(
    scope: Scope,
    arithmetic: Arithmetic,
    weights: Tensor,
    arrange: Callable[[Array], Array],
    runs: int,
    bias: int | None,
    groups: int = 1,
    slopes: Array | None = None,
    tile: Tile | None = None,
) -> Factor:
    """`arrange` gives a view of the weights with channels first, each of which is so many runs."""
    target, shape, dtype = scope.target, weights.shape, weights.dtype.numpy
    seen, *view = _view_of(arrange, shape, dtype)

    def pack() -> packing.Panels:
        channels, depth = seen[0], prod(seen[1:]) // runs
        # Narrow groups and shallow runs are mostly padding once packed.
        size = (channels + groups * target.lanes) * runs * (depth + 3) * dtype.itemsize
        scope.check_memory(size, "the size of the packed weights")
        ordered = arrange(weights.value).reshape(channels, runs, depth)
        panels = packing.pack(target, arithmetic, ordered, groups, tile)
        if prod(seen) == weights.size:
            weights.release(partial(_unpacked, panels, arrange, shape, dtype))
        return panels

    panels = weights.layout(
        (packing.packing_key(target, arithmetic), seen, *view, runs, groups, tile), pack
    )
    offsets = constant_value(scope, bias)
    return Factor.of(packing.with_columns(target, arithmetic, panels, offsets, slopes))


def _view_of(
    arrange: Callable[[Array], Array], shape: Shape, dtype: np.dtype[Any]
) -> tuple[Shape, Shape, int]:
    """The shape, strides and offset of what `arrange` gives."""
    stand_in = np.empty(shape, dtype)  # Never touched, so it takes no memory.
    seen = arrange(stand_in)
    return seen.shape, seen.strides, address_of(seen) - address_of(stand_in)


def _unpacked(
    panels: packing.Panels, arrange: Callable[[Array], Array], shape: Shape, dtype: np.dtype[Any]
) -> Array:
    values = np.empty(shape, dtype)
    arrange(values)[...] = panels.unpacked().reshape(arrange(values).shape)
    return values
