"""Compiled reductions and softmax beside the NumPy kernels, at sizes around the vectors' edges."""

import numpy as np
import pytest

from interp.graph import DType
from interp.graph.builder import quantization
from tests.jit.sweeps import EDGES, Sweep, each_width
from tests.support.quantized import LITERT, QUANTIZED_TYPES

I8, U8, I16 = QUANTIZED_TYPES
F32, I32 = DType.FLOAT32, DType.INT32


@pytest.mark.parametrize(("op", "dtype"), [("MEAN", F32), ("MEAN", I8), ("REDUCE_MAX", I32)])
@each_width
def test_reductions(target, op, dtype):
    sweep = Sweep()
    for n in (*EDGES, 1100):
        x = sweep.random((2, 5, n), dtype)
        for axes in ([2], [1], [0, 2]):
            sweep.op(op, x, axes)
    sweep.op(op, sweep.random((2, 360, 3), dtype), [1])
    sweep.op(op, sweep.random((2, 1, 3), dtype), [1])
    sweep.check(*LITERT)


@each_width
def test_normalising_by_mean_and_variance(target):
    sweep = Sweep()
    for n in (3, 16, 33):
        x = sweep.random((2, 5, 4, n))
        for axes in ([3], [1, 2], [1, 3]):
            mean = sweep.op("MEAN", x, axes, keep_dims=True)
            variance = sweep.op(
                "MEAN", sweep.op("SQUARED_DIFFERENCE", x, mean), axes, keep_dims=True
            )
            sweep.op("MUL", sweep.op("SUB", x, mean), sweep.op("RSQRT", variance))
    sweep.check()


@pytest.mark.parametrize("dtype", [F32, U8], ids=str)
@each_width
def test_arg_max_finds_the_first(target, dtype):
    sweep = Sweep()
    for n in EDGES:
        values = dtype.cast(sweep.rng.integers(0, 9, (4, 6, n)))
        values[0, 0] = np.nan if dtype is F32 else 0
        values[1, :, 0] = np.nan if dtype is F32 else 255
        for axis in (1, 2):
            sweep.op("ARG_MAX" if dtype is U8 else "ARG_MIN", sweep.feed(values), [axis], dtype=I32)
    sweep.check()


@each_width
@pytest.mark.parametrize("dtype", [F32, I8, DType.UINT32], ids=str)
def test_top_k_keeps_equals_in_order(target, dtype):
    sweep = Sweep()
    for n, k in (
        (1, 1),
        (5, 0),
        (7, 7),
        (17, 3),
        (64, 1),
        (49, 49),
        (65, 33),
        (3000, 1),
        (1000, 100),
    ):
        values = sweep.rng.integers(-(2**31), 2**31, (4, n)).astype(dtype.numpy)
        few = [-0.0, 0, np.nan, -np.inf, np.inf] if dtype is F32 else [*dtype.range, 1]
        values[0], values[1], values[2] = sweep.rng.choice(few, n), few[0], np.sort(values[2])
        outputs = [sweep.tensor((), I32), sweep.tensor((), dtype)]
        sweep.node("TOPK_V2", [sweep.feed(values), sweep.constant(np.int32(k))], outputs[::-1])
    sweep.check(tolerance=0)


@each_width
def test_float_rows(target):
    sweep = Sweep()
    for n in (0, *EDGES):
        x = sweep.random((3, n))
        sweep.op("SOFTMAX", x, beta=30.0)
        if n > 8:
            sweep.op("LOG_SOFTMAX", x)
            sweep.op("L2_NORMALIZATION", x)
    sweep.op("SOFTMAX", x, beta=-2.0)
    sweep.check()


@pytest.mark.parametrize(("dtype", "output"), [(I8, I8), (U8, I16), (I16, I16)], ids=str)
@each_width
def test_quantised_softmax(target, dtype, output):
    sweep = Sweep()
    scaled = quantization(2.0**-output.bits, output.range[0])
    for n in (*(EDGES if dtype is not U8 else EDGES[8:]), 5000):
        x = sweep.random((40, n), dtype, span=sweep.rng.choice([0.01, 8, 90]))
        result = quantization(2**-15) if dtype is I16 else scaled
        sweep.op("SOFTMAX", x, dtype=output, quantization=result, beta=1.0)
    sweep.check(*LITERT)


@each_width
@pytest.mark.parametrize("dtype", [F32, DType.INT64], ids=str)
def test_cumulative_sums(target, dtype):
    sweep = Sweep()
    for n, size in enumerate(EDGES):
        values = sweep.random((2, 5, size), dtype)
        for axis in (0, -2, 2):
            sweep.op("CUMSUM", values, np.int32(axis), exclusive=n % 2, reverse=n // 2 % 2)
    sweep.check(num_threads=2)


@each_width
def test_fourier_transforms_crop_and_pad(target):
    sweep = Sweep()
    for shape in ((1, 1), (3, 7), (5, 1, 400), (2, 3, 9, 20)):
        for lengths in ((1, 1), (1, 2), (1, 512), (2, 1), (4, 16), (16, 32)):
            sweep.op("RFFT2D", sweep.random(shape), lengths, dtype=DType.COMPLEX64)
    sweep.check(num_threads=2)
