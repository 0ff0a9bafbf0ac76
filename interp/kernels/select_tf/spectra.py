"""Fourier transforms: over the last one, two or three axes."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from interp.errors import InputError
from interp.graph import Array, Shape
from interp.kernels.movement.base import sizes
from interp.kernels.select_tf.declaring import Floats, Inexact, Outcome, Sizes, select_tf


def _transform(function: Callable[..., Any], input: Array, lengths: Shape, last: int) -> Outcome:
    """`lengths` crop the input, and `last` is the size of the output's last axis."""
    count = len(lengths)
    if input.ndim < count:
        raise InputError(f"input has shape {list(input.shape)}, but needs {count} dimensions")
    shape = (*input.shape[:-count], *lengths[:-1], last if lengths[-1] else 0)
    size = prod(input.shape[:-count]) * prod(map(max, lengths, input.shape[-count:]))

    def compute() -> Any:
        if 0 in shape or not input.size:
            return np.zeros(shape, np.float32)
        return function(input, lengths, range(-count, 0))

    return Outcome(shape, compute, 60 * size * prod(lengths).bit_length(), 160 * size)


def _register(suffix: str, count: int) -> None:
    def whole(function: Callable[..., Any], input: Array) -> Outcome:
        return _transform(function, input, ((1,) * count + input.shape)[-count:], input.shape[-1])

    @select_tf(f"FFT{suffix}")
    def forward(input: Inexact) -> Outcome:
        return whole(np.fft.fftn, input)

    @select_tf(f"IFFT{suffix}")
    def inverse(input: Inexact) -> Outcome:
        return whole(np.fft.ifftn, input)

    @select_tf(f"RFFT{suffix}")
    def real_forward(input: Floats, fft_length: Sizes) -> Outcome:
        lengths = sizes("fft_length", fft_length, count)
        return _transform(np.fft.rfftn, input, lengths, lengths[-1] // 2 + 1)

    @select_tf(f"IRFFT{suffix}")
    def real_inverse(input: Inexact, fft_length: Sizes) -> Outcome:
        lengths = sizes("fft_length", fft_length, count)
        return _transform(np.fft.irfftn, input, lengths, lengths[-1])


for _count, _suffix in enumerate(("", "2D", "3D"), 1):
    _register(_suffix, _count)
