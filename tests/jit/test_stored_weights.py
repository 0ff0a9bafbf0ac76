"""Dynamic-range layers that read the file's own weights, around every edge of their kernels."""

import numpy as np
import pytest

from interp.graph import DType, Quantization
from interp.graph.builder import quantization
from interp.jit.ops.product import dynamic_range_dense
from interp.jit.ops.product.byte_pairs import SignalIfOftenSplit
from tests.jit.harness import check_compiled
from tests.support.cases import constant, given, random_values, result, single
from tests.support.emulation import emulate

SIZES = ((1, 128, 65), (2, 4, 1), (5, 100, 7), (6, 256, 16), (7, 36, 17), (20, 580, 70))
SIZES += ((1, 400, 9), (3, 68, 6), (4, 200, 13), (18, 600, 9), (23, 64, 20))
BLOCKS = ((1, 64, 65, 32), (3, 48, 5, 16), (2, 512, 3, 256), (7, 96, 17, 32), (13, 384, 35, 128))
BLOCKS += ((4, 160, 6, 32),)
every_width = pytest.mark.parametrize("dtype", [DType.INT8, DType.INT4, DType.INT2], ids=str)


@pytest.fixture(params=["in words", "in pairs", "as the activations suit"])
def way(request, monkeypatch):
    """Of multiplying bytes on x86 with no dot product of them, however small the layer."""
    if request.param != "in words":
        monkeypatch.setattr(dynamic_range_dense, "_WORTH_TRYING_PAIRS", 0)
    if request.param == "in pairs":
        monkeypatch.setattr(dynamic_range_dense, "SignalIfOftenSplit", NeverSignal)


class NeverSignal(SignalIfOftenSplit):
    def emit(self, code):
        pass


def layer(rng, dtype, rows, depth, channels, scales, **options):
    weights = constant(random_values(rng, (channels, depth), dtype), scales, dtype)
    bias = constant(random_values(rng, channels)) if rows % 2 else None
    input = given(random_values(rng, (rows, depth)) + rng.standard_normal((rows, 1), np.float32))
    return single("", "FULLY_CONNECTED", [input, weights, bias], **options)


def check_channel_scales(dtype, sizes=SIZES):
    rng = np.random.default_rng(1)
    for rows, depth, channels in sizes:
        scales = quantization(rng.uniform(0.5, 1, 1 if rows == 5 else channels))
        options = {"asymmetric_quantize_inputs": rows in (1, 7, 20)}
        options["fused_activation_function"] = "RELU" if rows == 7 else "NONE"
        check_compiled(layer(rng, dtype, rows, depth, channels, scales, **options).but(tolerance=0))


def check_block_scales(dtype, sizes=BLOCKS):
    rng = np.random.default_rng(2)
    for rows, depth, channels, block in sizes:
        scales = rng.uniform(0.5, 1, channels * depth // block).astype(np.float32)
        blocks = Quantization(scales, np.zeros(scales.size, np.int64), block_size=block)
        check_compiled(layer(rng, dtype, rows, depth, channels, blocks))


@every_width
def test_a_scale_for_each_channel_gives_numpys_very_floats(target, dtype, way):
    check_channel_scales(dtype)


def test_extreme_activations_and_weights_never_saturate(target, way):
    rng = np.random.default_rng(4)
    ends = rng.choice([0, 63, 64, 65, 127, 128, 129, 255], (12, 200))
    rows = np.concatenate([ends, -ends, ends - 128, ends * (rng.random(ends.shape) < 0.05)])
    weights = constant(rng.choice(np.int8([-128, 127]), (20, 200)), quantization(0.5))
    inputs = [given(rows.astype(np.float32)), weights, None]
    case = single("", "FULLY_CONNECTED", inputs, asymmetric_quantize_inputs=True)
    check_compiled(case.but(tolerance=0))


def test_extreme_blocks_never_saturate(target):
    weights = np.repeat(np.int8([-8, 7]), 128).reshape(2, 128)
    blocks = Quantization(np.ones(4, np.float32), np.zeros(4, np.int64), block_size=64)
    rows = np.ones((7, 128), np.float32) * np.float32([1, -1, 2, 3, -4, 5, 6])[:, None]
    inputs = [given(rows), constant(weights, blocks, DType.INT4), None]
    check_compiled(single("", "FULLY_CONNECTED", inputs, asymmetric_quantize_inputs=True))


@every_width
def test_a_scale_for_each_block(target, dtype):
    check_block_scales(dtype)


@every_width
@pytest.mark.parametrize(("width", "block"), [(64, 32), (20, 4), (7, 7)])
def test_embeddings_are_read_as_they_are_stored(target, dtype, width, block):
    rng = np.random.default_rng(3)
    scales = rng.uniform(0.5, 1, 9 * width // block).astype(np.float32)
    blocks = Quantization(scales, np.zeros(scales.size, np.int64), block_size=block)
    table = constant(random_values(rng, (9, width), dtype), blocks, dtype)
    check_compiled(single("", "EMBEDDING_LOOKUP", [given([8, 0, 3]), table], result()))


def test_wide_vectors_with_a_dot_product_of_bytes(monkeypatch):
    emulate(monkeypatch, "avx512vnni")
    check_channel_scales(DType.INT8, [(7, 100, 17)])
    check_block_scales(DType.INT4, [(1, 96, 5, 32)])


def test_one_short_row_with_a_bias_that_is_an_input():
    rng = np.random.default_rng(0)
    weights = constant(random_values(rng, (9, 40), DType.INT8), quantization(0.5), DType.INT8)
    inputs = [given(random_values(rng, (1, 40))), weights, given(random_values(rng, 9))]
    check_compiled(single("", "FULLY_CONNECTED", inputs).but(tolerance=0))
