"""NaN, infinities, denormals, outliers and ties, which must reach only what depends on them."""

import math

import numpy as np
import pytest

from interp.graph import DType
from interp.graph.builder import quantization
from interp.kernels.products.convolution import convolve
from interp.kernels.products.dense import dense_product
from interp.kernels.windows import Window
from tests.support.cases import constant, given, random_values, result, single

LOWEST = np.finfo(np.float32).min


def run(backend, op, *operands, output=None, **options):
    return single("", op, list(operands), output, **options).run(backend=backend)[0][0]


def window_options(stride, dilation, padding):
    moves = {f"stride_{side}": stride for side in "hw"}
    return moves | {f"dilation_{side}_factor": dilation for side in "hw"} | {"padding": padding}


@pytest.mark.parametrize("op", ["LOGISTIC", "GELU", "HARD_SWISH", "EXP"])
def test_masked_values_give_exactly_zero(backend, op):
    assert not run(backend, op, given([-200, -1e4, -1e9, LOWEST] * 5, dtype=DType.FLOAT32)).any()


@pytest.mark.parametrize(
    ("op", "values", "expected"),
    [
        ("SIGN", [math.nan, -0.0, 1e-44, -math.inf], [math.nan, 0, 1, -1]),
        ("TANH", [math.nan, 1e4, -math.inf], [math.nan, 1, -1]),
        ("LOGISTIC", [math.nan, 1e4, math.inf, -math.inf], [math.nan, 1, 1, 0]),
        ("HARD_SWISH", [math.nan, -LOWEST], [math.nan, -LOWEST]),
    ],
)
def test_limits_are_exact(backend, op, values, expected):
    actual = run(backend, op, given(values, dtype=DType.FLOAT32))
    np.testing.assert_array_equal(actual, np.float32(expected))


@pytest.mark.parametrize(("op", "sign"), [("REDUCE_MAX", 1), ("REDUCE_MIN", -1)])
@pytest.mark.parametrize("count", [3, 40, 1100])
@pytest.mark.parametrize("axis", [0, 1])
def test_an_extreme_is_one_of_the_values(backend, op, sign, count, axis):
    """The official default agrees on the first two rows. On the others it depends on the order."""
    rows = np.float32([math.nan, -math.inf, math.nan, math.nan, 2])[:, None].repeat(count, 1)
    rows[2, 1], rows[3, 0], rows[4, [0, -1]] = -math.inf, -5, math.nan
    actual = run(backend, op, given(sign * (rows if axis else rows.T)), constant([axis]))
    np.testing.assert_array_equal(sign * actual, [math.nan, -math.inf, -math.inf, -5, 2])


@pytest.mark.parametrize("asymmetric", [False, True])
@pytest.mark.parametrize("size", [1e-37, 1e-40, 1e-45])
def test_a_tiny_row_is_quantised_to_next_to_nothing(backend, size, asymmetric):
    weights = constant(np.full((2, 3), 100, np.int8), quantization(0.01))
    operands = given([[size, 0, -size]]), weights, constant([0.5, 1.0])
    actual = run(backend, "FULLY_CONNECTED", *operands, asymmetric_quantize_inputs=asymmetric)
    assert actual.tolist() == [[0.5, 1.0]]


# Depth, groups, output channels, taps, stride, dilation and padding.
CONVOLUTIONS = [
    (19, 1, 11, 3, 1, 1, "SAME"),
    (16, 1, 8, 3, 1, 1, "VALID"),
    (3, 1, 5, 3, 2, 1, "SAME"),
    (5, 1, 4, 1, 2, 1, "SAME"),
    (3, 2, 4, 2, 1, 2, "SAME"),
    (1, 5, 10, 3, 1, 1, "SAME"),
    (1, 1, 3, 5, 2, 1, "VALID"),
]


@pytest.mark.parametrize("pixel", [0.5, 1e7, -1e30, math.inf, math.nan])
@pytest.mark.parametrize("layer", CONVOLUTIONS, ids=str)
def test_a_convolution_equals_its_definition(backend, layer, pixel):
    depth, groups, channels, taps, stride, dilation, padding = layer
    rng = np.random.default_rng(0)
    image = random_values(rng, (1, 6, 7, depth * groups))
    weights = random_values(rng, (channels, taps, taps, depth)) / 8
    image[0, 2, 3, 0] = pixel
    if math.isfinite(pixel):
        weights[:, taps // 2, taps // 2, 0] = 0
    window = Window((taps,) * 2, (stride,) * 2, (dilation,) * 2, padding)
    expected = convolve(image.astype(float), weights, window.over((6, 7), (taps, taps))) + 1
    operands = given(image), constant(weights), constant(np.ones(channels, np.float32))
    actual = run(backend, "CONV_2D", *operands, **window_options(stride, dilation, padding))
    np.testing.assert_allclose(actual, expected, rtol=2e-4, atol=3e-5)


@pytest.mark.parametrize("shape", [(1, 7), (5, 7), (2, 3, 14)])
def test_a_dense_layer_equals_its_definition(backend, shape):
    rng = np.random.default_rng(0)
    rows, weights = random_values(rng, shape), random_values(rng, (9, 7))
    rows.flat[-1] = np.inf
    actual = run(backend, "FULLY_CONNECTED", given(rows), constant(weights))
    np.testing.assert_allclose(actual, dense_product(rows, weights), atol=1e-5)


@pytest.mark.parametrize(("rows", "units"), [(1, 1), (1, 5), (5, 1), (5, 5)])
@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(("value", "weight"), [(math.nan, 0), (0, math.inf)])
def test_zero_does_not_cancel_a_special_value(backend, rows, units, depth, value, weight):
    input, weights = np.full((rows, depth), value, "f"), np.full((units, depth), weight, "f")
    assert np.isnan(run(backend, "FULLY_CONNECTED", given(input), constant(weights))).all()


@pytest.mark.parametrize(("taps", "stride"), [(1, 2), (2, 3), (3, 2)])
def test_a_transposed_convolution_spreads_an_infinity_only_over_its_window(backend, taps, stride):
    image, side = np.zeros((1, 3, 3, 2), np.float32), 2 * stride + max(taps, stride)
    image[0, 1, 1, 0] = np.inf
    operands = constant([1, side, side, 3]), constant(np.ones((3, taps, taps, 2), np.float32))
    options = {"stride_h": stride, "stride_w": stride, "padding": "VALID", "output": result()}
    actual = run(backend, "TRANSPOSE_CONV", *operands, given(image), **options)
    expected = np.zeros((1, side, side, 3))
    expected[0, stride : stride + taps, stride : stride + taps] = np.inf
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("side", [3, 4, 5, 37])
@pytest.mark.parametrize("op", ["CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL"])
def test_equal_pixels_give_equal_results(backend, op, side):
    rng = np.random.default_rng(side)
    image, weights = (
        np.tile(random_values(rng, 24), (1, side, side, 1)),
        random_values(rng, (19, 24)),
    )
    weights, options = {
        "CONV_2D": (weights[:, None, None], window_options(1, 1, "SAME")),
        "FULLY_CONNECTED": (weights, {}),
        "BATCH_MATMUL": (weights, {"adj_y": True}),
    }[op]
    pixels = run(backend, op, given(image), constant(weights), **options).reshape(-1, 19)
    assert (pixels == pixels[0]).all()


@pytest.mark.parametrize("count", [30, 3000])
def test_equal_rows_give_equal_results_wherever_they_stand(backend, count):
    """The kinds differ only at one end, and their sums cancel."""
    rng = np.random.default_rng(count)
    kinds, weights = np.tile(random_values(rng, 90), (7, 1)), random_values(rng, (19, 90))
    kinds[:, 0], kinds[:, 1:3], weights[:, 2] = range(7), 300, -weights[:, 1]
    rows = np.concatenate([kinds, random_values(rng, (4, 90))])[np.arange(count) % 11]
    actual = run(backend, "FULLY_CONNECTED", given(rows), constant(weights))
    np.testing.assert_array_equal(actual, actual[np.arange(count) % 11])
    np.testing.assert_allclose(actual, rows.astype(float) @ weights.T, atol=0.01)


@pytest.mark.parametrize(("depth", "dilation"), [(3, 1), (20, 2)])
def test_equal_windows_give_equal_results(backend, depth, dilation):
    rng = np.random.default_rng(depth)
    image = np.tile(random_values(rng, (1, 1, 5, depth)), (2, 40, 8, 1))
    operands = given(image), constant(random_values(rng, (19, 3, 3, depth)))
    actual = run(backend, "CONV_2D", *operands, **window_options(2, dilation, "VALID"))
    assert (actual[:, :, 5:] == actual[0, 0, :-5]).all()
