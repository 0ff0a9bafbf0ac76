"""Compiled pooling and resizing beside the NumPy kernels, at sizes around the vectors' edges."""

import struct

import numpy as np
import pytest

from interp.graph import DType
from tests.jit.sweeps import Sweep, each_width
from tests.support.quantized import LITERT, QUANTIZED_TYPES

CHANNELS = (1, 3, 16, 17, 65)
every_type = pytest.mark.parametrize("dtype", [DType.FLOAT32, *QUANTIZED_TYPES], ids=str)


@every_type
@each_width
def test_pooling(target, dtype):
    sweep = Sweep()
    for channels in CHANNELS if dtype in (DType.FLOAT32, DType.INT8) else (33,):
        image = sweep.random((2, 7, 9, channels), dtype)
        for op in ("MAX_POOL_2D", "AVERAGE_POOL_2D", "L2_POOL_2D"):
            if op == "L2_POOL_2D" and (dtype is not DType.FLOAT32 or channels != 17):
                continue
            for height, width, padding in ((3, 2, "SAME"), (7, 4, "VALID"), (4, 20, "SAME")):
                sweep.op(
                    op,
                    image,
                    quantization=sweep.tensors[image].quantization,
                    filter_height=height,
                    filter_width=width,
                    stride_h=int(sweep.rng.integers(1, 4)),
                    stride_w=int(sweep.rng.integers(1, 4)),
                    padding=padding,
                    fused_activation_function=str(sweep.rng.choice(["NONE", "RELU_N1_TO_1"])),
                )
    sweep.check()


@every_type
@each_width
def test_resizing(target, dtype):
    sweep = Sweep()
    for channels in CHANNELS:
        image = sweep.random((2, 6, 5, channels), dtype)
        for size in ([12, 10], [2, 23], [17, 1]):
            for options in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
                sweep.op("RESIZE_BILINEAR", image, size, **options)
            sweep.op("RESIZE_NEAREST_NEIGHBOR", image, size)
    sweep.check(*LITERT)


@each_width
def test_pooling_with_positions_and_back(target):
    sweep = Sweep()
    options = struct.pack("<5i", 1, 3, 2, 3, 2)  # SAME, with strides and a window of 2 by 3.
    for channels in (3, 17, 32):
        image = sweep.rng.choice(np.float32([-np.inf, 0, 1, 2, np.nan]), (2, 4, 9, channels))
        pooled = [sweep.tensor(), sweep.tensor()]
        sweep.node("MaxPoolingWithArgmax2D", [sweep.feed(image)], pooled, custom_options=options)
        sweep.op("MaxUnpooling2D", *pooled, custom_options=options)
    sweep.check(also=pooled)


def test_threads_share_rows_without_overlap():
    sweep = Sweep()
    image = sweep.random((1, 101, 99, 3))
    for op in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"):
        sweep.op(op, image, [250, 131])
    sweep.op("MAX_POOL_2D", image, filter_height=2, filter_width=2, stride_h=1, stride_w=1)
    sweep.op("SOFTMAX", image, beta=1.0)
    sweep.check(num_threads=3)
