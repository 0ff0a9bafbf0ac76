"""TensorFlow's operators: their attributes, and the twins that stand for them."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from interp import BrokenModelError, InterpError, Interpreter, Limits, UnsupportedModelError
from interp.formats.tflite.flex import read_attributes, wrap_node_def, write_attributes
from interp.formats.tflite.flexbuffer import read_options
from interp.formats.tflite.writer import write_tflite
from interp.graph import DType
from tests.conftest import needs
from tests.support.cases import constant, given, result, single

RNG = np.random.default_rng(0)


def flex(op, operands, outputs=None, **attributes):
    options = write_attributes(op, attributes)
    return single("", f"Flex{op}", operands, outputs, custom_options=options)


def run(case, **options):
    return case.run(**{"backend": "numpy", **options})[0]


def test_every_kind_of_attribute_is_read():
    listed = {"f": 0.5, "s": b"\xff\x00" * 200, "i": -3, "b": True, "l": (1, -2), "t": (b"a",)}
    assert read_attributes(write_attributes("Op", listed)) == listed
    # As TensorFlow writes tf.constant([7, 7]) and a partial shape.
    node_def = "2a0b0a056474797065120230032a150a0576616c7565120c420a08031204120208023807"
    found = read_attributes(wrap_node_def("Const", bytes.fromhex(node_def)))
    assert found["dtype"] is DType.INT32
    assert found["value"].tolist() == [7, 7]


def test_a_string_that_is_not_utf8_does_not_spoil_a_map():
    raw = bytes(flexbuffers.Dumps({"pad": "ab", "width": 2})).replace(b"ab", b"\xff\xfe")
    assert read_options(raw) == {"pad": b"\xff\xfe", "width": 2}


@pytest.mark.parametrize(
    ("op", "attributes", "error", "message"),
    [
        ("Relu", {"leak": 1}, UnsupportedModelError, "attribute 'leak' is not implemented"),
        ("Cast", {"Truncate": True}, UnsupportedModelError, "'Truncate' is True, but only False"),
        ("LeakyRelu", {"alpha": b"x"}, BrokenModelError, "'alpha' is b'x', not of type float"),
        ("SpaceToDepth", {}, BrokenModelError, "'block_size' is missing"),
        ("Xdivy", {}, BrokenModelError, "it has 1 operands"),
    ],
)
def test_an_attribute_is_never_ignored(op, attributes, error, message):
    with pytest.raises(error, match=message):
        run(flex(op, [given([1.0])], **attributes))


def test_an_operator_left_as_a_custom_one_runs_too():
    options = bytes(flexbuffers.Dumps({"T": 0, "alpha": 0.5}))
    case = single("", "LeakyRelu", [given([-4.0, 1.0])], custom_options=options)
    assert run(case)[0].tolist() == [-2, 1]


def test_a_registered_function_replaces_a_twin():
    interpreter = Interpreter(model_content=write_tflite(flex("Relu", [given([1.0])]).model))
    interpreter.register_operator("FlexRelu", lambda x, options: x + 1)
    assert [*interpreter.run(np.float32([-3])).values()] == [-2]


@pytest.mark.parametrize("op", ["Conv2D", "DepthwiseConv2dNative", "MaxPool", "AvgPool"])
def test_channels_may_come_first(op):
    image = RNG.standard_normal((1, 5, 4, 2), np.float32)
    weights = [] if "Pool" in op else [constant(RNG.standard_normal((2, 3, 2, 2), np.float32))]

    def computed(image, data_format):
        sizes = {"strides": {"H": 2}} | ({} if weights else {"ksize": {"H": 2, "W": 3}})
        listed = {k: tuple(v.get(axis, 1) for axis in data_format) for k, v in sizes.items()}
        operands, named = [given(image), *weights], data_format.encode()
        return run(flex(op, operands, result(), padding=b"SAME", data_format=named, **listed))[0]

    first = computed(image.transpose(0, 3, 1, 2), "NCHW")
    np.testing.assert_allclose(first.transpose(0, 2, 3, 1), computed(image, "NHWC"), rtol=1e-6)


def replaced(pattern, text, **options):
    subject = given(np.array([text], object))
    return run(flex("StaticRegexReplace", [subject], pattern=pattern, rewrite=b"-"), **options)[0]


@pytest.mark.parametrize("pattern", [rb"(a+)+$", rb"(a|aa)*c", rb"^(\w*\s?)*$"])
def test_a_regular_expression_does_not_backtrack(pattern):
    needs("re2")
    text = b"a" * 10_000 + b"!"
    assert replaced(pattern, text, limits=Limits.strict()).tolist() == [text]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (rb"(a)\1", "not a regular expression"),
        (rb"(a{1000}){1000}", "not a regular expression"),
        (rb"[ab]{999}c" * 9, "work"),  # One search of a large program.
        (rb"a(.*b)?", "work"),  # Each match scans the rest of the text.
    ],
)
def test_a_costly_regular_expression_is_refused(pattern, message):
    needs("re2")
    with pytest.raises(InterpError, match=message):
        replaced(pattern, b"a" * 200_000, limits=Limits(work=10**9))


COMPLEX, FLOATS = np.complex64([0, 1]), np.float32([1])


@pytest.mark.parametrize(
    ("op", "operands", "outputs", "message"),
    [
        ("OnesLike", [np.array([b"a"], object)], [DType.STRING], "computes with numbers"),
        ("AddV2", [FLOATS, COMPLEX], [DType.FLOAT32], "must have the same type"),
        (
            "TensorScatterUpdate",
            [np.int32([1]), np.int32([[0]]), FLOATS / 2],
            [DType.INT32],
            "must have the same type",
        ),
        ("MatMul", [np.int64([[2]]), np.float32([[0.5]])], [DType.INT64], "must hold float64"),
        ("DynamicStitch", [COMPLEX[:1], FLOATS], [DType.FLOAT32], "must be integers"),
        (
            "RaggedTensorToSparse",
            [COMPLEX, FLOATS],
            [DType.INT64, DType.FLOAT32, DType.INT64],
            "must be integers",
        ),
    ],
)
def test_operands_of_the_wrong_kind_are_refused(op, operands, outputs, message):
    with pytest.raises(InterpError, match=message):
        run(flex(op, list(map(given, operands)), list(map(result, outputs))))
