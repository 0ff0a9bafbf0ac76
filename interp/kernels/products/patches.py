"""`convolution.convolve` at speed: each window's values are one row of a matrix product."""

from math import prod

import numpy as np

from interp.graph import Array
from interp.kernels.products.ties import settle_ties
from interp.kernels.windows import Geometry, blocks

_PATCH_ELEMENTS, _SHORT_RUN = 2**17, 32


def sum_patches(input: Array, matrix: Array, geometry: Geometry, rounds: bool) -> Array:
    """`matrix` is [elements of a window, output channels]. Whole numbers' sums do not round."""
    patches = geometry.patches(geometry.pad(input))
    positions, depth = patches.shape[: input.ndim - 1], len(matrix) // geometry.taps
    sums = np.empty((*positions, matrix.shape[1]), input.dtype)
    if depth == 1 and input.shape[-1] > 1:
        _sum_each_channel(patches, matrix, sums, geometry.window.stride[-1])
        return sums
    for block in blocks(positions, _PATCH_ELEMENTS // (geometry.taps * input.shape[-1])):
        _sum_groups(patches[block], matrix, sums[block], input.shape[-1] // depth)
    return settle_ties(patches, sums) if rounds else sums


def _sum_groups(patches: Array, matrix: Array, sums: Array, groups: int) -> None:
    rows, (length, channels) = prod(sums.shape[:-1]), matrix.shape
    if groups == 1:
        np.matmul(patches.reshape(rows, length), matrix, out=sums.reshape(rows, channels))
        return
    by_group = patches.reshape(*patches.shape[:-1], groups, patches.shape[-1] // groups)
    left = np.moveaxis(by_group, -2, 0).reshape(groups, rows, length)
    right = matrix.reshape(length, groups, channels // groups).swapaxes(0, 1)
    sums[...] = (left @ right).swapaxes(0, 1).reshape(sums.shape)


def _sum_each_channel(patches: Array, matrix: Array, sums: Array, last_stride: int) -> None:
    """Groups of one channel, which BLAS would be slow for."""
    *window, depth = patches.shape[sums.ndim - 1 :]
    *leading, width, channels = sums.shape
    taps, multiplier = "ijk"[: len(window)], channels // depth
    formula = f"...{taps}c,{taps}c->...c"
    is_cheap = last_stride == 1 or (depth <= _SHORT_RUN and patches.size <= 2 * _PATCH_ELEMENTS)
    if multiplier == 1 and is_cheap and 1 < width <= _PATCH_ELEMENTS // matrix.size:
        # NumPy is much faster on long runs, such as a row of the image. A strided one is copied.
        along, last = len(leading), patches.ndim - 1
        order = *range(along), *range(along + 1, last), along, last
        rows = patches.transpose(order).reshape(*leading, *window, width * depth)
        repeated = matrix[:, None].repeat(width, 1).reshape(*window, width * depth)
        np.einsum(formula, rows, repeated, out=sums.reshape(*leading, width * depth))
        return
    weights = matrix.reshape(*window, depth, multiplier)
    for copy in range(multiplier):
        np.einsum(formula, patches, weights[..., copy], out=sums[..., copy::multiplier])
