"""What the elementwise, reducing and resizing operators refuse, and where they part from LiteRT."""

import numpy as np
import pytest

from interp.errors import BrokenModelError, InputError, UnsupportedModelError
from interp.graph import DType
from interp.graph.builder import quantization
from tests.support.cases import constant, given, result, single

BYTES = np.int8([-128, -3, 0, 127])
REALS = given(np.ones((1, 2, 3, 2), np.float32))


def stored(scale=0.5, zero_point=0):
    return given(BYTES, quantization(scale, zero_point))


def refusal(error, message, op, *operands, output=None, **options):
    return pytest.param(single("", op, operands, output, **options), error, message, id=message)


@pytest.mark.parametrize(
    ("case", "error", "message"),
    [
        refusal(InputError, "cannot be broadcast", "ADD", REALS, given([1.0, 2, 3])),
        refusal(InputError, "must have one shape", "ADD_N", REALS, given([1.0])),
        refusal(InputError, "divided by zero", "DIV", given([1, 2]), given([1, 0])),
        refusal(InputError, "divisor y holds a zero", "FLOOR_MOD", given([1]), constant([0])),
        refusal(InputError, "holds its zero point", "DIV", stored(), stored(zero_point=-3)),
        refusal(InputError, "exponent y holds -1", "POW", given([2]), given([-1])),
        refusal(InputError, "no square root", "RSQRT", stored()),
        refusal(
            InputError, "cannot choose", "SELECT", given([True] * 2), REALS, REALS, output=result()
        ),
        refusal(InputError, "axis 4 is out of range", "MEAN", REALS, constant([4])),
        refusal(InputError, "must hold one value", "CUMSUM", REALS, constant([0, 1])),
        refusal(InputError, "cannot resize", "RESIZE_BILINEAR", REALS, constant([0, 3])),
        refusal(InputError, "is a scalar", "SOFTMAX", given(1.0)),
        refusal(BrokenModelError, "same type", "MUL", REALS, given([1])),
        refusal(BrokenModelError, "must be positive", "ADD", stored(-1.0), stored()),
        refusal(BrokenModelError, "type cannot hold", "RELU", stored(zero_point=300)),
        refusal(BrokenModelError, "needs one quantisation scale", "TANH", given(BYTES)),
        refusal(
            BrokenModelError,
            "impossible rescaling",
            "RELU",
            stored(1e20),
            output=result(DType.INT8, quantization(1)),
        ),
        refusal(BrokenModelError, "must have scale 0.0039", "SOFTMAX", stored(), beta=1.0),
        refusal(BrokenModelError, "cannot cover", "FAKE_QUANT", REALS, num_bits=8),
        refusal(
            BrokenModelError,
            "quantised alike",
            "REDUCE_MAX",
            stored(),
            constant([0]),
            output=result(DType.INT8, quantization(1)),
        ),
        refusal(
            BrokenModelError,
            "cannot both be set",
            "RESIZE_BILINEAR",
            REALS,
            constant([3, 3]),
            align_corners=True,
            half_pixel_centers=True,
        ),
        refusal(
            UnsupportedModelError, "TANH", "ADD", REALS, REALS, fused_activation_function="TANH"
        ),
        refusal(UnsupportedModelError, "input is int32", "SIN", given([1])),
    ],
)
def test_refusal(backend, case, error, message):
    with pytest.raises(error, match=message):
        case.run(backend=backend)


def test_quantised_division_of_numerators_next_to_zero():
    x, y = np.int8([[-2], [-1], [0], [1], [2]]), np.int8([-101, -3, 1, 7, 127])
    operands = [given(x, quantization(0.1)), given(y, quantization(0.5))]
    case = single("", "DIV", operands, result(DType.INT8, quantization(0.01)))
    np.testing.assert_array_equal(case.run()[0][0], np.rint(20.0 * x / y))


def test_quantised_softmax_of_a_long_even_row():
    """The reference kernel aborts once the powers sum to 512."""
    output = result(DType.INT16, quantization(2**-16, -32768))
    row = given(np.zeros((1, 1024), np.int8), quantization(0.1))
    assert (single("", "SOFTMAX", [row], output, beta=1.0).run()[0][0] == 64 - 32768).all()
