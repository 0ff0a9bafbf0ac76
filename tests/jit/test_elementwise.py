"""Compiled elementwise operators beside the NumPy kernels, at sizes around the vectors' edges."""

import numpy as np
import pytest

from interp.graph import DType
from interp.graph.builder import quantization
from tests.jit.sweeps import EDGES, Sweep, each_width
from tests.support.cases import given, single
from tests.support.quantized import LITERT, QUANTIZED_TYPES, every_value

I8, U8, I16 = QUANTIZED_TYPES
F32, I32, BOOL = DType.FLOAT32, DType.INT32, DType.BOOL


@each_width
def test_broadcasting(target):
    sweep = Sweep()
    for n in (0, *EDGES):
        x = sweep.random((37, n))
        for other in (sweep.random((37, n)), sweep.random((n,)), sweep.fixed((n,))):
            sweep.op("SUB", x, other)
        sweep.op("SUB", sweep.random((37, 1)), x)
        sweep.op("SUB", sweep.random((2, 1, 3, n)), sweep.random((5, 1, n)))
    sweep.op("SUB", sweep.random(()), sweep.random((1, 1)))
    sweep.check()


def test_threads_share_rows_without_overlap():
    sweep = Sweep()
    for shape in ((9001, 3), (3, 9001)):
        sweep.op("MUL", sweep.random(shape), sweep.random((shape[0], 1)))
        sweep.op("ADD", sweep.random(shape, I8), sweep.fixed(shape[1:], I8))
    sweep.op("RELU", sweep.random((99999,), I8))
    sweep.check(num_threads=3)


@each_width
def test_chains_keep_the_results_that_others_need(target):
    sweep = Sweep()
    for n in (5, 67):
        forget, admit, candidate, cell = (sweep.random((2, n)) for _ in range(4))
        kept = sweep.op("MUL", sweep.op("LOGISTIC", forget), cell)
        added = sweep.op("MUL", sweep.op("LOGISTIC", admit), sweep.op("TANH", candidate))
        cell = sweep.op("ADD", kept, added, fused_activation_function="RELU_N1_TO_1")
        mean = sweep.op("MEAN", cell, [1], keep_dims=True)
        above = sweep.op("GREATER", cell, mean, dtype=BOOL)
        chosen = sweep.op("SELECT_V2", above, cell, sweep.op("CAST", above, dtype=F32), dtype=F32)
        sweep.op("MUL", sweep.op("SUB", chosen, kept), sweep.random((3, 1, 1)))
    sweep.check(also=[added])


def test_a_long_chain_is_cut_into_passes():
    sweep = Sweep()
    x = sweep.random((70,))
    for _ in range(30):
        x = sweep.op("ADD", x, sweep.fixed(()))
    sweep.check()


@pytest.mark.parametrize(
    "op", ["EXP", "LOG", "SIN", "COS", "TANH", "LOGISTIC", "ELU", "RSQRT", "ROUND", "SIGN"]
)
@each_width
def test_float_functions_over_their_whole_range(target, op):
    sizes = np.geomspace(1e-42, 1e38, 2001).astype(np.float32)
    values = np.concatenate([sizes, -sizes, np.float32([0, np.inf, -np.inf, np.nan, 0.5, 2.5])])
    case = single("", op, [given(values)])
    (actual,), (expected,) = (case.run(backend=name)[0] for name in ("jit", "numpy"))
    np.testing.assert_allclose(actual, expected, 1e-6, 2e-7 if op in ("SIN", "COS") else 1e-37)


@each_width
def test_other_float_functions(target):
    sweep = Sweep()
    x = sweep.feed(np.linspace(-20, 20, 333, dtype=np.float32))
    holes = sweep.feed(np.where(sweep.rng.random(333) < 0.2, np.nan, 1).astype(np.float32))
    sweep.op("MINIMUM", sweep.op("MAXIMUM", x, holes), x)
    sweep.op("HARD_SWISH", sweep.op("LEAKY_RELU", sweep.op("GELU", x), alpha=9.0))
    sweep.op("GELU", x, approximate=True)
    sweep.op("COMPLEX_ABS", sweep.random((19,), DType.COMPLEX64), dtype=F32)
    sweep.check(tolerance=1e-6)


@each_width
def test_integers_and_casts(target):
    sweep = Sweep()
    x = sweep.feed(np.int32([-(2**31), 2**31 - 1, -7, 7, 0] * 4))
    y = sweep.feed(np.repeat(np.int32([-1, 2, -3, 2**31 - 1]), 5))
    for op in ("DIV", "FLOOR_DIV", "FLOOR_MOD", "RIGHT_SHIFT", "STABLEHLO_SHIFT_LEFT"):
        sweep.op(op, x, y)
    reals = sweep.feed(np.float32([-0.9, 1.9, -129, 256, 2**31, -3e9, 1e20, np.nan, -np.inf] * 2))
    for dtype in (I8, DType.UINT32, I32, DType.INT64, BOOL):
        sweep.op("CAST", reals, dtype=dtype)
    sweep.check()


@pytest.mark.parametrize("dtype", QUANTIZED_TYPES, ids=str)
@each_width
def test_quantised_arithmetic(target, dtype):
    sweep = Sweep()
    values = every_value(dtype)[:: 1 if dtype.bits == 8 else 255]
    x, y = sweep.feed(values[:, None], sweep.scaled(dtype)), sweep.feed(values, sweep.scaled(dtype))
    for op in ("ADD", "SUB", "MUL", "SQUARED_DIFFERENCE", "PRELU") if dtype is I8 else ("ADD",):
        sweep.op(op, x, y)
    sweep.op("LESS", x, y, dtype=BOOL)
    sweep.op("MUL", x, y, quantization=quantization(1e-4), fused_activation_function="RELU")
    for n in EDGES:
        sweep.op("ADD", sweep.random((3, n), dtype), sweep.random((n,), dtype, span=0.3))
    sweep.check(*LITERT)


@pytest.mark.parametrize("dtype", [I8, U8], ids=str)
def test_quantised_sums_at_many_scales(dtype):
    """The quick form must hand every doubtful pair of values to the exact one."""
    sweep, values = Sweep(), every_value(dtype)
    for spans in 2 ** sweep.rng.uniform(-1, 7, (30, 3)):
        x_scale, y_scale, scale = (sweep.scaled(dtype, span) for span in spans)
        x, y = sweep.feed(values[:, None], x_scale), sweep.feed(values, y_scale)
        sweep.op("ADD" if spans[0] < spans[1] else "SUB", x, y, quantization=scale)
        sweep.op("ADD", x, y, quantization=quantization(2 * y_scale.scales))
    sweep.check(*LITERT)


def test_tables(target):
    sweep = Sweep()
    for n in (*EDGES, 256):
        stored = sweep.feed(sweep.rng.permutation(every_value(I8))[:n], quantization(0.05, 3))
        gate = sweep.op("LOGISTIC", stored, quantization=quantization(2**-8, -128))
        sweep.op("SUB", sweep.fixed((), I8), sweep.op("MUL", stored, gate))
        sweep.op("QUANTIZE", stored, dtype=U8, quantization=quantization(0.05, 131))
        sweep.op("QUANTIZE", stored, quantization=quantization(0.05, 3))
        real = sweep.op("DEQUANTIZE", stored, dtype=F32)
        sweep.op("QUANTIZE", sweep.op("SIN", real), dtype=I8)
        sweep.op("LEAKY_RELU", sweep.random((n,), I16), alpha=0.3)
    sweep.check(also=[gate])


@pytest.mark.parametrize("dtype", QUANTIZED_TYPES, ids=str)
@each_width
def test_conversions(target, dtype):
    sweep = Sweep()
    ties = np.float32([*np.arange(-300, 300) / 8, 1e30, -1e30, np.nan, 0.12499999])
    stored = sweep.op("QUANTIZE", sweep.feed(ties), dtype=dtype, quantization=quantization(0.25, 3))
    sweep.op("DEQUANTIZE", stored, dtype=F32)
    for other in (I8, I32) if dtype is I16 else ():
        wide = sweep.random((999,), I16)
        sweep.op("QUANTIZE", wide, dtype=other, quantization=quantization(2.0**-other.bits * 9))
    sweep.check(*LITERT, also=[stored], tolerance=0)
