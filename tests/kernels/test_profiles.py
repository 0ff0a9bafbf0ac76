"""Roundings that the tables of cases do not reach: CMSIS-NN's, and where XNNPACK declines."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest

from interp import Interpreter
from interp.graph import DType
from interp.graph.builder import quantization
from tests.support.cases import check_case, constant, given, random_values, result, single
from tests.support.products import INT8, INT8_CHANNELS, INT16_NARROW, UINT8
from tests.support.recurrent import ONE_WAY_LSTM, Net
from tests.support.shared import shared

SINGLE = "cmsis-nn-single"
STRIDES = {"stride_h": 1, "stride_w": 1, "padding": "SAME"}
WINDOW = STRIDES | {"dilation_h_factor": 1, "dilation_w_factor": 1}


def declined():
    """Weights that are graph inputs. The factors are large, so that second roundings often tie."""
    rng = np.random.default_rng(0)
    for scheme in (INT8, INT8_CHANNELS, UINT8, INT16_NARROW):
        for op, shape, axis, options in [
            ("FULLY_CONNECTED", (19, 16), 0, {}),
            ("CONV_2D", (19, 1, 1, 16), 0, WINDOW),
            ("DEPTHWISE_CONV_2D", (1, 1, 1, 16), 3, WINDOW | {"depth_multiplier": 1}),
            ("DEPTHWISE_CONV_2D", (1, 1, 1, 21), 3, WINDOW | {"depth_multiplier": 1}),
            ("TRANSPOSE_CONV", (16, 1, 1, 16), 0, STRIDES),
            ("TRANSPOSE_CONV", (21, 1, 1, 16), 0, STRIDES),
        ]:
            if scheme is INT16_NARROW and op == "DEPTHWISE_CONV_2D":
                continue
            image = (1, 4, 4, shape[-1])
            input, weights, bias, output = scheme.near_ties(rng, image, shape, axis, 0.125)
            operands = [input, replace(weights, role="given"), bias]
            if op == "TRANSPOSE_CONV":
                operands = [given([1, 4, 4, shape[0]]), weights, input, bias]
            yield single(f"{scheme} {shape}", op, operands, output, **options)


@pytest.mark.parametrize("case", list(declined()), ids=lambda case: case.name)
def test_nodes_that_xnnpack_declines(peer, backend, case):
    check_case(peer, case, backend, "xnnpack")


def test_single_rounding_equals_a_dump_of_cmsis_nn(backend):
    dump = shared("firmware/dumps/cmsis_nn_single_rounding")
    path = shared("corpus/mlperf_kws_int8.tflite")
    model = Interpreter(path, backend=backend, arithmetic=SINGLE)
    (input,) = model.get_input_details()
    model.run(np.fromfile(dump / "0.bin", np.int8).reshape(input["shape"]))
    for file in dump.glob("*.bin"):
        np.testing.assert_array_equal(
            model.get_tensor(int(file.stem)).ravel(), np.fromfile(file, "i1")
        )


def rounded_once(values, factor):
    """In exact fractions: the factor to 31 bits, then the nearest integer with ties up."""
    fraction, exponent = math.frexp(factor)
    exact = Fraction(round(fraction * 2**31), 2**31) * Fraction(2) ** exponent
    return np.array([math.floor(int(value) * exact + Fraction(1, 2)) for value in values])


@pytest.mark.parametrize("dtype", [DType.INT8, DType.INT16])
@pytest.mark.parametrize("op", ["ADD", "MUL"])
def test_single_rounding_of_elementwise_operators(backend, op, dtype):
    rng, lift = np.random.default_rng(0), 2 ** (20 if dtype is DType.INT8 else 15)
    x, y = (random_values(rng, 3000, DType.INT8).astype(np.int64) // 4 for _ in range(2))
    first, second, output = 0.25, float(np.float32(0.09375)), 0.5 if op == "ADD" else 0.1875
    if op == "ADD":
        terms = rounded_once(x * lift, 0.5) + rounded_once(y * lift, second / first / 2)
        expected = rounded_once(terms, 2 * first / lift / output)
    else:
        expected = rounded_once(x * y, first * second / output)
    operands = [given(x, quantization(first), dtype), given(y, quantization(second), dtype)]
    case = single("", op, operands, result(dtype, quantization(output)))
    actual = case.run(backend=backend, arithmetic=SINGLE)[0][0]
    np.testing.assert_array_equal(actual, expected.clip(*dtype.range))
    assert not np.array_equal(actual, case.run(backend=backend, arithmetic="micro")[0][0])


def test_single_rounding_of_a_dense_layer(backend):
    sums = np.arange(-40, 40, dtype=np.int32)
    operands = [
        given(np.zeros((1, 1), np.int8), quantization(0.5)),
        constant(np.ones((80, 1), np.int8), quantization(0.25)),
        constant(sums, quantization(0.125)),
    ]
    case = single("", "FULLY_CONNECTED", operands, result(DType.INT8, quantization(1.0)))
    assert (case.run(backend=backend, arithmetic=SINGLE)[0][0] == rounded_once(sums, 0.125)).all()


@pytest.mark.parametrize(
    "net",
    [Net(ONE_WAY_LSTM, "int8"), Net("SVDF", "int8", activation="NONE", byte_memory=True)],
    ids=str,
)
def test_single_rounding_of_recurrent_layers_is_near_micros(backend, net):
    case = net.but(units=40, batch=64, invokes=4).case()
    ours, micro = (case.run(backend=backend, arithmetic=name)[-1] for name in (SINGLE, "micro"))
    assert np.abs(ours[0].astype(int) - micro[0]).max() <= 2
    assert not np.array_equal(ours[-1], micro[-1])
    for actual, expected in zip(
        ours, case.run(backend="numpy", arithmetic=SINGLE)[-1], strict=True
    ):
        np.testing.assert_array_equal(actual, expected)
