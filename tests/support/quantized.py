"""Quantised operands for cases that cover every stored value."""

import numpy as np

from interp.graph import DType
from interp.graph.builder import quantization

QUANTIZED_TYPES = (DType.INT8, DType.UINT8, DType.INT16)
LITERT = ("reference", "xnnpack")
EVERY_PROFILE = (*LITERT, "micro")


def profiles_for(dtype, *micro_types):
    return EVERY_PROFILE if dtype in micro_types else LITERT


def every_value(dtype):
    low, high = dtype.range
    return np.arange(low, high + 1).astype(dtype.numpy)


def spanning(rng, dtype, span):
    """A random quantisation whose values cover about `span`. Int16 is symmetric."""
    low, high = dtype.range
    zero_point = 0 if dtype.bits > 8 else rng.integers(low + 40, high - 40)
    return quantization(span * rng.uniform(0.6, 1.6) / 2**dtype.bits, zero_point)
