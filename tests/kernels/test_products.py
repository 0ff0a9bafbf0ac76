"""What convolutions, dense layers and pooling refuse, warn about and cost."""

import struct

import numpy as np
import pytest
from flatbuffers import flexbuffers

from interp.errors import BrokenModelError, InputError, LimitError, UnsupportedModelError
from interp.graph import DType
from interp.graph.builder import quantization
from interp.kernels.windows import blocks
from interp.limits import Limits
from tests.support.cases import constant, given, result, single

SAME = {"stride_h": 1, "stride_w": 1, "padding": "SAME"}
POOL = SAME | {"filter_height": 2, "filter_width": 2}
IMAGE = given(np.ones((1, 4, 4, 6), np.float32))
ROWS = given(np.ones((2, 32), np.float32))
UNPOOL = struct.pack("<5i", 2, 2, 2, 2, 2)


def ones(*shape, dtype=DType.FLOAT32, parameters=None):
    return constant(np.ones(shape), parameters, dtype)


def conv(name, weights=(3, 2, 2, 6), bias=None, op="CONV_2D", **options):
    return single(name, op, [IMAGE, ones(*weights), bias], **SAME | options)


def int8_dense(name, input=(0.5, 0), weights=(0.5, 0), output=(0.5, 0), bias=None):
    rows = given(np.ones((2, 4), np.int8), quantization(*input))
    matrix = ones(3, 4, dtype=DType.INT8, parameters=weights and quantization(*weights))
    outputs = result(DType.INT8, quantization(*output))
    return single(name, "FULLY_CONNECTED", [rows, matrix, bias], outputs)


def with_spec(name, **spec):
    weights = ones(3, 32, dtype=DType.INT2, parameters=quantization([1, 1, 1]))
    options = {"quant_spec": bytes(flexbuffers.Dumps(spec))}
    return single(name, "FULLY_CONNECTED", [ROWS, weights], **options)


def transposed(name, shape):
    operands = [constant(shape), ones(3, 2, 2, 6), IMAGE]
    return single(name, "TRANSPOSE_CONV", operands, result(), **SAME)


REFUSALS = [
    (conv("stride", stride_w=0), BrokenModelError, "stride is 0"),
    (conv("dilation", dilation_h_factor=-1), BrokenModelError, "dilation is -1"),
    (conv("depth", (3, 2, 2, 4)), InputError, r"\[3, 2, 2, 4\] do not fit 6 channels"),
    (conv("groups", (3, 2, 2, 3)), InputError, "do not fit 6 channels"),
    (conv("rank", (3, 2, 6)), InputError, "needs 4 dimensions"),
    (conv("bias", bias=ones(4)), InputError, "4 values for 3 output channels"),
    (conv("reach", (3, 9, 2, 6), padding="VALID"), InputError, "spans 9 elements"),
    (conv("window", (3, 0, 2, 6)), InputError, r"window is \[0, 2\]"),
    (conv("tanh", fused_activation_function="TANH"), UnsupportedModelError, "TANH"),
    (conv("border", dilation_h_factor=2**30, dilation_w_factor=2**30), LimitError, "memory"),
    (conv("first", (2, 2, 2, 6), op="DEPTHWISE_CONV_2D"), InputError, "must start with 1"),
    (transposed("space", [1, 9, 4, 3]), InputError, r"output of \[9, 4\] does not fit"),
    (transposed("channels", [1, 4, 4, 5]), InputError, r"operands give \[1, 4, 4, 3\]"),
    (single("rows", "FULLY_CONNECTED", [IMAGE, ones(3, 5)]), InputError, "rows of 5"),
    (int8_dense("output scale", output=(0, 0)), BrokenModelError, "not positive"),
    (int8_dense("input scale", input=(-1, 0)), BrokenModelError, "impossible rescaling"),
    (int8_dense("zero point", input=(1, 300)), BrokenModelError, r"-128 to 127, but has \[300"),
    (int8_dense("no scale", weights=None), BrokenModelError, "needs one quantisation scale"),
    (int8_dense("axis", weights=([1] * 4, 0, 1)), UnsupportedModelError, "by output channel"),
    (int8_dense("bias", bias=ones(3)), UnsupportedModelError, "bias is float32"),
    (with_spec("name", spec="fp4"), UnsupportedModelError, "names 'fp4'"),
    (with_spec("entry", spec="int2_fp32_int4_e8m0_drq"), BrokenModelError, "act_dilation"),
    (single("inner", "BATCH_MATMUL", [IMAGE, ones(5, 2)]), InputError, "cannot be multiplied"),
    (single("vector", "BATCH_MATMUL", [IMAGE, ones(6)]), InputError, "at least 2 dimensions"),
    (single("no window", "MAX_POOL_2D", [IMAGE], **SAME), BrokenModelError, "filter_height is 0"),
    (single("rank", "AVERAGE_POOL_2D", [ROWS], **POOL), InputError, "needs 4 dimensions"),
    (
        single("options", "MaxUnpooling2D", [IMAGE, IMAGE], custom_options=b"abc"),
        BrokenModelError,
        "have 3 bytes",
    ),
    (
        single("place", "MaxUnpooling2D", [IMAGE, given(IMAGE.values * 4)], custom_options=UNPOOL),
        InputError,
        "position 4.0 is outside",
    ),
]


@pytest.mark.parametrize(("case", "error", "message"), REFUSALS, ids=[r[0].name for r in REFUSALS])
def test_refusals(case, error, message):
    with pytest.raises(error, match=message):
        case.run(backend="numpy")


def test_the_work_limit_counts_multiply_adds():
    rows, weights = np.ones((100, 1000), np.float32), np.ones((1000, 1000), np.float32)
    case = single("", "FULLY_CONNECTED", [given(rows), constant(weights)])
    case.run(backend="numpy", limits=Limits(work=11 * 10**7))
    with pytest.raises(LimitError, match="work"):
        case.run(backend="numpy", limits=Limits(work=10**8))


@pytest.mark.parametrize("limit", [0, 1, 4, 7, 35, 100, 105])
def test_blocks_cover_each_position_once(limit):
    visits = np.zeros((3, 5, 7), int)
    for block in blocks(visits.shape, limit):
        assert visits[block].size <= max(limit, 1) and visits[block].flags.c_contiguous
        visits[block] += 1
    assert (visits == 1).all()
